"""Norms of any order, and the distances that they give."""

import math

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.functions import Sub
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.operator import FLOATS, Case, operator
from vkviz_runtime.ops.reductions import L2Norm, Max, Min, Sum
from vkviz_runtime.ops.rounding import DECISION, EXACT, EXPONENTIAL
from vkviz_runtime.ops.rules import require
from vkviz_runtime.tensor import DType


@operator("p_norm", FLOATS, Case((2, 5, 7), p=3, dims=(1,)), Case((5, 7), p=math.inf, dims=(-1,), keep=True))
class PNorm(Composite):
    """sum(|x| ** p) ** (1 / p) over `dims`. Order 0 counts what is not zero; an infinite one gives an extreme."""

    p: float = 2
    dims: tuple[int, ...] | None = None
    keep: bool = False

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(x.dtype.is_float, f"it takes floats, not {x.dtype}")

        def power(of: Shaped, p: float) -> Shaped:
            formula = Formula("power(abs(a), p)", lambda a, p: abs(a) ** p, x.dtype, {"p": float(p)}, EXPONENTIAL)
            return do(formula, of)

        over = self.dims, self.keep
        if self.p == 2:
            return do(L2Norm(*over), x)
        if self.p == 0:
            return do(Sum(*over), do(Formula("!(a == 0)", lambda a: a != 0, x.dtype, rounds=DECISION), x))
        sizes = Formula("abs(a)", np.abs, x.dtype, rounds=EXACT)
        if folding := {1: Sum, math.inf: Max, -math.inf: Min}.get(self.p):
            return do(folding(*over), do(sizes, x))
        return power(do(Sum(*over), power(x, self.p)), 1 / self.p)


@operator("distances", FLOATS, Case((2, 5, 7), (3, 7)), Case((5, 3), p=1))
class Distances(Composite):
    """The `p_norm` of each row of a minus each row of b. Without b, of each row of a minus each later one."""

    p: float = 2

    def compose(self, do: Steps, a: Shaped, b: Shaped | None = None) -> Shaped:
        if b:
            require(min(len(a.shape), len(b.shape)) >= 2 and a.shape[-1] == b.shape[-1], "the rows' widths differ")
            a, b = do.reshape(a, *a.shape[:-1], 1, a.shape[-1]), do.reshape(b, *b.shape[:-2], 1, *b.shape[-2:])
        else:
            require(len(a.shape) == 2, f"it takes a matrix, unlike {list(a.shape)}")
            a, b = _of_each_pair(do, a, 0), _of_each_pair(do, a, 1)
        return do(PNorm(self.p, (-1,)), do(Sub(), a, b))


def _of_each_pair(do: Steps, rows: Shaped, member: int) -> Shaped:
    count = rows.shape[0]
    positions = do.table((math.comb(count, 2),), DType.INT32, lambda: np.triu_indices(count, 1)[member])
    return do(Index(), rows, positions)
