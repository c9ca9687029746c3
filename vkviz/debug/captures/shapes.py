"""Guess a range's shape from the whole numbers that its dispatch was given, and from its grid."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from vkviz.debug.captures.constants import Constant
from vkviz_runtime.tensor import Extents, Layout, Packing, Shape
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK
from vkviz_runtime.trace.trace import Resource
from vkviz_runtime.trace.views import layout_in

_MOST_SIZES = 128  # a longer block is a table of data
_ROUNDED_UP_TO = 16  # bytes; programs pad a range to whole vectors


class Size(NamedTuple):
    name: str
    number: int


class Shaped(NamedTuple):
    shape: Shape
    source: str  # a noun
    layout: Layout = Layout()


def sizes_among(constants: Iterable[Constant]) -> tuple[Size, ...]:
    sizes = (Size(each.name, number) for each in constants for number in each.numbers if isinstance(number, int))
    return tuple(sizes)[:_MOST_SIZES]


def buffer_shape(
    nbytes: int, itemsize: int, lanes: int, sizes: Sequence[Size], grid: Extents, is_result: bool
) -> Shaped | None:
    """Shaders list sizes innermost first, and those of a result after those of the inputs."""
    counts = range(max(nbytes - _ROUNDED_UP_TO, 0) // itemsize + 1, nbytes // itemsize + 1)
    counts = counts if nbytes % _ROUNDED_UP_TO == 0 else counts[-1:]
    fitting = [
        (len(dims), math.prod(dims) * width, Shaped((*dims, width) if width > 1 else dims, _named(run)))
        for run in _runs(sizes, counts[-1], is_result)
        for dims in [tuple(each.number for each in reversed(run) if each.number > 1)]
        for width in {1, lanes}
        if len(dims) > 1 and math.prod(dims) * width in counts
    ]
    if fitting:
        return max(fitting, key=lambda each: (each[1], each[0]))[-1]
    count, spread = counts[-1], tuple(size for size in reversed(grid) if size > 1)
    if len(spread) > 1 and math.prod(spread) in (count, count / lanes):
        return Shaped(spread if math.prod(spread) == count else (*spread, lanes), "the grid")
    pairs = [pair for pair in combinations(_distinct(sizes), 2) if pair[0].number * pair[1].number == count]
    if len(pairs) == 1:
        inner, outer = sorted(pairs[0], key=lambda each: (each.number != grid[0], -each.number))
        return Shaped((outer.number, inner.number), _named((inner, outer)))
    return None


def image_shape(image: Resource, sizes: Sequence[Size], is_result: bool) -> Shaped | None:
    """Sizes that fill the image under one packing, with no texel to spare."""
    layouts = [layout_in(image, packing) for packing in Packing]
    fitting = [
        Shaped(shape, _named(run), layout)
        for run in _runs(sizes, math.prod(image.raw_shape), not is_result)
        for shape in [tuple(each.number for each in reversed(run))]
        for layout in layouts
        if len(run) > 2 and layout.extents(shape) == image.extents
    ]
    return max(fitting, key=lambda each: (len(each.shape), math.prod(each.shape)), default=None)


def _runs(sizes: Sequence[Size], most: int, from_last: bool) -> Iterator[Sequence[Size]]:
    """Neighbours that could be the sizes of a tensor of at most so many elements."""
    starts = range(len(sizes))
    for start in reversed(starts) if from_last else starts:
        count = 1
        for stop, each in enumerate(sizes[start : start + MAX_TEXTURE_RANK], start + 1):
            count *= each.number
            if not 0 < count <= most:
                break
            yield sizes[start:stop]


def _distinct(sizes: Sequence[Size]) -> list[Size]:
    return list({each.number: each for each in reversed(sizes) if each.number > 1}.values())


def _named(sizes: Sequence[Size]) -> str:
    return ", ".join(dict.fromkeys(each.name for each in sizes))
