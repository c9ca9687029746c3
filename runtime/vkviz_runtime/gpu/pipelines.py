"""Compute pipelines, made once for each shader and specialisation."""

import os
import struct
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from vkviz_runtime.gpu.api import Handle, ffi, vk
from vkviz_runtime.gpu.compiler import compile_shaders
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.storage import Buffer, Image
from vkviz_runtime.kernel.program import Dispatch, Shader


class Signature(NamedTuple):
    set_layout: Handle
    layout: Handle


class Pipeline(NamedTuple):
    handle: Handle
    signature: Signature


class _Variant(NamedTuple):
    shader: Shader
    constants: tuple[int, ...]


class Pipelines:
    def __init__(self, device: Device, cleanup: ExitStack) -> None:
        self._device = device
        self._owner = cleanup.enter_context(ExitStack())
        self._modules: dict[Shader, Handle] = {}
        self._signatures: dict[tuple[int, ...], Signature] = {}
        self._pipelines: dict[_Variant, Pipeline] = {}

    def __len__(self) -> int:
        return len(self._pipelines)

    def for_dispatches(self, dispatches: Sequence[Dispatch], objects: Mapping[str, Buffer | Image]) -> list[Pipeline]:
        variants = [_Variant(each.shader, (*each.local_size, *each.constants.values())) for each in dispatches]
        missing = {
            variant: self._signature(tuple(objects[binding.resource].descriptor_type for binding in dispatch.bindings))
            for variant, dispatch in zip(variants, dispatches, strict=True)
            if variant not in self._pipelines
        }
        if missing:
            self._create_all(missing)
        return [self._pipelines[variant] for variant in variants]

    def _create_all(self, missing: Mapping[_Variant, Signature]) -> None:
        for shader, spirv in compile_shaders({variant.shader for variant in missing} - self._modules.keys()).items():
            info = vk.VkShaderModuleCreateInfo(codeSize=len(spirv), pCode=spirv)
            self._modules[shader] = self._device.create("ShaderModule", info, self._owner)
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # the driver compiles here, outside the interpreter's lock
            for variant, handle in zip(missing, pool.map(self._create, missing, missing.values()), strict=True):
                self._device.adopt(handle, "vkDestroyPipeline", self._owner)
                self._device.label(handle, vk.VK_OBJECT_TYPE_PIPELINE, variant.shader.name)
                self._pipelines[variant] = Pipeline(handle, missing[variant])

    def _create(self, variant: _Variant, signature: Signature) -> Handle:
        words = struct.pack(f"{len(variant.constants)}i", *variant.constants)
        entries = [vk.VkSpecializationMapEntry(number, 4 * number, 4) for number in range(len(variant.constants))]
        # Each struct needs a name: one nested by value does not keep what it points to alive.
        specialisation = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=len(words), pData=ffi.from_buffer(words))
        stage = vk.VkPipelineShaderStageCreateInfo(
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=self._modules[variant.shader],
            pName="main",
            pSpecializationInfo=specialisation,
        )
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=signature.layout)
        return vk.vkCreateComputePipelines(self._device.handle, vk.VK_NULL_HANDLE, 1, [info], None)[0]

    def _signature(self, tensor_types: tuple[int, ...]) -> Signature:
        if tensor_types not in self._signatures:
            bindings = [
                vk.VkDescriptorSetLayoutBinding(number, kind, 1, vk.VK_SHADER_STAGE_COMPUTE_BIT)
                for number, kind in enumerate((*tensor_types, vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER))
            ]
            set_info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
            set_layout = self._device.create("DescriptorSetLayout", set_info, self._owner)
            layout_info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout])
            layout = self._device.create("PipelineLayout", layout_info, self._owner)
            self._signatures[tensor_types] = Signature(set_layout, layout)
        return self._signatures[tensor_types]
