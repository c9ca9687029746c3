"""Which of the inputs' dims can vary, and which move together."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from vkviz_runtime.graph import Dim, Graph, Input, Size
from vkviz_runtime.plan.inference import Inference, shaping_inputs
from vkviz_runtime.plan.unrolling import unroll
from vkviz_runtime.tensor import Array, Shape

MOST_SIZES_TRIED = 64  # for one dim; strides and patches admit only some sizes
_MOST_GROUPS_TRIED = 64  # for one dim; real models need a handful


def shapes_at(graph: Graph, dims: Mapping[str, int]) -> dict[str, Shape]:
    """The inputs' shapes with these dims set, and all else as the file has it."""
    return {
        each.name: tuple(
            size.at(dims[size.dim]) if (size := each.sizes.get(dim)) and size.dim in dims else stated
            for dim, stated in enumerate(each.spec.shape)
        )
        for each in graph.inputs
    }


def _highest_sizes(graph: Graph) -> dict[str, int]:
    return {dim.name: dim.highest for dim in graph.dims if dim.highest is not None}


def upper_bounds(graph: Graph) -> dict[str, Shape] | None:
    """The largest shapes that the file allows, if it has dynamic dims and bounds them all."""
    highest = _highest_sizes(graph)
    is_dynamic = graph.dims or any(each.bounded for each in graph.inputs)
    return shapes_at(graph, highest) if is_dynamic and len(highest) == len(graph.dims) else None


def varying_bounds(graph: Graph) -> set[int]:
    """The upper bounds of the inputs' sizes that may vary."""
    if (shapes := upper_bounds(graph)) is None:
        return set()
    sizes = ((port, *each) for port in graph.inputs for each in enumerate(shapes[port.name]))
    return {size for port, dim, size in sizes if size > 1 and (port.bounded or dim in port.sizes)}


def infer_at_bounds(graph: Graph, shapes: Mapping[str, Shape] | None = None, filling: int = 0) -> Inference:
    """With the inputs at their upper bounds, but for `shapes`. `filling` is for inputs whose values shapes follow."""
    shapes = {**shapes_at(graph, _highest_sizes(graph)), **(shapes or {})}
    shaping = shaping_inputs(graph)
    known = {each.name: _example(each, shapes[each.name], filling) for each in graph.inputs if each.name in shaping}
    return unroll(graph, shapes, known)


def _example(port: Input, shape: Shape, filling: int) -> Array:
    if port.example and port.example.spec.shape == shape:
        return port.example.read()
    return np.full(shape, filling, port.spec.dtype.widened)


