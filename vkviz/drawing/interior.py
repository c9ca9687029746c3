"""The layout of what lies directly in one frame: rows of parts, and a lane for each link in each row that it passes.

Points are (across the flow, along it), in pixels, from the middle of the frame's first side.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import count, pairwise
from operator import add, sub
from typing import NamedTuple

from vkviz.drawing.sizes import HALF_HEIGHT, HALF_WIDTH, PITCHES, TITLE_HEIGHT
from vkviz.drawing.sugiyama import SPACING, Part

_LANE = 16.0
_BETWEEN_PARTS = 40.0
_AFTER_A_FRAME = 24.0

Spot = tuple[float, float]
Ends = tuple[int, int]
Solver = Callable[[tuple[Ends, ...]], list[Part] | None]


class Room(NamedTuple):
    depth: float  # of a box
    beside: float  # between two boxes
    after: float  # between two rows
    side: float  # within a frame
    head: float
    foot: float


ROOMS = {
    1: Room(
        2 * HALF_HEIGHT, PITCHES[1][0] - 2 * HALF_WIDTH, PITCHES[1][1] - 2 * HALF_HEIGHT, 10, TITLE_HEIGHT + 12, 30
    ),
    0: Room(2 * HALF_WIDTH, PITCHES[0][1] - 2 * HALF_HEIGHT, PITCHES[0][0] - 2 * HALF_WIDTH, TITLE_HEIGHT + 6, 24, 156),
}


class Wiring(NamedTuple):
    """All that decides a layout. Vertices are numbered: the first side, entries, parts, exits, and the last side."""

    is_framed: bool
    entries: int
    sizes: tuple[Spot, ...]  # of the parts
    exits: int
    links: tuple[Ends, ...]
    stubs: tuple[Ends, ...]  # they have no route, and only keep their ends in order


class Interior(NamedTuple):
    size: Spot
    spots: dict[int, Spot]  # where each part starts, and each gate meets the frame
    row_ends: dict[int, float]  # for the parts that are shorter than their row
    lanes: dict[Ends, list[Spot]]


def interior(wiring: Wiring, room: Room, solve: Solver) -> Interior:
    return _Filling(wiring, room, solve).fill()


def ranks_of(size: int, edges: Sequence[Ends]) -> list[int]:
    """Vertices are numbered in running order, and `edges` sorted by their source."""
    ranks = [0] * size
    for a, b in edges:
        ranks[b] = max(ranks[b], ranks[a] + 1)
    latest: dict[int, int] = {}
    for a, b in reversed(edges):  # a vertex sits just above its first consumer
        latest[a] = min(latest.get(a, size), latest.get(b, ranks[b]) - 1)
    return [latest.get(number, rank) for number, rank in enumerate(ranks)]


def corners_of(points: list[Spot]) -> list[Spot]:
    """Without the points on a straight stretch."""
    if len(points) < 3:
        return points
    inner = (b for a, b, c in zip(points, points[1:], points[2:], strict=False) if not a[0] == b[0] == c[0])
    return list(dict.fromkeys([points[0], *inner, points[-1]]))


class _Filling:
    def __init__(self, wiring: Wiring, room: Room, solve: Solver) -> None:
        self._wiring, self._room, self._solve = wiring, room, solve
        self._sizes = dict(enumerate(wiring.sizes, wiring.entries + 1))
        self._last = wiring.entries + len(wiring.sizes) + wiring.exits + 1
        self._spots: dict[int, tuple[float, int]] = {}  # of vertices and of bends, as (across, row)
        self._paths: dict[Ends, list[int]] = {}  # the bends of each link

    def fill(self) -> Interior:
        wiring, breadth = self._wiring, self._find_rows()
        starts, stops = self._row_bounds()
        depth = max(stops.values(), default=0)
        filled = Interior((breadth + 2 * self._room.side, depth), {}, {}, {})
        spots = {key: (across - breadth / 2, row) for key, (across, row) in self._spots.items()}

        def lane(keys: Sequence[int]) -> list[Spot]:
            return [(spots[key][0], bounds[spots[key][1]]) for key in keys for bounds in (starts, stops)]

        for part, (_, own_depth) in self._sizes.items():
            across, row = spots[part]
            filled.spots[part] = across, starts[row]
            if starts[row] + own_depth < stops[row]:
                filled.row_ends[part] = stops[row]
        through: dict[int, list[Spot]] = {}
        for gate in range(1, wiring.entries + 1):
            inside = lane([*self._paths[0, gate], gate])
            filled.spots[gate] = inside[0][0], 0
            through[gate] = [filled.spots[gate], *inside]
        for gate in range(self._last - wiring.exits, self._last):
            inside = lane([gate, *self._paths[gate, self._last]])
            filled.spots[gate] = inside[-1][0], depth
            through[gate] = [*inside, filled.spots[gate]]
        for a, b in wiring.links:
            filled.lanes[a, b] = corners_of([*through.get(a, ()), *lane(self._paths[a, b]), *through.get(b, ())])
        return filled

    def _links(self) -> list[Ends]:
        """In a frame, all hangs between its two sides, so that a gate's lane reaches past every row."""
        links = list(self._wiring.links)
        if self._wiring.is_framed:
            read, fed = {a for a, _ in links}, {b for _, b in links}
            links += [(0, number) for number in range(1, self._last) if number not in fed]
            links += [(number, self._last) for number in range(1, self._last) if number not in read]
        return sorted(links)

    def _find_rows(self) -> float:
        """Connected parts stand side by side. Returns the breadth of all."""
        links = self._links()
        ranks = ranks_of(self._last + 1, sorted([*links, *self._wiring.stubs]))
        used = sorted({number for link in links for number in link})
        compact = {number: place for place, number in enumerate(used)}
        compacted = tuple((compact[a], compact[b]) for a, b in links)
        parts = self._solve(compacted) or [_in_generations([ranks[number] for number in used], compacted)]
        groups = [(part, used) for part in sorted(parts, key=lambda part: -len(part[0]))]
        lone = [number for number in self._sizes if number not in compact]
        groups.append((_in_generations([ranks[number] for number in lone], ()), lone))
        left, fresh = 0.0, count(self._last + 1)
        for (places, steps), own in groups:
            if places:
                keys = {key: own[key] if key < len(own) else next(fresh) for key, _ in places}
                rows = {keys[key]: round(-y / SPACING) for key, (_, y) in places}
                first = min(ranks[key] for key in rows if key <= self._last) - min(rows.values())
                grid = {keys[key]: (x / SPACING, rows[keys[key]] + first) for key, (x, _) in places}
                left += self._add(grid, [(keys[a], keys[b]) for a, b in steps], left) + _BETWEEN_PARTS
        return max(left - _BETWEEN_PARTS, 0)

    def _add(self, grid: dict[int, tuple[float, int]], steps: list[Ends], left: float) -> float:
        """One connected part. Returns its breadth."""
        paths = _paths(steps, self._last + 1)
        self._paths |= paths
        owners = {key: -1 if key in self._sizes else key for key in grid if 0 < key < self._last}
        for (a, b), bends in paths.items():
            owner = b if a == 0 else a
            if (a != 0 and b != self._last) or owner not in self._sizes:  # or it only ties a part to the frame
                owners |= dict.fromkeys(bends, owner)
        breadths = [self._sizes[key][0] + self._room.beside if key in self._sizes else _LANE for key in owners]
        places = _narrowed([grid[key] for key in owners], list(owners.values()), breadths)
        halves = [max(breadth - self._room.beside, _LANE) / 2 for breadth in breadths]
        in_row = Counter(grid[key][1] for key in owners)
        frames = (key for key in owners if key in self._sizes and self._sizes[key][1] > self._room.depth)
        free = {key for key in frames if in_row[grid[key][1]] == 1}
        places = _tucked_in(places, halves, [key in free for key in owners])
        low, high = min(map(sub, places, halves)), max(map(add, places, halves))
        self._spots |= {key: (at - low + left, grid[key][1]) for key, at in zip(owners, places, strict=True)}
        return float(high - low)

    def _row_bounds(self) -> tuple[dict[int, float], dict[int, float]]:
        """Where each row starts and stops. Those of nothing but gates lie on the frame."""
        room, depths = self._room, dict[int, float]()
        for number, (_, depth) in self._sizes.items():
            row = self._spots[number][1]
            depths[row] = max(depths.get(row, 0), depth)
        first, last = min(depths, default=0), max(depths, default=0)
        starts, stops, along = {}, {}, 0.0
        for row in sorted({row for _, row in self._spots.values()} | {last + 1}):
            depth = depths.get(row, 0)
            along += room.head if row == first else 0
            starts[row], stops[row] = along, along + depth
            if first <= row <= last:
                has_label = depth == room.depth
                gap = (room.foot if has_label else 10) if row == last else room.after if has_label else _AFTER_A_FRAME
                along += depth + gap
        return starts, stops


