"""Recipes that work out where elements go."""

import math

import numpy as np

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Arange, Full
from vkviz_runtime.ops.functions import Add, Div, DivFloor, Remainder
from vkviz_runtime.ops.indexing import Index, Scatter
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, indices, operator
from vkviz_runtime.ops.rearranging import ScatterNd
from vkviz_runtime.ops.rounding import EXACT, exact
from vkviz_runtime.ops.rules import require, with_size, wrap_dim
from vkviz_runtime.ops.scans import NonZero
from vkviz_runtime.ops.sorting import Extreme
from vkviz_runtime.ops.strided import Expand
from vkviz_runtime.tensor import DType


def _positions_along(do: Steps, dim: int, size: int, rank: int) -> Shaped:
    return do.reshape(do(Arange(size)), *with_size((1,) * rank, dim, size))


@operator("hardmax", FLOATS[:1], Case((2, 5, 7), dim=1))
class Hardmax(Composite):
    """1 at the first largest element along a dim, or in all dims from it on if it is `flat`, and 0 elsewhere."""

    dim: int = -1
    flat: bool = False

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(x.shape, "a scalar has no dims")
        dim = wrap_dim(self.dim, len(x.shape))
        rows = do.reshape(x, *x.shape[:dim], math.prod(x.shape[dim:])) if self.flat else x
        peaks = do(Extreme(dim, keep=True, gives="position"), rows)
        positions = _positions_along(do, dim, rows.shape[dim], len(rows.shape))
        return do.reshape(do(Formula("a == b", np.equal, x.dtype, rounds=EXACT), positions, peaks), *x.shape)


@operator("mark_positions", FLOATS[:1], Case(indices((5, 3), -9, 9), (2,), depth=7, dim=1))
class MarkPositions(Composite):
    """ONNX's `one_hot`: a new dim that has the second value at each index, and the first elsewhere."""

    depth: float
    dim: int = -1

    def compose(self, do: Steps, positions: Shaped, values: Shaped) -> Shaped:
        require(math.prod(values.shape) == 2, "it takes two values")
        require(0 <= self.depth < math.inf, f"its depth is {self.depth}")
        rank, depth = len(positions.shape) + 1, int(self.depth)
        dim = wrap_dim(self.dim, rank)
        whole = do(Cast(DType.INT64), positions) if positions.dtype.is_float else positions
        whole = do.reshape(whole, *positions.shape[:dim], 1, *positions.shape[dim:])
        glsl = "a == b || a + depth == b"
        matches = Formula(glsl, lambda a, b, depth: (a == b) | (a == b - depth), DType.INT32, {"depth": depth}, EXACT)
        return do(Index(), do.reshape(values, 2), do(matches, whole, _positions_along(do, dim, depth, rank)))


@operator("compress", FLOATS[:1], Case((3, 5), Operand((4,), 1, 4, DType.INT32), count=4, dim=1))
class Compress(Composite):
    """The positions along a dim, or of the flattened x, that a row picks. It has `count` that are set."""

    count: int
    dim: int | None = None

    def compose(self, do: Steps, x: Shaped, picks: Shaped) -> Shaped:
        require(len(picks.shape) == 1, "its condition must be a row")
        x = do.reshape(x, math.prod(x.shape)) if self.dim is None else x
        require(
            x.shape and picks.shape[0] <= x.shape[wrap_dim(self.dim or 0, len(x.shape))], "its condition is too long"
        )
        positions = do.reshape(do(NonZero(self.count), picks), self.count)
        return do(Index((self.dim or 0,), wraps=False), x, positions)


@operator("reverse_sequences", FLOATS[:1], Case((5, 3, 2), indices((3,), 0, 6)))
class ReverseSequences(Composite):
    """Reverse the start of each sequence of a batch, as far as its length says."""

    batch_dim: int = 1
    time_dim: int = 0

    round_off = exact

    def compose(self, do: Steps, x: Shaped, lengths: Shaped) -> Shaped:
        require(
            len(x.shape) >= 2 and {self.batch_dim, self.time_dim} == {0, 1}, "batch and time are the first two dims"
        )
        batch, times = (_positions_along(do, dim, x.shape[dim], 2) for dim in (self.batch_dim, self.time_dim))
        mirrored = Formula("a < b ? b - 1 - a : a", lambda a, b: np.where(a < b, b - 1 - a, a), DType.INT32)
        sources = do(mirrored, times, do.reshape(lengths, *batch.shape))
        return do(Index((0, 1), wraps=False), x, *((batch, sources) if self.time_dim else (sources, batch)))


@operator("write_from", FLOATS[:1], Case((2, 5, 3), (2, 2, 3), indices((2,), 0, 9), circular=True))
class WriteFrom(Composite):
    """A cache, with new entries along a dim from each batch member's own start. A `circular` one wraps round."""

    dim: int = -2
    circular: bool = False

    def compose(self, do: Steps, cache: Shaped, new: Shaped, starts: Shaped | None = None) -> Shaped:
        rank = len(cache.shape)
        dim = wrap_dim(self.dim, rank)
        require(dim > 0, "it cannot write along the batch")
        fits = len(new.shape) == rank and with_size(new.shape, dim, cache.shape[dim]) == cache.shape
        require(fits and new.shape[dim] <= cache.shape[dim], f"{list(new.shape)} does not fit {list(cache.shape)}")
        places = _positions_along(do, dim, new.shape[dim], rank)
        if starts:
            places = do(Add(), places, do.reshape(starts, cache.shape[0], *(1,) * (rank - 1)))
        if self.circular:
            places = do(Remainder(), places, do.number(cache.shape[dim]))
        return do(Scatter(dim), cache, new, do(Expand(new.shape), places))


@operator("scatter_mean", FLOATS[:1], Case((5, 7), (5, 3), indices((5, 3), 0, 7), dim=1))
class ScatterMean(Composite):
    """`scatter` along a dim, or else `scatter_nd`, that gives the mean of an element and all that is sent to it."""

    dim: int | None = None

    def compose(self, do: Steps, x: Shaped, values: Shaped, positions: Shaped) -> Shaped:
        def added(onto: Shaped, terms: Shaped) -> Shaped:
            if self.dim is None:
                return do(ScatterNd("add"), onto, positions, terms)
            return do(Scatter(self.dim, True, "add"), onto, terms, positions)

        counts = added(do(Full(1, x.shape, DType.INT32)), do(Full(1, values.shape, DType.INT32)))
        if x.dtype.is_float:
            return do(Div(), added(x, values), counts)
        totals = added(do(Cast(DType.INT64), x), do(Cast(DType.INT64), values))
        return do(Cast(x.dtype), do(DivFloor(), totals, counts))
