"""Sorting, and picking the first in order."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vkviz_runtime.graph import Array, DType, Layout, Storage, TensorSpec
from vkviz_runtime.graph.types import ceil_div, value_range
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.kernel.tensor import Tensor, axis_mask, to_index
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.factories import Arange
from vkviz_runtime.ops.functions import Equal, IsNan, Or, Where
from vkviz_runtime.ops.lowering import EACH_ELEMENT, Lowering
from vkviz_runtime.ops.operator import NUMBERS, Case, Operator, operator
from vkviz_runtime.ops.reductions import Max, Min
from vkviz_runtime.ops.reshaping import Flatten
from vkviz_runtime.ops.rules import require, require_shape, with_size, wrap_dim

_SPANS = {1: 16, 4: 32, 16: 64}  # how many an invocation can keep, and of how many it then picks them
_WAYS = 4


class _Stage(NamedTuple):
    """Of each `taken` elements of a row of `length`, it leaves the first `kept` in order."""

    length: int
    taken: int
    kept: int
    merges: bool  # those that it takes are sorted runs

    @property
    def leaves(self) -> int:
        whole, rest = divmod(self.length, self.taken)
        return whole * self.kept + min(rest, self.kept)


def _stages(length: int, k: int) -> list[_Stage]:
    """A few are picked from ever fewer. Many are sorted in short runs, which are then merged."""
    kept = next((each for each in _SPANS if each >= k), max(_SPANS))
    stages = [_Stage(length, _SPANS[kept] if k <= kept else kept, kept, merges=False)]
    while (last := stages[-1]).length > last.taken:
        merging = _Stage(last.leaves, _WAYS * last.kept, min(_WAYS * last.kept, k), merges=True)
        stages.append(last._replace(length=last.leaves) if k <= kept else merging)
    return stages


@dataclass(frozen=True)
class _Ranking(Operator):
    """The first `k` along a dim, and their positions."""

    kind = "ranking"

    k: int
    dim: int
    largest: bool
    nan_first: bool
    last_wins: bool = False  # among equals; for a `k` of 1 only

    def infer(self, x: TensorSpec) -> list[TensorSpec]:
        return [TensorSpec(with_size(x.shape, self.dim, self.k), dtype) for dtype in (x.dtype, DType.INT64)]

    def reference(self, x: Array) -> list[Array]:
        rows = np.flip(x, self.dim) if self.last_wins else x
        if self.k == 1 and self.nan_first:
            order = (rows.argmax if self.largest else rows.argmin)(self.dim, keepdims=True)
        elif self.largest:  # equals still keep their order
            order = x.shape[self.dim] - 1 - np.flip(np.flip(rows, self.dim).argsort(self.dim, stable=True), self.dim)
        else:
            order = rows.argsort(self.dim, stable=True)
        positions = (x.shape[self.dim] - 1 - order if self.last_wins else order).take(range(self.k), self.dim)
        return [np.take_along_axis(x, positions, self.dim), positions]

    def lower(self, to: Lowering, x: Tensor, *, out: list[Tensor]) -> None:
        values, positions = out
        if not values.numel:
            return
        order = Layout(Storage.BUFFER, x.layout.packing)
        with (
            to.staged(values, unless=not values.layout.is_texture, layout=order) as values,
            to.staged(positions, unless=not positions.layout.is_texture, layout=order) as positions,
        ):
            (*earlier, last), reads = _stages(x.shape[self.dim], self.k), {"x": x}
            for stage in earlier:
                shape = with_size(x.shape, self.dim, stage.leaves)
                keys, places = (to.scratch(label, shape, DType.INT32, order) for label in ("keys", "positions"))
                self._run(to, stage, x, {"next_keys": keys, "next_positions": places}, reads)
                reads = {"keys": keys, "positions": places}
            self._run(to, last, x, {"values": values, "next_positions": positions}, reads | {"x": x})

    def _run(self, to: Lowering, stage: _Stage, x: Tensor, writes: dict[str, Tensor], reads: dict[str, Tensor]) -> None:
        counts = with_size(x.shape, self.dim, stage.length if stage.merges else ceil_div(stage.length, stage.taken))
        constants = {"AXIS": x.axis(self.dim), "AXES": axis_mask(range(x.rank)), "FASTEST_AXIS": x.vector_axis}
        constants |= {"LARGEST": self.largest, "NAN_FIRST": self.nan_first}
        constants |= {"WAYS": _WAYS} if stage.merges else {"KEPT": stage.kept, "LAST_WINS": self.last_wins}
        sizes = {"row_length": stage.length, "kept": stage.kept, "span": stage.taken // (_WAYS if stage.merges else 1)}
        shader, grid = "sort_merge" if stage.merges else "sort_runs", to.numbered(math.prod(counts))
        sharing = EACH_ELEMENT if stage.merges else f"An invocation keeps the first {stage.kept} of {stage.taken}."
        parameters = {"counts": to_index(counts, fill=1), **sizes}
        to.run(Kernel(shader, writes, reads, grid, constants, parameters, sharing=sharing))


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
        require(x.shape, "a scalar has no order")
        dim = wrap_dim(self.dim, len(x.shape))
        k = x.shape[dim] if self.k is None else self.k
        require(0 <= k <= x.shape[dim], f"it cannot take {k} of {x.shape[dim]} elements")
        return do.all(_Ranking(k, dim, self.largest, nan_first=self.largest), x)


@operator("argsort", NUMBERS, Case((5, 11), dim=0))
class Argsort(Composite):
    """The positions that would sort a dim."""

    dim: int = -1
    largest: bool = False

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        return do.all(TopK(None, self.dim, self.largest), x)[1]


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
        ranking = _Ranking(1, wrap_dim(dim, len(rows.shape)), not self.smallest, nan_first=True, last_wins=self.last)
        peaks, position = (do.reshape(each, *shape) for each in do.all(ranking, rows))
        return [position] if self.gives == "position" else [peaks, position]


@operator("position_of", NUMBERS, Case((5, 7), (5, 1), dim=1))
class PositionOf(Composite):
    """The first or last position along `dim` that holds its row's peak or a NaN."""

    dim: int
    last: bool = False

    def compose(self, do: Steps, x: Shaped, peaks: Shaped) -> Shaped:
        dim = wrap_dim(self.dim, len(x.shape))
        require_shape("peaks", TensorSpec(peaks.shape, peaks.dtype), with_size(x.shape, dim, 1))
        places = do.reshape(do(Arange(x.shape[dim])), -1, *(1,) * (len(x.shape) - 1 - dim))
        missing = do.number(-1 if self.last else int(value_range(DType.INT32)[1]))
        found = do(Where(), do(Or(), do(Equal(), x, peaks), do(IsNan(), x)), places, missing)
        return do((Max if self.last else Min)((dim,), True), found)
