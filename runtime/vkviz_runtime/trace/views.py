"""A view: a range of bytes, or an image, seen as a tensor."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import LANES, Array, Block, DType, Layout, Packing, Shape, Storage, Tensor
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK, Side
from vkviz_runtime.tensor.types import check_shape, from_bytes, to_bytes
from vkviz_runtime.trace.trace import Resource


class Basis(StrEnum):
    """What a view rests on."""

    BYTES = "bytes"  # nothing tells what they stand for
    GUESS = "guess"
    USER = "user"
    MODEL = "model"


class View(NamedTuple):
    shape: Shape
    dtype: DType
    layout: Layout = Layout()
    offset: int = 0  # bytes of the range before its first element
    basis: Basis = Basis.USER
    reason: str = ""  # for a guess: a sentence on where its type and its shape come from

    def tensor(self, name: str) -> Tensor:
        return Tensor(name, self.shape, self.dtype, self.layout, self.dtype)

    @property
    def nbytes(self) -> int:
        """With padding."""
        return self.dtype.bytes_for(self.layout.stored_count(self.shape))

    def raw(self, content: Array, part: Resource) -> Array:
        """The texels or buffer elements that it uses, from the bytes of its range."""
        if self.layout.is_texture:
            return self._cropped(content.view(self.dtype.numpy), part)
        return from_bytes(content[self.offset :].data, self.dtype, self.layout.stored_count(self.shape))

    def array(self, content: Array, part: Resource) -> Array:
        return self.layout.unpack(self.raw(content, part), self.shape).astype(self.dtype.widened)

    def placed(self, array: Array, content: Array, part: Resource) -> Array:
        """A copy of the range's bytes, with these elements where the view sees them."""
        whole, raw = content.copy(), self.raw(content, part)
        stored, shape = raw.flatten(), raw.shape
        stored[self.layout.unpack(np.arange(stored.size).reshape(shape), self.shape)] = array.astype(self.dtype.numpy)
        if self.layout.is_texture:
            self.raw(whole, part)[...] = stored.reshape(shape)
        else:
            whole[self.offset : self.offset + self.nbytes] = np.frombuffer(to_bytes(stored), np.uint8)
        return whole

    def by_element(self, by_byte: Array, part: Resource) -> Array:
        """From a number for each byte of its range, the greatest of each element's."""
        if self.layout.is_texture:
            stored = self._cropped(by_byte.reshape(-1, self.dtype.itemsize).max(axis=1), part)
        else:
            firsts = np.arange(self.layout.stored_count(self.shape)) * self.dtype.bits // 8
            stored = np.maximum.reduceat(by_byte[self.offset : self.offset + self.nbytes], firsts)
        return self.layout.unpack(stored, self.shape)

    def _cropped(self, lanes: Array, part: Resource) -> Array:
        width, height, depth = self.layout.extents(self.shape)
        return lanes.reshape(part.raw_shape)[:depth, :height, :width]


def layout_in(part: Resource, packing: Packing, lanes: int | None = None) -> Layout:
    """`lanes` neighbours along the packed dim lie together, as in NC4HW4. An image has those of its format."""
    if part.storage is Storage.BUFFER:
        if lanes in (None, 1):
            return Layout(Storage.BUFFER, packing)
        return Layout(Storage.BUFFER, packing, Block((Side(packing.axis, lanes),), tuple(range(MAX_TEXTURE_RANK))))
    block = None if part.lanes == LANES else Block((Side(packing.axis, part.lanes),))
    return Layout(part.storage, packing, block)


def check_view(name: str, view: View, part: Resource) -> None:
    check_shape(f"the view of {name}", view.shape)
    if 0 in view.shape or view.offset < 0:
        raise InputError(f"a view of {name} needs sizes from 1, and an offset from 0")
    if view.layout.storage is not part.storage:
        raise InputError(f"{name} is a {part.storage}, and cannot be seen as a {view.layout.storage}")
    if view.layout.is_texture:
        _check_texels(name, view, part)
    elif view.offset + view.nbytes > part.nbytes:
        wanted = f"{view.dtype} {list(view.shape)} from byte {view.offset:,} needs {view.offset + view.nbytes:,}"
        raise InputError(f"{name} has {part.nbytes:,} bytes, and {wanted}")


def _check_texels(name: str, view: View, part: Resource) -> None:
    if view.offset or view.dtype.bits != part.dtype.bits or view.layout.block.numel != part.lanes:
        texel = f"{part.lanes} lanes of {part.dtype.bits} bits"
        raise InputError(f"{name} is an image with {texel} in a texel; a view keeps those, and has no offset")
    if len(view.shape) > MAX_TEXTURE_RANK:
        raise InputError(f"an image holds at most {MAX_TEXTURE_RANK} dims, not {len(view.shape)}")
    if any(map(int.__gt__, needed := view.layout.extents(view.shape), part.extents)):
        has, needs = (" x ".join(map(str, each)) for each in (part.extents, needed))
        raise InputError(f"{name} has {has} texels, and {list(view.shape)} {view.layout.packing}-packed needs {needs}")
