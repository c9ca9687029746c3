"""Operators that PyTorch or an exporter fuses from several."""

import math
from typing import Any, Literal

import numpy as np

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.convolution import Convolution, ConvolutionAttributes
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.functions import Add, Div, Gated, Maximum, Minimum, Mul, Prelu, Sub
from vkviz_runtime.ops.operator import FLOATS, NUMBERS, REGISTRY, Case, Operand, check_operands, configured, operator
from vkviz_runtime.ops.rounding import FUNCTION
from vkviz_runtime.ops.rules import require
from vkviz_runtime.tensor import DType, TensorSpec

Arithmetic = Literal["add", "sub", "mul", "div"]


def _combined(do: Steps, by: Arithmetic, a: Shaped, b: Shaped, alpha: float = 1) -> Shaped:
    return do({"add": Add(alpha), "sub": Sub(alpha), "mul": Mul(), "div": Div()}[by], a, b)


def applied(do: Steps, kind: str, how: dict[str, Any], *operands: Shaped | None) -> Shaped:
    """The first result of an operator that an attribute names."""
    require(kind in REGISTRY and REGISTRY[kind].has_reference, f"it cannot apply {kind!r}")
    step = configured(kind, how)
    check_operands(step, [TensorSpec(each.shape, each.dtype) if each else None for each in operands])
    results = do.all(step, *operands)
    require(results, f"{kind} has no result")
    return results[0]


def clamped(do: Steps, x: Shaped, low: float, high: float) -> Shaped:
    """Integers stay integers, unless a limit has a fraction."""

    def limit(value: float) -> Shaped:
        is_whole = not x.dtype.is_float and value % 1 == 0 and abs(value) < 2**31
        return do.number(int(value) if is_whole else float(value))

    x = x if low == -math.inf else do(Maximum(), x, limit(low))
    return x if high == math.inf else do(Minimum(), x, limit(high))


@operator(
    "clamped_arithmetic",
    NUMBERS,
    Case((2, 5, 7), (5, 1), by="add", low=0),
    Case((5, 7), Operand((5, 7), 1, 4), by="div", low=-1, high=2, clamps_first=True),
)
class ClampedArithmetic(Composite):
    """a + b, a - b, a * b or a / b, clamped to [low, high]. With `clamps_first`, it is a that is clamped."""

    by: Arithmetic
    low: float = -math.inf
    high: float = math.inf
    clamps_first: bool = False

    def compose(self, do: Steps, a: Shaped, b: Shaped) -> Shaped:
        if self.clamps_first:
            return _combined(do, self.by, clamped(do, a, self.low, self.high), b)
        return clamped(do, _combined(do, self.by, a, b), self.low, self.high)


@operator(
    "convolution_with_epilogue",
    FLOATS,
    Case((1, 3, 5, 7), (5, 3, 3, 3), (5,), (1, 5, 5, 7), (5, 1, 1), pads=(1,), by="sub", alpha=2, low=0),
    Case((1, 4, 3, 4), (4, 3, 2, 2), None, stride=(2,), transposed=True, slope=0.25),
)
class ConvolutionWithEpilogue(Composite, ConvolutionAttributes):
    """A `convolution`, combined `by` arithmetic with `alpha` * residual * scale, then made leaky, then clamped."""

    by: Arithmetic = "add"
    alpha: float = 1
    slope: float = 1
    low: float = -math.inf
    high: float = math.inf

    def compose(
        self,
        do: Steps,
        x: Shaped,
        weight: Shaped,
        bias: Shaped | None = None,
        residual: Shaped | None = None,
        scale: Shaped | None = None,
    ) -> Shaped:
        require(self.alpha == 1 or self.by in ("add", "sub"), f"alpha does not apply to {self.by}")
        require(residual or not scale, "it has a scale, and no residual to apply it to")
        x = do(self.as_plain(Convolution), x, weight, bias)
        if residual:
            x = _combined(do, self.by, x, do(Mul(), residual, scale) if scale else residual, self.alpha)
        if self.slope != 1:
            x = do(Prelu(), x, do.number(float(self.slope)))
        return clamped(do, x, self.low, self.high)


@operator("logit", FLOATS, Case(Operand((5, 7), 0.05, 0.95)), Case((5, 7), eps=0.125))
class Logit(Composite):
    """log(x / (1 - x)), with x first clamped to [eps, 1 - eps]."""

    eps: float | None = None

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require((self.eps or 0) <= 0.5, f"eps = {self.eps} leaves nothing between its limits")
        x = x if x.dtype.is_float else do(Cast(DType.FLOAT32), x)
        x = x if self.eps is None else clamped(do, x, self.eps, 1 - self.eps)
        return do(Formula("logarithm(divide(a, 1.0 - a))", lambda a: np.log(a / (1 - a)), x.dtype, rounds=FUNCTION), x)


@operator("in_type", NUMBERS, Case((5, 7), operator="mean", how={"dims": (1,)}, dtype=DType.FLOAT32))
class InType(Composite):
    """Another `operator`, with the attributes `how`, of an operand that is first cast to `dtype`."""

    operator: str
    how: dict[str, Any]
    dtype: DType

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        return do(Cast(self.dtype), applied(do, self.operator, self.how, do(Cast(self.dtype), x)))


@operator("swiglu", FLOATS, Case((2, 5, 7), (2, 5, 7)))
class Swiglu(Composite):
    """silu(gate) * up."""

    def compose(self, do: Steps, gate: Shaped, up: Shaped) -> Shaped:
        return do(Mul(), do(Gated(), gate, gate), up)
