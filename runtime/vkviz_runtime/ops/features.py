"""Classical models: preparing their features, and decision trees."""

import math

import numpy as np

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Arange, Full
from vkviz_runtime.ops.functions import Minimum, Mul, Where
from vkviz_runtime.ops.indexing import Gather, Index, IndexPut
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, indices, operator
from vkviz_runtime.ops.rearranging import Unfold
from vkviz_runtime.ops.reductions import Max, Min, Sum
from vkviz_runtime.ops.rounding import DECISION
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.strided import Expand, Slice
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


@operator(
    "count_ngrams",
    (DType.INT32,),
    Case(Operand((2, 9), 0, 2), Operand((3, 2), 0, 2), indices((3,), 0, 4), size=4, skips=1),
)
class CountNgrams(Composite):
    """How often each row holds each n-gram, with up to `skips` between its items, as a vector of `size` features.

    After x come a matrix of n-grams and their places in the vector, for each n. A `capped` count is at most 1.
    """

    size: int
    skips: int = 0
    capped: bool = False
    weights: tuple[float, ...] = ()

    def compose(self, do: Steps, x: Shaped, *pools: Shaped) -> Shaped:
        require(x.shape and len(pools) % 2 == 0, "it takes rows of items, and n-grams with their places")
        *rows, length = x.shape
        counts = do(Full(0, (*rows, self.size), DType.FLOAT32))
        for ngrams, places in zip(pools[::2], pools[1::2], strict=True):
            require(len(ngrams.shape) == 2 and ngrams.shape[1], "its n-grams must be the rows of a matrix")
            n = ngrams.shape[1]
            for step in (
                range(1, min(self.skips + 1, (length - 1) // (n - 1)) + 1) if n > 1 else range(1, 1 + min(length, 1))
            ):
                windows = do(Slice((None,), (None,), (-1,), (step,)), do(Unfold(-1, (n - 1) * step + 1, 1), x))
                alike = do(_same(DType.FLOAT32), do.reshape(windows, *windows.shape[:-1], 1, n), ngrams)
                found = do(Sum((-2,)), do(Min((-1,)), alike))
                counts = do(IndexPut((-1,), wraps=False, combine="add"), counts, found, places)
        counts = do(Minimum(), counts, do.number(1.0)) if self.capped else counts
        weights = do.table((len(self.weights),), DType.FLOAT32, lambda: self.weights)
        return do(Mul(), counts, weights) if self.weights else counts


_FOREST = (3, 2), indices((2,), 0, 5), indices((5,), 0, 2), (5,), indices((5, 4), 0, 5), (5, 2)
_DEEPEST_TREE = 1024


@operator("forest", FLOATS[:1], Case(*_FOREST, depth=2))
class Forest(Composite):
    """For each row of features, the sum over decision trees of the scores of the node that it ends at.

    A node has a feature, a split, and successors for less, equal, greater and NaN. A leaf succeeds itself.
    """

    depth: int

    def compose(
        self, do: Steps, x: Shaped, roots: Shaped, features: Shaped, splits: Shaped, successors: Shaped, scores: Shaped
    ) -> Shaped:
        require(len(x.shape) == 2 and len(roots.shape) == 1, "it takes rows of features, and a row of roots")
        require(self.depth <= _DEEPEST_TREE, f"it takes trees of up to {_DEEPEST_TREE:,} levels")
        glsl = "isnan(float(a)) ? 3 : a < b ? 0 : a == b ? 1 : 2"
        outcome = Formula(glsl, lambda a, b: np.where(a != a, 3, 1 * (a >= b) + (a > b)), DType.INT32, rounds=DECISION)
        nodes = do(Expand((x.shape[0], *roots.shape)), roots)
        for _ in range(self.depth):
            asked = do(Gather(1), x, do(Index(), features, nodes))
            nodes = do(Index((0, 1)), successors, nodes, do(outcome, asked, do(Index(), splits, nodes)))
        return do(Sum((1,)), do(Index(), scores, nodes))
