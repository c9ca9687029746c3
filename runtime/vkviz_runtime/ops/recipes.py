"""Small recipes of arithmetic."""

import math
from functools import reduce
from typing import Literal

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula, OfTwoParts
from vkviz_runtime.ops.factories import Arange, Full
from vkviz_runtime.ops.functions import Add, BitXor, Div, Gated, Lerp, Maximum, Minimum, Mul, Prelu, Sub
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.joining import Cat
from vkviz_runtime.ops.norms import BatchNorm, GroupNorm
from vkviz_runtime.ops.operator import FLOATS, NUMBERS, Case, Operand, indices, operator
from vkviz_runtime.ops.rearranging import RepeatEach
from vkviz_runtime.ops.reductions import L2Norm
from vkviz_runtime.ops.rounding import ARITHMETIC, EXACT, Rounding, progression
from vkviz_runtime.ops.rules import require, wrap_dim
from vkviz_runtime.ops.statistics import Variance
from vkviz_runtime.tensor import DType, TensorSpec

_FOLDS = {
    "sum": (Add, "a + b + c", np.add),
    "max": (Maximum, "maximum(maximum(a, b), c)", np.maximum),
    "min": (Minimum, "minimum(minimum(a, b), c)", np.minimum),
}


@operator("fold", NUMBERS, Case((5, 7), (7,), (3, 1, 1), by="max"), Case((5, 7), (7,), by="sum"))
class Variadic(Composite):
    """The elementwise sum, mean, largest or smallest of any number of operands."""

    by: Literal["sum", "mean", "max", "min"]

    def compose(self, do: Steps, first: Shaped, *others: Shaped) -> Shaped:
        step, glsl, join = _FOLDS["sum" if self.by == "mean" else self.by]
        total, rest, rounds = first, list(others), ARITHMETIC if step is Add else EXACT
        while len(rest) > 1 and first.dtype.is_float and all(each.dtype is first.dtype for each in rest):
            of_three = Formula(glsl, lambda *terms: reduce(join, terms), first.dtype, rounds=rounds)
            total, rest = do(of_three, total, *rest[:2]), rest[2:]
        total = reduce(lambda a, b: do(step(), a, b), rest, total)
        return do(Div(), total, do.number(1 + len(others))) if self.by == "mean" else total


@operator("bitwise_not", (DType.INT32, DType.BOOL), Case((2, 5, 7)))
class BitwiseNot(Composite):
    """Every bit flipped."""

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        return do(BitXor(), x, do.number(True if x.dtype is DType.BOOL else -1))


@operator("glu", FLOATS, Case((2, 6, 7), dim=1))
class Glu(Composite):
    """One half of a dim, gated by the other."""

    dim: int = -1

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        dim = wrap_dim(self.dim, len(x.shape))
        require(x.shape and x.shape[dim] % 2 == 0, f"dim {self.dim} must have an even size")
        half = x.shape[dim] // 2
        return do(OfTwoParts(Gated(), dim, (0, half), half), x)


@operator("diff", NUMBERS, Case((5, 7), (5, 1), None, order=2))
class Diff(Composite):
    """Differences between neighbours along a dim, after joining what comes before and after."""

    order: int = 1
    dim: int = -1

    def compose(self, do: Steps, x: Shaped, before: Shaped | None = None, after: Shaped | None = None) -> Shaped:
        require(x.shape, "a scalar has no neighbours")
        x = do(Cat(self.dim), *filter(None, (before, x, after))) if before or after else x
        dim = wrap_dim(self.dim, len(x.shape))
        for _ in range(min(self.order, x.shape[dim])):
            x = do(OfTwoParts(Sub(), dim, (1, 0), x.shape[dim] - 1), x)
        return x


@operator("channel_prelu", FLOATS, Case((2, 5, 7), (5,)))
class ChannelPrelu(Composite):
    """`prelu` with a slope for each channel (dim 1)."""

    def compose(self, do: Steps, x: Shaped, slopes: Shaped) -> Shaped:
        return do(Prelu(), x, do.reshape(slopes, *(-1, *(1,) * (len(x.shape) - 2))[: len(x.shape)]))


@operator("weight_norm", FLOATS, Case((5, 3, 7), (1, 1, 7), dim=2))
class WeightNorm(Composite):
    """A direction scaled to a given length, over all dims but one. Gives the result and the direction's norm."""

    dim: int = 0

    def compose(self, do: Steps, direction: Shaped, length: Shaped) -> list[Shaped]:
        norm = do(L2Norm(tuple(dim for dim in range(len(direction.shape)) if dim != self.dim), True, True), direction)
        return [do(Mul(), direction, do(Div(), length, norm)), norm]


