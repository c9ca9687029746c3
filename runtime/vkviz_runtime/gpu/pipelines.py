"""Compute pipelines, made once for each shader and specialisation."""

import os
import struct
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from vkviz_runtime.errors import InputError
from vkviz_runtime.gpu.api import Handle, ffi, vk
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.storage import Buffer, ImageView
from vkviz_runtime.trace.commands import Dispatch, Shader, ShaderOrigin

_DISPATCH_BASE = 0x10  # VK_PIPELINE_CREATE_DISPATCH_BASE_BIT, which the binding lacks


class PipelineLayout(NamedTuple):
    set_layouts: list[Handle]
    layout: Handle


class Pipeline(NamedTuple):
    handle: Handle
    signature: PipelineLayout


class _Specialised(NamedTuple):
    shader: Shader
    specialisation: tuple[int, ...] | tuple[tuple[int, bytes], ...]

    @classmethod
    def of(cls, dispatch: Dispatch) -> "_Specialised":
        given = dispatch.arguments.specialisation
        values = (*dispatch.local_size, *dispatch.constants.values()) if given is None else tuple(given.items())
        return cls(dispatch.shader, values)

    def constants(self) -> list[tuple[int, bytes]]:
        return [
            each if isinstance(each, tuple) else (number, struct.pack("i", each))
            for number, each in enumerate(self.specialisation)
        ]


class Pipelines:
    def __init__(self, device: Device, cleanup: ExitStack) -> None:
        self._device = device
        self._owner = cleanup.enter_context(ExitStack())
        self.compiled: dict[Shader, bytes] = {}  # the SPIR-V of shaders that do not carry their own
        self._modules: dict[Shader, Handle] = {}
        self._signatures: dict[object, PipelineLayout] = {}
        self._pipelines: dict[_Specialised, Pipeline] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._pipelines)

    def for_dispatches(
        self, dispatches: Collection[Dispatch], objects: Mapping[str, Buffer | ImageView]
    ) -> list[Pipeline]:
        variants = [_Specialised.of(each) for each in dispatches]
        missing = {
            variant: self._signature(dispatch, objects)
            for variant, dispatch in zip(variants, dispatches, strict=True)
            if variant not in self._pipelines
        }
        if missing:
            self._create_all(missing)
        return [self._pipelines[variant] for variant in variants]

    def _create_all(self, missing: Mapping[_Specialised, PipelineLayout]) -> None:
        for shader in {variant.shader for variant in missing} - self._modules.keys():
            spirv = shader.spirv or self.compiled[shader]
            info = vk.VkShaderModuleCreateInfo(codeSize=len(spirv), pCode=spirv)
            self._modules[shader] = self._device.create("ShaderModule", info, self._owner)
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # the driver compiles here, outside the interpreter's lock
            list(pool.map(self._create, missing, missing.values()))

    def _create(self, variant: _Specialised, signature: PipelineLayout) -> None:
        words, entries = b"", []
        for number, value in variant.constants():
            entries.append(vk.VkSpecializationMapEntry(number, len(words), len(value)))
            words += value
        # Each struct needs a name: one nested by value does not keep what it points to alive.
        specialisation = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=len(words), pData=ffi.from_buffer(words))
        stage = vk.VkPipelineShaderStageCreateInfo(
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=self._modules[variant.shader],
            pName=variant.shader.entry_point,
            pSpecializationInfo=specialisation if entries else None,
        )
        # For every user's shader, and not only once a range of its groups is asked for: NVIDIA's driver would reuse
        # the plain pipeline, which ignores the base.
        flags = _DISPATCH_BASE if variant.shader.origin is ShaderOrigin.USER else 0
        info = vk.VkComputePipelineCreateInfo(flags=flags, stage=stage, layout=signature.layout)
        handle = vk.vkCreateComputePipelines(self._device.handle, vk.VK_NULL_HANDLE, 1, [info], None)[0]
        with self._lock:
            self._device.adopt(handle, "vkDestroyPipeline", self._owner)
            self._device.label(handle, vk.VK_OBJECT_TYPE_PIPELINE, variant.shader.name)
            self._pipelines[variant] = Pipeline(handle, signature)

    def _signature(self, dispatch: Dispatch, objects: Mapping[str, Buffer | ImageView]) -> PipelineLayout:
        kinds = {(each.set, each.number): objects[each.resource].descriptor(each).kind for each in dispatch.bindings}
        kinds |= {(0, number): vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER for number in dispatch.arguments.uniforms}
        push_bytes, stage = len(dispatch.arguments.push), vk.VK_SHADER_STAGE_COMPUTE_BIT
        key = *kinds.items(), push_bytes
        if key not in self._signatures:
            set_count, most = (
                max((each.set for each in dispatch.bindings), default=0) + 1,
                self._device.physical.bound_sets,
            )
            if set_count > most:
                raise InputError(f"{dispatch.node} needs {set_count} descriptor sets, and this device allows {most}")
            sets: list[list[Handle]] = [[] for _ in range(set_count)]
            for (index, number), kind in kinds.items():
                sets[index].append(vk.VkDescriptorSetLayoutBinding(number, kind, 1, stage))
            infos = [vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings or None) for bindings in sets]
            set_layouts = [self._device.create("DescriptorSetLayout", info, self._owner) for info in infos]
            pushed = [vk.VkPushConstantRange(stage, 0, push_bytes)] if push_bytes else None
            layout_info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=set_layouts, pPushConstantRanges=pushed)
            layout = self._device.create("PipelineLayout", layout_info, self._owner)
            self._signatures[key] = PipelineLayout(set_layouts, layout)
        return self._signatures[key]
