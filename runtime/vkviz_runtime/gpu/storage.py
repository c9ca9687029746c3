"""Buffers and images, and the descriptors through which shaders see them."""

from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from vkviz_runtime.errors import BeyondLimitError, SetupError
from vkviz_runtime.gpu.api import Handle, ffi, vk
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.memory import DEVICE_ONLY, Allocator, MemoryProperties
from vkviz_runtime.tensor import ceil_div
from vkviz_runtime.trace.commands import Binding
from vkviz_runtime.trace.descriptors import CUBE_FACES, DescriptorType, Sampler, TexelFormat, TexelView, ViewType
from vkviz_runtime.trace.trace import BUFFER_GRANULE, Resource

REST = 2**64 - 1  # VK_WHOLE_SIZE
GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL  # images leave it only for a transfer, so dispatches need no image barriers
DESCRIPTOR_TYPES = {
    DescriptorType.UNIFORM_BUFFER: vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
    DescriptorType.STORAGE_BUFFER: vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
    DescriptorType.STORAGE_IMAGE: vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE,
    DescriptorType.SAMPLED_IMAGE: vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE,
    DescriptorType.COMBINED_IMAGE_SAMPLER: vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER,
    DescriptorType.UNIFORM_TEXEL_BUFFER: vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER,
    DescriptorType.STORAGE_TEXEL_BUFFER: vk.VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER,
    DescriptorType.SAMPLER: vk.VK_DESCRIPTOR_TYPE_SAMPLER,
}

_BUFFER_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT
)
_IMAGE_USAGE = (
    vk.VK_IMAGE_USAGE_STORAGE_BIT
    | vk.VK_IMAGE_USAGE_SAMPLED_BIT
    | vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT
    | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
)
_FORMAT_FEATURES = {  # what a format must offer for each type of descriptor
    DescriptorType.STORAGE_IMAGE: vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT,
    DescriptorType.SAMPLED_IMAGE: vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT,
    DescriptorType.COMBINED_IMAGE_SAMPLER: vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT,
    DescriptorType.UNIFORM_TEXEL_BUFFER: vk.VK_FORMAT_FEATURE_UNIFORM_TEXEL_BUFFER_BIT,
    DescriptorType.STORAGE_TEXEL_BUFFER: vk.VK_FORMAT_FEATURE_STORAGE_TEXEL_BUFFER_BIT,
}
# The binding lacks these two.
_DEVICE_ADDRESS_USAGE = 0x20000  # VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
_EXTENDED_USAGE = 0x100  # VK_IMAGE_CREATE_EXTENDED_USAGE_BIT


class Descriptor(NamedTuple):
    kind: int
    field: str  # of VkWriteDescriptorSet
    info: Handle


def sampler_descriptor(device: Device, sampler: Sampler) -> Descriptor:
    info = ffi.new("VkDescriptorImageInfo*", {"sampler": device.sampler(sampler)})
    return Descriptor(vk.VK_DESCRIPTOR_TYPE_SAMPLER, "pImageInfo", info)


class Buffer:
    usual_type = DescriptorType.STORAGE_BUFFER

    def __init__(self, device: Device, allocator: Allocator, name: str, size: int, use: MemoryProperties) -> None:
        self.size = max(ceil_div(size, BUFFER_GRANULE), 1) * BUFFER_GRANULE
        usage = _BUFFER_USAGE | (_DEVICE_ADDRESS_USAGE if device.has_addresses else 0)
        with ExitStack() as owner:
            self.handle = device.create("Buffer", vk.VkBufferCreateInfo(size=self.size, usage=usage), owner)
            device.label(self.handle, vk.VK_OBJECT_TYPE_BUFFER, name)
            requirements = vk.vkGetBufferMemoryRequirements(device.handle, self.handle)
            memory, offset, self.mapped = allocator.allocate(requirements, use, False, owner)
            vk.vkBindBufferMemory(device.handle, self.handle, memory, offset)
            self._owner = owner.pop_all()
        self.close = self._owner.close
        self._device = device
        bindable = min(self.size, device.physical.info.limits.buffer_bytes)
        whole = ffi.new("VkDescriptorBufferInfo*", (self.handle, 0, bindable))
        self._whole = Descriptor(vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, "pBufferInfo", whole)
        self._texel_views: dict[tuple[TexelFormat, int, int], Handle] = {}

    @cached_property
    def address(self) -> int:
        return self._device.address_of(self.handle)

    def descriptor(self, binding: Binding) -> Descriptor:
        kind = binding.type or self.usual_type
        if kind is self.usual_type and not binding.offset and not binding.size:
            return self._whole
        size, (alignment, most) = binding.size or self.size - binding.offset, self._device.physical.ranges[kind]
        if binding.offset % alignment:
            rule = f"this device starts a {kind} only at a multiple of {alignment} bytes"
            raise BeyondLimitError(f"{binding.resource} is bound at byte {binding.offset}, and {rule}")
        if view := binding.view:
            most *= view.format.nbytes
        if size > most and binding.size:
            raise BeyondLimitError(f"it binds {size:,} bytes as a {kind}, and this device allows {most:,}")
        if view:
            _check_format(self._device, view.format, kind, self._device.format_features(view.format).in_buffers)
            info = self._texel_view(view.format, binding.offset, min(size, most))
            return Descriptor(DESCRIPTOR_TYPES[kind], "pTexelBufferView", info)
        info = ffi.new("VkDescriptorBufferInfo*", (self.handle, binding.offset, min(size, most)))
        return Descriptor(DESCRIPTOR_TYPES[kind], "pBufferInfo", info)

    def _texel_view(self, texels: TexelFormat, offset: int, size: int) -> Handle:
        if (key := (texels, offset, size)) not in self._texel_views:
            whole = size - size % texels.nbytes
            info = vk.VkBufferViewCreateInfo(buffer=self.handle, format=texels.number, offset=offset, range=whole)
            self._texel_views[key] = ffi.new("VkBufferView*", self._device.create("BufferView", info, self._owner))
        return self._texel_views[key]


