"""Which of a file's tensors is which of a graph's values: by name, or else by order, shape and likeness."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Array, Graph, Shape

_SAMPLES = 128
_MOST_PAIRS = 10**8
_NAMES_TRUSTED_FROM = 0.8  # of the file's; below it, two exports of a model may use one name for unlike tensors
_AGREES, _NAMED, _FITS = 10.0, 5.0, 0.1
_CLOSE = 2e-2


class _Print(NamedTuple):
    name: str
    shape: Shape
    sample: Array


def by_name(graph: Graph, keys: Sequence[str]) -> tuple[dict[str, str], bool]:
    """Value -> key, and whether that settles the whole file."""
    ports = {f"input_{number}": each.name for number, each in enumerate(graph.inputs)}
    ports |= {each.name: each.value for each in graph.outputs} | {each.name: each.name for each in graph.inputs}
    names = {**graph.aliases, **ports, **{name: name for name in graph.values}}
    others = [key for key in keys if key not in ports]
    is_settled = sum(key in names for key in others) >= _NAMES_TRUSTED_FROM * len(others)
    known = names if is_settled else ports
    # A value's own name goes last, and so wins: an output is a copy, and may have another type.
    return {known[key]: key for key in sorted(keys, key=lambda key: known.get(key) == key) if key in known}, is_settled


def by_likeness(
    graph: Graph, arrays: Mapping[str, Array], keys: Sequence[str], true_value: Callable[[str], Array | None]
) -> dict[str, str]:
    """Value -> key. The file's order is taken as the running order, and either side may have tensors to spare."""
    theirs = [_print(key, array) for key in keys if (array := arrays[key]).dtype.kind in "biuf" and array.size]
    shapes = {each.shape for each in theirs}
    results = (name for node in graph.nodes for name in node.outputs if name not in graph.fixed_values)
    ours = [_print(name, true) for name in results if (true := true_value(name)) is not None and true.shape in shapes]
    if len(theirs) * len(ours) > _MOST_PAIRS:
        raise InputError(f"{len(theirs):,} tensors are too many to match by order; name them as the graph does")
    agreement, likeness = _likeness(theirs, ours)
    named = _named(graph, theirs, ours)
    pairs = _aligned(np.where(likeness > 0, likeness + _AGREES * (agreement > 0.95) + _NAMED * named, -np.inf))
    anchors = [(-1, -1), *(pair for pair in pairs if agreement[pair] > 0.95)]

    def is_believable(row: int, column: int) -> bool:
        """One that differs, before others that agree again, may just be another tensor."""
        for (top, left), (bottom, right) in pairwise(anchors):
            if top < row < bottom:
                rivals = (likeness[top + 1 : bottom, column] > 0).sum(), (likeness[row, left + 1 : right] > 0).sum()
                return bool(named[row, column] or agreement[row, column] > 0.3 or rivals[0] == rivals[1])
        return True

    return {ours[column].name: theirs[row].name for row, column in pairs if is_believable(row, column)}


def _print(name: str, array: Array) -> _Print:
    sample = array.flat[np.random.default_rng(0).integers(array.size, size=_SAMPLES)]
    return _Print(name, array.shape, np.nan_to_num(np.asarray(sample, np.float64)).clip(-1e30, 1e30))


def _likeness(theirs: Sequence[_Print], ours: Sequence[_Print]) -> tuple[Array, Array]:
    """For each pair: the share of non-zero elements that agree, and a score that is 0 only for unlike shapes."""
    agreement, likeness = np.zeros((2, len(theirs), len(ours)), np.float32)
    columns = defaultdict(list)
    for column, each in enumerate(ours):
        columns[each.shape].append(column)
    samples = {shape: np.stack([ours[column].sample for column in among]) for shape, among in columns.items()}
    for row, (_, shape, sample) in enumerate(theirs):
        if shape in samples:
            size = np.maximum(np.abs(samples[shape]), np.abs(sample))
            errors = np.abs(samples[shape] - sample) / (size + np.median(np.abs(sample)) + 1e-30)
            differing = (errors > _CLOSE).sum(1)
            agreement[row, columns[shape]] = 1 - differing / np.maximum((size > 0).sum(1), 1)
            likeness[row, columns[shape]] = _FITS + 1 / (1 + 100 * errors.mean(1))
    return agreement, likeness


def _named(graph: Graph, theirs: Sequence[_Print], ours: Sequence[_Print]) -> Array:
    """A hook is named after its module, whose result is that of its last node."""
    rows, named = {each.name: row for row, each in enumerate(theirs)}, np.zeros((len(theirs), len(ours)), bool)
    last_of: dict[tuple[str, Shape], int] = {}
    for column, each in enumerate(ours):
        path = graph.producers[each.name].module.split(".")
        last_of.update(((".".join(path[:depth]), each.shape), column) for depth in range(1, len(path) + 1))
    for (module, shape), column in last_of.items():
        if module in rows and theirs[rows[module]].shape == shape:
            named[rows[module], column] = True
    return named


def _aligned(scores: Array) -> list[tuple[int, int]]:
    """The pairs with the highest sum that keep both orders."""
    best = np.zeros((len(scores) + 1, scores.shape[1] + 1))
    for row, line in enumerate(scores):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + line))
    pairs, (row, column) = [], scores.shape
    while row and column:
        if best[row, column] == best[row, column - 1]:
            column -= 1
        elif best[row, column] == best[row - 1, column]:
            row -= 1
        else:
            row, column = row - 1, column - 1
            pairs.append((row, column))
    return pairs[::-1]
