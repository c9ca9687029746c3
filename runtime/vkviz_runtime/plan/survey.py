"""Dispatches that measure the health of every tensor where it lies, and leave a few numbers for the host."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vkviz_runtime.graph import Graph
from vkviz_runtime.kernel.grid import numbered_groups
from vkviz_runtime.kernel.source import Kernel, assemble
from vkviz_runtime.plan.plan import Place, Plan
from vkviz_runtime.tensor import Array, DType, Layout, Tensor, ceil_div
from vkviz_runtime.tensor.health import LARGEST_HALF, Health
from vkviz_runtime.trace.commands import Binding, Dispatch, Phase, Program, Resource, Role

RESULTS = "#health"
_GROUP, _NUMBERS = 64, 8  # invocations, and what they leave
_QUADS_EACH = 64  # the host merges what the groups leave, so there are few
_MOST_GROUPS = 2048
_GROUPS_PER_BINDING = 8  # their numbers fill 256 bytes, at which any device can start a binding


class Stage(NamedTuple):
    """Tensors that are all there once `position` of the plan's dispatches have run."""

    position: int
    lasts: int
    dispatches: range


class Survey:
    """Its program is the plan's own, followed by a dispatch for each tensor."""

    def __init__(self, plan: Plan, graph: Graph) -> None:
        holders: dict[tuple[str | None, int], list[Place]] = {}  # a view shares its source's numbers
        for name in plan.inference.specs:
            place = None if name in plan.kept_on_host else plan.places.get(name)
            if place and place.resource and place.tensor.numel and not place.upload:
                holders.setdefault((place.resource, place.lasts), []).append(place)
        self._places = sorted(holders.values(), key=lambda views: views[0].ready)
        self._first = len(plan.dispatches)
        sizes = [_groups(views[0].tensor) for views in self._places]
        self._starts = np.cumsum([0, *sizes])
        results = Tensor(RESULTS, (max(int(self._starts[-1]), 1) * _NUMBERS,), DType.INT32, Layout(), DType.INT32)
        self.results = Resource.holding(results, Role.DOWNLOAD)
        measuring = map(_dispatch, (views[0] for views in self._places), self._starts.tolist(), sizes)
        self.program = Program({**plan.program.resources, RESULTS: self.results}, (*plan.dispatches, *measuring))
        self._names = [(view.tensor.name, number) for number, views in enumerate(self._places) for view in views]
        self._sizes = np.array([views[0].tensor.numel for views in self._places])
        self._ready = [views[0].ready for views in self._places]
        self._stages = list(self._all_stages())
        measured = dict(self._names)
        self.left_out = [name for name in plan.inference.specs if name not in measured and name not in graph.constants]
        self.fixed: dict[str, Health] = {}  # for the runner: of those left out, the ones that no call changes

    def stages(self, position: int) -> Iterator[Stage]:
        """For the tensors written by then. There is one stage, unless tensors share memory."""
        end = self._first + bisect_right(self._ready, position)
        for _, lasts, dispatches in self._stages:
            if written := range(dispatches.start, min(dispatches.stop, end)):
                yield Stage(self._ready[written[-1] - self._first], lasts, written)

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

    def _all_stages(self) -> Iterator[Stage]:
        stage = None
        for index, (place, *_) in enumerate(self._places, self._first):
            if stage and place.ready > stage.lasts:
                yield stage
                stage = None
            first, lasts = (stage.dispatches.start, stage.lasts) if stage else (index, place.lasts)
            stage = Stage(place.ready, min(lasts, place.lasts), range(first, index + 1))
        if stage:
            yield stage


def _flat(tensor: Tensor) -> Tensor:
    return tensor if tensor.layout.is_texture else tensor.viewed((tensor.numel,))


def _quad_count(tensor: Tensor) -> int:
    return math.prod(_flat(tensor).quads(_flat(tensor).vector_axis))


def _groups(tensor: Tensor) -> int:
    wanted = min(ceil_div(_quad_count(tensor), _GROUP * _QUADS_EACH), _MOST_GROUPS)
    return ceil_div(wanted, _GROUPS_PER_BINDING) * _GROUPS_PER_BINDING


def _dispatch(place: Place, first_group: int, groups: int) -> Dispatch:
    x, name = _flat(place.tensor), place.tensor.name
    out = Tensor(RESULTS, (groups * _NUMBERS,), DType.INT32, Layout(), DType.INT32)
    parameters = {
        "quad_count": _quad_count(x),
        "invocations": groups * _GROUP,
        "share": 1 / x.numel,
        "saturation": LARGEST_HALF if x.stored is DType.FLOAT16 else math.nan,
    }
    kernel = Kernel("health", {"out": out}, {"x": x}, None, {"AXES": 15 if x.layout.is_texture else 1}, parameters)
    # Each writes its own part of the results, so no barrier comes between them.
    part = first_group * _NUMBERS * out.stored.itemsize, out.nbytes
    bindings = Binding("out", RESULTS, True, RESULTS, 0, part=part), Binding("x", str(place.resource), False, name, 1)
    grid = numbered_groups(groups, (_GROUP, 1, 1))
    return Dispatch(name, "health", Phase.OUTPUT, bindings, *assemble(kernel, (0, 0, 0)), *grid)
