"""Give each box a place. No two are nearer than one unit along both axes, so none overlap."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count, pairwise
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from vkviz.drawing.structure import Box
from vkviz.drawing.sugiyama import SPACING, Part, connected_parts
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array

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
_MOST_READERS = 5
_BEND_WIDTH = 0.1  # of a box
_MOST_FREE_FORM = 499  # boxes; those layouts take quadratic time, and from 500 on they need SciPy
_PATIENCE_SECONDS = 20

Bends = dict[tuple[int, int], list[tuple[float, float]]]


class Edge(NamedTuple):
    source: int
    target: int
    bends: list[tuple[float, float]] | None  # None if it is too long to route
    value: str
    is_size: bool

    @property
    def ends(self) -> tuple[int, int]:
        return self.source, self.target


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
    """Edges that carry a size or a mask to many boxes. Routed far, they would pull the real flow apart."""
    readers = Counter(source for source, _ in facts)
    return {ends for ends, each in facts.items() if readers[ends[0]] > (3 if each["is_size"] else _MOST_READERS)}


def _layered(
    size: int, edges: list[tuple[int, int]], widely_used: set[tuple[int, int]], polished: bool
) -> tuple[Array, Bends]:
    """Boxes are numbered in running order, and `edges` sorted by their source."""
    ranks = [0] * size
    for a, b in edges:
        ranks[b] = max(ranks[b], ranks[a] + 1)
    latest: dict[int, int] = {}
    for a, b in reversed(edges):  # a box sits just above its first consumer
        latest[a] = min(latest.get(a, size), latest.get(b, ranks[b]) - 1)
    ranks = [latest.get(number, rank) for number, rank in enumerate(ranks)]
    short = [(a, b) for a, b in edges if ranks[b] - ranks[a] <= (1 if (a, b) in widely_used else _LONGEST_ROUTED)]
    used = sorted({number for edge in short for number in edge})
    compact = {number: place for place, number in enumerate(used)}
    parts = (
        connected_parts([(compact[a], compact[b]) for a, b in short], _PATIENCE_SECONDS) if polished and short else None
    )
    if parts is None:
        columns: defaultdict[int, count[int]] = defaultdict(count)
        centres = np.array([(next(columns[rank]), rank) for rank in ranks], float).reshape(-1, 2)
        return centres, {ends: [] for ends in short}
    return _side_by_side(size, parts, used, ranks)


def _side_by_side(size: int, parts: list[Part], used: list[int], ranks: list[int]) -> tuple[Array, Bends]:
    centres, bends, left = np.full((size, 2), np.nan), Bends(), 0.0
    for places, links in sorted(parts, key=lambda part: -len(part[0])):
        keys = [key for key, _ in places]
        points = np.fromiter((each for _, point in places for each in point), float).reshape(-1, 2)
        points /= SPACING, -SPACING
        paths = _paths(links, len(used))
        sources = {bend: source for (source, _), path in paths.items() for bend in path}
        points[:, 0] = _narrowed(points, np.array([sources.get(key, -1) for key in keys]))
        points += (left, min(ranks[used[key]] for key in keys if key < len(used))) - points.min(0)
        left = points[:, 0].max() + 1.2
        moved = dict(zip(keys, points.tolist(), strict=True))
        own = [key for key in keys if key < len(used)]
        centres[[used[key] for key in own]] = [moved[key] for key in own]
        bends.update(((used[a], used[b]), [moved[key] for key in path]) for (a, b), path in paths.items())
    lone = np.flatnonzero(np.isnan(centres[:, 0]))
    centres[lone] = np.stack([np.full(len(lone), left), np.arange(len(lone))], axis=1)
    return centres, bends


def _paths(links: list[tuple[int, int]], boxes: int) -> dict[tuple[int, int], list[int]]:
    """The bend points of each edge."""
    onwards, paths = {a: b for a, b in links if a >= boxes}, {}
    for source, reached in links:
        if source < boxes:
            path = []
            while reached >= boxes:
                path.append(reached)
                reached = onwards[reached]
            paths[source, reached] = path
    return paths


def _narrowed(points: Array, sources: Array) -> Array:
    """New x. The library gives a bend as much room as a box; here it gets little, and edges from one box share a line.

    `sources` has the box that each bend's edge leaves, and -1 for a box.
    """
    xs, columns = np.unique(points[:, 0], return_inverse=True)
    order = np.lexsort((columns, points[:, 1]))
    a, b = (each[np.diff(points[order, 1]) == 0] for each in (order[:-1], order[1:]))
    widths = np.where(sources < 0, 1, _BEND_WIDTH)
    gaps = np.where((sources[a] == sources[b]) & (sources[a] >= 0), 0, (widths[a] + widths[b]) / 2)
    needs: defaultdict[int, list[tuple[int, float]]] = defaultdict(list)
    for before, column, gap in set(zip(columns[a].tolist(), columns[b].tolist(), gaps.tolist(), strict=True)):
        needs[column].append((before, gap))
    with_boxes = np.unique(columns[sources < 0]).tolist()
    for before, column in pairwise(with_boxes):  # so that a box stays centred over two others
        needs[column].append((before, min(xs[column] - xs[before], 0.5)))
    places = np.zeros(len(xs))
    for column in range(1, len(xs)):
        places[column] = max([places[column - 1], *(places[before] + gap for before, gap in needs[column])])
    return places[columns]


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
