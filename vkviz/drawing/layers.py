"""The layered layout. An unfolded block is laid out by itself, and then stands in its parent as one large box.

An edge enters and leaves a block's frame by a gate, and has a lane of its own in each row that it passes. So it crosses
no box, and no frame but those of its ends. Points are (across the flow, along it), in pixels.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, pairwise
from operator import add, sub
from typing import NamedTuple

from vkviz.drawing.blocks import NodeBlock
from vkviz.drawing.sizes import HALF_HEIGHT, HALF_WIDTH, PITCHES, TITLE_HEIGHT
from vkviz.drawing.structure import Box
from vkviz.drawing.sugiyama import SPACING, Part, connected_parts

_LANE = 16.0
_BETWEEN_PARTS = 40.0
_AFTER_A_FRAME = 24.0
_PATIENCE_SECONDS = 20

Spot = tuple[float, float]
Ends = tuple[int, int]


class _Room(NamedTuple):
    depth: float  # of a box
    beside: float  # between two boxes
    after: float  # between two rows
    side: float  # within a frame
    head: float
    foot: float


_ROOMS = {
    1: _Room(
        2 * HALF_HEIGHT, PITCHES[1][0] - 2 * HALF_WIDTH, PITCHES[1][1] - 2 * HALF_HEIGHT, 10, TITLE_HEIGHT + 12, 30
    ),
    0: _Room(
        2 * HALF_WIDTH, PITCHES[0][1] - 2 * HALF_HEIGHT, PITCHES[0][0] - 2 * HALF_WIDTH, TITLE_HEIGHT + 6, 24, 156
    ),
}


class Layers(NamedTuple):
    centres: list[Spot]
    routes: dict[Ends, list[Spot]]
    frames: list[tuple[NodeBlock, Spot, Spot]]  # with two corners; a frame comes before those within it


class _Gate(NamedTuple):
    source: int  # the box whose edges pass it
    is_entry: bool


@dataclass(eq=False)
class _Level:
    """The inside of one frame, or the whole drawing. Its own points count from the middle of its first side."""

    block: NodeBlock | None
    parts: "list[int | _Level]" = field(default_factory=list)
    wires: "dict[_Wire, set[int]]" = field(default_factory=dict)  # with the boxes whose edges they carry
    stubs: "list[_Wire]" = field(default_factory=list)  # they have no route, and only keep their ends in order
    breadth: float = 0
    depth: float = 0
    spots: "dict[_End, Spot]" = field(default_factory=dict)  # where each part starts, and each gate meets the frame
    row_ends: "dict[_End, float]" = field(default_factory=dict)  # for the parts that are shorter than their row
    lanes: "dict[_Wire, list[Spot]]" = field(default_factory=dict)
    origin: Spot = (0, 0)
    side: int = 1  # -1 if it is mirrored

    def outside(self, spot: Spot) -> Spot:
        return self.origin[0] + self.side * spot[0], self.origin[1] + spot[1]


_End = int | _Level | _Gate
_Wire = tuple[_End, _End]


def ranks_of(size: int, edges: Sequence[Ends]) -> list[int]:
    """Vertices are numbered in running order, and `edges` sorted by their source."""
    ranks = [0] * size
    for a, b in edges:
        ranks[b] = max(ranks[b], ranks[a] + 1)
    latest: dict[int, int] = {}
    for a, b in reversed(edges):  # a vertex sits just above its first consumer
        latest[a] = min(latest.get(a, size), latest.get(b, ranks[b]) - 1)
    return [latest.get(number, rank) for number, rank in enumerate(ranks)]


def in_layers(
    boxes: Sequence[Box], breadths: Sequence[float], edges: Mapping[Ends, bool], flow: int, *, polished: bool
) -> Layers:
    """`edges` says of each whether it gets a route."""
    root, chains = _nested(boxes)
    crossings = {ends: list(_wires(chains, *ends)) for ends, is_routed in edges.items() if is_routed}
    for (source, _), wires in crossings.items():
        for level, wire in wires:
            level.wires.setdefault(wire, set()).add(source)
    for ends in (ends for ends in edges if ends not in crossings):
        for level, wire in _wires(chains, *ends):
            level.stubs += [] if any(isinstance(end, _Gate) for end in wire) else [wire]

    @cache  # a model's layers are wired alike
    def solve(links: tuple[Ends, ...]) -> list[Part] | None:
        return connected_parts(list(links), _PATIENCE_SECONDS) if polished and links else None

    room = _ROOMS[flow]
    _Filling(root, breadths, room, solve).fill()
    layers = Layers([(0, 0)] * len(boxes), {}, [])
    _place(root, room, layers)
    layers.routes.update((ends, _route(layers.centres[ends[0]], wires)) for ends, wires in crossings.items())
    return layers


def _nested(boxes: Sequence[Box]) -> tuple[_Level, list[list[_Level]]]:
    """With the levels around each box, outermost first."""
    root = _Level(None)
    known: dict[tuple[NodeBlock, ...], list[_Level]] = {(): [root]}

    def chain(blocks: tuple[NodeBlock, ...]) -> list[_Level]:
        if blocks not in known:
            outer, level = chain(blocks[:-1]), _Level(blocks[-1])
            outer[-1].parts.append(level)
            known[blocks] = [*outer, level]
        return known[blocks]

    for number, box in enumerate(boxes):
        chain(box.within)[-1].parts.append(number)
    return root, [known[box.within] for box in boxes]


def _wires(chains: list[list[_Level]], source: int, target: int) -> Iterator[tuple[_Level, _Wire]]:
    """An edge's pieces: out of the frames around its source, across the level that holds both, and in again."""
    left, entered = chains[source], chains[target]
    if left is entered:
        yield left[-1], (source, target)
        return
    shared = sum(a is b for a, b in zip(left, entered, strict=False))
    starts: list[_End] = [*left[1:], source]
    ends: list[_End] = [*entered[1:], target]
    for depth in reversed(range(shared, len(left))):
        yield left[depth], (starts[depth], _Gate(source, is_entry=False))
    yield left[shared - 1], (starts[shared - 1], ends[shared - 1])
    for depth in range(shared, len(entered)):
        yield entered[depth], (_Gate(source, is_entry=True), ends[depth])


