"""Sizes for a model's dynamic dims at which its shapes work. ONNX states none, and no one guess suits all models."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.plan.dims import shapes_at
from vkviz_runtime.plan.inference import Inference, deciding_inputs
from vkviz_runtime.plan.unrolling import unroll

_USUAL_SIZES = (2, 3, 4, 8, 16, 28, 32, 48, 64, 96, 112, 128, 224, 256, 299, 384, 512, 640, 1024, 4096, 16384)
_STRIDES = (1, 2, 4, 8, 14, 16, 32)  # by which a dim may have shrunk on its way to a node
_FEW = 4
_ROOM = 16  # times the least size that works
_MOST_VISITS = 200_000  # of a node, in the whole search

_Sizes = dict[str, int]


def with_working_sizes(graph: Graph) -> Graph:
    """Its dims' defaults are a first guess. They stay if they work, or if nothing else does."""
    if not graph.dims:
        return graph
    guess = {dim.name: dim.default for dim in graph.dims}
    sizes = _SizeSearch(graph).mended(guess)
    if sizes == guess:
        return graph
    shapes = shapes_at(graph, sizes)
    return dataclasses.replace(
        graph,
        dims=tuple(dim._replace(default=sizes[dim.name]) for dim in graph.dims),
        inputs=tuple(
            dataclasses.replace(each, spec=each.spec._replace(shape=shapes[each.name])) for each in graph.inputs
        ),
    )


class _SizeSearch:
    """It mends the first node that refuses its inputs, in a way that all before it accept, and goes on to the next."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.visits = 0

    def mended(self, guess: _Sizes) -> _Sizes:
        sizes, inference = guess, self._inferred(self.graph, guess)
        while node := _first_refusing(inference):
            nodes = inference.graph.nodes
            start = dataclasses.replace(inference.graph, nodes=nodes[: nodes.index(node) + 1])
            candidates = self._candidates(start, sizes, inference)
            if (better := next((each for each in candidates if self._works(start, each)), None)) is None:
                return guess
            sizes, inference = better, self._inferred(self.graph, better)
        for name in (name for name in sizes if sizes[name] > guess[name]):
            sizes = self._with_room(sizes, name)
        return sizes

    def _inferred(self, graph: Graph, sizes: Mapping[str, int]) -> Inference:
        shapes = shapes_at(graph, sizes)
        flags = (port for port in graph.inputs if port.name in deciding_inputs(graph))
        inference = unroll(graph, shapes, {port.name: np.ones(shapes[port.name], port.spec.dtype) for port in flags})
        self.visits += len(inference.graph.nodes)
        return inference

    def _works(self, graph: Graph, sizes: _Sizes) -> bool:
        return self.visits < _MOST_VISITS and _first_refusing(self._inferred(graph, sizes)) is None

    def _candidates(self, start: Graph, sizes: _Sizes, inference: Inference) -> Iterator[_Sizes]:
        """For the last node of `start`: what its operands suggest, then usual sizes, larger ones first."""
        node = start.nodes[-1]
        met = _numbers_at(node, inference)
        groups = [group for group in _groups(sizes) if self.visits < _MOST_VISITS]
        moved = {group: self._moved(start, sizes, group, met) for group in groups}
        groups = [group for group in groups if moved[group]]
        suggested = [(group, size) for group in groups for size in _suggested(sizes[group[0]], moved[group], met)]
        larger = [(group, size) for size, group in product(_USUAL_SIZES, groups) if size > sizes[group[0]]]
        smaller = [(group, size) for size, group in product((*reversed(_USUAL_SIZES), 1), groups)]
        # A size of 1 comes last, as it broadcasts and so passes for many others.
        for group, size in sorted(dict.fromkeys([*suggested, *larger, *smaller]), key=lambda each: each[1] == 1):
            yield sizes | dict.fromkeys(group, size)

    def _moved(self, start: Graph, sizes: _Sizes, group: tuple[str, ...], met: list[int]) -> set[int]:
        """Those of the numbers at the last node that follow these dims. All of them, if it cannot be told."""
        grown = self._inferred(start, sizes | {name: sizes[name] * _ROOM for name in group})
        others = _numbers_at(start.nodes[-1], grown)
        if len(others) != len(met):
            return set(met)
        return {number for number, other in zip(met, others, strict=True) if number != other}

    def _with_room(self, sizes: _Sizes, name: str) -> _Sizes:
        """The least size that works leaves a frame or two of a sound, in which few faults show."""
        roomy = sizes | {name: sizes[name] * _ROOM}
        before, after = (self._inferred(self.graph, each) for each in (sizes, roomy))
        if before.specs.keys() != after.specs.keys():
            return sizes
        pairs = (zip(spec.shape, after.specs[value].shape, strict=False) for value, spec in before.specs.items())
        return roomy if any(old < min(new, _FEW) for pair in pairs for old, new in pair) else sizes


def _first_refusing(inference: Inference) -> Node | None:
    refusing = (inference.graph.nodes_by_name[name] for name in inference.problems)
    return next((node for node in refusing if node.kind in REGISTRY), None)


def _groups(sizes: _Sizes) -> list[tuple[str, ...]]:
    """Dims to change together: each alone, last first, and then those of one size, such as a height and a width."""
    alike = (tuple(name for name in sizes if sizes[name] == size) for size in sizes.values() if size > 1)
    return list(dict.fromkeys([*((name,) for name in reversed(sizes)), *alike]))


def _numbers_at(node: Node, inference: Inference) -> list[int]:
    """The sizes of what it reads, and the sizes that it is told to make."""
    sizes = [size for name in node.inputs if name in inference.specs for size in inference.specs[name].shape]
    told = [inference.host_values[name].ravel().tolist() for name in node.refs if name in inference.host_values]
    told += [list(each) for each in node.attributes.values() if isinstance(each, tuple)]
    return sizes + [number for numbers in told for number in numbers if isinstance(number, int)]


def _suggested(size: int, moved: set[int], met: list[int]) -> Iterator[int]:
    """What a dim of this size would have to be, for a number that follows it to match one that does not."""
    for has, wanted in product(sorted(moved), sorted(set(met) - moved, reverse=True)):
        if has > 0 and wanted > 1:
            ratio, side = wanted / has, math.isqrt(wanted) - math.isqrt(has)  # the side of a square of patches
            guesses = [size * ratio, size * math.sqrt(ratio)]
            guesses += [size + step * stride for step in (wanted - has, side) for stride in _STRIDES]
            yield from (round(each) for each in guesses if round(each) > 1)
