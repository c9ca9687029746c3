"""A tensor's current shape, from the sizes that its dispatch is given. Storage has only the largest shape.

No struct is assumed: a runtime passes sizes as aligned vectors of ints, innermost first and filled up with ones.
"""

import math
from collections.abc import Iterator, Sequence

from vkviz_runtime.tensor import LANES, Array, Shape, Tensor


def stated_shapes(metadata: Sequence[Array], largest: Tensor) -> list[Shape]:
    """The likeliest first. Extents and strides can pass for sizes, but do not come with extents of their own."""
    shapes = dict.fromkeys(_shapes(metadata, largest.shape))
    borne_out = [each for each in shapes if _is_borne_out(metadata, largest._replace(shape=each))]
    return borne_out or list(shapes)


def keeps_largest_shape(metadata: Sequence[Array], largest: Tensor, right: Shape) -> bool:
    """Whether a dispatch knows its result only at the upper bound, as when a runtime has failed to resize it."""
    shapes = set(_shapes(metadata, largest.shape))
    if right in shapes or largest.shape not in shapes:
        return False
    return not _count(metadata, _measure(largest._replace(shape=right)))


def is_within(shape: Shape, bound: Shape) -> bool:
    return len(shape) == len(bound) and all(map(int.__le__, shape, bound))


def _shapes(metadata: Sequence[Array], bound: Shape) -> Iterator[Shape]:
    rank = len(bound)
    for vector in _vectors(metadata, max(rank, LANES)):
        shape = vector[:rank][::-1]
        if all(size == 1 for size in vector[rank:]) and min(shape, default=1) > 0 and is_within(shape, bound):
            yield shape


def _is_borne_out(metadata: Sequence[Array], tensor: Tensor) -> bool:
    measure = _measure(tensor)
    is_its_own_sizes = measure == (*tensor.shape[::-1], 1, 1, 1)[: len(measure)]
    return _count(metadata, measure) > is_its_own_sizes


def _measure(tensor: Tensor) -> tuple[int, ...]:
    """What a shader checks its invocation against."""
    return tensor.layout.extents(tensor.shape) if tensor.layout.is_texture else (math.prod(tensor.shape),)


def _count(metadata: Sequence[Array], wanted: tuple[int, ...]) -> int:
    return sum(each == wanted for each in _vectors(metadata, len(wanted)))


def _vectors(metadata: Sequence[Array], length: int) -> Iterator[tuple[int, ...]]:
    for block in metadata:
        words = block.tolist()
        for start in range(0, len(words) - length + 1, LANES if length > 1 else 1):
            yield tuple(words[start : start + length])
