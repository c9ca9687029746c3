"""Where each element of a tensor lies in a buffer or a texture.

A *dim* counts from the outermost, as in PyTorch. An *axis* counts from the innermost: W, H, C, N are 0, 1, 2, 3.
"""

from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vkviz_runtime.tensor.types import Array, Shape, ceil_div

LANES = 4
MAX_TEXTURE_RANK = 4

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


class Layout(NamedTuple):
    """A texel holds four neighbours along the packed axis. In a buffer, that axis moves fastest."""

    storage: Storage = Storage.BUFFER
    packing: Packing = Packing.WIDTH

    def __str__(self) -> str:
        return f"{self.storage}, {self.packing}-packed"

    @property
    def is_texture(self) -> bool:
        return self.storage is not _BUFFER

    def extents(self, shape: Shape) -> Extents:
        """The texels that a texture uses. Batches are stacked along its depth."""
        width, height, channels, batch = self._texels_per_axis(shape)
        return width, height, channels * batch

    def texel[Position: (int, Array)](self, shape: Shape, index: Sequence[Position]) -> list[Position | int]:
        """[x, y, z, lane] of one element, or of arrays of indices."""
        at: list[Position | int] = [0] * MAX_TEXTURE_RANK
        at[: len(index)] = index[::-1]
        packed = at[self.packing.axis]
        at[self.packing.axis] = packed // LANES
        return [at[0], at[1], at[3] * self._texels_per_axis(shape)[2] + at[2], packed % LANES]

    def dim_order(self, rank: int) -> list[int]:
        """A buffer's dims, slowest first."""
        packed = rank - 1 - self.packing.axis
        return sorted(range(rank), key=lambda dim: dim == packed)

    def strides(self, shape: Shape) -> Shape:
        """A buffer's step for each dim, in elements."""
        strides = [0] * len(shape)
        step = 1
        for dim in reversed(self.dim_order(len(shape))):
            strides[dim] = step
            step *= shape[dim]
        return tuple(strides)

    def offset[Position: (int, Array)](self, shape: Shape, index: Sequence[Position]) -> Position | int:
        return sum(at * stride for at, stride in zip(index, self.strides(shape), strict=True))

    def pack(self, array: Array) -> Array:
        """The storage's content: flat for a buffer, [z, y, x, lane] with zero padding for a texture."""
        if not self.is_texture:
            return array.transpose(self.dim_order(array.ndim)).reshape(-1)
        texels = np.zeros((*reversed(self._texels_per_axis(array.shape)), LANES), array.dtype)
        for lane_of_texels, elements in self._lanes(texels, array):
            lane_of_texels[...] = elements
        return texels.reshape(*reversed(self.extents(array.shape)), LANES)

    def unpack(self, raw: Array, shape: Shape) -> Array:
        """The inverse of `pack`."""
        if not self.is_texture:
            order = self.dim_order(len(shape))
            as_it_lies = raw.reshape([shape[dim] for dim in order])
            return np.asarray(as_it_lies.transpose(np.argsort(order).tolist()), order="C")
        array = np.empty(shape, raw.dtype)
        for lane_of_texels, elements in self._lanes(raw.reshape(*reversed(self._texels_per_axis(shape)), LANES), array):
            elements[...] = lane_of_texels
        return array

    def _texels_per_axis(self, shape: Shape) -> list[int]:
        sizes = [*reversed(shape), *[1] * (MAX_TEXTURE_RANK - len(shape))]
        sizes[self.packing.axis] = ceil_div(sizes[self.packing.axis], LANES)
        return sizes

    def _lanes(self, texels: Array, array: Array) -> list[tuple[Array, Array]]:
        """Views that pair parts of [n, c, h, w, lane] texels with the elements they hold."""
        dim = MAX_TEXTURE_RANK - 1 - self.packing.axis
        elements = array[(np.newaxis,) * (MAX_TEXTURE_RANK - array.ndim)]
        if self.packing is Packing.WIDTH:  # rows keep their order, so one copy does it
            rows = texels.reshape(*texels.shape[:dim], texels.shape[dim] * LANES)
            return [(rows[..., : elements.shape[dim]], elements)]
        before = (slice(None),) * dim
        lanes = [elements[(*before, slice(lane, None, LANES))] for lane in range(LANES)]
        return [(texels[..., lane][(*before, slice(held.shape[dim]))], held) for lane, held in enumerate(lanes)]
