"""A laid-out graph in pixels at full size, and what lies where in it."""

from functools import cached_property

import numpy as np

from vkviz.drawing import palette
from vkviz.drawing.arrange import Drawing, Edge
from vkviz.drawing.blocks import NodeBlock
from vkviz.drawing.palette import Colour
from vkviz.drawing.ports import Port
from vkviz.drawing.sizes import HALF_HEIGHT, HALF_WIDTH, PITCHES
from vkviz.drawing.structure import BoxKind
from vkviz_runtime.tensor import Array

Point = tuple[float, float]


class Scene:
    def __init__(self, drawing: Drawing) -> None:
        self.drawing = drawing
        self.pitch = PITCHES[drawing.flow]
        self.centres = drawing.centres * self.pitch
        self.half_widths = np.array([drawing.widths.get(box.name, 2 * HALF_WIDTH) / 2 for box in drawing.boxes])
        self.corners = np.array([(each.low, each.high) for each in drawing.frames]).reshape(-1, 2, 2) * self.pitch
        self.frames = {frame.block.name: number for number, frame in enumerate(drawing.frames)}
        self._xs, self._ys = np.ascontiguousarray(self.centres.T, np.float32)
        self.numbers = {node.name: number for number, box in enumerate(drawing.boxes) for node in box.nodes}
        self.numbers.update((box.name, number) for number, box in enumerate(drawing.boxes))
        self._edges_at: list[list[int]] = [[] for _ in drawing.boxes]
        for index, edge in enumerate(drawing.edges):
            self._edges_at[edge.source].append(index)
            self._edges_at[edge.target].append(index)
        ends = np.array([edge.ends for edge in drawing.edges], int).reshape(-1, 2)
        spans = np.sort(drawing.centres[ends, drawing.flow or 0])
        is_routed = np.array([edge.bends is not None and drawing.flow is not None for edge in drawing.edges], bool)
        self._long = np.flatnonzero(is_routed & (spans[:, 1] - spans[:, 0] > 1.5))  # these may pass through a view
        self._long_spans = np.ascontiguousarray(spans[self._long].T * self.pitch[drawing.flow or 0], np.float32)
        self.delegates = [
            place for place in dict.fromkeys(box.place for box in drawing.boxes) if place not in ("", "CPU")
        ]
        bends = np.array([bend for edge in drawing.edges for bend in edge.bends or ()]).reshape(-1, 2) * self.pitch
        halves = np.stack([self.half_widths, np.full(len(self.centres), HALF_HEIGHT)], axis=1)
        everything = np.vstack([self.centres - halves, self.centres + halves, bends, self.corners.reshape(-1, 2)])
        everything = everything if drawing.boxes else np.zeros((1, 2))
        self.low, self.high = everything.min(0) - (30, 40), everything.max(0) + 30

    def within(self, low: Array, high: Array) -> Array:
        """The boxes whose centres lie in a rectangle."""
        (left, top), (right, bottom) = low.tolist(), high.tolist()
        return np.flatnonzero((self._xs >= left) & (self._xs <= right) & (self._ys >= top) & (self._ys <= bottom))

    def touching(self, low: Array, high: Array) -> Array:
        """The boxes that reach into a rectangle."""
        (_, top), (_, bottom) = low.tolist(), high.tolist()
        level = np.flatnonzero((self._ys >= top - HALF_HEIGHT) & (self._ys <= bottom + HALF_HEIGHT))
        xs, halves = self._xs[level], self.half_widths[level]
        return np.asarray(level[(xs + halves >= low[0]) & (xs - halves <= high[0])])

    def box_at(self, point: Point, reach: float = 0) -> int:
        """The one on top, or -1."""
        found = self.touching(np.subtract(point, reach), np.add(point, reach))
        return int(found[-1]) if len(found) else -1

    def frames_touching(self, low: Array, high: Array) -> list[int]:
        is_in_reach = (self.corners[:, 0] <= high) & (self.corners[:, 1] >= low)
        return list(map(int, np.flatnonzero(is_in_reach.all(1))))

    def blocks_at(self, point: Point) -> list[NodeBlock]:
        """Those whose frames hold it, outermost first."""
        return [self.drawing.frames[number].block for number in self.frames_touching(np.array(point), np.array(point))]

    def has(self, name: str | None) -> bool:
        return name in self.numbers or name in self.frames

    def bounds_of(self, name: str) -> Array:
        """The corners of a frame, or of the box that is or holds this."""
        if name in self.frames:
            return np.asarray(self.corners[self.frames[name]])
        half = np.array([self.half_widths[self.numbers[name]], HALF_HEIGHT])
        return np.asarray(self.centres[self.numbers[name]] + np.stack([-half, half]))

    def centre_of(self, name: str) -> Point:
        """For a frame, where its block would be if it were folded at its start."""
        (left, top), (right, bottom) = self.bounds_of(name).tolist()
        if name not in self.frames:
            return (left + right) / 2, (top + bottom) / 2
        is_sideways = self.drawing.flow == 0
        return (left + HALF_WIDTH, (top + bottom) / 2) if is_sideways else ((left + right) / 2, top + HALF_HEIGHT)

    def edges_within(self, view: Array, numbers: list[int]) -> list[Edge]:
        """Those of these boxes, and those that may pass through `view`, which is [low, high]."""
        first, last = view[:, self.drawing.flow or 0].tolist()
        passing = self._long[(self._long_spans[0] < last) & (self._long_spans[1] > first)].tolist()
        indices = {*passing, *(index for number in numbers for index in self._edges_at[number])}
        return [self.drawing.edges[index] for index in sorted(indices)]

    def neighbours(self, number: int) -> dict[int, Colour]:
        """Producers and consumers, with the colour of each."""
        edges = (self.drawing.edges[index] for index in (self._edges_at[number] if number >= 0 else ()))
        return dict(
            (each.source, palette.SELECTED) if each.target == number else (each.target, palette.CONSUMER)
            for each in edges
        )

    def is_read(self, number: int) -> bool:
        return any(self.drawing.edges[index].source == number for index in self._edges_at[number])

    def point(self, units: Point) -> Point:
        return units[0] * self.pitch[0], units[1] * self.pitch[1]

    def place_of(self, port: Port) -> Point:
        (x, y), side = self.centres[self.numbers[port.box]].tolist(), 1 if port.is_result else -1
        if self.drawing.flow == 0:
            return x + side * HALF_WIDTH, y + 2 * HALF_HEIGHT * port.offset
        return x + 2 * float(self.half_widths[self.numbers[port.box]]) * port.offset, y + side * HALF_HEIGHT

    @cached_property
    def sources(self) -> dict[str, int]:
        """The box that gives each value. A constant has none."""
        boxes = list(enumerate(self.drawing.boxes))
        given = {box.name: number for number, box in boxes if box.kind in (BoxKind.INPUT, BoxKind.STATE)}
        return given | {value: number for number, box in boxes for node in box.nodes for value in node.outputs}
