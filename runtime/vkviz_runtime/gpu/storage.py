"""Buffers and images."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.gpu.api import Handle, ffi, lib, vk
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.memory import DEVICE_ONLY, Allocator, MemoryProperties
from vkviz_runtime.tensor import LANES, DType, Extents, Storage, ceil_div
from vkviz_runtime.trace.commands import Binding, Copy, Fill
from vkviz_runtime.trace.descriptors import DescriptorType
from vkviz_runtime.trace.trace import Resource

BUFFER_GRANULE = 16  # bytes; a shader may load the last vec4 whole

_REST = 2**64 - 1  # VK_WHOLE_SIZE
_FORMATS = {
    DType.FLOAT32: vk.VK_FORMAT_R32G32B32A32_SFLOAT,
    DType.FLOAT16: vk.VK_FORMAT_R16G16B16A16_SFLOAT,
    DType.BFLOAT16: vk.VK_FORMAT_R16G16B16A16_UINT,
    DType.INT32: vk.VK_FORMAT_R32G32B32A32_SINT,
    DType.INT8: vk.VK_FORMAT_R8G8B8A8_SINT,
    DType.UINT8: vk.VK_FORMAT_R8G8B8A8_UINT,
    DType.BOOL: vk.VK_FORMAT_R8G8B8A8_UINT,
}
_BITS_FORMATS = {  # by the bytes in a lane
    4: vk.VK_FORMAT_R32G32B32A32_UINT,
    2: vk.VK_FORMAT_R16G16B16A16_UINT,
    1: vk.VK_FORMAT_R8G8B8A8_UINT,
}
_BUFFER_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
_IMAGE_USAGE = (
    vk.VK_IMAGE_USAGE_STORAGE_BIT
    | vk.VK_IMAGE_USAGE_SAMPLED_BIT
    | vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT
    | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
)
_WHOLE_IMAGE = vk.VkImageSubresourceRange(aspectMask=vk.VK_IMAGE_ASPECT_COLOR_BIT, levelCount=1, layerCount=1)
_ONLY_LAYER = vk.VkImageSubresourceLayers(aspectMask=vk.VK_IMAGE_ASPECT_COLOR_BIT, layerCount=1)
_GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL  # images leave it only for a transfer, so dispatches need no image barriers
_TO_BE_READ = vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL
_TO_BE_WRITTEN = vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL


class Descriptor(NamedTuple):
    kind: int
    field: str  # of VkWriteDescriptorSet
    info: Handle


class Buffer:
    def __init__(self, device: Device, allocator: Allocator, name: str, size: int, use: MemoryProperties) -> None:
        self.size = max(ceil_div(size, BUFFER_GRANULE), 1) * BUFFER_GRANULE
        with ExitStack() as owner:
            self.handle = device.create("Buffer", vk.VkBufferCreateInfo(size=self.size, usage=_BUFFER_USAGE), owner)
            device.label(self.handle, vk.VK_OBJECT_TYPE_BUFFER, name)
            requirements = vk.vkGetBufferMemoryRequirements(device.handle, self.handle)
            memory, offset, self.mapped = allocator.allocate(requirements, use, False, owner)
            vk.vkBindBufferMemory(device.handle, self.handle, memory, offset)
            self.close = owner.pop_all().close
        bindable = min(self.size, device.physical.info.limits.buffer_bytes)
        self._alignment = device.physical.storage_alignment
        self._whole = ffi.new("VkDescriptorBufferInfo*", (self.handle, 0, bindable))

    def descriptor(self, binding: Binding) -> Descriptor:
        info = self._whole
        if binding.offset or binding.size:
            if binding.offset % self._alignment:
                rule = f"this device starts a binding only at a multiple of {self._alignment} bytes"
                raise InputError(f"{binding.resource} is bound at byte {binding.offset}, and {rule}")
            info = ffi.new("VkDescriptorBufferInfo*", (self.handle, binding.offset, binding.size or _REST))
        return Descriptor(vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, "pBufferInfo", info)

    def record_fill(self, commands: Handle, fill: Fill, dtype: DType) -> None:
        word = np.full(4, fill.number, dtype.numpy).view(np.uint32)[0]
        lib.vkCmdFillBuffer(commands, self.handle, fill.offset, fill.size or _REST, int(word))


class ImageView:
    def __init__(self, device: Device, image: Handle, is_flat: bool, lanes: int, owner: ExitStack) -> None:
        """`lanes` is the format in which shaders see it."""
        kind = vk.VK_IMAGE_VIEW_TYPE_2D if is_flat else vk.VK_IMAGE_VIEW_TYPE_3D
        info = vk.VkImageViewCreateInfo(image=image, viewType=kind, format=lanes, subresourceRange=_WHOLE_IMAGE)
        self.handle = image
        view = device.create("ImageView", info, owner)
        self._info = ffi.new("VkDescriptorImageInfo*", (device.sampler, view, _GENERAL))

    def descriptor(self, binding: Binding) -> Descriptor:
        sampled, stored = vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE
        return Descriptor(
            sampled if binding.type is DescriptorType.COMBINED_IMAGE_SAMPLER else stored, "pImageInfo", self._info
        )

    def record_fill(self, commands: Handle, fill: Fill, dtype: DType) -> None:
        lanes = np.full(LANES, fill.number, dtype.numpy).astype(np.float32 if dtype.is_float else np.int32)
        colour = ffi.from_buffer("VkClearColorValue*", lanes)
        lib.vkCmdClearColorImage(commands, self.handle, _TO_BE_WRITTEN, colour, 1, ffi.addressof(_WHOLE_IMAGE))


class Image(ImageView):
    mapped = None

    def __init__(self, device: Device, allocator: Allocator, name: str, resource: Resource) -> None:
        is_flat = resource.storage is Storage.TEXTURE2D
        info = vk.VkImageCreateInfo(
            flags=vk.VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT,
            imageType=vk.VK_IMAGE_TYPE_2D if is_flat else vk.VK_IMAGE_TYPE_3D,
            format=_FORMATS[resource.dtype],
            extent=vk.VkExtent3D(*(max(extent, 1) for extent in resource.extents)),
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=_IMAGE_USAGE,
        )
        with ExitStack() as owner:
            self.handle = device.create("Image", info, owner)
            device.label(self.handle, vk.VK_OBJECT_TYPE_IMAGE, name)
            requirements = vk.vkGetImageMemoryRequirements(device.handle, self.handle)
            memory, offset, _ = allocator.allocate(requirements, DEVICE_ONLY, True, owner)
            vk.vkBindImageMemory(device.handle, self.handle, memory, offset)
            super().__init__(device, self.handle, is_flat, info.format, owner)
            kept = owner.pop_all()
        self.close = kept.close
        self._view_bits = partial(ImageView, device, self.handle, is_flat, _BITS_FORMATS[resource.dtype.itemsize], kept)

    @cached_property
    def bits(self) -> ImageView:
        """With its lanes as unsigned integers, which no driver rounds or flushes."""
        return self._view_bits()


def record_copy(
    commands: Handle, copy: Copy, source: Buffer | ImageView, target: Buffer | ImageView, texels: Extents
) -> None:
    """For images, `texels` are the extents to copy. Call it while `transferring`."""
    if isinstance(source, Buffer) and isinstance(target, Buffer):
        where = ffi.new("VkBufferCopy*", (copy.source_offset, copy.target_offset, copy.size))
        lib.vkCmdCopyBuffer(commands, source.handle, target.handle, 1, where)
    elif isinstance(source, Buffer):
        where = ffi.new("VkBufferImageCopy*", _rows(copy.source_offset, texels))
        lib.vkCmdCopyBufferToImage(commands, source.handle, target.handle, _TO_BE_WRITTEN, 1, where)
    elif isinstance(target, Buffer):
        where = ffi.new("VkBufferImageCopy*", _rows(copy.target_offset, texels))
        lib.vkCmdCopyImageToBuffer(commands, source.handle, _TO_BE_READ, target.handle, 1, where)
    else:
        where = ffi.new(
            "VkImageCopy*", {"srcSubresource": _ONLY_LAYER, "dstSubresource": _ONLY_LAYER, "extent": texels}
        )
        lib.vkCmdCopyImage(commands, source.handle, _TO_BE_READ, target.handle, _TO_BE_WRITTEN, 1, where)


def _rows(offset: int, texels: Extents) -> dict[str, object]:
    return {"bufferOffset": offset, "imageSubresource": _ONLY_LAYER, "imageExtent": texels}


@contextmanager
def transferring(
    commands: Handle, sources: Sequence[Buffer | ImageView], targets: Sequence[Buffer | ImageView]
) -> Iterator[None]:
    """Meanwhile, the images among these are in the layouts for transfers."""
    _record_transition(commands, sources, _GENERAL, _TO_BE_READ)
    _record_transition(commands, targets, _GENERAL, _TO_BE_WRITTEN)
    yield
    _record_transition(commands, sources, _TO_BE_READ, _GENERAL)
    _record_transition(commands, targets, _TO_BE_WRITTEN, _GENERAL)


def make_usable(device: Device, images: Sequence[Image]) -> None:
    """Move new images to the general layout."""
    if images:
        with device.immediately() as commands:
            _record_transition(commands, images, vk.VK_IMAGE_LAYOUT_UNDEFINED, _GENERAL)


def _record_transition(commands: Handle, objects: Sequence[Buffer | ImageView], old: int, new: int) -> None:
    change = {
        "sType": vk.VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
        "srcAccessMask": vk.VK_ACCESS_MEMORY_WRITE_BIT,
        "dstAccessMask": vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
        "oldLayout": old,
        "newLayout": new,
        "srcQueueFamilyIndex": vk.VK_QUEUE_FAMILY_IGNORED,
        "dstQueueFamilyIndex": vk.VK_QUEUE_FAMILY_IGNORED,
        "subresourceRange": _WHOLE_IMAGE,
    }
    if images := [each for each in objects if isinstance(each, ImageView)]:
        barriers = ffi.new("VkImageMemoryBarrier[]", [change | {"image": image.handle} for image in images])
        stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        lib.vkCmdPipelineBarrier(commands, stages, stages, 0, 0, ffi.NULL, 0, ffi.NULL, len(images), barriers)
