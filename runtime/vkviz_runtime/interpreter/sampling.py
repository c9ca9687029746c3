"""Sample an image of one level: addressing, borders and the two filters."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from vkviz_runtime.interpreter.batch import Strand
from vkviz_runtime.interpreter.errors import LackingError
from vkviz_runtime.interpreter.texels import BoundImage
from vkviz_runtime.spirv.numerics import truncated
from vkviz_runtime.spirv.values import Lanes, Scalar, Value, cast, choose, converted
from vkviz_runtime.trace.descriptors import AddressMode, ViewType

_BORDERS = ((0, 0, 0, 0), (0, 0, 0, 1), (1, 1, 1, 1))
_LAYERED = (ViewType.LINE_ARRAY, ViewType.FLAT_ARRAY)
_INDEX, _FLOAT = np.dtype(np.int32), np.dtype(np.float32)


def _mirrored(index: Scalar) -> Scalar:
    return np.where(index < 0, ~index, index)


def _wrapped(index: Scalar, length: int, mode: AddressMode) -> Scalar:
    """Only a border leaves it outside."""
    match mode:
        case AddressMode.REPEAT:
            return index % length
        case AddressMode.MIRRORED_REPEAT:
            return length - 1 - _mirrored(index % (2 * length) - length)
        case AddressMode.CLAMP_TO_EDGE:
            return np.clip(index, 0, length - 1)
        case AddressMode.MIRROR_CLAMP_TO_EDGE:
            return np.minimum(_mirrored(index), length - 1)
    return index


class Footprint:
    """The texels around a point."""

    def __init__(self, strand: Strand, image: BoundImage, point: Sequence[Scalar], shift: Sequence[Scalar]) -> None:
        if image.view.type in (ViewType.CUBE, ViewType.CUBE_ARRAY):
            raise LackingError("the sampling of cube maps")
        self._strand, self._image = strand, image
        dims = len(image.axes) - (image.view.type in _LAYERED)
        scales = (1, 1, 1) if image.sampler.is_unnormalised else image.extents
        self._point = [cast(each, _FLOAT) * scale for each, scale in zip(point[:dims], scales, strict=False)]
        self._shift = [cast(each, _INDEX) for each in shift] or [0] * dims
        layers = point[dims : len(image.axes)]
        self._layer = [np.clip(truncated(_INDEX, np.rint(each)), 0, image.extents[2] - 1) for each in layers]

    def nearest(self) -> list[Value]:
        return self._texel([truncated(_INDEX, np.floor(each)) for each in self._point])

    def linear(self) -> list[Value]:
        total: list[Value] = [_FLOAT.type(0)] * 4
        for weight, texel in self.corners():
            parts = [converted(each, _FLOAT) * weight for each in texel]
            total = choose(weight == 0, total, [sum_ + part for sum_, part in zip(total, parts, strict=True)])
        return total

    def corners(self) -> Iterator[tuple[Scalar, list[Value]]]:
        """Each with its weight. The last axis changes fastest."""
        firsts = [np.floor(each - 0.5) for each in self._point]
        shares = [each - 0.5 - first for each, first in zip(self._point, firsts, strict=True)]
        for steps in itertools.product((0, 1), repeat=len(firsts)):
            weight = _FLOAT.type(1)
            for step, share in zip(steps, shares, strict=True):
                weight = weight * (share if step else 1 - share)
            yield (
                weight,
                self._texel([truncated(_INDEX, first + step) for first, step in zip(firsts, steps, strict=True)]),
            )

    def _texel(self, indices: Sequence[Scalar]) -> list[Value]:
        image = self._image
        inside, is_border = [], np.False_
        for index, shift, length, mode in zip(
            indices, self._shift, image.extents, image.sampler.address_modes, strict=False
        ):
            wrapped = _wrapped(index + shift, length, mode)
            inside.append(np.clip(wrapped, 0, length - 1))
            is_border = is_border | (wrapped != inside[-1])
        return image.swizzled(self._bordered(is_border, [*inside, *self._layer]))

    def _bordered(self, is_border: Lanes, coordinates: Sequence[Scalar]) -> list[Value]:
        strand, mask = self._strand, self._strand.mask
        border = list(map(np.uint8, _BORDERS[self._image.sampler.border // 2]))
        stored = self._image.view.format.lanes
        if "PACK" not in self._image.view.format.name:  # a channel that the format lacks is as in any texel
            border[stored:] = list(map(np.uint8, _BORDERS[1]))[stored:]
        if not (lanes := strand.within(~is_border)).any():
            return border
        strand.mask = lanes
        channels = self._image.read(strand, coordinates)
        strand.mask = mask
        return list(choose(is_border, border, channels))
