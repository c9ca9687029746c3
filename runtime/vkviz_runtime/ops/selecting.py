"""Recipes in which the data chooses the places: masks, buckets, bags and running extremes."""

import math
from typing import Literal

import numpy as np

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Arange, Full
from vkviz_runtime.ops.functions import Div, Maximum, Mul, Sub, Where
from vkviz_runtime.ops.indexing import Index, IndexPut
from vkviz_runtime.ops.operator import ANY_TYPE, FLOATS, NUMBERS, Case, Operand, indices, mask, operator
from vkviz_runtime.ops.reductions import Sum
from vkviz_runtime.ops.rounding import DECISION, RANKING, exact
from vkviz_runtime.ops.rules import broadcast, require, with_size, wrap_dim
from vkviz_runtime.ops.scans import NonZero, Scan
from vkviz_runtime.ops.strided import Expand, Narrow
from vkviz_runtime.tensor import DType, Shape


def _flat(do: Steps, x: Shaped, shape: Shape) -> Shaped:
    """Its elements in a row, once it is broadcast to `shape`."""
    return do.reshape(x if x.shape == shape else do(Expand(shape), x), math.prod(shape))


@operator("masked_select", ANY_TYPE, Case((3, 5), Operand((5,), 1, 4, DType.INT32), count=5))
class MaskedSelect(Composite):
    """The elements that a mask picks, in a row. The mask itself, before it is broadcast, has `count` that are set."""

    count: int

    def compose(self, do: Steps, x: Shaped, picks: Shaped) -> Shaped:
        shape = broadcast(x.shape, picks.shape)
        count = self.count * (math.prod(shape) // max(math.prod(picks.shape), 1))
        places = do(NonZero(count), _flat(do, picks, shape))
        return do(Index(), _flat(do, x, shape), do.reshape(places, count))


@operator("masked_scatter", ANY_TYPE, Case((3, 5), mask(3, 1), (4, 4)))
class MaskedScatter(Composite):
    """x, with the elements of `source` put one after the other where a mask is set."""

    round_off = exact

    def compose(self, do: Steps, x: Shaped, picks: Shaped, source: Shaped) -> Shaped:
        shape = broadcast(x.shape, picks.shape)
        picks = do(Cast(DType.BOOL), _flat(do, picks, shape))
        places = do(Mul(), do(Scan(exclusive=True), do(Cast(DType.INT32), picks)), picks)
        if not math.prod(source.shape):  # then nothing may be picked, which the look-up checks
            source, places = do(Full(0, (1,), x.dtype)), do(Cast(DType.INT32), picks)
        values = do(Index(wraps=False), _flat(do, source, source.shape), places)
        return do.reshape(do(Where(), picks, values, _flat(do, x, shape)), *shape)


@operator("bucketize", NUMBERS, Case((3, 5), (7,)), Case((3, 5), (3, 7), right=True))
class Bucketize(Composite):
    """How many boundaries lie below each value or, with `right`, not above it. They are a row, or a row for each."""

    right: bool = False

    def compose(self, do: Steps, x: Shaped, boundaries: Shaped) -> Shaped:
        *rows, count = boundaries.shape or (1,)
        require(not rows or tuple(rows) == x.shape[:-1], f"boundaries of shape {list(boundaries.shape)} do not fit")
        # Negated, so that a NaN comes after every boundary.
        glsl, stops = ("!(a < b)", np.less) if self.right else ("!(a <= b)", np.less_equal)
        passes = Formula(glsl, lambda a, b: ~stops(a, b), DType.BOOL, rounds=DECISION)
        boundaries = do.reshape(boundaries, *rows, 1, count) if rows else boundaries
        return do(Sum((-1,)), do(passes, do.reshape(x, *x.shape, 1), boundaries))


@operator("repeat_by", ANY_TYPE, Case(indices((5,), 2, 3), (3, 5), count=10, dim=1))
class RepeatBy(Composite):
    """Each position along a dim of x, or of the flattened x, as often as its number says. The numbers sum to `count`.

    Without x, it gives the positions.
    """

    count: int
    dim: int | None = None

    round_off = exact

    def compose(self, do: Steps, repeats: Shaped, x: Shaped | None = None) -> Shaped:
        require(len(repeats.shape) <= 1 and not repeats.dtype.is_float, "its numbers must be a row of integers")
        count, dim, size = self.count, 0, math.prod(repeats.shape)
        if x:
            x = _flat(do, x, x.shape) if self.dim is None or not x.shape else x
            dim = wrap_dim(self.dim or 0, len(x.shape))
            require(size in (1, x.shape[dim]), f"{size} numbers do not fit a dim of {x.shape[dim]}")
            count, size = count * x.shape[dim] if size == 1 else count, x.shape[dim]
        positions = do(Bucketize(right=True), do(Arange(count)), do(Scan(), _flat(do, repeats, (size,))))
        if x and 0 in x.shape[:dim] + x.shape[dim + 1 :]:
            return do.reshape(x, *with_size(x.shape, dim, count))
        return do(Index((dim,), wraps=False), x, positions) if x else positions


@operator(
    "embedding_bag",
    FLOATS,
    Case((9, 5), indices((7,), 0, 9), indices((1,), 0, 1), (7,)),
    Case((9, 5), indices((7,), 0, 9), indices((3,), 0, 1), by="mean", skipped=2),
)
class EmbeddingBag(Composite):
    """The sum or mean of the table's rows that each bag names. Also gives each index's bag, and twice the bags' sizes.

    Bags start at the offsets, of which the last may only be the end. The index `skipped` counts for nothing.
    """

    by: Literal["sum", "mean"] = "sum"
    ends_with_end: bool = False
    skipped: int = -1

    def compose(
        self, do: Steps, table: Shaped, positions: Shaped, offsets: Shaped, weights: Shaped | None = None
    ) -> list[Shaped]:
        ranks = len(table.shape), len(positions.shape), len(offsets.shape)
        require(ranks == (2, 1, 1), "it takes a matrix, a row of indices and a row of offsets")
        count, bags = positions.shape[0], offsets.shape[0] - self.ends_with_end
        require(bags >= 0, "its offsets lack their end")
        bag_of = do(Bucketize(right=True), do(Arange(count)), offsets)

        def summed(values: Shaped) -> Shaped:
            """Slot 0 takes what comes before the first offset, and the last slot what comes after the end."""
            slots = do(Full(0, (bags + 2, *values.shape[1:]), values.dtype))
            return do(Narrow(0, 1, bags), do(IndexPut(combine="add"), slots, values, bag_of))

        counted = Formula("a != skipped", lambda a, skipped: a != skipped, DType.INT64, {"skipped": self.skipped})
        counts = do(counted, positions)
        rows = do(Index(wraps=False), table, positions)
        rows = do(Mul(), rows, do.reshape(weights, count, 1)) if weights else rows
        totals, sizes = summed(do(Where(), do.reshape(counts, count, 1), rows, do.number(0.0))), summed(counts)
        if self.by == "mean":
            totals = do(Div(), totals, do.reshape(do(Maximum(), sizes, do.number(1)), bags, 1))
        return [totals, do(Sub(), bag_of, do.number(1)), sizes, sizes]


@operator("running_extreme", NUMBERS, Case((3, 11), dim=1), Case((5, 3), smallest=True))
class RunningExtreme(Composite):
    """The largest or smallest so far along a dim, and its last position."""

    dim: int = 0
    smallest: bool = False

    def compose(self, do: Steps, x: Shaped) -> list[Shaped]:
        shape, x = x.shape, x if x.shape else do.reshape(x, 1)
        dim = wrap_dim(self.dim, len(x.shape))
        size = x.shape[dim]
        places = do(Expand(x.shape), do.reshape(do(Arange(size)), size, *(1,) * (len(x.shape) - dim - 1)))
        glsl, beats = ("a <= b", np.less_equal) if self.smallest else ("a >= b", np.greater_equal)
        stays = Formula(f"isnan(float(a)) || {glsl}", lambda a, b: np.isnan(a) | beats(a, b), DType.BOOL, {}, RANKING)
        for round_number in range((size - 1).bit_length() if size else 0):  # each doubles how far back a place has seen
            back = do(Maximum(), do(Arange(size - 2**round_number, -(2**round_number))), do.number(0))
            earlier, earlier_places = (do(Index((dim,)), each, back) for each in (x, places))
            own = do(stays, x, earlier)
            x, places = do(Where(), own, x, earlier), do(Where(), own, places, earlier_places)
        return [do.reshape(x, *shape), do.reshape(places, *shape)]