def smaller_sizes(bound: int) -> list[int]:
    """A few to try in turn, to learn whether a dim can shrink at all. Some may be below 1."""
    return [bound // 2, *(bound - step for step in (1, 2, 8, 32))]


def odd_sizes(bound: int) -> list[int]:
    """To run at: from about half the bound, where a size that stays at the bound is plainly wrong. Even ones last."""
    below = (size for size in range(max(bound // 2, 3) | 1, 1, -1) if size < bound)
    return sorted(islice(below, MOST_SIZES_TRIED), key=lambda size: not size % 2)


def with_discovered_dims(graph: Graph) -> Graph:
    """For a file that states only upper bounds: find the dims by trying smaller shapes on the shape rules."""
    if graph.dims or not any(each.bounded for each in graph.inputs):
        return graph
    search = _DimSearch(graph)
    dims: dict[_Slot, Dim] = {}
    sizes: dict[_Slot, Size] = {}
    for slot in sorted(search.slots, key=lambda each: each.bound):  # a multiple of a dim has the larger bound
        if slot not in sizes and (group := search.group_of(slot, [each for each in search.slots if each not in sizes])):
            dims[slot] = Dim(slot.name, slot.bound, 1, slot.bound)
            sizes.update(group)
    inputs = tuple(
        dataclasses.replace(each, sizes={slot.dim: size for slot, size in sizes.items() if slot.input == each.name})
        for each in graph.inputs
    )
    return dataclasses.replace(graph, inputs=inputs, dims=tuple(dims[slot] for slot in search.slots if slot in dims))


class _Slot(NamedTuple):
    input: str
    dim: int
    bound: int

    @property
    def name(self) -> str:
        return f"{self.input}.{self.dim}"


class _Lookup(NamedTuple):
    """In a computed tensor, such as a mask."""

    table: str
    dim: int
    positions: str

    def is_whole(self, shapes: Mapping[str, Shape]) -> bool:
        """Whether there is an index for each position of the dim. No shape rule ties the two."""
        return math.prod(shapes[self.positions]) == shapes[self.table][self.dim]


_Group = dict[_Slot, Size]


class _DimSearch:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.bounds = shapes_at(graph, {})
        shaping = shaping_inputs(graph)
        self.shaping = {each.name: each.spec.dtype for each in graph.inputs if each.name in shaping}
        slots = (
            _Slot(each.name, dim, bound)
            for each in graph.inputs
            for dim, bound in enumerate(each.spec.shape)
            if each.bounded and bound > 1
        )
        self.slots = list(slots)
        inference = self._inference(self.bounds)
        self.at_bounds = _shapes_in(inference)
        self.whole_lookups = [each for each in _lookups(inference, inference.graph) if each.is_whole(self.at_bounds)]

    def group_of(self, slot: _Slot, free: list[_Slot]) -> _Group | None:
        """The fewest slots that must shrink with this one for every node to accept it."""
        others = [each for each in free if each != slot]
        equals = {each: Size(slot.name) for each in [slot, *others] if each.bound == slot.bound}
        if self._can_shrink(slot, equals):
            alone = {slot: equals[slot]}
            if len(equals) == 1 or self._can_shrink(slot, alone):
                return alone
            for other in list(equals)[1:]:
                without = {each: size for each, size in equals.items() if each != other}
                if self._can_shrink(slot, without):
                    equals = without
            return equals
        groups = islice(_smaller_groups(slot, others), _MOST_GROUPS_TRIED)
        return next((group for group in groups if self._can_shrink(slot, group)), None)

    def _can_shrink(self, slot: _Slot, group: _Group) -> bool:
        # A size of 1 proves nothing if there is another: it broadcasts.
        values = {value for value in smaller_sizes(slot.bound) if value > 1} or {1}
        return any(self._accepts({each: size.at(value) for each, size in group.items()}) for value in values)

    def _accepts(self, sizes: Mapping[_Slot, int]) -> bool:
        if min(sizes.values()) < 1:
            return False
        changed = {(slot.input, slot.dim): size for slot, size in sizes.items()}
        shapes = {
            name: tuple(changed.get((name, dim), bound) for dim, bound in enumerate(shape))
            for name, shape in self.bounds.items()
        }
        inferred = _shapes_in(self._inference(shapes))
        if not inferred.keys() >= self.at_bounds.keys():
            return False
        moved = {name for name, shape in self.at_bounds.items() if inferred[name] != shape}
        only_broadcasts = max(sizes.values()) == 1 and moved.isdisjoint(each.value for each in self.graph.outputs)
        keeps_lookups = all(each.is_whole(inferred) for each in self.whole_lookups)
        return moved.isdisjoint(self.graph.static_values) and keeps_lookups and not only_broadcasts

    def _inference(self, shapes: Mapping[str, Shape]) -> Inference:
        return unroll(
            self.graph, shapes, {name: np.zeros(shapes[name], dtype.widened) for name, dtype in self.shaping.items()}
        )


def _shapes_in(inference: Inference) -> dict[str, Shape]:
    return {name: spec.shape for name, spec in inference.specs.items()}


def _lookups(inference: Inference, graph: Graph) -> Iterator[_Lookup]:
    for node in (each for each in graph.nodes if each.name in inference.operators):
        for number, positions in enumerate(node.inputs):
            demand = inference.operators[node.name].demand(number)
            if positions and demand.reads_along is not None and node.inputs[demand.table] not in graph.fixed_values:
                yield _Lookup(str(node.inputs[demand.table]), demand.reads_along, positions)


def _smaller_groups(slot: _Slot, others: list[_Slot]) -> Iterator[_Group]:
    """The slot alone, with one partner of another bound, then with ever more of the same bound."""
    alone = {slot: Size(slot.name)}
    equals = [each for each in others if each.bound == slot.bound]
    if equals:
        yield alone
    for other in others:
        if other.bound > slot.bound:
            if other.bound % slot.bound == 0:
                yield alone | {other: Size(slot.name, scale=other.bound // slot.bound)}
            yield alone | {other: Size(slot.name, offset=other.bound - slot.bound)}
    for count in range(1, len(equals)):
        for partners in combinations(equals, count):
            yield alone | dict.fromkeys(partners, alone[slot])
