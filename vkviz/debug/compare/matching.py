"""Which of a file's tensors is which of a graph's values: by name, or else by order, shape and likeness."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vkviz.debug.fingerprints import SAME, Fingerprint, distances, fingerprint
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph
from vkviz_runtime.tensor import Array

_MOST_PAIRS = 10**8
_NAMES_TRUSTED_FROM = 0.8  # of the file's; below it, two exports of a model may use one name for unlike tensors
_AGREES, _NAMED, _FITS = 10.0, 5.0, 0.1
_DRIFTED, _STANDS_OUT = 0.25, 3  # in bfloat16 a tensor may be further off, if no other is nearly as close
_A_GOOD_PART = 0.3  # of the elements agree


class Matching(NamedTuple):
    keys: dict[str, str]  # by the value or the output
    doubtful: list[str]  # keys that match nothing, although a result of their shape has no tensor either
    foreign: list[str]  # keys that the model has no place for


def match(graph: Graph, arrays: Mapping[str, Array], true_value: Callable[[str], Array | None]) -> Matching:
    """The file has inputs and outputs under the graph's names for them. Either side may have tensors to spare."""
    keys = _by_name(graph, list(arrays))
    if not (left := [key for key in arrays if key not in keys.values() and graph.aliases.get(key) not in keys]):
        return Matching(keys, [], [])
    given = {keys.get(name) for name in graph.values if name not in graph.producers}
    candidates = [key for key in arrays if key not in given]
    theirs, repeats = _distinct((key, arrays[key]) for key in candidates)
    shapes = {each.shape for each in theirs}
    results = (name for node in graph.nodes for name in node.outputs)
    ours = _distinct(
        (name, array) for name in results if (array := true_value(name)) is not None and array.shape in shapes
    )[0]
    if len(theirs) * len(ours) > _MOST_PAIRS:
        raise InputError(f"{len(theirs):,} tensors are too many to match by order; name them as the graph does")
    pairs, doubtful, echoes = _Aligner(graph, theirs, ours, keys).aligned() if theirs and ours else ({}, [], [])
    keys |= {name: key for name, key in pairs.items() if name not in keys and key in left}
    settled = {*keys.values(), *pairs.values(), *repeats, *echoes}
    doubtful = [key for key in doubtful if key in left]
    return Matching(keys, doubtful, [key for key in left if key not in settled and key not in doubtful])


def _by_name(graph: Graph, keys: Sequence[str]) -> dict[str, str]:
    values = set(graph.values)
    ports = {each.name: each.name for each in graph.inputs} | {each.name: each.value for each in graph.outputs}
    names = {**graph.aliases, **ports, **{name: name for name in values}}
    others = [key for key in keys if key not in ports]
    known = names if sum(key in names for key in others) >= _NAMES_TRUSTED_FROM * len(others) else ports
    copies = {key: key for key in keys if key in graph.output_values and key not in values}
    # A value's own name goes last, and so wins: an output is a copy, and may have another type.
    ranked = sorted((key for key in keys if key in known), key=lambda key: known[key] == key)
    return {known[key]: key for key in ranked if key not in copies or known[key] in graph.producers} | copies


def _distinct(tensors: Iterable[tuple[str, Array]]) -> tuple[list[Fingerprint], list[str]]:
    """Apart from the views, copies and idle dropouts that only repeat an earlier one."""
    distinct: dict[object, Fingerprint] = {}
    repeats = []
    for name, array in tensors:
        if array.dtype.kind in "biuf" and array.size:
            if (content := (array.shape, zlib.crc32(array.tobytes()))) in distinct:
                repeats.append(name)
            else:
                distinct[content] = fingerprint(name, array)
    return list(distinct.values()), repeats