class _Filling:
    """Lays out one level. Its vertices are numbered: a frame's first side, entries, parts, exits, and its last side."""

    def __init__(
        self,
        level: _Level,
        breadths: Sequence[float],
        room: _Room,
        solve: Callable[[tuple[Ends, ...]], list[Part] | None],
    ) -> None:
        self._level, self._room, self._solve = level, room, solve
        for part in level.parts:
            if isinstance(part, _Level):
                _Filling(part, breadths, room, solve).fill()
        gates = sorted({end for wire in level.wires for end in wire if isinstance(end, _Gate)})
        self._entries = [gate for gate in gates if gate.is_entry]
        self._exits = [gate for gate in gates if not gate.is_entry]
        ends: list[_End] = [*self._entries, *level.parts, *self._exits]
        self._numbers = {end: number for number, end in enumerate(ends, 1)}
        self._last = len(ends) + 1
        self._sizes = {
            self._numbers[part]: (part.breadth, part.depth)
            if isinstance(part, _Level)
            else (breadths[part], room.depth)
            for part in level.parts
        }
        self._spots: dict[int, tuple[float, int]] = {}  # of vertices and of bends, as (across, row)
        self._paths: dict[Ends, list[int]] = {}  # the bends of each link

    def fill(self) -> None:
        level, room, numbers = self._level, self._room, self._numbers
        breadth = self._find_rows()
        starts, stops = self._row_bounds()
        level.breadth, level.depth = breadth + 2 * room.side, max(stops.values(), default=0)
        spots = {key: (across - breadth / 2, row) for key, (across, row) in self._spots.items()}

        def lane(keys: Sequence[int]) -> list[Spot]:
            return [(spots[key][0], bounds[spots[key][1]]) for key in keys for bounds in (starts, stops)]

        for part in level.parts:
            across, row = spots[numbers[part]]
            level.spots[part] = across, starts[row]
            if starts[row] + self._sizes[numbers[part]][1] < stops[row]:
                level.row_ends[part] = stops[row]
        through: dict[_End, list[Spot]] = {}
        for gate in self._entries:
            inside = lane([*self._paths[0, numbers[gate]], numbers[gate]])
            level.spots[gate] = inside[0][0], 0
            through[gate] = [level.spots[gate], *inside]
        for gate in self._exits:
            inside = lane([numbers[gate], *self._paths[numbers[gate], self._last]])
            level.spots[gate] = inside[-1][0], level.depth
            through[gate] = [*inside, level.spots[gate]]
        for a, b in level.wires:
            level.lanes[a, b] = [*through.get(a, ()), *lane(self._paths[numbers[a], numbers[b]]), *through.get(b, ())]

    def _links(self) -> list[Ends]:
        """In a frame, all hangs between its two sides, so that a gate's lane reaches past every row."""
        links = [(self._numbers[a], self._numbers[b]) for a, b in self._level.wires]
        if self._level.block:
            read, fed = {a for a, _ in links}, {b for _, b in links}
            links += [(0, number) for number in self._numbers.values() if number not in fed]
            links += [(number, self._last) for number in self._numbers.values() if number not in read]
        return sorted(links)

    def _find_rows(self) -> float:
        """Connected parts stand side by side. Returns the breadth of all."""
        links = self._links()
        stubs = [(self._numbers[a], self._numbers[b]) for a, b in self._level.stubs]
        ranks = ranks_of(self._last + 1, sorted([*links, *stubs]))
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


def _place(level: _Level, room: _Room, layers: Layers) -> None:
    pulls = _pulls(level)
    for part in level.parts:
        across, along = level.outside(level.spots[part])
        if isinstance(part, _Level):
            assert part.block
            part.origin, part.side = (across, along), -level.side if pulls[part] < 0 else level.side
            reach = part.breadth / 2
            layers.frames.append((part.block, (across - reach, along), (across + reach, along + part.depth)))
            _place(part, room, layers)
        else:
            layers.centres[part] = across, along + room.depth / 2


def _pulls(level: _Level) -> dict[_End, float]:
    """Negative for a frame whose gates lie on the wrong sides for their edges, so that it is better mirrored."""
    pulls: defaultdict[_End, float] = defaultdict(float)
    for (a, b), sources in level.wires.items():
        if isinstance(a, _Level) or isinstance(b, _Level):
            line = [level.spots[a], *level.lanes[a, b], level.spots[b]]
            for end, (across, _), is_entry in ((a, line[1], False), (b, line[-2], True)):
                if isinstance(end, _Level):
                    gates = sum(end.spots[_Gate(source, is_entry)][0] for source in sources)
                    pulls[end] += gates * (across - level.spots[end][0])
    return pulls


def _route(start: Spot, wires: list[tuple[_Level, _Wire]]) -> list[Spot]:
    """Its corners, without those on a straight stretch."""
    points: list[Spot] = []
    for level, wire in wires:
        if wire[0] in level.row_ends:
            points.append(((points[-1] if points else start)[0], level.origin[1] + level.row_ends[wire[0]]))
        points += map(level.outside, level.lanes[wire])
    if len(points) < 3:
        return points
    inner = (b for a, b, c in zip(points, points[1:], points[2:], strict=False) if not a[0] == b[0] == c[0])
    return list(dict.fromkeys([points[0], *inner, points[-1]]))
