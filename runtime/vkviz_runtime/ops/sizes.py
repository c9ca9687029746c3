"""Operators that turn shapes and attributes into numbers, or only check them. The host computes them while it plans."""

import numpy as np

from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operator, operator
from vkviz_runtime.ops.rounding import exact
from vkviz_runtime.ops.rules import require, wrap_dim
from vkviz_runtime.tensor import Array, DType, Tensor, TensorSpec


class FromShapes(Operator):
    """`reference` may be given TensorSpecs for arrays."""

    reads_data = False

    round_off = exact

    def lower(self, to: Lowering, *inputs: Tensor, out: Tensor) -> None:
        raise AssertionError(f"{self.kind} is known on the host and has no dispatch")


@operator("size", ANY_TYPE, Case((2, 5, 3), dim=-2), Case((2, 5, 3)))
class SizeOf(FromShapes):
    """The size of one dim, or the number of elements."""

    dim: int | None = None

    def infer(self, x: TensorSpec) -> TensorSpec:
        if self.dim is not None:
            require(x.rank, "a scalar has no dims")
            wrap_dim(self.dim, x.rank)
        return TensorSpec((), DType.INT64)

    def measured_dim(self) -> int | None:
        return self.dim

    def reference(self, x: Array | TensorSpec) -> Array:
        return np.asarray(np.prod(x.shape, dtype=np.int64) if self.dim is None else x.shape[self.dim], np.int64)


@operator("shape", ANY_TYPE, Case((2, 5, 3), start=1))
class ShapeOf(FromShapes):
    """The sizes of a range of dims."""

    start: int = 0
    end: int | None = None

    def infer(self, x: TensorSpec) -> TensorSpec:
        return TensorSpec((len(x.shape[self.start : self.end]),), DType.INT64)

    def reference(self, x: Array | TensorSpec) -> Array:
        return np.array(x.shape[self.start : self.end], np.int64)


@operator("item", ANY_TYPE, Case(values=(5, 7, 9), index=-1))
class Item(FromShapes):
    """One number out of a tensor, for sizes to be computed from."""

    values: tuple[bool | int | float, ...]
    index: int = 0

    def infer(self) -> TensorSpec:
        require(-len(self.values) <= self.index < len(self.values), f"index {self.index} is out of range")
        return TensorSpec.of(self.reference())

    def reference(self) -> Array:
        return np.asarray(self.values[self.index])


@operator("assert", ANY_TYPE, Case((2, 3), holds=True))
class Assert(FromShapes):
    """A condition that the exporter relied on. It has no result."""

    holds: bool = True
    message: str = ""

    def infer(self, *_: TensorSpec) -> list[TensorSpec]:
        require(self.holds, f"the model's own assertion fails: {self.message}")
        return []

    def reference(self, *_: Array | TensorSpec) -> list[Array]:
        return []
