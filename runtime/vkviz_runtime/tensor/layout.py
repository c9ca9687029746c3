"""Where each element of a tensor lies in a buffer or a texture.

A *dim* counts from the outermost, as in PyTorch. An *axis* counts from the innermost: W, H, C, N are 0, 1, 2, 3.
A layout cuts a tensor into *blocks*, padded where it ends. A block is one texel, or one stretch of a buffer.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.tensor.types import Array, Shape, ceil_div

LANES = 4
MAX_TEXTURE_RANK = 4
MAX_BLOCK_ELEMENTS = 256

Extents = tuple[int, int, int]


class Storage(StrEnum):
    BUFFER = "buffer"
    TEXTURE3D = "texture3d"
    TEXTURE2D = "texture2d"


_BUFFER = Storage.BUFFER  # planning asks thousands of times, and looking up a member is slow


class Packing(StrEnum):
    WIDTH = "width"
    HEIGHT = "height"
    CHANNELS = "channels"

    @cached_property
    def axis(self) -> int:
        return list(Packing).index(self)


class Side(NamedTuple):
    """`length` elements of a block that are `step` apart along an axis."""

    axis: int
    length: int
    step: int = 1


@dataclass(frozen=True)
class Block:
    """The elements that are stored together. An axis has several sides if its neighbours are interleaved."""

    sides: tuple[Side, ...]  # the fastest first
    order: tuple[int, ...] = ()  # the axes along which a buffer's blocks follow each other, if not the packed one

    def __post_init__(self) -> None:
        if not all(0 <= axis < MAX_TEXTURE_RANK for axis in (*self.order, *(side.axis for side in self.sides))):
            raise ValueError("the axes of a block are 0 to 3")
        if any(min(side.length, side.step) < 1 for side in self.sides) or self.numel > MAX_BLOCK_ELEMENTS:
            raise ValueError(f"a block has lengths and steps from 1, and at most {MAX_BLOCK_ELEMENTS} elements")
        if len({self.locate(index)[1] for index in np.ndindex(self.shape)}) < self.numel:
            raise ValueError("the steps of a block put two elements in one lane")

    def __str__(self) -> str:
        return "".join(f"{side.length}{'WHCN'[side.axis]}" for side in reversed(self.sides))

    @cached_property
    def shape(self) -> Shape:
        """Along N, C, H and W."""
        axes = reversed(range(MAX_TEXTURE_RANK))
        return tuple(math.prod(side.length for side in self.sides if side.axis == axis) for axis in axes)

    @cached_property
    def numel(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def is_row(self) -> bool:
        return self.sides == (Side(0, self.numel),)

    @cached_property
    def lanes(self) -> list[tuple[Any, ...]]:
        """For each lane, the slices that take its elements out of a tensor of at least four dims."""
        indices = sorted(np.ndindex(self.shape), key=lambda index: self.locate(index)[1])
        return [
            (..., *(slice(at, None, size) for at, size in zip(index, self.shape, strict=True))) for index in indices
        ]

    def counts(self, shape: Shape) -> list[int]:
        """How many blocks a tensor has along each axis, of which there are at least four."""
        counts = [*shape[::-1], *(1,) * (MAX_TEXTURE_RANK - len(shape))]
        for axis, length, _ in self.sides:
            counts[axis] = ceil_div(counts[axis], length)
        return counts

    def locate[Position: (int, Array)](self, index: Sequence[Position]) -> tuple[list[Position | int], Position | int]:
        """An element's block along each axis, and its lane in that block."""
        at: list[Position | int] = [0] * MAX_TEXTURE_RANK
        at[: len(index)] = index[::-1]
        block = list(at)
        lane: Position | int = 0
        for axis, length, step in reversed(self.sides):
            block[axis] = block[axis] // length
            lane = lane * length + (at[axis] if step == 1 else at[axis] // step) % length
        return block, lane


_ONE_ELEMENT = Block(())
_QUADS = {packing: Block((Side(packing.axis, LANES),)) for packing in Packing}


@cache
def _dim_order(fastest_axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    axes = dict.fromkeys((*fastest_axes, *range(rank)))
    return tuple(rank - 1 - axis for axis in reversed(axes) if axis < rank)


class Layout(NamedTuple):
    """Unless it states a block, a texel holds four neighbours along the packed axis, and a buffer has no padding.

    In a buffer, the blocks follow each other along the packed axis first.
    """

    storage: Storage = Storage.BUFFER
    packing: Packing = Packing.WIDTH
    stated_block: Block | None = None

    def __str__(self) -> str:
        blocks = f" in {self.stated_block} blocks" if self.stated_block else ""
        return f"{self.storage}, {self.packing}-packed{blocks}"

    @property
    def is_texture(self) -> bool:
        return self.storage is not _BUFFER

    @property
    def is_strided(self) -> bool:
        """Whether it is a buffer without blocks, and so without padding."""
        return self.storage is _BUFFER and not self.stated_block

    @property
    def block(self) -> Block:
        return self.stated_block or (_ONE_ELEMENT if self.storage is _BUFFER else _QUADS[self.packing])

    def overridden(self, storage: Storage | None, packing: Packing | None) -> "Layout":
        """A stated block belongs to its storage and packing, so a choice of either ends it."""
        return Layout(storage or self.storage, packing or self.packing) if storage or packing else self

    def stored_count(self, shape: Shape) -> int:
        """Elements and padding."""
        block = self.block
        return math.prod(shape if block is _ONE_ELEMENT else block.counts(shape)) * block.numel

    def extents(self, shape: Shape) -> Extents:
        """The texels that a texture uses. Batches are stacked along its depth."""
        width, height, channels, batch = self.block.counts(shape)
        return width, height, channels * batch

    def texel[Position: (int, Array)](self, shape: Shape, index: Sequence[Position]) -> list[Position | int]:
        """[x, y, z, lane] of one element, or of arrays of indices."""
        (x, y, channel, batch), lane = self.block.locate(index)
        return [x, y, batch * self.block.counts(shape)[2] + channel, lane]

    def dim_order(self, rank: int) -> tuple[int, ...]:
        """A buffer's dims, slowest first."""
        return _dim_order((self.stated_block or _ONE_ELEMENT).order or (self.packing.axis,), rank)

    def strides(self, shape: Shape) -> Shape:
        """A buffer's step from one block to the next along each dim, in elements."""
        block = self.stated_block or _ONE_ELEMENT
        counts, strides, step = block.counts(shape), [0] * len(shape), block.numel
        for dim in reversed(self.dim_order(len(shape))):
            strides[dim] = step
            step *= counts[len(shape) - 1 - dim]
        return tuple(strides)

    def offset[Position: (int, Array)](self, shape: Shape, index: Sequence[Position]) -> Position | int:
        """In a buffer, of one element or of arrays of indices."""
        at, lane = (self.stated_block or _ONE_ELEMENT).locate(index)
        return sum((at[axis] * stride for axis, stride in enumerate(reversed(self.strides(shape)))), lane)

    def pack(self, array: Array) -> Array:
        """The storage's elements, with zeros as padding: flat for a buffer, and [z, y, x, lane] for a texture."""
        block = self.block
        if block is _ONE_ELEMENT:  # often no copy
            return array.transpose(self.dim_order(array.ndim)).reshape(-1)
        counts = block.counts(array.shape)
        raw = np.zeros(math.prod(counts) * block.numel, array.dtype)
        for stored, elements in self._paired(raw, array, counts):
            stored[...] = elements
        return raw.reshape(counts[3] * counts[2], counts[1], counts[0], block.numel) if self.is_texture else raw

    def unpack(self, raw: Array, shape: Shape) -> Array:
        """The inverse of `pack`."""
        if self.block is _ONE_ELEMENT:
            return np.asarray(self._by_dim(raw, shape), order="C")
        array = np.empty(shape, raw.dtype)
        for stored, elements in self._paired(raw, array, self.block.counts(shape)):
            elements[...] = stored
        return array

    def _by_dim(self, raw: Array, counts: Sequence[int], *lanes: int) -> Array:
        """A view of the storage that has its blocks along the tensor's dims."""
        if self.is_texture:
            return raw.reshape(*counts, *lanes)
        order = self.dim_order(len(counts))
        as_it_lies = raw.reshape([*(counts[dim] for dim in order), *lanes])
        return as_it_lies.transpose([*map(order.index, range(len(order))), *range(len(order), as_it_lies.ndim)])

    def _paired(self, raw: Array, array: Array, counts: list[int]) -> Iterator[tuple[Array, Array]]:
        """Views that pair parts of the storage with the elements that they hold."""
        block = self.block
        blocks = self._by_dim(raw, counts[::-1], block.numel)
        elements = array[(np.newaxis,) * (len(counts) - array.ndim)]
        if block.is_row and blocks.flags.c_contiguous:  # rows keep their order, so one copy does it
            yield blocks.reshape(*blocks.shape[:-2], counts[0] * block.numel)[..., : elements.shape[-1]], elements
            return
        for lane, picking in enumerate(block.lanes):
            held = elements[picking]
            yield blocks[..., lane][tuple(map(slice, held.shape))], held
