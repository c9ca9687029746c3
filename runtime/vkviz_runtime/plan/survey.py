"""Dispatches that measure the health of every tensor where it lies, and leave a few numbers for the host."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vkviz_runtime.graph import Graph
from vkviz_runtime.kernel.grid import numbered_groups
from vkviz_runtime.kernel.source import Kernel, assemble
from vkviz_runtime.names import Derived
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, DType, Layout, Tensor, ceil_div
from vkviz_runtime.tensor.health import LARGEST_HALF, Health
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK
from vkviz_runtime.tensor.tensor import axis_mask
from vkviz_runtime.trace.commands import Access, Binding, Dispatch, Phase
from vkviz_runtime.trace.trace import Resource, Role, Trace, Value

RESULTS = Derived("", "health")
_GROUP, _NUMBERS = 64, 8  # invocations, and what they leave
_QUADS_EACH = 64  # the host merges what the groups leave, so there are few
_MOST_GROUPS = 2048
_GROUPS_PER_BINDING = 8  # their numbers fill 256 bytes, at which any device can start a binding


class Visit(NamedTuple):
    """Tensors that are all there once `position` of the plan's dispatches have run."""

    position: int
    lasts: int
    dispatches: range


class Survey:
    """Its trace is the plan's own, followed by a dispatch for each tensor."""

    def __init__(self, plan: Plan, graph: Graph) -> None:
        holders: dict[tuple[str, int], list[Value]] = {}  # a view shares its source's numbers
        for name in plan.inference.specs:
            value = None if name in plan.kept_on_host else plan.trace.values.get(name)
            if value and value.resource and value.tensor.numel and not value.upload:
                holders.setdefault((value.resource, value.lasts), []).append(value)
        self._views = sorted(holders.values(), key=lambda views: views[0].ready)
        self._first = len(plan.dispatches)
        sizes = [_groups(views[0].tensor) for views in self._views]
        self._starts = np.cumsum([0, *sizes])
        results = Tensor(RESULTS, (max(int(self._starts[-1]), 1) * _NUMBERS,), DType.INT32, Layout(), DType.INT32)
        self.results = Resource.holding(results, Role.DOWNLOAD)
        measuring = map(_dispatch, (views[0] for views in self._views), self._starts.tolist(), sizes)
        resources = {**plan.after_load.resources, RESULTS: self.results}
        self.trace = Trace(resources, (*plan.dispatches, *measuring), first=plan.after_load.first)
        self._names = [(view.tensor.name, number) for number, views in enumerate(self._views) for view in views]
        self._sizes = np.array([views[0].tensor.numel for views in self._views])
        self._ready = [views[0].ready for views in self._views]
        self._visits = list(self._all_visits())
        measured = dict(self._names)
        self.left_out = [name for name in plan.inference.specs if name not in measured and name not in graph.constants]
        self.fixed: dict[str, Health] = {}  # for the runner: of those left out, the ones that no call changes

    def visits(self, position: int) -> Iterator[Visit]:
        """For the tensors written by then. There is one visit, unless tensors share memory."""
        end = self._first + bisect_right(self._ready, position)
        for _, lasts, dispatches in self._visits:
            if written := range(dispatches.start, min(dispatches.stop, end)):
                yield Visit(self._ready[written[-1] - self._first], lasts, written)

    def health(self, raw: Array, dispatches: range) -> dict[str, Health]:
        first, stop = dispatches.start - self._first, dispatches.stop - self._first
        numbers = raw.reshape(-1, _NUMBERS)[self._starts[first] : self._starts[stop]]
        floats, starts = numbers.view(np.float32), self._starts[first:stop] - self._starts[first]
        counts, sizes = np.add.reduceat(numbers[:, 4:], starts).T, self._sizes[first:stop]
        finite = sizes - counts[0] - counts[1]
        means = np.add.reduceat(floats[:, 2], starts, dtype=np.float64) * sizes / np.maximum(finite, 1)
        measures = np.minimum.reduceat(floats[:, 0], starts), np.maximum.reduceat(floats[:, 1], starts), means
        found = list(map(Health, *np.where(finite, measures, math.nan).tolist(), *counts.tolist()))
        low, high = (bisect_right(self._names, end - 1, key=lambda each: each[1]) for end in (first, stop))
        return {name: found[number - first] for name, number in self._names[low:high]}

    def _all_visits(self) -> Iterator[Visit]:
        visit = None
        for index, value in enumerate((views[0] for views in self._views), self._first):
            if visit and value.ready > visit.lasts:
                yield visit
                visit = None
            first, lasts = (visit.dispatches.start, visit.lasts) if visit else (index, value.lasts)
            visit = Visit(value.ready, min(lasts, value.lasts), range(first, index + 1))
        if visit:
            yield visit


def _flat(tensor: Tensor) -> Tensor:
    return tensor.viewed((tensor.numel,)) if tensor.layout.is_strided else tensor


def _quad_count(tensor: Tensor) -> int:
    return math.prod(_flat(tensor).quads(_flat(tensor).vector_axis))


def _groups(tensor: Tensor) -> int:
    wanted = min(ceil_div(_quad_count(tensor), _GROUP * _QUADS_EACH), _MOST_GROUPS)
    return ceil_div(wanted, _GROUPS_PER_BINDING) * _GROUPS_PER_BINDING


def _dispatch(value: Value, first_group: int, groups: int) -> Dispatch:
    x, name = _flat(value.tensor), value.tensor.name
    out = Tensor(RESULTS, (groups * _NUMBERS,), DType.INT32, Layout(), DType.INT32)
    parameters = {
        "quad_count": _quad_count(x),
        "invocations": groups * _GROUP,
        "share": 1 / x.numel,
        "saturation": LARGEST_HALF if x.stored is DType.FLOAT16 else math.nan,
    }
    axes = 1 if x.layout.is_strided else axis_mask(range(max(x.rank, MAX_TEXTURE_RANK)))
    kernel = Kernel("health", {"out": out}, {"x": x}, None, {"AXES": axes}, parameters)
    # Each writes its own part of the results, so no barrier comes between them.
    part = Binding(RESULTS, Access.WRITE, 0, offset=first_group * _NUMBERS * out.stored.itemsize, size=out.nbytes)
    bindings, grid = (part, Binding(value.resource, Access.READ, 1)), numbered_groups(groups, (_GROUP, 1, 1))
    return assemble(kernel, (0, 0, 0)).dispatch(bindings, grid, name, "health", Phase.OUTPUT)
