"""What prepares the features of a classical model."""

import math

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Arange
from vkviz_runtime.ops.functions import (
    Mul,
    Where,
)
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.operator import FLOATS, Case, indices, operator
from vkviz_runtime.ops.reductions import Max
from vkviz_runtime.ops.rounding import (
    DECISION,
)
from vkviz_runtime.ops.rules import require
from vkviz_runtime.tensor import DType


@operator("pick_features", FLOATS[:1], Case((3, 5), indices((2, 2), 0, 5)))
class PickFeatures(Composite):
    """Some positions of the last dim. A vector counts as one row."""

    def compose(self, do: Steps, x: Shaped, positions: Shaped) -> Shaped:
        rows = do.reshape(x, 1, *x.shape) if len(x.shape) == 1 else x
        return do(Index((-1,), wraps=False), rows, do.reshape(positions, math.prod(positions.shape)))


def _same(dtype: DType) -> Formula:
    """Two NaNs are the same."""
    glsl = "a == b || isnan(float(a)) && isnan(float(b))"
    return Formula(glsl, lambda a, b: (a == b) | ((a != a) & (b != b)), dtype, rounds=DECISION)


@operator("impute", (DType.INT32,), Case((5, 3), (), (3,)))
class Impute(Composite):
    """x, with the third operand wherever it is the second, which may be NaN."""

    def compose(self, do: Steps, x: Shaped, missing: Shaped, filler: Shaped) -> Shaped:
        return do(Where(), do(_same(DType.BOOL), x, missing), do(Cast(x.dtype), filler), x)


@operator("look_up", (DType.INT32,), Case((5, 3), (4,), (5,)))
class LookUp(Composite):
    """For each element, the value at its last place among the keys. The values start with one for what is absent."""

    def compose(self, do: Steps, x: Shaped, keys: Shaped, values: Shaped) -> Shaped:
        fits = len(keys.shape) == 1 and keys.shape[0] and values.shape == (keys.shape[0] + 1,)
        require(fits, "it takes a row of keys, and one more value")
        matches = do(_same(DType.INT32), do.reshape(x, *x.shape, 1), keys)
        return do(
            Index(), values, do(Max((-1,)), do(Mul(), matches, do(Arange(keys.shape[0] + 1, 1, dtype=DType.INT32))))
        )
