"""Norms of any order: over windows, across neighbouring channels, and to divide by."""

import math
from typing import Any

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.functions import Mul
from vkviz_runtime.ops.operator import FLOATS, Case, configured, operator
from vkviz_runtime.ops.pooling import AveragePool
from vkviz_runtime.ops.reductions import Sum
from vkviz_runtime.ops.rounding import EXPONENTIAL
from vkviz_runtime.ops.rules import require


def _raised(do: Steps, x: Shaped, p: float, factor: float = 1) -> Shaped:
    parameters: dict[str, Any] = {"p": float(p), "factor": float(factor)}
    glsl = "power(abs(a) * factor, p)"
    return do(Formula(glsl, lambda a, p, factor: (np.abs(a) * factor) ** p, x.dtype, parameters, EXPONENTIAL), x)


@operator("lp_pool", FLOATS[:1], Case((2, 3, 5, 7), p=3, window={"kernel": (2, 3), "pads": (1,)}))
class LpPool(Composite):
    """The norm of each `window`, which is given as for `average_pool`, or of all dims after the second."""

    p: float = 2
    window: dict[str, Any] | None = None

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(self.p > 0, f"its order is {self.p}")
        image = tuple(range(2, len(x.shape)))
        total = configured("average_pool", self.window | {"divisor": 1}) if self.window else Sum(image, True, True)
        return _raised(do, do(total, _raised(do, x, self.p)), 1 / self.p)


@operator("lp_normalize", FLOATS[:1], Case((5, 7), p=1, dim=0))
class LpNormalize(Composite):
    """x over its norm along a dim, or 0 where that norm is."""

    p: float = 2
    dim: int = -1

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        norm = do(configured("p_norm", {"p": self.p, "dims": (self.dim,), "keep": True}), x)
        return do(Formula("b == 0 ? 0.0 : divide(a, b)", lambda a, b: np.where(b == 0, 0, a / b), x.dtype), x, norm)


@operator("local_response_norm", FLOATS[:1], Case((2, 5, 3, 7), size=4, alpha=0.5))
class LocalResponseNorm(Composite):
    """x / (bias + alpha * the mean square of `size` neighbouring channels) ** beta."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(len(x.shape) >= 2 and self.size > 0, "it needs a channel dim and a window")
        planes = do.reshape(do(Mul(), x, x), x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
        pool = AveragePool((self.size, 1), (1,), ((self.size - 1) // 2, 0, self.size // 2, 0))
        scaled = Formula(
            "a * power(bias + alpha * b, -beta)",
            lambda a, b, alpha, beta, bias: a * (bias + alpha * b) ** -beta,
            x.dtype,
            {"alpha": float(self.alpha), "beta": float(self.beta), "bias": float(self.bias)},
            EXPONENTIAL,
        )
        return do(scaled, x, do.reshape(do(pool, planes), *x.shape))
