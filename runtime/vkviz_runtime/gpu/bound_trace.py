"""A trace tied to its pipelines and resources, with a command buffer for each range that has run."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import accumulate, count, pairwise
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import SetupError
from vkviz_runtime.gpu import memory
from vkviz_runtime.gpu.api import Handle, checked, ffi, lib, vk
from vkviz_runtime.gpu.device import ACCESSES, WORK_STAGES, WRITES, Barrier, Device
from vkviz_runtime.gpu.pipelines import Pipelines
from vkviz_runtime.gpu.storage import BUFFER_GRANULE, Buffer, Descriptor, ImageView, record_copy, transferring
from vkviz_runtime.tensor import ceil_div
from vkviz_runtime.trace.commands import Copy, Dispatch, Fill
from vkviz_runtime.trace.hazards import hazards
from vkviz_runtime.trace.trace import Role, Trace

_KEPT_RECORDINGS = 64
_COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_WRITE = vk.VK_ACCESS_SHADER_WRITE_BIT
_BETWEEN_DISPATCHES = Barrier(_COMPUTE, _WRITE, _COMPUTE, _WRITE | vk.VK_ACCESS_SHADER_READ_BIT)
_BETWEEN_COMMANDS = Barrier(
    WORK_STAGES,
    WRITES,
    WORK_STAGES | vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT,
    ACCESSES | vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT,
)


class _CommandBuffer(NamedTuple):
    commands: Handle
    timestamps: Handle | None
    owner: ExitStack


class BoundTrace:
    def __init__(
        self,
        device: Device,
        allocator: memory.Allocator,
        trace: Trace,
        pipelines: Pipelines,
        objects: Mapping[str, Buffer | ImageView],
    ) -> None:
        self.trace = trace
        self.alarms = {name: resource for name, resource in trace.resources.items() if resource.role is Role.ALARM}
        self.recordings_made = 0
        self._device = device
        self._objects = objects
        self._dispatches = dispatches = trace.dispatches
        self._pipelines = dict(zip(dispatches, pipelines.for_dispatches(dispatches.values(), objects), strict=True))
        is_plain = all(isinstance(each, Dispatch) and not each.indirect for each in trace.commands)
        self._barrier = _BETWEEN_DISPATCHES if is_plain else _BETWEEN_COMMANDS
        set_counts = (len(each.signature.set_layouts) for each in self._pipelines.values())
        self._first_set = dict(zip(dispatches, accumulate(set_counts, initial=0), strict=False))
        self._recordings: dict[tuple[int, int, bool], _CommandBuffer] = {}
        with ExitStack() as owner:
            if dispatches:
                uniforms = self._upload_uniforms(allocator, owner)
                self._sets = self._make_sets(self._descriptors(uniforms), owner)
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
            for each in self._dispatches.values()
            for block in each.arguments.uniforms.values()
        ]
        content = np.frombuffer(b"".join(blocks), np.uint8)
        buffer = Buffer(self._device, allocator, "parameters", len(content), memory.HOST_WRITTEN_ON_DEVICE)
        owner.callback(buffer.close)
        assert buffer.mapped is not None
        buffer.mapped[: len(content)] = content
        bounds = pairwise(accumulate(map(len, blocks), initial=0))
        return ffi.new("VkDescriptorBufferInfo[]", [(buffer.handle, start, end - start) for start, end in bounds])

    def _descriptors(self, uniforms: Handle) -> list[tuple[int, int, Descriptor]]:
        """Each with its set, counted through the whole trace, and its binding."""
        blocks, kind = count(), vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
        descriptors = []
        for index, dispatch in self._dispatches.items():
            first = self._first_set[index]
            for each in dispatch.bindings:
                descriptors.append((first + each.set, each.number, self._objects[each.resource].descriptor(each)))
            for number in dispatch.arguments.uniforms:
                descriptors.append((first, number, Descriptor(kind, "pBufferInfo", uniforms + next(blocks))))
        return descriptors

    def _make_sets(self, descriptors: list[tuple[int, int, Descriptor]], owner: ExitStack) -> Handle:
        layouts = [layout for each in self._pipelines.values() for layout in each.signature.set_layouts]
        counts = Counter(descriptor.kind for _, _, descriptor in descriptors)
        sizes = [vk.VkDescriptorPoolSize(kind, number) for kind, number in counts.items()]
        pool_info = vk.VkDescriptorPoolCreateInfo(maxSets=len(layouts), pPoolSizes=sizes)
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=self._device.create("DescriptorPool", pool_info, owner),
            pSetLayouts=layouts,
        )
        sets = ffi.new("VkDescriptorSet[]", len(layouts))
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
            for index, number, (kind, field, pointer) in descriptors
        ]
        lib.vkUpdateDescriptorSets(
            self._device.handle, len(writes), ffi.new("VkWriteDescriptorSet[]", writes), 0, ffi.NULL
        )
        return sets

    def _record(self, start: int, stop: int, timed: bool) -> _CommandBuffer:
        self.recordings_made += 1
        with ExitStack() as owner:
            with self._device.recording(owner) as commands:
                timestamps = self._start_timing(commands, range(start, stop), owner) if timed else None
                if self._barrier is _BETWEEN_COMMANDS:  # an earlier submit may have written group counts
                    self._barrier.record(commands)
                for index, is_hazard in enumerate(hazards(self.trace.commands[start:stop]), start):
                    if is_hazard or timed:  # commands that overlap cannot be timed apart
                        self._barrier.record(commands)
                    self._record_command(commands, index)
                    if timed:
                        stage = _COMPUTE if index in self._dispatches else vk.VK_PIPELINE_STAGE_TRANSFER_BIT
                        lib.vkCmdWriteTimestamp(commands, stage, timestamps, index - start + 1)
            return _CommandBuffer(commands, timestamps, owner.pop_all())

    def _record_command(self, commands: Handle, index: int) -> None:
        """A host write has nothing to record."""
        match command := self.trace.commands[index]:
            case Dispatch():
                self._bind(commands, index)
                self._record_groups(commands, command)
            case Copy():
                source, target = self._objects[command.source], self._objects[command.target]
                image = self.trace.resources[command.target if isinstance(source, Buffer) else command.source]
                with transferring(commands, [source], [target]):
                    record_copy(commands, command, source, target, image.extents)
            case Fill():
                with transferring(commands, [], [target := self._objects[command.target]]):
                    target.record_fill(commands, command, self.trace.resources[command.target].dtype)

    def _record_groups(self, commands: Handle, dispatch: Dispatch) -> None:
        if dispatch.indirect:
            buffer, offset = dispatch.indirect
            lib.vkCmdDispatchIndirect(commands, self._objects[buffer].handle, offset)
        elif dispatch.group_ranges is None:
            lib.vkCmdDispatch(commands, *dispatch.groups)
        for number, (first, counts) in enumerate(dispatch.group_ranges or ()):
            if number:
                _BETWEEN_DISPATCHES.record(commands)
            lib.vkCmdDispatchBase(commands, *first, *counts)

    def _bind(self, commands: Handle, index: int) -> None:
        (pipeline, (set_layouts, layout)), point = self._pipelines[index], vk.VK_PIPELINE_BIND_POINT_COMPUTE
        lib.vkCmdBindPipeline(commands, point, pipeline)
        sets = self._sets + self._first_set[index]
        lib.vkCmdBindDescriptorSets(commands, point, layout, 0, len(set_layouts), sets, 0, ffi.NULL)
        if push := self._dispatches[index].arguments.push:
            stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
            lib.vkCmdPushConstants(commands, layout, stage, 0, len(push), ffi.from_buffer(push))

    def _start_timing(self, commands: Handle, timed: range, owner: ExitStack) -> Handle:
        if not self._device.physical.timestamp_bits:
            raise SetupError("this device has no timestamps, so dispatches cannot be timed")
        if self._device.physical.info.limits.is_cpu:  # lavapipe compiles at a first dispatch, even an empty one
            for index in filter(self._dispatches.__contains__, timed):
                self._bind(commands, index)
                lib.vkCmdDispatch(commands, 0, 0, 0)
                _BETWEEN_DISPATCHES.record(commands)
        queries = len(timed) + 1
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=queries)
        timestamps = self._device.create("QueryPool", info, owner)
        lib.vkCmdResetQueryPool(commands, timestamps, 0, queries)
        lib.vkCmdWriteTimestamp(commands, _COMPUTE, timestamps, 0)
        return timestamps

    def _milliseconds(self, timestamps: Handle, timed: int) -> list[float]:
        ticks = np.zeros(timed + 1, np.uint64)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        results = ticks.nbytes, ffi.from_buffer(ticks), ticks.itemsize, flags
        checked(lib.vkGetQueryPoolResults, self._device.handle, timestamps, 0, len(ticks), *results)
        physical = self._device.physical
        elapsed = np.diff(ticks) & np.uint64(2**physical.timestamp_bits - 1)
        return [float(each) * physical.nanoseconds_per_tick / 1e6 for each in elapsed]
