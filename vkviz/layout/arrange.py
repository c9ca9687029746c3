"""Give each box a place. No two are nearer than one unit along both axes, so none overlap."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from vkviz.layout.structure import Box
from vkviz.layout.sugiyama import SPACING, Part, connected_parts
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Array

TOP_DOWN, LEFT_RIGHT, GENERATIONS = "top-down", "left-right", "generations"
_FREE_FORM: dict[str, Callable[[Any], Any]] = {
    "spring": partial(nx.spring_layout, seed=0),
    "force atlas": partial(nx.forceatlas2_layout, seed=0),
    "spectral": nx.spectral_layout,
    "circular": nx.circular_layout,
    "spiral": partial(nx.spiral_layout, equidistant=True),
}
ARRANGEMENTS = (TOP_DOWN, LEFT_RIGHT, GENERATIONS, *_FREE_FORM)

_LONGEST_ROUTED = 48  # ranks; each one that an edge spans costs a bend point, and they would outnumber the nodes
_MOST_ROUTED_SIZES = 3
_MOST_FREE_FORM = 499  # boxes; those layouts take quadratic time, and from 500 on they need SciPy
_PATIENCE_SECONDS = 20

Bends = dict[tuple[int, int], list[tuple[float, float]]]


class Edge(NamedTuple):
    source: int
    target: int
    bends: list[tuple[float, float]] | None  # None if it is too long to route
    value: str
    is_size: bool


class Drawing(NamedTuple):
    boxes: list[Box]
    centres: Array  # [boxes, 2]
    edges: list[Edge]
    flow: int | None  # the axis along which edges run, if they all do


def arrange(structure: "nx.DiGraph[Box]", arrangement: str = TOP_DOWN) -> Drawing:
    if arrangement not in ARRANGEMENTS:
        raise InputError(f"there is no layout named {arrangement}; there are {', '.join(ARRANGEMENTS)}")
    boxes = list(structure)
    numbers = {box: number for number, box in enumerate(boxes)}
    facts = {(numbers[a], numbers[b]): each for a, after in structure.adjacency() for b, each in after.items()}
    if arrangement in _FREE_FORM:
        centres, bends, flow = _free_form(structure, arrangement), Bends((ends, []) for ends in facts), None
    else:
        centres, bends = _layered(len(boxes), list(facts), _widely_used(facts), polished=arrangement != GENERATIONS)
        flow = 1
    if arrangement == LEFT_RIGHT:
        centres, bends, flow = centres[:, ::-1], {ends: [(y, x) for x, y in path] for ends, path in bends.items()}, 0
    edges = [Edge(*ends, bends.get(ends), each["value"], each["is_size"]) for ends, each in facts.items()]
    return Drawing(boxes, centres, edges, flow)


def _widely_used(facts: dict[tuple[int, int], Any]) -> set[tuple[int, int]]:
    """Edges that carry one size to many boxes. Routed, they would pull the real flow apart."""
    readers = Counter(source for (source, _), each in facts.items() if each["is_size"])
    return {ends for ends, each in facts.items() if each["is_size"] and readers[ends[0]] > _MOST_ROUTED_SIZES}


def _layered(
    size: int, edges: list[tuple[int, int]], unrouted: set[tuple[int, int]], polished: bool
) -> tuple[Array, Bends]:
    """Boxes are numbered in running order, and `edges` sorted by their source."""
    ranks = [0] * size
    for a, b in edges:
        ranks[b] = max(ranks[b], ranks[a] + 1)
    latest: dict[int, int] = {}
    for a, b in reversed(edges):  # a box sits just above its first consumer
        latest[a] = min(latest.get(a, size), latest.get(b, ranks[b]) - 1)
    ranks = [latest.get(number, rank) for number, rank in enumerate(ranks)]
    short = [(a, b) for a, b in edges if ranks[b] - ranks[a] <= _LONGEST_ROUTED and (a, b) not in unrouted]
    used = sorted({number for edge in short for number in edge})
    compact = {number: place for place, number in enumerate(used)}
    parts = (
        connected_parts([(compact[a], compact[b]) for a, b in short], _PATIENCE_SECONDS) if polished and short else None
    )
    if parts is None:
        columns: defaultdict[int, count[int]] = defaultdict(count)
        return np.array([(next(columns[rank]), rank) for rank in ranks], float).reshape(-1, 2), {
            ends: [] for ends in short
        }
    return _side_by_side(size, parts, used, ranks)


def _side_by_side(size: int, parts: list[Part], used: list[int], ranks: list[int]) -> tuple[Array, Bends]:
    centres, bends, left = np.full((size, 2), np.nan), Bends(), 0.0
    for places, links in sorted(parts, key=lambda part: -len(part[0])):
        keys = [key for key, _ in places]
        points = np.fromiter((each for _, point in places for each in point), float).reshape(-1, 2) / (
            SPACING,
            -SPACING,
        )
        points += (left, min(ranks[used[key]] for key in keys if key < len(used))) - points.min(0)
        left = points[:, 0].max() + 1.2
        moved = dict(zip(keys, points.tolist(), strict=True))
        own = [key for key in keys if key < len(used)]
        centres[[used[key] for key in own]] = [moved[key] for key in own]
        onwards = {a: b for a, b in links if a >= len(used)}
        for source, reached in links:
            path = []
            while source < len(used) <= reached:
                path.append(moved[reached])
                reached = onwards[reached]
            if source < len(used):
                bends[used[source], used[reached]] = path
    lone = np.flatnonzero(np.isnan(centres[:, 0]))
    centres[lone] = np.stack([np.full(len(lone), left), np.arange(len(lone))], axis=1)
    return centres, bends


def _free_form(structure: "nx.DiGraph[Box]", arrangement: str) -> Array:
    """networkx's places, each moved to the nearest free cell of a grid."""
    if len(structure) > _MOST_FREE_FORM:
        raise InputError(
            f"the {arrangement} layout takes {_MOST_FREE_FORM} boxes, not {len(structure):,}; fold some blocks"
        )
    places = _FREE_FORM[arrangement](structure.to_undirected(as_view=True)) if len(structure) > 2 else {}
    points = np.nan_to_num(np.array([places.get(box, (0, 0)) for box in structure], float).reshape(-1, 2))
    side = 2 + 1.6 * len(points) ** 0.5
    extent = np.array([side, side * 2.5])  # boxes are wide, so a square picture has more rows than columns
    points = (points - points.min(0, initial=np.inf)) / np.maximum(np.ptp(points, axis=0), 1e-9) * extent
    cells = np.indices(extent.astype(int) + 2).reshape(2, -1).T.astype(float)
    for number, point in enumerate(points):
        nearest = np.square((cells - point) / extent).sum(1).argmin()
        points[number], cells[nearest] = cells[nearest], np.inf
    return np.asarray(points)
