"""A tensor's current shape, from the sizes that its dispatch is given. Storage has only the largest shape.

No struct is assumed: a runtime passes sizes as aligned vectors of ints, innermost first and filled up with ones.
"""

import math
from collections.abc import Iterator, Sequence

from vkviz_runtime.tensor import LANES, Array, Shape, Tensor


def stated_shapes(metadata: Sequence[Array], largest: Tensor, *, may_be_wrong: bool = False) -> list[Shape]:
    """The likeliest first. Extents and strides can pass for sizes, but do not come with extents of their own.

    A shape that a runtime has got wrong may pass the bound along a dim, as long as its elements fit.
    """
    fitting = (each for each in _shapes(metadata, largest.rank) if math.prod(each) <= largest.numel)
    shapes = dict.fromkeys(each for each in fitting if may_be_wrong or is_within(each, largest.shape))
    borne_out = [each for each in shapes if _is_borne_out(metadata, largest._replace(shape=each))]
    return borne_out or list(shapes)


def keeps_largest_shape(metadata: Sequence[Array], largest: Tensor, right: Shape) -> bool:
    """Whether a dispatch knows its result only at the upper bound, as when a runtime has failed to resize it."""
    shapes = set(_shapes(metadata, largest.rank))
    if right in shapes or _count(metadata, _measure(largest._replace(shape=right))):
        return False
    return largest.shape in shapes or (largest.layout.is_texture and bool(_count(metadata, _measure(largest))))


def is_within(shape: Shape, bound: Shape) -> bool:
    return len(shape) == len(bound) and all(map(int.__le__, shape, bound))


def _shapes(metadata: Sequence[Array], rank: int) -> Iterator[Shape]:
    for vector in _vectors(metadata, max(rank, LANES)):
        if min(vector) > 0 and all(size == 1 for size in vector[rank:]):
            yield vector[:rank][::-1]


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
