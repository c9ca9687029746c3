"""Which of a file's tensors is which of a graph's values: by name, or else by order, shape and likeness."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Array, Graph, Shape

_SAMPLES = 128
_MOST_PAIRS = 10**8
_NAMES_TRUSTED_FROM = 0.8  # of the file's; below it, two exports of a model may use one name for unlike tensors
_AGREES, _NAMED, _FITS = 10.0, 5.0, 0.1
_CLOSE = 2e-2
_ALL_BUT_A_FEW, _A_GOOD_PART = 0.95, 0.3  # of the elements agree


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
    """Value -> key. Either side may have tensors to spare.

    One with a value's own numbers is that value, as an exporter may reorder branches. The others go by their order.
    """
    theirs = [_print(key, array) for key in keys if (array := arrays[key]).dtype.kind in "biuf" and array.size]
    ours = _distinct_results(graph, {each.shape for each in theirs}, true_value)
    if len(theirs) * len(ours) > _MOST_PAIRS:
        raise InputError(f"{len(theirs):,} tensors are too many to match by order; name them as the graph does")
    if not ours:
        return {}
    agreement, likeness = _likeness(theirs, ours)
    named = _named(graph, theirs, ours)
    anchors = [(row, int(likeness[row].argmax())) for row in np.flatnonzero(agreement.max(1) > _ALL_BUT_A_FEW).tolist()]
    scores = np.where(likeness > 0, likeness + _NAMED * named, -np.inf)
    for row, column in anchors:
        scores[row], scores[:, column] = -np.inf, -np.inf
    is_free = np.isfinite(scores)
    for anchor in anchors:
        scores[anchor] = _AGREES
    differing = [pair for pair in _aligned(scores) if is_free[pair]]

    def is_believable(row: int, column: int) -> bool:
        """One that differs may just be another tensor, above all if a later one agrees again."""
        if named[row, column] or agreement[row, column] > _A_GOOD_PART:
            return True
        top, left = max((each for each in anchors if each[0] < row), default=(-1, -1))
        bottom, right = min((each for each in anchors if each[0] > row and each[1] > column), default=scores.shape)
        has_no_rivals = is_free[top + 1 : bottom, column].sum() == is_free[row, left + 1 : right].sum()
        return bool(has_no_rivals or (bottom == len(scores) and _correlation(theirs[row], ours[column]) > 0.5))

    pairs = [*(pair for pair in differing if is_believable(*pair)), *reversed(anchors)]
    return {ours[column].name: theirs[row].name for row, column in pairs}


def _distinct_results(graph: Graph, shapes: set[Shape], true_value: Callable[[str], Array | None]) -> list[_Print]:
    """Without the views and copies that only repeat an earlier one."""
    distinct: dict[object, _Print] = {}
    for name in (name for node in graph.nodes for name in node.outputs if name not in graph.fixed_values):
        if (array := true_value(name)) is not None and array.shape in shapes:
            distinct.setdefault((array.shape, zlib.crc32(array.tobytes())), _print(name, array))
    return list(distinct.values())


def _correlation(a: _Print, b: _Print) -> float:
    return float(a.sample @ b.sample / (np.linalg.norm(a.sample) * np.linalg.norm(b.sample) or 1))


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
