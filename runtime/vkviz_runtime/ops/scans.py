"""Running totals, and the list of indices that they number."""

import math

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.lowering import EACH_ELEMENT, OFFENDER, UNRAISED, Lowering
from vkviz_runtime.ops.operator import NUMBERS, Case, Operand, Operator, operator
from vkviz_runtime.ops.overflow import may_outgrow
from vkviz_runtime.ops.reductions import PRODUCT, SUM, Terms, fold_chunks, summed_type, total_type, total_words
from vkviz_runtime.ops.rounding import Rounding, Total, exact, summed
from vkviz_runtime.ops.rows import rows_of
from vkviz_runtime.ops.rules import require, wrap_dim
from vkviz_runtime.tensor import Array, DType, Tensor, TensorSpec, ceil_div

_SPAN = 16  # elements whose flags share a word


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

    def round_off(self, x: TensorSpec) -> Rounding:
        total = Total.over(x.shape, [self.dim])
        return Rounding(of_result=total.terms) if self.product else summed(Total(total.terms))

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        in_floats, carried, rows = out.dtype.is_float, None, rows_of(to, out, [out.axis(self.dim)])
        if rows.chunks > 1 and out.numel:
            totals = to.scratch("totals", (math.prod(rows.kept_shape), rows.chunks), total_type(in_floats))
            fold_chunks(to, PRODUCT if self.product else SUM, rows, Terms.of(x).kernel, totals, in_floats)
            (carried,) = to.apply(Scan(1, True, self.reverse, self.product), totals)
            require(not to.local_size, "a long row's running totals keep the work group of its first dispatch")
        form = {"PRODUCT": self.product, "REVERSE": self.reverse, "EXCLUSIVE": self.exclusive}
        is_checked = may_outgrow(out, x.dtype, x.sizes[out.axis(self.dim)], is_product=self.product)
        writes = {"out": out, "overflow": to.overflow_alarm() if is_checked else None}
        to.run(rows.kernel("scan", writes, {"x": x, "carried": carried}, form, total_words(in_floats)))


@operator(
    "nonzero",
    (DType.INT32,),
    Case(Operand((3, 5), 1, 4), count=15),
    Case(Operand((2, 3, 1, 2, 5), 0, 2), count=63, transposed=True),
)
class NonZero(Operator):
    """The index of each element that is not zero, as a row or, `transposed`, a column. There are `count` of them."""

    count: int
    transposed: bool = False

    round_off = exact

    @property
    def _complaint(self) -> str:
        return f"{OFFENDER} elements are not zero, and it has room for {self.count}"

    def infer(self, x: TensorSpec) -> TensorSpec:
        return TensorSpec((x.rank, self.count) if self.transposed else (self.count, x.rank), DType.INT64)

    def reference(self, x: Array) -> Array:
        found = np.argwhere(x)
        require(len(found) <= self.count or not found.size, self._complaint.replace(OFFENDER, str(len(found))))
        rows = np.pad(found[: self.count], [(0, max(self.count - len(found), 0)), (0, 0)])
        return rows.T if self.transposed else rows

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        if not (x.numel and x.rank):
            Full(0, out.shape, out.dtype).lower(to, out=out)
            return
        x = x if x.is_row_major else to.row_major(to.apply(Cast(DType.BOOL), x)[0])
        words = {label: to.scratch(label, (ceil_div(x.numel, _SPAN),), DType.INT32) for label in ("flags", "counts")}
        grid, sharing = to.numbered(words["flags"].numel), f"An invocation for each {_SPAN} elements."
        to.run(Kernel("nonzero_flags", words, {"x": x.viewed((x.numel,))}, grid, {"SPAN": _SPAN}, sharing=sharing))
        (counts,) = to.apply(Scan(), words["counts"])
        with to.staged(out, unless=not out.layout.is_texture) as target:
            writes = {"out": target, "alarm": to.alarm(self._complaint)}
            reads = {"x": x, "flags": words["flags"], "counts": counts}
            kernel = Kernel("nonzero", writes, reads, to.numbered(max(x.numel, self.count)), sharing=EACH_ELEMENT)
            kernel.constants = {"DIM_AXIS": int(self.transposed), "SPAN": _SPAN}
            kernel.partly = {"x": 0, **UNRAISED}  # x gives only its sizes
            to.run(kernel)
