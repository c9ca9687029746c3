"""Dispatches tied to their pipelines and descriptor sets."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import accumulate, count, pairwise
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import BeyondLimitError
from vkviz_runtime.gpu import memory
from vkviz_runtime.gpu.api import Handle, checked, ffi, lib, vk
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.pipelines import Pipelines
from vkviz_runtime.gpu.refusals import refusal
from vkviz_runtime.gpu.storage import Buffer, Descriptor, Image, sampler_descriptor
from vkviz_runtime.tensor import ceil_div
from vkviz_runtime.trace.commands import Dispatch
from vkviz_runtime.trace.descriptors import DescriptorType
from vkviz_runtime.trace.trace import BUFFER_GRANULE


class _Write(NamedTuple):
    set: int  # counted through all the dispatches
    number: int
    element: int
    descriptor: Descriptor


class BoundDispatches:
    def __init__(
        self,
        device: Device,
        allocator: memory.Allocator,
        pipelines: Pipelines,
        dispatches: Mapping[int, Dispatch],
        objects: Mapping[str, Buffer | Image],
        owner: ExitStack,
    ) -> None:
        self.dispatches = dispatches
        self._device = device
        self._pipelines = dict(zip(dispatches, pipelines.for_dispatches(dispatches.values(), objects), strict=True))
        set_counts = (len(each.signature.set_layouts) for each in self._pipelines.values())
        self._first_set = dict(zip(dispatches, accumulate(set_counts, initial=0), strict=False))
        uniforms = self._upload_uniforms(allocator, owner)
        if writes := self._writes(objects, uniforms):
            self._sets = self._make_sets(writes, owner)

    def bind(self, commands: Handle, index: int) -> None:
        (pipeline, (set_layouts, layout)), point = self._pipelines[index], vk.VK_PIPELINE_BIND_POINT_COMPUTE
        lib.vkCmdBindPipeline(commands, point, pipeline)
        if set_layouts:
            sets = self._sets + self._first_set[index]
            lib.vkCmdBindDescriptorSets(commands, point, layout, 0, len(set_layouts), sets, 0, ffi.NULL)
        if push := self.dispatches[index].arguments.push:
            stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
            lib.vkCmdPushConstants(commands, layout, stage, 0, len(push), ffi.from_buffer(push))

    def _upload_uniforms(self, allocator: memory.Allocator, owner: ExitStack) -> Handle:
        """All the uniform blocks, in one buffer. Returns a descriptor for each."""
        unit = max(self._device.physical.ranges[DescriptorType.UNIFORM_BUFFER].alignment, BUFFER_GRANULE)
        blocks = [
            block.ljust(ceil_div(len(block), unit) * unit, b"\0")
            for each in self.dispatches.values()
            for block in each.arguments.uniforms.values()
        ]
        if not blocks:
            return ffi.NULL
        content = np.frombuffer(b"".join(blocks), np.uint8)
        buffer = Buffer(self._device, allocator, "parameters", len(content), memory.HOST_WRITTEN_ON_DEVICE)
        owner.callback(buffer.close)
        assert buffer.mapped is not None
        buffer.mapped[: len(content)] = content
        bounds = pairwise(accumulate(map(len, blocks), initial=0))
        return ffi.new("VkDescriptorBufferInfo[]", [(buffer.handle, start, end - start) for start, end in bounds])

    def _writes(self, objects: Mapping[str, Buffer | Image], uniforms: Handle) -> list[_Write]:
        blocks, kind = count(), vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
        writes = []
        for index, dispatch in self.dispatches.items():
            first = self._first_set[index]
            try:
                for each in dispatch.bindings:
                    descriptor = objects[each.resource].descriptor(each)
                    writes.append(_Write(first + each.set, each.number, each.element, descriptor))
                for sampler, number, own_set, element in dispatch.arguments.samplers:
                    writes.append(_Write(first + own_set, number, element, sampler_descriptor(self._device, sampler)))
            except BeyondLimitError as error:
                raise refusal(dispatch, str(error)) from None
            for number in dispatch.arguments.uniforms:
                writes.append(_Write(first, number, 0, Descriptor(kind, "pBufferInfo", uniforms + next(blocks))))
        return writes

    def _make_sets(self, writes: list[_Write], owner: ExitStack) -> Handle:
        layouts = [layout for each in self._pipelines.values() for layout in each.signature.set_layouts]
        counts = Counter(each.descriptor.kind for each in writes)
        sizes = [vk.VkDescriptorPoolSize(kind, number) for kind, number in counts.items()]
        pool_info = vk.VkDescriptorPoolCreateInfo(maxSets=len(layouts), pPoolSizes=sizes)
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=self._device.create("DescriptorPool", pool_info, owner),
            pSetLayouts=layouts,
        )
        sets = ffi.new("VkDescriptorSet[]", len(layouts))
        checked(lib.vkAllocateDescriptorSets, self._device.handle, ffi.addressof(info), sets)
        structs = [
            {
                "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                "dstSet": sets[index],
                "dstBinding": number,
                "dstArrayElement": element,
                "descriptorCount": 1,
                "descriptorType": kind,
                field: pointer,
            }
            for index, number, element, (kind, field, pointer) in writes
        ]
        lib.vkUpdateDescriptorSets(
            self._device.handle, len(structs), ffi.new("VkWriteDescriptorSet[]", structs), 0, ffi.NULL
        )
        return sets
