"""Operators that turn shapes and attributes into numbers. The host computes them while it plans."""

import numpy as np

from vkviz_runtime.graph import Array, DType, TensorSpec
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operator, operator
from vkviz_runtime.ops.rules import require, wrap_dim


class FromShapes(Operator):
    """`reference` may be given TensorSpecs for arrays."""

    reads_data = False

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

    def reference(self, x: Array | TensorSpec) -> Array:
        return np.asarray(np.prod(x.shape, dtype=np.int64) if self.dim is None else x.shape[self.dim], np.int64)