class Image:
    usual_type = DescriptorType.STORAGE_IMAGE
    mapped = None

    def __init__(self, device: Device, allocator: Allocator, name: str, resource: Resource) -> None:
        self.resource = resource
        width, height, depth = (max(extent, 1) for extent in resource.extents)
        self.layers = max(resource.layers, 1)
        flags = vk.VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT
        if resource.stated_format:
            flags |= _flags_for_any_view(device, name, resource)
        info = vk.VkImageCreateInfo(
            flags=flags,
            imageType=resource.dims - 1,
            format=resource.format.number,
            extent=vk.VkExtent3D(width, height, depth if resource.dims == 3 else 1),
            mipLevels=1,
            arrayLayers=self.layers,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=_IMAGE_USAGE,
        )
        with ExitStack() as owner:
            self.handle = device.create("Image", info, owner)
            device.label(self.handle, vk.VK_OBJECT_TYPE_IMAGE, name)
            requirements = vk.vkGetImageMemoryRequirements(device.handle, self.handle)
            memory, offset, _ = allocator.allocate(requirements, DEVICE_ONLY, True, owner)
            vk.vkBindImageMemory(device.handle, self.handle, memory, offset)
            self._owner = owner.pop_all()
        self.close = self._owner.close
        self._device = device
        self._descriptors: dict[tuple[object, ...], Descriptor] = {}

    def subresources(self, layers: range | None = None) -> Handle:
        first, count = (layers.start, len(layers)) if layers else (0, self.layers)
        return ffi.new("VkImageSubresourceRange*", (vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, first, count))

    def descriptor(self, binding: Binding) -> Descriptor:
        if (key := (binding.type, binding.view, binding.sampler)) not in self._descriptors:
            kind = binding.type or self.usual_type
            view = self._view(binding.view or _as_it_is(self.resource), kind)
            info = ffi.new(
                "VkDescriptorImageInfo*", (self._device.sampler(binding.sampler or Sampler()), view, GENERAL)
            )
            self._descriptors[key] = Descriptor(DESCRIPTOR_TYPES[kind], "pImageInfo", info)
        return self._descriptors[key]

    def _view(self, view: TexelView, kind: DescriptorType) -> Handle:
        _check_format(self._device, view.format, kind, self._device.format_features(view.format).in_images)
        is_stored = kind is DescriptorType.STORAGE_IMAGE
        usage = vk.VkImageViewUsageCreateInfo(
            usage=vk.VK_IMAGE_USAGE_STORAGE_BIT if is_stored else vk.VK_IMAGE_USAGE_SAMPLED_BIT
        )
        subresources = self.subresources(view.layers)
        info = vk.VkImageViewCreateInfo(
            pNext=usage,
            image=self.handle,
            viewType=view.type,
            format=view.format.number,
            components=view.swizzle,
            subresourceRange=subresources[0],
        )
        return self._device.create("ImageView", info, self._owner)


def _as_it_is(image: Resource) -> TexelView:
    single = {1: ViewType.LINE, 2: ViewType.FLAT, 3: ViewType.VOLUME}
    layered = {1: ViewType.LINE_ARRAY, 2: ViewType.FLAT_ARRAY}
    return TexelView(image.format, (layered if image.layers > 1 else single)[image.dims])


def _flags_for_any_view(device: Device, name: str, image: Resource) -> int:
    physical, (width, height, depth) = device.physical, image.extents
    offered = device.format_features(image.format).in_images
    if not offered:
        raise SetupError(f"{name} is an image of {image.format.name}, which {physical.info.name} does not offer")
    largest = physical.info.limits.largest_extent(image.storage)
    if max(width, height) > largest or depth > (largest if image.dims == 3 else physical.image_layers):
        raise SetupError(f"{name} has {width} x {height} x {depth} texels, more than {physical.info.name} allows")
    flags = 0 if offered & vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT else _EXTENDED_USAGE
    if image.dims == 2 and width == height and depth >= CUBE_FACES:
        flags |= vk.VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT
    return flags


def _check_format(device: Device, texels: TexelFormat, kind: DescriptorType, offered: int) -> None:
    if not offered & _FORMAT_FEATURES[kind]:
        raise BeyondLimitError(f"it has a {kind} of {texels.name}, which {device.physical.info.name} does not offer")