def _in_generations(ranks: list[int], links: Sequence[Ends]) -> Part:
    """What the library would give, with no effort to untangle it."""
    rows, steps = list(ranks), list[Ends]()
    for a, b in links:
        bends = range(len(rows), len(rows) + max(ranks[b] - ranks[a] - 1, 0))
        rows += range(ranks[a] + 1, ranks[b])
        steps += pairwise([a, *bends, b])
    columns: defaultdict[int, count[int]] = defaultdict(count)
    return [(key, (next(columns[row]) * SPACING, -row * SPACING)) for key, row in enumerate(rows)], steps


def _paths(steps: list[Ends], vertices: int) -> dict[Ends, list[int]]:
    """The bends of each link."""
    onwards, paths = {a: b for a, b in steps if a >= vertices}, {}
    for source, reached in steps:
        if source < vertices:
            path = []
            while reached >= vertices:
                path.append(reached)
                reached = onwards[reached]
            paths[source, reached] = path
    return paths


def _narrowed(grid: list[tuple[float, int]], owners: list[int], breadths: list[float]) -> list[float]:
    """Places across the flow. The library's columns stay lined up, and each gets the room that its contents need.

    `owners` has the vertex that each lane leaves, and -1 for a part. Lanes of one owner may share a line.
    """
    needs: defaultdict[float, list[tuple[float, float]]] = defaultdict(list)
    for a, b in pairwise(sorted(range(len(grid)), key=lambda at: grid[at][::-1])):
        if grid[a][1] == grid[b][1]:
            gap = 0 if owners[a] == owners[b] >= 0 else (breadths[a] + breadths[b]) / 2
            needs[grid[b][0]].append((grid[a][0], gap))
    parts = [at for at, owner in enumerate(owners) if owner < 0]
    narrowest = min(breadths[at] for at in parts)
    for before, column in pairwise(sorted({grid[at][0] for at in parts})):  # so a box stays centred over two others
        needs[column].append((before, min(column - before, 0.5) * narrowest))
    places, place = dict[float, float](), 0.0
    for column in sorted({column for column, _ in grid}):
        places[column] = place = max([place, *(places[before] + gap for before, gap in needs[column])])
    return [places[column] for column, _ in grid]


def _tucked_in(places: list[float], halves: list[float], are_free: list[bool]) -> list[float]:
    """A frame that has its row to itself moves as far as it takes not to stand out. The widest goes first."""
    places, low, high = list(places), math.inf, -math.inf
    for at in sorted(range(len(places)), key=lambda at: (are_free[at], -halves[at])):
        if are_free[at] and low < high:
            least, most = sorted((low + halves[at], high - halves[at]))
            places[at] = min(max(places[at], least), most)
        low, high = min(low, places[at] - halves[at]), max(high, places[at] + halves[at])
    return places
