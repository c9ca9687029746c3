"""Buffers and images."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import NamedTuple

from vkviz_runtime.gpu.api import Handle, ffi, lib, vk
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.memory import DEVICE_ONLY, Allocator, Use
from vkviz_runtime.tensor import DType, Storage, ceil_div
from vkviz_runtime.trace.commands import Binding, Resource

BUFFER_GRANULE = 16  # bytes; a shader may load the last vec4 whole

_FORMATS = {
    DType.FLOAT32: vk.VK_FORMAT_R32G32B32A32_SFLOAT,
    DType.FLOAT16: vk.VK_FORMAT_R16G16B16A16_SFLOAT,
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
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
_IMAGE_USAGE = vk.VK_IMAGE_USAGE_STORAGE_BIT | vk.VK_IMAGE_USAGE_SAMPLED_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
_WHOLE_IMAGE = vk.VkImageSubresourceRange(aspectMask=vk.VK_IMAGE_ASPECT_COLOR_BIT, levelCount=1, layerCount=1)
_ONLY_LAYER = vk.VkImageSubresourceLayers(aspectMask=vk.VK_IMAGE_ASPECT_COLOR_BIT, layerCount=1)
_GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL  # images leave it only for an upload, so dispatches need no image barriers
_TO_BE_WRITTEN = vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL


class Descriptor(NamedTuple):
    kind: int
    field: str  # of VkWriteDescriptorSet
    info: Handle


class Buffer:
    def __init__(self, device: Device, allocator: Allocator, name: str, size: int, use: Use) -> None:
        self.size = max(ceil_div(size, BUFFER_GRANULE), 1) * BUFFER_GRANULE
        with ExitStack() as owner:
            self.handle = device.create("Buffer", vk.VkBufferCreateInfo(size=self.size, usage=_BUFFER_USAGE), owner)
            device.label(self.handle, vk.VK_OBJECT_TYPE_BUFFER, name)
            requirements = vk.vkGetBufferMemoryRequirements(device.handle, self.handle)
            memory, offset, self.mapped = allocator.allocate(requirements, use, False, owner)
            vk.vkBindBufferMemory(device.handle, self.handle, memory, offset)
            self.close = owner.pop_all().close
        bindable = min(self.size, device.physical.info.limits.buffer_bytes)
        self._whole = ffi.new("VkDescriptorBufferInfo*", (self.handle, 0, bindable))

    def descriptor(self, binding: Binding) -> Descriptor:
        info = ffi.new("VkDescriptorBufferInfo*", (self.handle, *binding.part)) if binding.part else self._whole
        return Descriptor(vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, "pBufferInfo", info)

    def record_upload(self, commands: Handle, staging: "Buffer", offset: int, region: Resource) -> None:
        copy = ffi.new("VkBufferCopy*", (offset, 0, region.nbytes))
        lib.vkCmdCopyBuffer(commands, staging.handle, self.handle, 1, copy)

    def record_download(self, commands: Handle, staging: "Buffer", offset: int, region: Resource) -> None:
        copy = ffi.new("VkBufferCopy*", (0, offset, region.nbytes))
        lib.vkCmdCopyBuffer(commands, self.handle, staging.handle, 1, copy)


class ImageView:
    def __init__(self, device: Device, image: Handle, is_flat: bool, lanes: int, owner: ExitStack) -> None:
        """`lanes` is the format in which shaders see it."""
        kind = vk.VK_IMAGE_VIEW_TYPE_2D if is_flat else vk.VK_IMAGE_VIEW_TYPE_3D
        info = vk.VkImageViewCreateInfo(image=image, viewType=kind, format=lanes, subresourceRange=_WHOLE_IMAGE)
        view = device.create("ImageView", info, owner)
        self._info = ffi.new("VkDescriptorImageInfo*", (device.sampler, view, _GENERAL))

    def descriptor(self, binding: Binding) -> Descriptor:
        sampled, stored = vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE
        return Descriptor(sampled if binding.is_sampled else stored, "pImageInfo", self._info)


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

    def record_upload(self, commands: Handle, staging: Buffer, offset: int, region: Resource) -> None:
        where = {"bufferOffset": offset, "imageSubresource": _ONLY_LAYER, "imageExtent": region.extents}
        copy = ffi.new("VkBufferImageCopy*", where)
        lib.vkCmdCopyBufferToImage(commands, staging.handle, self.handle, _TO_BE_WRITTEN, 1, copy)


class Transfer(NamedTuple):
    name: str
    object: Buffer | Image
    region: Resource
    offset: int  # in the staging buffer


def record_uploads(commands: Handle, staging: Buffer, transfers: Sequence[Transfer]) -> None:
    images = [each.object for each in transfers if isinstance(each.object, Image)]
    _record_transition(commands, images, _GENERAL, _TO_BE_WRITTEN)
    for each in transfers:
        each.object.record_upload(commands, staging, each.offset, each.region)
    _record_transition(commands, images, _TO_BE_WRITTEN, _GENERAL)


def make_usable(device: Device, images: Sequence[Image]) -> None:
    """Move new images to the general layout."""
    if images:
        with device.immediately() as commands:
            _record_transition(commands, images, vk.VK_IMAGE_LAYOUT_UNDEFINED, _GENERAL)


def _record_transition(commands: Handle, images: Sequence[Image], old: int, new: int) -> None:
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
    if images:
        barriers = ffi.new("VkImageMemoryBarrier[]", [change | {"image": image.handle} for image in images])
        stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        lib.vkCmdPipelineBarrier(commands, stages, stages, 0, 0, ffi.NULL, 0, ffi.NULL, len(images), barriers)
