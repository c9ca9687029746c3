"""The distinct elements or slices of a tensor."""

import math

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Arange, Full
from vkviz_runtime.ops.functions import Sub
from vkviz_runtime.ops.indexing import Index, IndexPut
from vkviz_runtime.ops.joining import Cat
from vkviz_runtime.ops.operator import Case, Operand, operator
from vkviz_runtime.ops.reductions import Sum
from vkviz_runtime.ops.rounding import DECISION
from vkviz_runtime.ops.rules import require, with_size, wrap_dim
from vkviz_runtime.ops.scans import NonZero, Scan
from vkviz_runtime.ops.sorting import Argsort, TopK
from vkviz_runtime.ops.strided import Narrow, Permute, Select
from vkviz_runtime.tensor import DType

_WIDEST_SLICE = 1024  # elements, each of which takes a sort


@operator("unique", (DType.INT32,), Case(Operand((5,), 1, 2, DType.INT32), count=1, ordered=False))
class Unique(Composite):
    """The `count` distinct slices along a dim, or elements, in order or as they first come.

    Also gives where each first comes, which of them each slice is, and how often each comes. Without `count` it gives
    only that number.
    """

    count: int | None = None
    dim: int | None = None
    ordered: bool = True

    def compose(self, do: Steps, x: Shaped) -> list[Shaped]:
        x = do.reshape(x, math.prod(x.shape)) if self.dim is None or not x.shape else x
        dim = wrap_dim(self.dim or 0, len(x.shape))
        size = x.shape[dim]
        rows = do.reshape(do(Permute((dim,), (0,)), x), size, math.prod(with_size(x.shape, dim, 1)))
        order = _lexicographic_order(do, rows)
        is_first = _differs_from_previous(do, do(Index(), rows, order))
        if self.count is None:
            return [do(Sum(), is_first)]
        starts = do.reshape(do(NonZero(self.count), is_first), self.count)
        ends = do(Narrow(0, 1, self.count), do(Cat(), starts, do(Full(size, (1,), DType.INT64))))
        firsts, counts = do(Index(), order, starts), do(Sub(), ends, starts)
        groups = do(Sub(), do(Scan(), is_first), do.number(1))
        groups = do(IndexPut(), groups, groups, order)
        if not self.ordered:
            firsts, by_coming = do.all(TopK(largest=False), firsts)
            counts, groups = do(Index(), counts, by_coming), do(Index(), do(Argsort(), by_coming), groups)
        return [do(Index((dim,)), x, firsts), firsts, groups, counts]


def _lexicographic_order(do: Steps, rows: Shaped) -> Shaped:
    """By a stable sort of each column, from the last."""
    size, width = rows.shape
    require(width <= _WIDEST_SLICE, f"it takes slices of up to {_WIDEST_SLICE:,} elements, not {width:,}")
    order = do(Arange(size))
    for column in reversed(range(width)):
        keys = do(Index(), do(Select(1, column), rows), order)
        order = do(Index(), order, do(Argsort(), keys))
    return order


def _differs_from_previous(do: Steps, rows: Shaped) -> Shaped:
    """1 or 0 for each row. All NaNs count as one value."""
    size = rows.shape[0]
    if size <= 1:
        return do(Full(1, (size,), DType.INT64))
    glsl = "!(a == b) && !(isnan(float(a)) && isnan(float(b)))"
    unlike = Formula(glsl, lambda a, b: (a != b) & ((a == a) | (b == b)), DType.INT32, rounds=DECISION)
    changes = do(unlike, do(Narrow(0, 1, size - 1), rows), do(Narrow(0, 0, size - 1), rows))
    return do(
        Cat(), do(Full(1, (1,), DType.INT64)), do(Cast(DType.INT64), do(Cast(DType.BOOL), do(Sum((1,)), changes)))
    )
