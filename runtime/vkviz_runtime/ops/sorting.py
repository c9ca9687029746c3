"""Sorting, and picking the first in order."""

import math
from contextlib import ExitStack
from typing import Literal, NamedTuple

import numpy as np

from vkviz_runtime.kernel.grid import numbered_invocations, power_of_two
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.lowering import EACH_ELEMENT, Lowering
from vkviz_runtime.ops.operator import NUMBERS, Case, Operator, has_attributes, operator
from vkviz_runtime.ops.reductions import MAX, MIN, Max, Terms, fold_rows
from vkviz_runtime.ops.reshaping import Flatten
from vkviz_runtime.ops.rounding import RANKING, Rounding, exact
from vkviz_runtime.ops.rows import rows_of
from vkviz_runtime.ops.rules import promote, require, require_shape, with_size, wrap_dim
from vkviz_runtime.tensor import LANES, Array, DType, Layout, Shape, Storage, Tensor, TensorSpec, ceil_div
from vkviz_runtime.tensor.tensor import axis_mask, to_index
from vkviz_runtime.tensor.types import value_range

_MOST_PICKED = 16  # sorting is quicker than picking more, one at a time
_HELD = 8  # by each invocation of sort_block.glsl
_PAIR_BYTES = 8
_SORTERS = 128
_WAYS = 4


class _Stage(NamedTuple):
    """A kernel that lacks its tensors. It `leaves` so many elements of a row, each `run` of them in order."""

    kernel: Kernel
    run: int
    leaves: int
    is_last: bool


