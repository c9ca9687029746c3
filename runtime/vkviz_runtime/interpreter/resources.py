"""A trace's resources in the host's memory, with the commands that only move bytes."""

import numpy as np

from vkviz_runtime.errors import OutOfMemoryError
from vkviz_runtime.interpreter.formats import channels_of, lanes_of
from vkviz_runtime.tensor import Array, Extents, Storage, ceil_div
from vkviz_runtime.trace.commands import Copy, Fill, RegionCopy, Rows
from vkviz_runtime.trace.trace import BUFFER_GRANULE, Resource

_CLEAR_TYPES = {"UINT": np.uint32, "SINT": np.int32}


class HostResource:
    def __init__(self, described: Resource, content: Array | None = None) -> None:
        """It holds a copy of `content`, which is raw, or else zeros."""
        if described.storage is not Storage.BUFFER:
            width, height, depth = (max(each, 1) for each in described.extents)
            described = described._replace(extents=(width, height, depth))
        self.described = described
        try:
            self.bytes = np.zeros(max(ceil_div(described.nbytes, BUFFER_GRANULE), 1) * BUFFER_GRANULE, np.uint8)
        except MemoryError:
            raise OutOfMemoryError(f"the interpreter cannot get {described.nbytes:,} bytes of memory") from None
        if content is not None:
            self.write(content)

    def region(self, region: Resource, offset: int = 0) -> Array:
        """A view of raw content: in a buffer from a byte on, and in an image from its first texel."""
        if self.described.storage is Storage.BUFFER:
            return np.ndarray(region.raw_shape, region.dtype.numpy, self.bytes, offset)
        width, height, depth = region.extents
        return np.ndarray(self.described.raw_shape, region.dtype.numpy, self.bytes)[:depth, :height, :width]

    def write(self, content: Array, offset: int = 0) -> None:
        extents = (len(content), 1, 1) if content.ndim == 1 else content.shape[2::-1]
        np.copyto(self.region(self.described._replace(extents=extents), offset), content, "unsafe")

    def fill(self, fill: Fill, stated: Resource) -> None:
        """`stated` is the resource as the command's trace has it."""
        if stated.storage is Storage.BUFFER:
            word = fill.pattern or np.full(4, fill.number, stated.dtype.numpy).tobytes()[:4]
            self.bytes[fill.offset :][: fill.size].view(np.uint32).fill(np.frombuffer(word, np.uint32)[0])
            return
        texels = (
            self.region(self.described)[fill.layers.start : fill.layers.stop]
            if fill.layers
            else self.region(self.described)
        )
        if fill.pattern is None:
            texels[...] = fill.number
        else:
            colour: Array = np.frombuffer(fill.pattern, _CLEAR_TYPES.get(stated.format.numeric, np.float32))
            texels.view(stated.format.dtype.numpy)[...] = lanes_of(stated.format, list(colour))

    def box(self, at: Rows | Extents, extents: Extents) -> Array:
        """Texels as bytes, by z, y and x."""
        width, height, depth = extents
        if isinstance(at, Rows):
            strides = at.slice_bytes, at.row_bytes, at.texel_bytes, 1
            return np.ndarray((depth, height, width, at.texel_bytes), np.uint8, self.bytes, at.offset, strides)
        x, y, z = at
        return self.region(self.described).view(np.uint8)[z : z + depth, y : y + height, x : x + width]


def copy(command: Copy | RegionCopy, source: HostResource, target: HostResource, image: Resource | None) -> None:
    """`image` is one that the command copies whole, as its trace has it."""
    if isinstance(command, RegionCopy) and command.is_blit:
        _blit(command, source, target)
    elif isinstance(command, RegionCopy):
        target.box(command.target_at, command.extents)[...] = source.box(command.source_at, command.extents)
    elif image is None:
        target.bytes[command.target_offset :][: command.size] = source.bytes[command.source_offset :][: command.size]
    else:
        _whole(target, command.target_offset, image)[...] = _whole(source, command.source_offset, image)


def _blit(command: RegionCopy, source: HostResource, target: HostResource) -> None:
    given, wanted = source.described.format, target.described.format
    texels = source.box(command.source_at, command.extents).view(given.dtype.numpy)
    written = target.box(command.target_at, command.extents).view(wanted.dtype.numpy)
    for lane, each in enumerate(lanes_of(wanted, channels_of(given, list(np.moveaxis(texels, -1, 0))))):
        written[..., lane] = each


def _whole(resource: HostResource, offset: int, image: Resource) -> Array:
    (width, height, _), size = image.extents, image.format.nbytes
    is_buffer = resource.described.storage is Storage.BUFFER
    return resource.box(
        Rows(offset, size, width * size, height * width * size) if is_buffer else (0, 0, 0), image.extents
    )