class _Aligner:
    """Rows are the file's tensors and columns the graph's.

    One with a value's own numbers is that value, as an exporter may reorder branches. The others go by their order.
    """

    def __init__(
        self, graph: Graph, theirs: Sequence[Fingerprint], ours: Sequence[Fingerprint], by_name: Mapping[str, str]
    ) -> None:
        self._theirs, self._ours = theirs, ours
        self._distance, self._agreement = distances(theirs, ours)
        self._named = _named(graph, theirs, ours)
        self._is_fixed = np.array([each.name in graph.fixed_values for each in ours])
        self._is_taken = np.array([each.name in by_name for each in ours])
        rows = {each.name: row for row, each in enumerate(theirs)}
        self._known = [
            (rows[key], column) for column, each in enumerate(ours) if (key := by_name.get(each.name)) in rows and key
        ]

    def aligned(self) -> tuple[dict[str, str], list[str], list[str]]:
        """Value -> key; the keys in doubt; and those that are all but the same as a matched one."""
        anchors, echoes = self._anchors()
        fixed = sorted({*anchors, *self._known})
        scores = np.where(
            np.isfinite(self._distance), _FITS + 1 / (1 + 10 * self._distance) + _NAMED * self._named, -np.inf
        )
        scores[echoes], scores[:, self._is_fixed | self._is_taken] = -np.inf, -np.inf
        for row, column in fixed:
            scores[row], scores[:, column] = -np.inf, -np.inf
        is_free = np.isfinite(scores)
        for pair in fixed:
            scores[pair] = _AGREES
        differing = [pair for pair in _in_order(scores) if is_free[pair]]
        pairs = [*anchors, *(pair for pair in differing if self._is_believable(pair, anchors, fixed, is_free))]
        for row, column in pairs:
            is_free[row], is_free[:, column] = False, False
        doubtful = [
            each.name
            for row, each in enumerate(self._theirs)
            if is_free[row, _window([*pairs, *fixed], row, len(self._ours))].any()
        ]
        keys = {self._ours[column].name: self._theirs[row].name for row, column in pairs}
        return keys, doubtful, [self._theirs[row].name for row in echoes]

    def _anchors(self) -> tuple[list[tuple[int, int]], list[int]]:
        """Each value goes to the nearest of the tensors that agree with it."""
        claims = []
        for row, apart in enumerate(self._distance):
            is_named = self._named[row] & (apart < _DRIFTED)
            column = int(np.where(is_named, apart, np.inf).argmin() if is_named.any() else apart.argmin())
            rival = np.delete(apart, column).min(initial=np.inf)
            if is_named.any() or apart[column] < SAME or apart[column] < min(_DRIFTED, rival / _STANDS_OUT):
                claims.append((not is_named.any(), apart[column], row, column))
        rows: dict[int, int] = {}
        echoes = []
        for _, distance, row, column in sorted(claims):
            if rows.setdefault(column, row) != row and distance < SAME:
                echoes.append(row)
        return [(row, column) for column, row in rows.items()], echoes

    def _is_believable(
        self, pair: tuple[int, int], anchors: list[tuple[int, int]], fixed: list[tuple[int, int]], is_free: Array
    ) -> bool:
        """One that differs may just be another tensor, above all if a later one agrees again."""
        row, column = pair
        if self._named[pair] or self._agreement[pair] > _A_GOOD_PART:
            return True
        top = max((each[0] for each in fixed if each[0] < row), default=-1)
        bottom = min((each[0] for each in fixed if each[0] > row), default=len(is_free))
        has_no_rivals = (
            is_free[top + 1 : bottom, column].sum() == is_free[row, _window(fixed, row, len(self._ours))].sum()
        )
        is_alike = _correlation(self._theirs[row], self._ours[column]) > 0.5
        has_spread = not any(each[0] > row and self._distance[each] < SAME for each in anchors)
        return bool((has_no_rivals and (is_alike or has_spread)) or (is_alike and has_spread))


def _window(pairs: Sequence[tuple[int, int]], row: int, columns: int) -> slice:
    """The columns between those of the pairs before and after a row."""
    left = max((each for each in pairs if each[0] < row), default=(-1, -1))[1]
    right = min((each for each in pairs if each[0] > row and each[1] > left), default=(0, columns))[1]
    return slice(left + 1, right)


def _correlation(a: Fingerprint, b: Fingerprint) -> float:
    return float(a.sample @ b.sample / (np.linalg.norm(a.sample) * np.linalg.norm(b.sample) or 1))


def _named(graph: Graph, theirs: Sequence[Fingerprint], ours: Sequence[Fingerprint]) -> Array:
    """A hook is named after its module, whose result is that of its last node. `name@7` is a further call."""
    rows = defaultdict(list)
    for row, each in enumerate(theirs):
        rows[each.name.partition("@")[0], each.shape].append(row)
    named = np.zeros((len(theirs), len(ours)), bool)
    modules = [graph.producers[each.name].module.split(".") for each in ours]
    for column, (each, path) in enumerate(zip(ours, modules, strict=True)):
        following = modules[column + 1] if column + 1 < len(ours) else []
        for depth in range(1, len(path) + 1):
            if following[:depth] != path[:depth]:
                named[rows.get((".".join(path[:depth]), each.shape), []), column] = True
    return named


def _in_order(scores: Array) -> list[tuple[int, int]]:
    """The pairs with the highest sum that keep both orders."""
    best = np.zeros((len(scores) + 1, scores.shape[1] + 1))
    for row, line in enumerate(scores):
        skipping, pairing = best[row, 1:], best[row, :-1] + line
        better = np.maximum(skipping, pairing)
        best[row + 1, 1:] = np.maximum.accumulate(better)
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
