"""When each tensor must be in memory, and what that adds up to."""

import heapq
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from vkviz_runtime.graph import Format, Graph
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.commands import Phase
from vkviz_runtime.trace.trace import Resource


class Lifetime(NamedTuple):
    tensor: str
    first: int  # dispatches
    last: int
    nbytes: int
    memory_object: str | None  # the file's


class Lane(NamedTuple):
    """Tensors that are never alive together: one of the file's memory objects, or a possible one."""

    memory_object: str | None
    lifetimes: list[Lifetime]

    @property
    def nbytes(self) -> int:
        return max(each.nbytes for each in self.lifetimes)


class MemoryUse(NamedTuple):
    lanes: list[Lane]
    live_bytes: Array  # of activations, during each dispatch
    weight_bytes: int
    state_bytes: int

    @property
    def peak(self) -> int:
        return int(self.live_bytes.argmax()) if len(self.live_bytes) else 0

    def alive_at(self, dispatch: int) -> list[Lifetime]:
        """Largest first."""
        alive = (each for lane in self.lanes for each in lane.lifetimes if each.first <= dispatch <= each.last)
        return sorted(alive, key=lambda each: -each.nbytes)


def memory_use(graph: Graph, plan: Plan) -> MemoryUse:
    """For the graph's own values. vkviz's scratch and staging tensors are no part of the model."""
    lifetimes = [part for each in _lifetimes(graph, plan) for part in _by_home(each, graph, plan)]
    changes = np.zeros(len(plan.dispatches) + 1, np.int64)
    for each in lifetimes:
        changes[each.first] += each.nbytes
        changes[each.last + 1] -= each.nbytes
    weights = sum(weight.spec.nbytes for weight in graph.constants.values())
    states = sum(state.initial.spec.nbytes for state in graph.states)
    return MemoryUse(_lanes(lifetimes), changes.cumsum()[:-1], weights, states)


def _lifetimes(graph: Graph, plan: Plan) -> list[Lifetime]:
    """From the node that writes a value to the last that reads it. A view counts, though vkviz may not copy it."""
    if not plan.dispatches:
        return []
    end, steady = len(plan.dispatches) - 1, graph.fixed_values | {state.name for state in graph.states}
    first = {each.name: plan.spans.get(each.name, range(0)).start for each in graph.inputs}
    last = {each.value: plan.spans[each.name].start for each in graph.outputs if each.name in plan.spans}
    last.update((state.update, end) for state in graph.states)
    for node in graph.nodes:
        if (span := plan.spans.get(node.name)) is not None and span.start >= plan.start_of(Phase.COMPUTE):
            first.update(dict.fromkeys(node.outputs, span.start))
            last.update((name, max(span.stop - 1, last.get(name, 0))) for name in (*node.reads, *node.outputs))
    return [
        Lifetime(
            name,
            min(start, end),
            min(max(last.get(name, 0), start), end),
            Resource.holding(plan.trace.values[name].tensor).nbytes,
            graph.formats.get(name, Format()).memory_object,
        )
        for name, start in first.items()
        if name in plan.trace.values and name not in steady and name not in plan.inference.host_values
    ]


def _by_home(lifetime: Lifetime, graph: Graph, plan: Plan) -> list[Lifetime]:
    """A memory object belongs to one delegate. Before and after that, a tensor that crosses its border is elsewhere."""
    name = lifetime.tensor
    users = [node for node in (graph.producers.get(name), *graph.consumers.get(name, ())) if node]
    if lifetime.memory_object is None or len({node.place for node in users}) < 2:
        return [lifetime]
    home = next(node.place for node in users if node.place != "CPU")
    spans = [plan.spans[node.name] for node in users if node.place == home and node.name in plan.spans]
    first = lifetime.first if users[0].place == home else min((span.start for span in spans), default=lifetime.last)
    last = min(max([first, *(span.stop - 1 for span in spans)]), lifetime.last)
    parts = (lifetime.first, first - 1, None), (first, last, lifetime.memory_object), (last + 1, lifetime.last, None)
    return [Lifetime(name, start, end, lifetime.nbytes, where) for start, end, where in parts if start <= end]


def _lanes(lifetimes: list[Lifetime]) -> list[Lane]:
    by_object = defaultdict(list)
    for each in sorted(lifetimes, key=lambda each: each.first):
        by_object[each.memory_object].append(each)
    unassigned: list[Lane] = []
    free_after: list[tuple[int, int]] = []  # a heap of (last dispatch, lane)
    for each in by_object.pop(None, []):
        if free_after and free_after[0][0] < each.first:
            number = heapq.heappop(free_after)[1]
        else:
            number = len(unassigned)
            unassigned.append(Lane(None, []))
        unassigned[number].lifetimes.append(each)
        heapq.heappush(free_after, (each.last, number))
    return [*(Lane(name, members) for name, members in by_object.items()), *unassigned]