@operator("group_norm_per_group", FLOATS, Case((2, 6, 7), (3,), (3,), groups=3))
class GroupNormPerGroup(Composite):
    """`group_norm` whose weight and bias have one number for each group."""

    groups: int
    eps: float = 1e-5

    def compose(self, do: Steps, x: Shaped, weight: Shaped, bias: Shaped) -> Shaped:
        require(len(x.shape) >= 2 and self.groups > 0, "it needs a channel dim and groups")
        spread = RepeatEach(x.shape[1] // self.groups)
        return do(GroupNorm(self.groups, self.eps), x, do(spread, weight), do(spread, bias))


@operator("batch_norm_of_batch", FLOATS, Case((2, 5, 7), (5,), (5,), (5,), Operand((5,), 0.5, 2)))
class BatchNormOfBatch(Composite):
    """`batch_norm` by the batch's own statistics. Also gives the running ones moved towards them, or mean and rstd."""

    eps: float = 1e-5
    momentum: float = 0.9

    def compose(
        self, do: Steps, x: Shaped, weight: Shaped | None, bias: Shaped | None, *running: Shaped
    ) -> list[Shaped]:
        variance, mean = do.all(Variance((0, *range(2, len(x.shape))), correction=0), x)
        moved = (
            do(Lerp(), own, old, do.number(self.momentum)) for own, old in zip((mean, variance), running, strict=False)
        )
        rstd = Formula("inversesqrt(a + eps)", lambda a, eps: (a + eps) ** -0.5, x.dtype, {"eps": float(self.eps)})
        others = moved if running else (mean, do(rstd, variance))
        return [do(BatchNorm(self.eps), x, weight, bias, mean, variance), *others]


@operator("dropout", FLOATS, Case((5, 7), with_mask=True), Case((5, 7), training=True, seed=1))
class Dropout(Composite):
    """At inference it keeps everything. In training it needs a seed, for NumPy's legacy generator."""

    ratio: float = 0.5
    training: bool = False
    with_mask: bool = False
    seed: int | None = None

    is_identity = True

    def compose(self, do: Steps, x: Shaped) -> list[Shaped]:
        if not (self.training and self.ratio):
            return [x, do(Full(True, x.shape, DType.BOOL))] if self.with_mask else [x]
        require(self.seed is not None, "it drops elements at random; export the model in eval mode")
        require(0 < self.ratio < 1, f"its ratio {self.ratio} is not between 0 and 1")
        random = np.random.RandomState((self.seed or 0) % 2**32)
        kept = do.table(x.shape, DType.BOOL, lambda: random.uniform(size=x.shape) >= self.ratio)
        return [do(Mul(), do(Mul(), x, kept), do.number(1 / (1 - self.ratio))), kept]


def _equal_as(dtype: DType) -> Formula:
    return Formula("a == b", np.equal, dtype, rounds=EXACT)


@operator("one_hot", (DType.INT32,), Case(indices((5, 3), 0, 7), classes=7))
class OneHot(Composite):
    """A new last dim that is 1 at each index and 0 elsewhere."""

    classes: int

    def compose(self, do: Steps, positions: Shaped) -> Shaped:
        require(self.classes > 0, "without a number of classes, its size depends on the data")
        classes = do.table((self.classes,), DType.INT64, lambda: np.arange(self.classes))
        checked = do(Index(wraps=False), classes, positions)
        return do(_equal_as(DType.INT64), do.reshape(checked, *positions.shape, 1), classes)


@operator("linspace", (DType.FLOAT32,), Case(start=-1, end=2, count=7))
class Linspace(Composite):
    """Evenly spaced numbers, with both ends."""

    start: float
    end: float
    count: int
    dtype: DType = DType.FLOAT32

    def compose(self, do: Steps) -> Shaped:
        require(math.isfinite(self.end - self.start), "its ends are not finite")
        return do.table((self.count,), self.dtype, lambda: np.linspace(self.start, self.end, self.count))

    def round_off(self, *_: TensorSpec | None) -> Rounding:
        return progression(self.start, self.end)


@operator("eye", (DType.FLOAT32,), Case(rows=5, columns=7))
class Eye(Composite):
    """Ones on a diagonal. An operand lends its shape, and its type where that is not given."""

    rows: int = 0
    columns: int = 0
    diagonal: int = 0
    dtype: DType | None = None

    def compose(self, do: Steps, like: Shaped | None = None) -> Shaped:
        like = like or TensorSpec((self.rows, self.columns), DType.FLOAT32)
        require(len(like.shape) == 2, f"it takes a matrix, unlike {list(like.shape)}")
        ones_at = do.reshape(do(Arange(like.shape[0] + self.diagonal, self.diagonal)), like.shape[0], 1)
        return do(_equal_as(self.dtype or like.dtype), ones_at, do(Arange(like.shape[1])))
