"""A program tied to its pipelines and resources, with a command buffer for each range that has run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import SetupError
from vkviz_runtime.gpu import memory
from vkviz_runtime.gpu.api import Handle, checked, ffi, lib, vk
from vkviz_runtime.gpu.device import Barrier, Device
from vkviz_runtime.gpu.pipelines import Pipeline
from vkviz_runtime.gpu.storage import BUFFER_GRANULE, Buffer, Image
from vkviz_runtime.graph.types import ceil_div
from vkviz_runtime.kernel.program import Program, Role

_KEPT_RECORDINGS = 64
_COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_WRITE = vk.VK_ACCESS_SHADER_WRITE_BIT
_BETWEEN_DISPATCHES = Barrier(_COMPUTE, _WRITE, _COMPUTE, _WRITE | vk.VK_ACCESS_SHADER_READ_BIT)


class _Recording(NamedTuple):
    commands: Handle
    timestamps: Handle | None
    owner: ExitStack


class BoundProgram:
    def __init__(
        self,
        device: Device,
        allocator: memory.Allocator,
        program: Program,
        pipelines: Sequence[Pipeline],
        objects: Mapping[str, Buffer | Image],
    ) -> None:
        self.program = program
        self.alarms = {name: resource for name, resource in program.resources.items() if resource.role is Role.ALARM}
        self.recordings_made = 0
        self._device = device
        self._pipelines = pipelines
        self._recordings: dict[tuple[int, int, bool], _Recording] = {}
        with ExitStack() as owner:
            if program.dispatches:
                self._sets = self._allocate_sets(objects, owner)
                self._fill_sets(objects, *self._upload_parameters(allocator, owner))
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

    def _upload_parameters(self, allocator: memory.Allocator, owner: ExitStack) -> tuple[Buffer, list[int]]:
        """One buffer with every dispatch's uniform block, and the offsets that bound them."""
        unit = max(self._device.physical.uniform_alignment, BUFFER_GRANULE)
        blocks = [
            each.uniform.ljust(ceil_div(len(each.uniform), unit) * unit, b"\0") for each in self.program.dispatches
        ]
        content = np.frombuffer(b"".join(blocks), np.uint8)
        buffer = Buffer(self._device, allocator, "parameters", len(content), memory.HOST_WRITTEN_ON_DEVICE)
        owner.callback(buffer.close)
        assert buffer.mapped is not None
        buffer.mapped[: len(content)] = content
        return buffer, list(accumulate(map(len, blocks), initial=0))

    def _allocate_sets(self, objects: Mapping[str, Buffer | Image], owner: ExitStack) -> Handle:
        dispatches = self.program.dispatches
        counts = Counter(objects[binding.resource].descriptor_type for each in dispatches for binding in each.bindings)
        counts[vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER] = len(dispatches)
        sizes = [vk.VkDescriptorPoolSize(kind, count) for kind, count in counts.items()]
        pool_info = vk.VkDescriptorPoolCreateInfo(maxSets=len(dispatches), pPoolSizes=sizes)
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=self._device.create("DescriptorPool", pool_info, owner),
            pSetLayouts=[pipeline.signature.set_layout for pipeline in self._pipelines],
        )
        sets = ffi.new("VkDescriptorSet[]", len(dispatches))
        checked(lib.vkAllocateDescriptorSets, self._device.handle, ffi.addressof(info), sets)
        return sets

    def _fill_sets(self, objects: Mapping[str, Buffer | Image], parameters: Buffer, offsets: list[int]) -> None:
        ranges = [(parameters.handle, start, end - start) for start, end in pairwise(offsets)]
        uniforms = ffi.new("VkDescriptorBufferInfo[]", ranges)
        writes = []
        for index, dispatch in enumerate(self.program.dispatches):
            bound = (objects[binding.resource] for binding in dispatch.bindings)
            descriptors = [(each.descriptor_type, *each.descriptor) for each in bound]
            descriptors.append((vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, "pBufferInfo", uniforms + index))
            writes += [
                {
                    "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                    "dstSet": self._sets[index],
                    "dstBinding": number,
                    "descriptorCount": 1,
                    "descriptorType": kind,
                    field: pointer,
                }
                for number, (kind, field, pointer) in enumerate(descriptors)
            ]
        lib.vkUpdateDescriptorSets(
            self._device.handle, len(writes), ffi.new("VkWriteDescriptorSet[]", writes), 0, ffi.NULL
        )

    def _record(self, start: int, stop: int, timed: bool) -> _Recording:
        self.recordings_made += 1
        read: set[str] = set()  # since the last barrier
        written: set[str] = set()
        with ExitStack() as owner:
            with self._device.recording(owner) as commands:
                timestamps = self._start_timing(commands, range(start, stop), owner) if timed else None
                for index in range(start, stop):
                    bindings = self.program.dispatches[index].bindings
                    hazard = any(
                        each.resource in written or (each.writes and each.resource in read) for each in bindings
                    )
                    if hazard or timed:  # dispatches that overlap cannot be timed apart
                        _BETWEEN_DISPATCHES.record(commands)
                        read.clear()
                        written.clear()
                    for binding in bindings:
                        (written if binding.writes else read).add(binding.resource)
                    self._record_dispatch(commands, index, self.program.dispatches[index].groups)
                    if timed:
                        lib.vkCmdWriteTimestamp(commands, _COMPUTE, timestamps, index - start + 1)
            return _Recording(commands, timestamps, owner.pop_all())

    def _record_dispatch(self, commands: Handle, index: int, groups: tuple[int, int, int]) -> None:
        pipeline, point = self._pipelines[index], vk.VK_PIPELINE_BIND_POINT_COMPUTE
        lib.vkCmdBindPipeline(commands, point, pipeline.handle)
        lib.vkCmdBindDescriptorSets(commands, point, pipeline.signature.layout, 0, 1, self._sets + index, 0, ffi.NULL)
        lib.vkCmdDispatch(commands, *groups)

    def _start_timing(self, commands: Handle, timed: range, owner: ExitStack) -> Handle:
        if not self._device.physical.timestamp_bits:
            raise SetupError("this device has no timestamps, so dispatches cannot be timed")
        if self._device.physical.info.limits.is_cpu:  # lavapipe compiles at a first dispatch, even an empty one
            for index in timed:
                self._record_dispatch(commands, index, (0, 0, 0))
                _BETWEEN_DISPATCHES.record(commands)
        count = len(timed)
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count + 1)
        timestamps = self._device.create("QueryPool", info, owner)
        lib.vkCmdResetQueryPool(commands, timestamps, 0, count + 1)
        lib.vkCmdWriteTimestamp(commands, _COMPUTE, timestamps, 0)
        return timestamps

    def _milliseconds(self, timestamps: Handle, count: int) -> list[float]:
        ticks = np.zeros(count + 1, np.uint64)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        results = ticks.nbytes, ffi.from_buffer(ticks), ticks.itemsize, flags
        checked(lib.vkGetQueryPoolResults, self._device.handle, timestamps, 0, len(ticks), *results)
        physical = self._device.physical
        elapsed = np.diff(ticks) & np.uint64(2**physical.timestamp_bits - 1)
        return [float(each) * physical.nanoseconds_per_tick / 1e6 for each in elapsed]
