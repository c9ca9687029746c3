"""A top-down layered layout, in units of one column and one rank."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import fast_sugiyama
import networkx as nx
import numpy as np

from vkviz.layout.structure import Box
from vkviz_runtime.graph import Array

_LONGEST_ROUTED = 48  # ranks; each one that an edge spans costs a bend point, and they would outnumber the nodes
_MOST_POLISHED = 600  # nodes; the better ranking and crossing reduction are not linear
_SPACING = 100


class Edge(NamedTuple):
    source: int
    target: int
    bends: list[tuple[float, float]]
    is_routed: bool
    is_size: bool


class Drawing(NamedTuple):
    boxes: list[Box]
    centres: Array  # [boxes, 2]
    edges: list[Edge]


def layered(structure: "nx.DiGraph[Box]") -> Drawing:
    boxes = list(structure)
    numbers = {box: number for number, box in enumerate(boxes)}
    routed = [(numbers[a], numbers[b]) for a, b in _short_edges(structure)]
    centres = np.full((len(boxes), 2), np.nan)
    bends: dict[tuple[int, int], list[tuple[float, float]]] = {}
    left = 0.0
    for places, links in _components(routed):
        corner = np.min(list(places.values()), axis=0) - (left, 0)
        moved = {key: (x - corner[0], y - corner[1]) for key, (x, y) in places.items()}
        following = defaultdict(list)
        for a, b in links:
            following[a].append(b)
        for number in (key for key in moved if key >= 0):
            centres[number] = moved[number]
            for reached in following[number]:
                path = []
                while reached < 0:
                    path.append(moved[reached])
                    (reached,) = following[reached]
                bends[number, reached] = path
        left = max(x for x, _ in moved.values()) + 1.2
    lone = np.flatnonzero(np.isnan(centres[:, 0]))
    centres[lone] = np.stack([np.full(len(lone), left), np.arange(len(lone))], axis=1)
    pairs = (((numbers[a], numbers[b]), facts["is_size"]) for a, b, facts in structure.edges(data=True))
    edges = [Edge(*pair, bends.get(pair, []), pair in bends, bool(is_size)) for pair, is_size in pairs]
    return Drawing(boxes, centres, edges)


def _short_edges(structure: "nx.DiGraph[Box]") -> list[tuple[Box, Box]]:
    rank = {box: depth for depth, layer in enumerate(nx.topological_generations(structure)) for box in layer}
    for box in reversed(list(structure)):  # a box sits just above its first consumer
        rank[box] = min((rank[after] - 1 for after in structure.successors(box)), default=rank[box])
    return [(a, b) for a, b in structure.edges if rank[b] - rank[a] <= _LONGEST_ROUTED]


def _components(edges: list[tuple[int, int]]) -> Iterator[tuple[dict[int, tuple[float, float]], list[tuple[int, int]]]]:
    """Positions and links for each connected part, the largest first. Bend points have negative numbers."""
    if not edges:
        return
    used = sorted({number for edge in edges for number in edge})
    compact = {number: place for place, number in enumerate(used)}
    is_small = len(used) <= _MOST_POLISHED
    parts = fast_sugiyama.from_edges(
        [(compact[a], compact[b]) for a, b in edges],
        vertex_spacing=_SPACING,
        dummy_vertices=True,
        dummy_size=0.2,
        ranking_type="minimize" if is_small else "down",
        transpose=is_small,
    )

    def restored(place: int) -> int:
        return used[place] if place < len(used) else -place

    for positions, _, _, links in sorted(parts, key=lambda part: -len(part[0])):
        places = {restored(place): (x / _SPACING, -y / _SPACING) for place, (x, y) in positions}
        yield places, [(restored(a), restored(b)) for a, b in links or ()]
