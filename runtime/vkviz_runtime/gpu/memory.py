"""Sub-allocate device memory from a few large blocks."""

from bisect import bisect
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.gpu.api import Handle, vk
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.tensor import Array, ceil_div

_SMALLEST_BLOCK = 4 * 2**20
_USUAL_BLOCK = 32 * 2**20
_LARGEST_BLOCK = 256 * 2**20

_DEVICE_ADDRESS = 2  # VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, which the binding lacks
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT


class MemoryProperties(NamedTuple):
    required: int
    preferred: int


DEVICE_ONLY = MemoryProperties(0, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
HOST = MemoryProperties(_MAPPABLE, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
HOST_WRITTEN_ON_DEVICE = MemoryProperties(_MAPPABLE, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)


class Suballocation(NamedTuple):
    memory: Handle
    offset: int
    mapped: Array | None  # bytes


class _DeviceMemory:
    def __init__(self, device: Device, memory_type: int, size: int, mapped: bool) -> None:
        self.size = size
        addressable = vk.VkMemoryAllocateFlagsInfo(flags=_DEVICE_ADDRESS)
        flags = addressable if device.has_addresses else None
        info = vk.VkMemoryAllocateInfo(pNext=flags, allocationSize=size, memoryTypeIndex=memory_type)
        with ExitStack() as owner:
            self.memory = device.adopt(vk.vkAllocateMemory(device.handle, info, None), "vkFreeMemory", owner)
            self.mapped: Array | None = None
            if mapped:
                self.mapped = np.frombuffer(vk.vkMapMemory(device.handle, self.memory, 0, size, 0), np.uint8)
                owner.callback(vk.vkUnmapMemory, device.handle, self.memory)  # a capture layer then saves what was read
            self.close = owner.pop_all().close
        self.gaps = [(0, size)]  # (start, end), in order

    def take(self, size: int, alignment: int) -> int | None:
        for index, (start, end) in enumerate(self.gaps):
            offset = ceil_div(start, alignment) * alignment
            if offset + size <= end:
                self.gaps[index : index + 1] = [(a, b) for a, b in ((start, offset), (offset + size, end)) if a < b]
                return offset
        return None

    def give_back(self, offset: int, size: int) -> None:
        index = bisect(self.gaps, (offset, offset))
        start, end = offset, offset + size
        if index < len(self.gaps) and self.gaps[index][0] == end:
            end = self.gaps.pop(index)[1]
        if index and self.gaps[index - 1][1] == start:
            index -= 1
            start = self.gaps.pop(index)[0]
        self.gaps.insert(index, (start, end))


class Allocator:
    def __init__(self, device: Device, cleanup: ExitStack) -> None:
        self._device = device
        properties = vk.vkGetPhysicalDeviceMemoryProperties(device.physical.handle)
        self._type_flags = [properties.memoryTypes[index].propertyFlags for index in range(properties.memoryTypeCount)]
        # Images and buffers get blocks of their own, so that bufferImageGranularity never matters.
        self._pools: dict[tuple[int, bool, bool], list[_DeviceMemory]] = {}
        self.allocations = 0
        cleanup.callback(self._free_all)

    @property
    def nbytes(self) -> int:
        return sum(block.size for pool in self._pools.values() for block in pool)

    def allocate(self, requirements: Any, use: MemoryProperties, is_image: bool, owner: ExitStack) -> Suballocation:
        # Whole alignment units leave no slivers between neighbours for later searches to step over.
        size = ceil_div(requirements.size, requirements.alignment) * requirements.alignment
        memory_type = self._memory_type(requirements.memoryTypeBits, use)
        pool = self._pools.setdefault((memory_type, is_image, bool(use.required)), [])
        for block in reversed(pool):
            if (offset := block.take(size, requirements.alignment)) is not None:
                break
        else:
            block = self._new_block(memory_type, size, sum(each.size for each in pool), bool(use.required))
            pool.append(block)
            self.allocations += 1
            offset = block.take(size, requirements.alignment) or 0
        owner.callback(self._free, pool, block, offset, size)
        mapped = None if block.mapped is None else block.mapped[offset : offset + size]
        return Suballocation(block.memory, offset, mapped)

    def _new_block(self, memory_type: int, size: int, held: int, mapped: bool) -> _DeviceMemory:
        """With room for a few more like it, but never much beyond what is held, and only if the device can spare it."""
        most = min(max(held // 8, _USUAL_BLOCK), _LARGEST_BLOCK)
        if size < (roomy := min(max(held, 4 * size, _SMALLEST_BLOCK), most)):
            with suppress(vk.VkErrorOutOfDeviceMemory):
                return _DeviceMemory(self._device, memory_type, roomy, mapped)
        return _DeviceMemory(self._device, memory_type, size, mapped)

    def _memory_type(self, allowed: int, use: MemoryProperties) -> int:
        usable = [
            index
            for index, flags in enumerate(self._type_flags)
            if allowed >> index & 1 and flags & use.required == use.required
        ]
        return next((index for index in usable if self._type_flags[index] & use.preferred), usable[0])

    def _free(self, pool: list[_DeviceMemory], block: _DeviceMemory, offset: int, size: int) -> None:
        block.give_back(offset, size)
        if block.gaps == [(0, block.size)] and block.size != _SMALLEST_BLOCK:
            pool.remove(block)
            block.close()

    def _free_all(self) -> None:
        for pool in self._pools.values():
            for block in pool:
                block.close()
