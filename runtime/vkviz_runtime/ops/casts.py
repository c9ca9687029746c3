"""From one element type to another."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from vkviz_runtime.errors import BeyondLimitError
from vkviz_runtime.ops.elementwise import apply_formula
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operand, Operator, operator
from vkviz_runtime.ops.rounding import DECISION, EXACT, Rounding
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.starters import Starter, in_same_order
from vkviz_runtime.tensor import Array, DType, Tensor, TensorSpec
from vkviz_runtime.tensor.types import rounded, value_range

Direction = Literal["nearest", "up", "down"]

_CARRIES = {"nearest": "0x400000u", "up": "0x7FFFFFu", "down": "0u"}
_LEAST_POWER = -127  # of float8_e8m0fnu


def nearest_in(dtype: DType, x: Array, saturates: bool) -> Array:
    """For a float type of 8 bits or fewer."""
    largest = float(dtype.finfo.max)
    return rounded(x.clip(-largest, largest) if saturates else x, dtype)


def nearest_in_glsl(dtype: DType, x: str, saturates: bool) -> str:
    """`nearest_in`, as a formula over lib/math.glsl."""
    facts = dtype.finfo
    largest = float(facts.max)
    nearest = f"nearest_float({x}, {facts.nmant}, {float(facts.smallest_normal)})"
    if dtype.bits < 8:  # these have no NaN
        return f"(isnan({x}) ? 0.0 : clamp({nearest}, -{largest}, {largest}))"
    beyond = f"with_sign_of({largest if saturates else 'INFINITY' if dtype is DType.FLOAT8_E5M2 else 'NAN'}, {x})"
    return f"(abs({nearest}) > {largest} ? {beyond} : {nearest})"


@operator(
    "cast",
    ANY_TYPE,
    Case((2, 5, 3, 7), dtype=DType.INT64),
    Case((5, 7), dtype=DType.BOOL),
    Case(Operand((5, 7), 0, 100), dtype=DType.UINT8),
    Case((5, 7), Operand((), dtype=DType.FLOAT32)),
    Case((5, 7), dtype=DType.FLOAT32, through_bfloat16=True),
)
class Cast(Operator):
    """Convert to `dtype`, or to the type of a second operand. Floats lose their fraction on the way to integers.

    A float of 8 bits may `saturate`. One that is a power of two rounds in a `direction`.
    """

    dtype: DType | None = None
    through_bfloat16: bool = False  # to or from it: the reference, and another precision, round nowhere else
    saturate: bool = False
    direction: Direction = "nearest"

    is_identity = True

    def for_types(self, x: TensorSpec, like: TensorSpec | None = None) -> Self:
        dtype = self.infer(x, like).dtype
        through_bfloat16 = self.through_bfloat16 or DType.BFLOAT16 in (x.dtype, dtype)
        return replace(self, dtype=dtype if like else self.dtype, through_bfloat16=through_bfloat16)

    def infer(self, x: TensorSpec, like: TensorSpec | None = None) -> TensorSpec:
        return x._replace(dtype=self.dtype or (like or x).dtype)

    def reference(self, x: Array, like: Array | None = None) -> Array:
        dtype = self.dtype or DType.of(x if like is None else like)
        if self.through_bfloat16:
            x = rounded(x.astype(np.float32), DType.BFLOAT16)
        if dtype is DType.FLOAT8_E8M0FNU:
            return self._power_of_two(x.astype(np.float64))
        if _is_tiny_float(dtype):
            return nearest_in(dtype, x, self.saturate)
        if dtype.bits < 8 and x.dtype.kind == "f":
            low, high = value_range(dtype)
            return np.where((x >= low) & (x <= high), np.trunc(x), 0)
        # An export in half precision retypes every cast from integers, so only storing such a result rounds it.
        return rounded(x, DType.FLOAT32 if x.dtype.kind != "f" and dtype is DType.FLOAT16 else dtype)

    def _power_of_two(self, x: Array) -> Array:
        fraction, exponent = np.frexp(np.abs(x))
        goes_up = {"nearest": fraction >= 0.75, "up": fraction > 0.5, "down": np.zeros(x.shape, bool)}[self.direction]
        exponent = np.where(x == 0, _LEAST_POWER, exponent - 1 + goes_up)
        power = 2.0 ** exponent.clip(_LEAST_POWER, -_LEAST_POWER)
        is_beyond = np.isinf(x) | (exponent > -_LEAST_POWER)
        power = np.where(is_beyond, 2.0**-_LEAST_POWER if self.saturate else math.nan, power)
        return np.where(np.isnan(x), x, power)

    def round_off(self, x: TensorSpec, like: TensorSpec | None = None) -> Rounding:
        truncates = x.dtype.is_float and not self.infer(x, like).dtype.is_float
        return DECISION if truncates or self._rounding_formula() else EXACT

    def lower(self, to: Lowering, x: Tensor, like: Tensor | None = None, *, out: Tensor) -> None:
        if formula := self._rounding_formula():
            apply_formula(to, formula, True, {"a": x}, out, {})
        elif x.dtype.is_float and out.dtype is DType.FLOAT16 and out.stored is not DType.FLOAT16:
            apply_formula(to, "abs(a) >= 65520.0 ? a * INFINITY : nearest_half(vec4(a)).x", True, {"a": x}, out, {})
        elif x.dtype.is_float and out.dtype.bits < 8:  # beyond its range the result is undefined; ml_dtypes gives 0
            low, high = value_range(out.dtype)
            apply_formula(to, f"a >= {low} && a <= {high} ? a : 0.0", True, {"a": x}, out, {})
        elif x.dtype == out.dtype or (x.dtype.is_float and out.dtype.is_float):
            to.same_elements(x, out)
        else:
            apply_formula(to, "a", x.dtype.is_float, {"a": x}, out, {})

    def _rounding_formula(self) -> str:
        """Unless storing the result is sure to round it."""
        a = "nearest_float(a, 7, 0.0)" if self.through_bfloat16 else "a"
        if self.dtype is DType.FLOAT8_E8M0FNU:
            power = f"power_of_two({a}, {_CARRIES[self.direction]})"
            return f"isinf({power}) ? {'uintBitsToFloat(0x7F000000u)' if self.saturate else 'NAN'} : {power}"
        if self.dtype and _is_tiny_float(self.dtype):
            return nearest_in_glsl(self.dtype, a, self.saturate)
        return a if self.through_bfloat16 else ""

    def starter(self, x: Tensor, like: Tensor | None = None, *, out: Tensor) -> Starter | None:
        return None if self._rounding_formula() else in_same_order(out)


_TO_BITS = {
    DType.FLOAT32: "floatBitsToInt(a)",
    DType.FLOAT16: "int(packHalf2x16(vec2(a, 0)))",
    DType.BFLOAT16: "floatBitsToInt(a) >> 16",
}
_FROM_BITS = {
    DType.FLOAT32: "intBitsToFloat({})",
    DType.FLOAT16: "unpackHalf2x16(uint({})).x",
    DType.BFLOAT16: "intBitsToFloat(({}) << 16)",
}


@operator("bit_cast", (DType.FLOAT32,), Case((5, 7), dtype=DType.INT32, source=DType.FLOAT32))
class BitCast(Operator):
    """The same bits as another type of that width. `source` is the operand's type, and is filled in."""

    dtype: DType
    source: DType | None = None

    def for_types(self, x: TensorSpec) -> Self:
        return replace(self, source=x.dtype)

    def infer(self, x: TensorSpec) -> TensorSpec:
        require(x.dtype.bits == self.dtype.bits, f"{x.dtype} and {self.dtype} differ in width")
        return x._replace(dtype=self.dtype)

    def reference(self, x: Array) -> Array:
        octets = x.astype((self.source or DType.of(x)).numpy)
        return octets != 0 if self.dtype is DType.BOOL else octets.view(self.dtype.numpy)

    def round_off(self, x: TensorSpec) -> Rounding:
        return DECISION

    def needs_64_bits(self, operands: Sequence[TensorSpec], results: Sequence[TensorSpec]) -> bool:
        return self.dtype.bits == 64

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        for dtype in x.dtype, self.dtype:
            if dtype.is_float and dtype not in _TO_BITS:
                raise BeyondLimitError(f"the device does not have the bits of a {dtype}")
        formula = _FROM_BITS.get(self.dtype, "{}").format(_TO_BITS.get(x.dtype, "a"))
        apply_formula(to, formula, x.dtype.is_float, {"a": x}, out, {})


def _is_tiny_float(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits <= 8
