"""Operators in which each result depends on a whole row: running totals and sorting."""

import math

import numpy as np

from vkviz_runtime.graph import Array, DType, TensorSpec
from vkviz_runtime.graph.packing import LANES
from vkviz_runtime.graph.types import ceil_div
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import NUMBERS, Case, Operand, Operator, operator
from vkviz_runtime.ops.reductions import Fold, fold_chunks, summed_type, total_type, total_words
from vkviz_runtime.ops.rows import rows_of
from vkviz_runtime.ops.rules import require, with_size, wrap_dim


def _around(tensor: Tensor, dim: int) -> Tensor:
    """A row-major buffer as [outer, length, inner]."""
    dim, shape = wrap_dim(dim, tensor.rank), tensor.shape or (1,)
    return tensor.viewed((math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])))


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
            fold_chunks(to, Fold("a * b", 1) if self.product else Fold(), rows, x, totals, in_floats)
            (carried,) = to.apply(Scan(1, True, self.reverse, self.product), totals)
            require(not to.local_size, "a long row's running totals keep the work group of its first dispatch")
        form = {"PRODUCT": self.product, "REVERSE": self.reverse, "EXCLUSIVE": self.exclusive}
        to.run(rows.kernel("scan", {"out": out}, {"x": x, "carried": carried}, form, total_words(in_floats)))


@operator("top_k", NUMBERS, Case((2, 9, 3), dim=1, k=4), Case((5, 11), largest=False))
class TopK(Operator):
    """The `k` largest or smallest along a dim in order, or all of them, and their positions."""

    k: int | None = None
    dim: int = -1
    largest: bool = True

    def infer(self, x: TensorSpec) -> list[TensorSpec]:
        require(x.rank, "a scalar has no order")
        dim = wrap_dim(self.dim, x.rank)
        k = x.shape[dim] if self.k is None else self.k
        require(0 <= k <= x.shape[dim], f"it cannot take {k} of {x.shape[dim]} elements")
        return [TensorSpec(with_size(x.shape, dim, k), dtype) for dtype in (x.dtype, DType.INT64)]

    def reference(self, x: Array) -> list[Array]:
        rows = np.moveaxis(x, self.dim, -1)
        order = rows.argsort(stable=True)
        if self.largest:  # equals still keep their order
            order = rows.shape[-1] - 1 - rows[..., ::-1].argsort(stable=True)[..., ::-1]
        positions = np.moveaxis(order[..., : self.k], -1, self.dim)
        return [np.take_along_axis(x, positions, self.dim), positions]

    def lower(self, to: Lowering, x: Tensor, *, out: list[Tensor]) -> None:
        rows, (values, positions) = _around(to.row_major(x), self.dim), out
        to.require_loops(ceil_div(rows.shape[1], LANES))
        with (
            to.staged(values, unless=values.is_row_major) as values,
            to.staged(positions, unless=positions.is_row_major) as positions,
        ):
            writes = {"values": _around(values, self.dim), "indices": _around(positions, self.dim)}
            grid = to.numbered(x.numel if values.numel else 0)
            to.run(Kernel("top_k", writes, {"x": rows}, grid, {"LARGEST": self.largest}))


@operator("argsort", NUMBERS, Case((5, 11), dim=0))
class Argsort(Composite):
    """The positions that would sort a dim."""

    dim: int = -1
    largest: bool = False

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        return do.all(TopK(None, self.dim, self.largest), x)[1]