@has_attributes
class _Ranking(Operator):
    """The positions of the first `k` along a dim and, `with_values`, those elements."""

    kind = "ranking"

    k: int
    dim: int
    largest: bool
    nan_first: bool
    last_wins: bool = False  # among equals; for a `k` of 1 only
    with_values: bool = True

    def infer(self, x: TensorSpec) -> list[TensorSpec]:
        shape = with_size(x.shape, self.dim, self.k)
        return [TensorSpec(shape, DType.INT64), TensorSpec(shape, x.dtype)][: 1 + self.with_values]

    def reference(self, x: Array) -> list[Array]:
        rows = np.flip(x, self.dim) if self.last_wins else x
        if self.k == 1 and self.nan_first:
            order = (rows.argmax if self.largest else rows.argmin)(self.dim, keepdims=True)
        elif self.largest:  # equals still keep their order
            order = x.shape[self.dim] - 1 - np.flip(np.flip(rows, self.dim).argsort(self.dim, stable=True), self.dim)
        else:
            order = rows.argsort(self.dim, stable=True)
        positions = (x.shape[self.dim] - 1 - order if self.last_wins else order).take(range(self.k), self.dim)
        return [positions, np.take_along_axis(x, positions, self.dim)][: 1 + self.with_values]

    def round_off(self, x: TensorSpec) -> Rounding:
        return RANKING

    def lower(self, to: Lowering, x: Tensor, *, out: list[Tensor]) -> None:
        if not out[0].numel:
            return
        order = Layout(Storage.BUFFER, x.layout.packing)
        with ExitStack() as copies:
            staged = (to.staged(each, unless=not each.layout.is_texture, layout=order) for each in out)
            results = dict(zip(("next_positions", "values"), map(copies.enter_context, staged), strict=False))
            picks = self.k == 1 or self.k <= min(_MOST_PICKED, x.shape[self.dim] // _HELD)
            reads, stage = {"x": x}, self._picking(to, "x", x) if picks else self._sorting(to, x)
            while not stage.is_last:
                shape = with_size(x.shape, self.dim, stage.leaves)
                keys, places = (to.scratch(label, shape, DType.INT32, order) for label in ("keys", "positions"))
                self._run(to, stage, x, {"next_keys": keys, "next_positions": places}, reads)
                reads = {"keys": keys, "positions": places}
                stage = self._picking(to, "keys", keys) if picks else self._merging(to, keys, stage)
            self._run(to, stage, x, results, reads | {"x": x})

    def _run(self, to: Lowering, stage: _Stage, x: Tensor, writes: dict[str, Tensor], reads: dict[str, Tensor]) -> None:
        order = {"AXIS": x.axis(self.dim), "LARGEST": self.largest, "NAN_FIRST": self.nan_first}
        to.run(stage.kernel.extended(stage.kernel.shader, writes, reads, **order))

    def _picking(self, to: Lowering, name: str, x: Tensor) -> _Stage:
        rows = rows_of(to, x, [x.axis(self.dim)])
        require(rows.chunks == 1 or rows.chunks * self.k < x.shape[self.dim], "so few workers would never finish a row")
        kernel = rows.kernel("sort_pick", {}, {name: x}, {"LAST_WINS": self.last_wins}, kept=self.k)
        return _Stage(kernel, self.k, rows.chunks * self.k, rows.chunks == 1)

    def _sorting(self, to: Lowering, x: Tensor) -> _Stage:
        local_size = to.local_size or (_SORTERS, 1, 1)
        group, length = math.prod(local_size), x.shape[self.dim]
        require(group * _HELD * _PAIR_BYTES <= to.limits.shared_bytes, "its elements would not fit in shared memory")
        workers = power_of_two(ceil_div(length, _HELD), group & -group)
        span = workers * _HELD
        counts = with_size(x.shape, self.dim, ceil_div(length, span))
        grid = numbered_invocations(math.prod(counts) * workers, to.limits, local_size)
        kernel = Kernel("sort_block", {}, {}, grid, sharing=f"An invocation holds {_HELD} of each {span} to be sorted.")
        return self._in_runs(kernel, x, counts, span, span, min(span, ceil_div(self.k, LANES) * LANES))

    def _merging(self, to: Lowering, keys: Tensor, before: _Stage) -> _Stage:
        kernel = Kernel("sort_merge", {}, {}, to.numbered(keys.numel), {"WAYS": _WAYS}, sharing=EACH_ELEMENT)
        return self._in_runs(kernel, keys, keys.shape, before.run, _WAYS * before.run, min(_WAYS * before.run, self.k))

    def _in_runs(self, kernel: Kernel, x: Tensor, counts: Shape, span: int, taken: int, kept: int) -> _Stage:
        """For a kernel that leaves a sorted run of `kept` of each `taken` elements."""
        length = x.shape[self.dim]
        kernel.constants = {**kernel.constants, "AXES": axis_mask(range(x.rank)), "FASTEST_AXIS": x.vector_axis}
        kernel.parameters = {"counts": to_index(counts, fill=1), "row_length": length, "kept": kept, "span": span}
        return _Stage(kernel, kept, length // taken * kept + min(length % taken, kept), length <= taken)


def _in_order(shape: Shape, k: int | None, dim: int, largest: bool, with_values: bool) -> _Ranking:
    require(shape, "a scalar has no order")
    dim = wrap_dim(dim, len(shape))
    k = shape[dim] if k is None else k
    require(0 <= k <= shape[dim], f"it cannot take {k} of {shape[dim]} elements")
    return _Ranking(k, dim, largest, nan_first=largest, with_values=with_values)


@operator(
    "top_k",
    NUMBERS,
    Case((2, 9, 3), dim=1, k=4),
    Case((5, 11), largest=False),
    Case((3, 301), k=7),
    Case((301, 3), dim=0, k=21, largest=False),
)
class TopK(Composite):
    """The `k` largest or smallest along a dim in order, or all of them, and their positions."""

    k: int | None = None
    dim: int = -1
    largest: bool = True

    def compose(self, do: Steps, x: Shaped) -> list[Shaped]:
        return do.all(_in_order(x.shape, self.k, self.dim, self.largest, with_values=True), x)[::-1]


@operator("argsort", NUMBERS, Case((5, 11), dim=0))
class Argsort(Composite):
    """The positions that would sort a dim."""

    dim: int = -1
    largest: bool = False

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        return do(_in_order(x.shape, None, self.dim, self.largest, with_values=False), x)


@operator(
    "extreme",
    NUMBERS,
    Case((2, 5, 3, 7), dim=1, keep=True),
    Case((6, 11), dim=-1, smallest=True, last=True, gives="position"),
    Case((5, 7), gives="position"),
)
class Extreme(Composite):
    """The largest or smallest along `dim`, or in the flattened tensor, and its first or `last` position."""

    dim: int | None = None
    keep: bool = False
    smallest: bool = False
    last: bool = False
    gives: Literal["both", "position"] = "both"

    def compose(self, do: Steps, x: Shaped) -> list[Shaped]:
        dims = None if self.dim is None else (self.dim,)
        shape = Max(dims, self.keep).reduced_shape(x.shape)
        rows, dim = (do(Flatten(), x), 0) if self.dim is None or not x.shape else (x, self.dim)
        require(rows.shape[dim], "an empty row has no largest or smallest element")
        order = {"nan_first": True, "last_wins": self.last, "with_values": self.gives == "both"}
        ranking = _Ranking(1, wrap_dim(dim, len(rows.shape)), not self.smallest, **order)
        return [do.reshape(each, *shape) for each in do.all(ranking, rows)[::-1]]


@operator("position_of", NUMBERS, Case((5, 7), (5, 1), dim=1))
class PositionOf(Operator):
    """The first or last position along `dim` that holds its row's peak or a NaN."""

    dim: int
    last: bool = False

    round_off = exact

    @property
    def _missing(self) -> float:
        return -1 if self.last else value_range(DType.INT32)[1]

    def infer(self, x: TensorSpec, peaks: TensorSpec) -> TensorSpec:
        require(x.shape, "a scalar has no positions")
        require_shape("peaks", peaks, with_size(x.shape, wrap_dim(self.dim, x.rank), 1))
        return TensorSpec(peaks.shape, DType.INT64)

    def reference(self, x: Array, peaks: Array) -> Array:
        is_peak = (x == peaks) | np.isnan(x)
        positions: Array = np.indices(x.shape, sparse=True)[self.dim]
        found: Array = np.where(is_peak, positions, self._missing)
        chosen: np.ufunc = np.maximum if self.last else np.minimum
        return np.asarray(chosen.reduce(found, self.dim, keepdims=True, initial=self._missing))

    def lower(self, to: Lowering, x: Tensor, peaks: Tensor, *, out: Tensor) -> None:
        defines = {"COMPARED": "vec4" if promote(x.spec, peaks.spec).is_float else "ivec4"}
        kernel = Kernel("position_of", {}, {"x": x, "peaks": peaks}, None, {"AXIS": x.axis(self.dim)}, defines=defines)
        fold = (MAX if self.last else MIN)._replace(identity=self._missing)
        fold_rows(to, fold, Terms(kernel, x), [self.dim], out, in_floats=False)
