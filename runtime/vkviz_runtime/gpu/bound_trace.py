"""A program tied to its pipelines and resources, with a command buffer for each range that has run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, count, pairwise
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import SetupError
from vkviz_runtime.gpu import memory
from vkviz_runtime.gpu.api import Handle, checked, ffi, lib, vk
from vkviz_runtime.gpu.device import Barrier, Device
from vkviz_runtime.gpu.pipelines import Pipeline
from vkviz_runtime.gpu.storage import BUFFER_GRANULE, Buffer, Descriptor, ImageView
from vkviz_runtime.tensor import ceil_div
from vkviz_runtime.trace.commands import Dispatch, Program, Role

_KEPT_RECORDINGS = 64
_COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_WRITE = vk.VK_ACCESS_SHADER_WRITE_BIT
_BETWEEN_DISPATCHES = Barrier(_COMPUTE, _WRITE, _COMPUTE, _WRITE | vk.VK_ACCESS_SHADER_READ_BIT)


class _Recording(NamedTuple):
    commands: Handle
    timestamps: Handle | None
    owner: ExitStack


class BoundTrace:
    def __init__(
        self,
        device: Device,
        allocator: memory.Allocator,
        program: Program,
        pipelines: Sequence[Pipeline],
        objects: Mapping[str, Buffer | ImageView],
    ) -> None:
        self.program = program
        self.alarms = {name: resource for name, resource in program.resources.items() if resource.role is Role.ALARM}
        self.recordings_made = 0
        self._device = device
        self._pipelines = pipelines
        self._recordings: dict[tuple[int, int, bool], _Recording] = {}
        with ExitStack() as owner:
            if program.dispatches:
                uniforms = self._upload_uniforms(allocator, owner)
                self._sets = self._make_sets(self._descriptors(objects, uniforms), owner)
            self._owner = owner.pop_all()

    def run(self, start: int, stop: int, timed: bool) -> list[float]:
        key = start, stop, timed
        recording = self._recordings.pop(key, None) or self._record(*key)
        self._recordings[key] = recording
        if len(self._recordings) > _KEPT_RECORDINGS:
            self._recordings.pop(next(iter(self._recordings))).owner.close()
        self._device.submit(recording.commands)
        return self._milliseconds(recording.timestamps, stop - start) if timed else []

    def close(self) -> None:
        for recording in self._recordings.values():
            recording.owner.close()
        self._owner.close()

    def _upload_uniforms(self, allocator: memory.Allocator, owner: ExitStack) -> Handle:
        """All the uniform blocks, in one buffer. Returns a descriptor for each."""
        unit = max(self._device.physical.uniform_alignment, BUFFER_GRANULE)
        blocks = [
            block.ljust(ceil_div(len(block), unit) * unit, b"\0")
            for each in self.program.dispatches
            for block in each.arguments.uniforms.values()
        ]
        content = np.frombuffer(b"".join(blocks), np.uint8)
        buffer = Buffer(self._device, allocator, "parameters", len(content), memory.HOST_WRITTEN_ON_DEVICE)
        owner.callback(buffer.close)
        assert buffer.mapped is not None
        buffer.mapped[: len(content)] = content
        bounds = pairwise(accumulate(map(len, blocks), initial=0))
        return ffi.new("VkDescriptorBufferInfo[]", [(buffer.handle, start, end - start) for start, end in bounds])

    def _descriptors(self, objects: Mapping[str, Buffer | ImageView], uniforms: Handle) -> list[dict[int, Descriptor]]:
        """For each dispatch, by binding."""
        blocks, kind = count(), vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
        return [
            {each.number: objects[each.resource].descriptor(each) for each in dispatch.bindings}
            | {
                number: Descriptor(kind, "pBufferInfo", uniforms + next(blocks))
                for number in dispatch.arguments.uniforms
            }
            for dispatch in self.program.dispatches
        ]

    def _make_sets(self, descriptors: list[dict[int, Descriptor]], owner: ExitStack) -> Handle:
        counts = Counter(each.kind for bound in descriptors for each in bound.values())
        sizes = [vk.VkDescriptorPoolSize(kind, number) for kind, number in counts.items()]
        pool_info = vk.VkDescriptorPoolCreateInfo(maxSets=len(descriptors), pPoolSizes=sizes)
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=self._device.create("DescriptorPool", pool_info, owner),
            pSetLayouts=[pipeline.signature.set_layout for pipeline in self._pipelines],
        )
        sets = ffi.new("VkDescriptorSet[]", len(descriptors))
        checked(lib.vkAllocateDescriptorSets, self._device.handle, ffi.addressof(info), sets)
        writes = [
            {
                "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                "dstSet": sets[index],
                "dstBinding": number,
                "descriptorCount": 1,
                "descriptorType": kind,
                field: pointer,
            }
            for index, bound in enumerate(descriptors)
            for number, (kind, field, pointer) in bound.items()
        ]
        lib.vkUpdateDescriptorSets(
            self._device.handle, len(writes), ffi.new("VkWriteDescriptorSet[]", writes), 0, ffi.NULL
        )
        return sets

    def _record(self, start: int, stop: int, timed: bool) -> _Recording:
        self.recordings_made += 1
        read: set[object] = set()  # since the last barrier
        written: set[object] = set()
        with ExitStack() as owner:
            with self._device.recording(owner) as commands:
                timestamps = self._start_timing(commands, range(start, stop), owner) if timed else None
                for index in range(start, stop):
                    dispatch = self.program.dispatches[index]
                    accesses = [((each.resource, each.part), each.writes) for each in dispatch.bindings]
                    hazard = any(place in written or (writes and place in read) for place, writes in accesses)
                    if hazard or timed:  # dispatches that overlap cannot be timed apart
                        _BETWEEN_DISPATCHES.record(commands)
                        read.clear()
                        written.clear()
                    for place, writes in accesses:
                        (written if writes else read).add(place)
                    self._bind(commands, index)
                    _record_groups(commands, dispatch)
                    if timed:
                        lib.vkCmdWriteTimestamp(commands, _COMPUTE, timestamps, index - start + 1)
            return _Recording(commands, timestamps, owner.pop_all())

    def _bind(self, commands: Handle, index: int) -> None:
        pipeline, point = self._pipelines[index], vk.VK_PIPELINE_BIND_POINT_COMPUTE
        lib.vkCmdBindPipeline(commands, point, pipeline.handle)
        lib.vkCmdBindDescriptorSets(commands, point, pipeline.signature.layout, 0, 1, self._sets + index, 0, ffi.NULL)
        if push := self.program.dispatches[index].arguments.push:
            stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
            lib.vkCmdPushConstants(commands, pipeline.signature.layout, stage, 0, len(push), ffi.from_buffer(push))

    def _start_timing(self, commands: Handle, timed: range, owner: ExitStack) -> Handle:
        if not self._device.physical.timestamp_bits:
            raise SetupError("this device has no timestamps, so dispatches cannot be timed")
        if self._device.physical.info.limits.is_cpu:  # lavapipe compiles at a first dispatch, even an empty one
            for index in timed:
                self._bind(commands, index)
                lib.vkCmdDispatch(commands, 0, 0, 0)
                _BETWEEN_DISPATCHES.record(commands)
        queries = len(timed) + 1
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=queries)
        timestamps = self._device.create("QueryPool", info, owner)
        lib.vkCmdResetQueryPool(commands, timestamps, 0, queries)
        lib.vkCmdWriteTimestamp(commands, _COMPUTE, timestamps, 0)
        return timestamps

    def _milliseconds(self, timestamps: Handle, dispatches: int) -> list[float]:
        ticks = np.zeros(dispatches + 1, np.uint64)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        results = ticks.nbytes, ffi.from_buffer(ticks), ticks.itemsize, flags
        checked(lib.vkGetQueryPoolResults, self._device.handle, timestamps, 0, len(ticks), *results)
        physical = self._device.physical
        elapsed = np.diff(ticks) & np.uint64(2**physical.timestamp_bits - 1)
        return [float(each) * physical.nanoseconds_per_tick / 1e6 for each in elapsed]


def _record_groups(commands: Handle, dispatch: Dispatch) -> None:
    if dispatch.group_ranges is None:
        lib.vkCmdDispatch(commands, *dispatch.groups)
    for number, (first, counts) in enumerate(dispatch.group_ranges or ()):
        if number:
            _BETWEEN_DISPATCHES.record(commands)
        lib.vkCmdDispatchBase(commands, *first, *counts)
