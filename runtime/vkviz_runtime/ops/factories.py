"""Tensors made from numbers."""

import math

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operator, operator
from vkviz_runtime.ops.rounding import EXACT, Rounding, exact, progression
from vkviz_runtime.ops.rules import require
from vkviz_runtime.tensor import Array, DType, Shape, Tensor, TensorSpec
from vkviz_runtime.tensor.health import LARGEST_HALF
from vkviz_runtime.tensor.tensor import require_int32
from vkviz_runtime.trace.commands import Parameter


@operator(
    "full",
    ANY_TYPE,
    Case((2, 5, 3, 7), value=3),
    Case((), shape=(5, 7), value=-math.inf, dtype=DType.FLOAT32),
)
class Full(Operator):
    """One value throughout. An operand lends its shape and its type, where those are not given."""

    value: bool | int | float = 0
    shape: tuple[int, ...] | None = None
    dtype: DType | None = None

    round_off = exact

    def infer(self, like: TensorSpec | None = None) -> TensorSpec:
        like = like or TensorSpec((), DType.FLOAT32)
        spec = TensorSpec(like.shape if self.shape is None else self.shape, self.dtype or like.dtype)
        require(spec.dtype.is_float or math.isfinite(self.value), f"{self.value} does not fit {spec.dtype}")
        return spec

    def reference(self, like: Array | None = None) -> Array:
        shape, dtype = self.infer(None if like is None else TensorSpec.of(like))
        return np.full(shape, self.value).astype(np.float64 if dtype.is_float else dtype.widened)

    def lower(self, to: Lowering, like: Tensor | None = None, *, out: Tensor) -> None:
        value = bool(self.value) if out.dtype is DType.BOOL else self.value
        if out.stored is DType.FLOAT16 and math.isfinite(value):  # as for a constant, a mask stays a number
            value = min(max(value, -LARGEST_HALF), LARGEST_HALF)
        _fill(to, out, value, 0)


@operator("arange", (DType.INT32,), Case(start=9, end=-14, step=-2), Case(start=0.5, end=3.0, step=0.25))
class Arange(Operator):
    """From `start` up to `end`. An operand lends its type, where that is not given."""

    end: int | float
    start: int | float = 0
    step: int | float = 1
    dtype: DType | None = None

    def _shape(self) -> Shape:
        count = (self.end - self.start) / self.step if self.step else math.nan
        require(math.isfinite(count + self.step), "its limits or its step are not usable")
        return (max(math.ceil(count), 0),)

    def infer(self, like: TensorSpec | None = None) -> TensorSpec:
        is_whole = isinstance(self.start + self.end + self.step, int)
        return TensorSpec(
            self._shape(), self.dtype or (like.dtype if like else DType.INT64 if is_whole else DType.FLOAT32)
        )

    def reference(self, like: Array | None = None) -> Array:
        return self.start + self.step * np.arange(*self._shape())

    def round_off(self, like: TensorSpec | None = None) -> Rounding:
        return EXACT if self.start % 1 == self.step % 1 == 0 else progression(self.start, self.end)

    def lower(self, to: Lowering, like: Tensor | None = None, *, out: Tensor) -> None:
        _fill(to, out, self.start, self.step if out.numel > 1 else 0)


def _fill(to: Lowering, out: Tensor, start: float, step: float) -> None:
    parameters: dict[str, Parameter] = {"start": float(start), "step": float(step)}
    if not out.dtype.is_float:
        for value in (start, start + step * (out.sizes[0] - 1)):
            require_int32(value)
        parameters = {"start": int(start), "step": int(step)} if step % 1 == 0 else parameters
    out = out.viewed((out.numel,)) if out.layout.is_strided else out  # whose quads are all whole
    to.run(Kernel("fill", {"out": out}, {}, parameters=parameters, flops=0))
