"""Random numbers. The host draws them from a seed, so every device and every call has the same ones."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.functions import Less, Mul
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, Operator, has_attributes, operator
from vkviz_runtime.ops.rounding import EXACT, Rounding
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.scans import Scan
from vkviz_runtime.ops.selecting import Bucketize
from vkviz_runtime.ops.softmax import Softmax
from vkviz_runtime.ops.strided import Narrow
from vkviz_runtime.tensor import Array, DType, Shape, Tensor, TensorSpec

_MOST_DEVIATIONS = 6.5  # chance goes further once in ten billion


class Sampling(Composite):
    """Another runtime draws other numbers, so its result is judged only by `could_give`."""

    seed: int

    is_random = True

    @abstractmethod
    def could_give(self, result: Array, *operands: Any) -> bool: ...

    def _draws(self, do: Steps, shape: Shape, draw: Callable[[np.random.Generator], Array]) -> Shaped:
        return do.table(shape, DType.FLOAT32, lambda: draw(np.random.default_rng(self.seed % 2**64)))


@operator("random_numbers", (DType.FLOAT32,), Case((5, 7), distribution="normal", offset=1, scale=2))
class Random(Sampling):
    """offset + scale * numbers that are standard normal, or uniform in [0, 1). An operand lends its shape and type."""

    distribution: Literal["normal", "uniform"]
    offset: float = 0
    scale: float = 1
    shape: tuple[int, ...] | None = None
    dtype: DType | None = None
    seed: int = 0

    def compose(self, do: Steps, like: Shaped | None = None) -> Shaped:
        lent = TensorSpec(like.shape, like.dtype) if like else None
        shape, dtype = Full(0, self.shape, self.dtype).infer(lent)
        require(dtype.is_float, f"it gives floats, not {dtype}")

        def draw(random: np.random.Generator) -> Array:
            standard = random.standard_normal if self.distribution == "normal" else random.random
            return np.asarray(self.offset + self.scale * standard(shape, np.float32), np.float32)

        draws = self._draws(do, shape, draw)
        return draws if dtype is DType.FLOAT32 else do(Cast(dtype), draws)

    def could_give(self, result: Array, *operands: Any) -> bool:
        """By its range, mean and mean square. A store in 16 bits may move each number by a step."""
        if not (result.size and self.scale):
            return bool(np.allclose(result, self.offset, 2**-7))
        standard = (result.astype(np.float64) - self.offset) / self.scale
        step = 2**-7 * (abs(self.offset / self.scale) + 1)
        if self.distribution == "uniform":
            standard, step = (standard - 0.5) * math.sqrt(12), step * math.sqrt(12)
        largest = math.sqrt(3) if self.distribution == "uniform" else 8 * (1 + 2**-7)
        spread = _MOST_DEVIATIONS / math.sqrt(result.size)
        # The mean square of few numbers has a long tail, which its cube root does not.
        is_spread_right = abs(np.cbrt(np.square(standard).mean()) - 1) <= spread * math.sqrt(2 / 9) + step
        return bool(
            np.abs(standard).max() <= largest + step and abs(standard.mean()) <= spread + step and is_spread_right
        )


@operator("bernoulli", FLOATS[:1], Case(Operand((5, 7), 0, 1)))
class Bernoulli(Sampling):
    """1 with each element's probability, and otherwise 0."""

    dtype: DType | None = None
    seed: int = 0

    def compose(self, do: Steps, chances: Shaped) -> Shaped:
        draws = self._draws(do, chances.shape, lambda random: random.random(chances.shape, np.float32))
        return do(Cast(self.dtype or chances.dtype), do(Less(), draws, chances))

    def could_give(self, result: Array, *operands: Any) -> bool:
        return bool(np.isin(result, (0, 1)).all()) and _could_happen(result == 1, operands[0].clip(0, 1))


@operator("multinomial", FLOATS[:1], Case((3, 5), count=4))
class Multinomial(Sampling):
    """`count` classes for each row of logits, drawn by their softmax."""

    count: int = 1
    dtype: DType = DType.INT32
    seed: int = 0

    def compose(self, do: Steps, logits: Shaped) -> Shaped:
        require(len(logits.shape) == 2 and logits.shape[1], "it takes rows of logits")
        shape = logits.shape[0], self.count
        totals = do(Scan(1), do(Softmax(), logits))
        # As shares of the last total, which rounding leaves short of 1.
        draws = do(
            Mul(), self._draws(do, shape, lambda random: random.random(shape, np.float32)), do(Narrow(1, -1, 1), totals)
        )
        return do(Cast(self.dtype), do(Bucketize(right=True), draws, do(Narrow(1, 0, logits.shape[1] - 1), totals)))

    def could_give(self, result: Array, *operands: Any) -> bool:
        chances = Softmax().reference(operands[0])
        is_class = result[:, :, None] == np.arange(chances.shape[1])
        return bool(is_class.any(-1).all()) and _could_happen(
            is_class, np.broadcast_to(chances[:, None], is_class.shape)
        )


def _could_happen(happened: Array, chances: Array) -> bool:
    """Nothing impossible has, and the likelier and the rarer events each came about as often as they should."""
    if (happened != chances)[np.isin(chances, (0, 1))].any():
        return False
    is_likelier = chances > chances.mean() if chances.size else chances > 0
    for group in is_likelier, ~is_likelier:
        expected, variance = chances[group].sum(), (chances * (1 - chances))[group].sum()
        if abs(happened[group].sum() - expected) > _MOST_DEVIATIONS * (math.sqrt(variance) + 1):
            return False
    return True


@has_attributes
class Drawn(Operator):
    """A random operator with the numbers that one run has drawn, so that what follows can be judged on them."""

    kind = "drawn"

    sampling: Sampling
    numbers: Array | None  # None if the run does not show them
    is_trusted: bool

    @property
    def attributes(self) -> dict[str, Any]:
        return {key: value for key, value in self.sampling.attributes.items() if key != "seed"}

    def infer(self, *operands: TensorSpec | None) -> TensorSpec | list[TensorSpec]:
        return self.sampling.infer(*operands)

    def reference(self, *operands: Array | None) -> Array | list[Array]:
        if self.numbers is None:
            raise RejectedError("its random numbers are not known")
        own = self.sampling.reference(*operands)
        fits = self.numbers.shape == own[0].shape
        return self.numbers if fits and (self.is_trusted or self.sampling.could_give(self.numbers, *operands)) else own

    def round_off(self, *operands: TensorSpec | None) -> Rounding:
        return EXACT

    def lower(self, to: Lowering, *operands: Tensor | None, out: Tensor) -> None:
        self.sampling.lower(to, *operands, out=out)
