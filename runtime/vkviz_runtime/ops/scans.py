"""Running totals."""

import math

import numpy as np

from vkviz_runtime.graph import Array, TensorSpec
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import NUMBERS, Case, Operand, Operator, operator
from vkviz_runtime.ops.reductions import Fold, Terms, fold_chunks, summed_type, total_type, total_words
from vkviz_runtime.ops.rows import rows_of
from vkviz_runtime.ops.rules import require, wrap_dim


@operator(
    "scan",
    NUMBERS,
    Case((2, 5, 3, 7), dim=1),
    Case((3, 1100), dim=-1, exclusive=True, reverse=True),
    Case(Operand((40, 3), 0.9, 1.1), product=True),
)
class Scan(Operator):
    """Running sums, or products, along a dim."""

    dim: int = 0
    exclusive: bool = False
    reverse: bool = False
    product: bool = False

    def infer(self, x: TensorSpec) -> TensorSpec:
        wrap_dim(self.dim, x.rank)
        return x._replace(dtype=summed_type(x.dtype))

    def reference(self, x: Array) -> Array:
        rows = np.moveaxis(np.atleast_1d(x), self.dim, -1)[..., :: -1 if self.reverse else 1]
        started = np.concatenate([np.full((*rows.shape[:-1], 1), int(self.product)), rows], -1)
        totals = started.cumprod(-1) if self.product else started.cumsum(-1)
        totals = totals[..., :-1] if self.exclusive else totals[..., 1:]
        return np.moveaxis(totals[..., :: -1 if self.reverse else 1], -1, self.dim).reshape(x.shape)

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        in_floats, carried, rows = out.dtype.is_float, None, rows_of(to, out, [out.axis(self.dim)])
        if rows.chunks > 1 and out.numel:
            totals = to.scratch("totals", (math.prod(rows.kept_shape), rows.chunks), total_type(in_floats))
            fold_chunks(to, Fold("a * b", 1) if self.product else Fold(), rows, Terms.of(x).kernel, totals, in_floats)
            (carried,) = to.apply(Scan(1, True, self.reverse, self.product), totals)
            require(not to.local_size, "a long row's running totals keep the work group of its first dispatch")
        form = {"PRODUCT": self.product, "REVERSE": self.reverse, "EXCLUSIVE": self.exclusive}
        to.run(rows.kernel("scan", {"out": out}, {"x": x, "carried": carried}, form, total_words(in_floats)))
