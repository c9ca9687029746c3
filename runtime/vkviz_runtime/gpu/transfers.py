"""Record copies and fills."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from vkviz_runtime.gpu.api import Handle, ffi, lib, vk
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.storage import GENERAL, REST, Buffer, Image
from vkviz_runtime.tensor import LANES, DType, Extents
from vkviz_runtime.trace.commands import Copy, Fill, RegionCopy, Rows

_TO_BE_READ = vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL
_TO_BE_WRITTEN = vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL


class _Box(NamedTuple):
    """Of texels as Vulkan takes it, with layers apart from depth."""

    layers: tuple[int, int, int, int]  # VkImageSubresourceLayers
    offset: Extents
    extents: Extents

    @property
    def corners(self) -> list[tuple[int, ...]]:
        return [self.offset, tuple(map(sum, zip(self.offset, self.extents, strict=True)))]


def record_copy(commands: Handle, copy: Copy, source: Buffer | Image, target: Buffer | Image, texels: Extents) -> None:
    """For images, `texels` are the extents to copy. Call it while `transferring`."""
    if isinstance(source, Buffer) and isinstance(target, Buffer):
        where = ffi.new("VkBufferCopy*", (copy.source_offset, copy.target_offset, copy.size))
        lib.vkCmdCopyBuffer(commands, source.handle, target.handle, 1, where)
        return
    width, height, depth = texels
    texel_bytes = copy.size // (width * height * depth)
    source_at, target_at = (
        Rows(offset, texel_bytes, width * texel_bytes, height * width * texel_bytes)
        if isinstance(each, Buffer)
        else (0, 0, 0)
        for each, offset in ((source, copy.source_offset), (target, copy.target_offset))
    )
    record_region_copy(commands, RegionCopy(copy.source, copy.target, texels, source_at, target_at), source, target)


def record_region_copy(commands: Handle, copy: RegionCopy, source: Buffer | Image, target: Buffer | Image) -> None:
    """Call it while `transferring`."""
    match source, copy.source_at, target, copy.target_at:
        case Buffer(), Rows() as rows, Image() as image, (x, y, z):
            where = _buffer_region(rows, image, (x, y, z), copy.extents)
            lib.vkCmdCopyBufferToImage(commands, source.handle, image.handle, _TO_BE_WRITTEN, 1, where)
        case Image() as image, (x, y, z), Buffer(), Rows() as rows:
            where = _buffer_region(rows, image, (x, y, z), copy.extents)
            lib.vkCmdCopyImageToBuffer(commands, image.handle, _TO_BE_READ, target.handle, 1, where)
        case Image() as read, (x, y, z), Image() as written, (to_x, to_y, to_z):
            _record_image_copy(commands, copy, read, (x, y, z), written, (to_x, to_y, to_z))


def record_fill(commands: Handle, fill: Fill, target: Buffer | Image, dtype: DType) -> None:
    """Call it while `transferring`."""
    if isinstance(target, Buffer):
        word = np.frombuffer(fill.pattern or np.full(4, fill.number, dtype.numpy), np.uint32)[0]
        lib.vkCmdFillBuffer(commands, target.handle, fill.offset, fill.size or REST, int(word))
        return
    lanes = fill.pattern or np.full(LANES, fill.number, dtype.numpy).astype(np.float32 if dtype.is_float else np.int32)
    colour = ffi.from_buffer("VkClearColorValue*", lanes)
    lib.vkCmdClearColorImage(commands, target.handle, _TO_BE_WRITTEN, colour, 1, target.subresources(fill.layers))


@contextmanager
def transferring(
    commands: Handle, sources: Sequence[Buffer | Image], targets: Sequence[Buffer | Image]
) -> Iterator[None]:
    """Meanwhile, the images among these are in the layouts for transfers. One that is copied to itself stays."""
    if sources == targets:
        sources = targets = ()
    _record_transition(commands, sources, GENERAL, _TO_BE_READ)
    _record_transition(commands, targets, GENERAL, _TO_BE_WRITTEN)
    yield
    _record_transition(commands, sources, _TO_BE_READ, GENERAL)
    _record_transition(commands, targets, _TO_BE_WRITTEN, GENERAL)


def make_usable(device: Device, images: Sequence[Image]) -> None:
    """Move new images to the general layout."""
    if images:
        with device.immediately() as commands:
            _record_transition(commands, images, vk.VK_IMAGE_LAYOUT_UNDEFINED, GENERAL)


def _record_image_copy(
    commands: Handle, copy: RegionCopy, source: Image, source_at: Extents, target: Image, target_at: Extents
) -> None:
    read, written = _box(source, source_at, copy.extents), _box(target, target_at, copy.extents)
    layouts = (GENERAL, GENERAL) if source is target else (_TO_BE_READ, _TO_BE_WRITTEN)
    images = source.handle, layouts[0], target.handle, layouts[1]
    if copy.is_blit:
        where = ffi.new("VkImageBlit*", (read.layers, read.corners, written.layers, written.corners))
        lib.vkCmdBlitImage(commands, *images, 1, where, vk.VK_FILTER_NEAREST)
    else:
        extents = max(read.extents, written.extents)  # with a 3D image, its depth
        where = ffi.new("VkImageCopy*", (read.layers, read.offset, written.layers, written.offset, extents))
        lib.vkCmdCopyImage(commands, *images, 1, where)


def _box(image: Image, start: Extents, extents: Extents) -> _Box:
    (x, y, z), (width, height, depth), colour = start, extents, vk.VK_IMAGE_ASPECT_COLOR_BIT
    if image.resource.dims == 3:
        return _Box((colour, 0, 0, 1), start, extents)
    return _Box((colour, 0, z, depth), (x, y, 0), (width, height, 1))


def _buffer_region(rows: Rows, image: Image, start: Extents, extents: Extents) -> Handle:
    in_buffer = rows.offset, rows.row_bytes // rows.texel_bytes, rows.slice_bytes // rows.row_bytes
    return ffi.new("VkBufferImageCopy*", (*in_buffer, *_box(image, start, extents)))


def _record_transition(commands: Handle, objects: Sequence[Buffer | Image], old: int, new: int) -> None:
    change = {
        "sType": vk.VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
        "srcAccessMask": vk.VK_ACCESS_MEMORY_WRITE_BIT,
        "dstAccessMask": vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
        "oldLayout": old,
        "newLayout": new,
        "srcQueueFamilyIndex": vk.VK_QUEUE_FAMILY_IGNORED,
        "dstQueueFamilyIndex": vk.VK_QUEUE_FAMILY_IGNORED,
    }
    if images := [each for each in objects if isinstance(each, Image)]:
        changes = [change | {"image": each.handle, "subresourceRange": each.subresources()[0]} for each in images]
        barriers = ffi.new("VkImageMemoryBarrier[]", changes)
        stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        lib.vkCmdPipelineBarrier(commands, stages, stages, 0, 0, ffi.NULL, 0, ffi.NULL, len(images), barriers)
