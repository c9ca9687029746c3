"""Paint a scene on any surface: the app's canvas, an SVG or a PNG."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, pairwise

import numpy as np

from vkviz import wording
from vkviz.drawing import palette
from vkviz.drawing.arrange import Edge
from vkviz.drawing.marks import Doubt, Surface, doubt_of, paint_badge
from vkviz.drawing.outline import Outline, transfer
from vkviz.drawing.palette import Colour
from vkviz.drawing.ports import inlets, outlets
from vkviz.drawing.scene import Point, Scene
from vkviz.drawing.sizes import HALF_HEIGHT, HALF_WIDTH, TITLE_HEIGHT
from vkviz.drawing.structure import Box, BoxKind
from vkviz_runtime.tensor import Array

READABLE_ZOOM = 0.68
DETAILED_ZOOM = 0.63  # from here on, boxes have captions and edges have shapes
LABELLED_ZOOM = 0.4  # and from here on, boxes have names
_CURVED_ZOOM = 0.25
_SMALLEST_TEXT = 9
_FAULTY_FILL = (176, 44, 28)
_CURVE, _LONG_CURVE = (
    [(t * (1.5 - 1.5 * t + t * t), t * t * (3 - 2 * t)) for t in np.linspace(0, 1, count)[:-1].tolist()]
    for count in (7, 20)
)
_LOOP = [(t * t * (3 - 2 * t), 3 * t * (1 - t) * (1 - 2 * t)) for t in np.linspace(0, 1, 24)[:-1].tolist()]


@dataclass(frozen=True, eq=False)
class Look:
    """What to show on the boxes, which are known by their numbers."""

    outline: Outline
    cursor: int | None = None  # without one, progress is not shown
    selected: int = -1
    hovered: int = -1
    faulty: Collection[int] = ()
    breakpoints: Collection[int] = ()
    matches: Collection[int] = ()
    tints: Mapping[int, tuple[Colour, str]] = field(default_factory=dict)  # a colour, and what it stands for
    miswired: Collection[int] = ()  # they refuse what their edges bring
    chosen: Collection[int] = ()  # selected along with `selected`
    has_ports: bool = False  # edges meet the boxes at their ports
    # By box and cursor, as they are drawn. A folded block may hold too many nodes to go through in each frame.
    progress: dict[tuple[int, int | None], Colour | None] = field(default_factory=dict)
    doubts: dict[int, Doubt | None] = field(default_factory=dict)


def paint(scene: Scene, surface: Surface, look: Look, zoom: float, origin: Array, view: Array) -> None:
    """`view` is the scene's rectangle that the surface shows, as [low, high]."""
    numbers = scene.touching(*view).tolist()
    painter = _Painter(scene, surface, look, zoom, origin)
    painter.paint(numbers, scene.edges_within(view, numbers), scene.frames_touching(*view))


class _Painter:
    def __init__(self, scene: Scene, surface: Surface, look: Look, zoom: float, origin: Array) -> None:
        self.scene, self.surface, self.look, self.zoom = scene, surface, look, zoom
        self.boxes, self.flow = scene.drawing.boxes, scene.drawing.flow
        self.left, self.top = origin.tolist()
        self.half = HALF_WIDTH * zoom, HALF_HEIGHT * zoom
        self.has_details = zoom >= DETAILED_ZOOM
        self._meets_ports = look.has_ports and self.flow is not None and zoom >= _CURVED_ZOOM
        self.neighbours = scene.neighbours(look.selected)

    def paint(self, numbers: list[int], edges: list[Edge], frames: list[int]) -> None:
        for number in frames:
            self._paint_frame(number)
        drawn = [edge for edge in edges if edge.bends is not None or self.look.selected in edge.ends]
        paths = [(edge, self._path(edge, *ends)) for edge in drawn for ends in self._wires(edge)]
        for edge, path in sorted(paths, key=lambda each: self.look.selected in each[0].ends):
            self._paint_edge(edge, path)
        self._paint_stubs([edge for edge in edges if edge.bends is None and self.look.selected not in edge.ends])
        if self.scene.delegates and self.zoom >= LABELLED_ZOOM:
            self._paint_delegates(numbers)
        if self.has_details:
            leaving = {number: value for number in numbers if (value := self._loose_result(number))}
            leaving |= {edge.source: edge.value for edge in edges if not edge.is_size}
            for number in filter(leaving.__contains__, numbers):
                if not self.boxes[number].block:  # which has its shape in its caption
                    self._label(number, leaving[number])
        for number in frames:
            self._paint_title(number)
        for number in numbers:
            self._paint_box(number)

    def _frame_colours(self, number: int) -> tuple[Colour, Colour]:
        """Its fill and its outline."""
        block = self.scene.drawing.frames[number].block
        depth = self.boxes[self.scene.numbers[block.nodes[0].name]].within.index(block)
        is_faulty = any(block in self.boxes[each].within for each in self.look.faulty)
        return _ground(depth + 1), palette.FAULT if is_faulty else palette.mixed(palette.LINE, palette.EDGE, 0.4)

    def _paint_frame(self, number: int) -> None:
        low, high = map(self._at, self.scene.corners[number].tolist())
        self.surface.box(low, high, *self._frame_colours(number), 7 * self.zoom)

    def _paint_title(self, number: int) -> None:
        """On a plate that hides the edges that come in. It stays on view while its frame's first side does."""
        if self.zoom < LABELLED_ZOOM:
            return
        (left, top), (right, _) = map(self._at, self.scene.corners[number].tolist())
        block, (fill, outline) = self.scene.drawing.frames[number].block, self._frame_colours(number)
        text, size = ": ".join(filter(None, (block.title, block.note))), round(max(13 * self.zoom, 11))
        left, y = max(left, 0) + 7 * self.zoom, top + max(TITLE_HEIGHT * self.zoom / 2, 7)
        room = max(min(palette.text_width(text, size) + 2, right - left - 4), 0)
        self.surface.box((left, y - size / 2), (left + room, y + size / 2), fill)
        self.surface.text((left, y), text, palette.FAULT if outline == palette.FAULT else palette.TEXT, size, 0, room)

    def _loose_result(self, number: int) -> str | None:
        """One that nothing reads is labelled while it can be wired, and where no output stands for it."""
        box = self.boxes[number]
        is_labelled = box.kind is BoxKind.COMMAND or (self.look.has_ports and outlets(box))
        return box.value if is_labelled and not self.scene.is_read(number) else None

    def _at(self, point: Sequence[float]) -> Point:
        return point[0] * self.zoom + self.left, point[1] * self.zoom + self.top

    def _centre(self, number: int) -> Point:
        return self._at(self.scene.centres[number].tolist())

    def _half(self, number: int) -> Point:
        return float(self.scene.half_widths[number]) * self.zoom, HALF_HEIGHT * self.zoom

    def _outlet(self, number: int, value: str | None) -> float | None:
        ports = outlets(self.boxes[number]) if self._meets_ports else ()
        return next((port.offset for port in ports if port.value == value), None)

    def _wires(self, edge: Edge) -> list[tuple[float | None, float | None]]:
        """The offsets of the ports that it joins, once for each operand that it stands for."""
        ports = inlets(self.boxes[edge.target]) if self._meets_ports else ()
        fed = [port for port in ports if self.scene.sources.get(port.value or "") == edge.source]
        return [(self._outlet(edge.source, each.value), each.offset) for each in fed] or [
            (self._outlet(edge.source, edge.value), None)
        ]

    def _path(self, edge: Edge, outlet: float | None, inlet: float | None) -> list[Point]:
        start, end = self._centre(edge.source), self._centre(edge.target)
        if self.flow is None:  # straight, up to the boxes' borders
            share = min(half / max(abs(b - a), 1e-9) for half, a, b in zip(self.half, start, end, strict=True))
            return [
                (start[0] + (end[0] - start[0]) * t, start[1] + (end[1] - start[1]) * t) for t in (share, 1 - share)
            ]
        bends = [self._at(self.scene.point(bend)) for bend in edge.bends or ()]
        if edge.bends is None:
            bends = self._way_round(edge)
        if self.zoom < _CURVED_ZOOM:
            return [start, *bends, end]
        # Worked out as (along the flow, across it).
        turn = 1 if self.flow == 0 else -1
        (a, b), *inner, (c, d) = (each[::turn] for each in (start, *bends, end))
        (depth, from_side), (_, to_side) = (self._half(each)[::turn] for each in edge.ends)
        b, d = b + 2 * from_side * (outlet or 0), d + 2 * to_side * (inlet or 0)
        # An edge leaves and arrives on the side that it heads for, so that two into one box stay apart.
        after, before = (inner[0][1], inner[-1][1]) if inner else (d, b)
        leaves = max(min((after - b) / 5, 0 if self.flow else from_side / 2), -from_side / 2)
        arrives = max(min((before - d) / 5, to_side / 2), -to_side / 2)
        stops = [(a + depth, b + (leaves if outlet is None else 0)), *inner]
        stops.append((c - depth, d + (arrives if inlet is None else 0)))
        points: list[Point] = []
        for (a, b), (c, d) in pairwise(stops):
            if c < a - 0.5:  # against the flow, as boxes that were moved by hand may be
                points += [(a + (c - a) * t + 90 * self.zoom * swing, b + (d - b) * t) for t, swing in _LOOP]
            else:
                curve = _CURVE if c - a < 60 else _LONG_CURVE
                points += [(a, b)] if abs(b - d) < 0.5 else [(a + (c - a) * s, b + (d - b) * t) for s, t in curve]
        return [(b, a) if self.flow else (a, b) for a, b in (*points, stops[-1])]

    def _way_round(self, edge: Edge) -> list[Point]:
        """For an edge with no route of its own: past all that lies between its ends."""
        along, across = (0, 1) if self.flow == 0 else (1, 0)
        scene, depth = self.scene, (HALF_WIDTH, HALF_HEIGHT)[along]
        first, last = scene.centres[list(edge.ends), along].tolist()
        between = (scene.centres[:, along] > first + depth) & (scene.centres[:, along] < last - depth)
        if not between.any():
            return []
        reach = scene.half_widths[between] if along else HALF_HEIGHT
        lane = float((scene.centres[between, across] + reach).max()) + 14
        return [self._at((lane, each) if along else (each, lane)) for each in (first + depth + 24, last - depth - 24)]

    def _paint_stubs(self, edges: list[Edge]) -> None:
        """Edges that are too long to route end in one stub on each box, with the names of their sources."""
        stubs: dict[int, list[Edge]] = {}
        for edge in edges:
            stubs.setdefault(edge.target, []).append(edge)
        for target, own in stubs.items():
            (x, y), (reach, depth), zoom = self._centre(target), self._half(target), self.zoom
            x, y, named = x + 0.15 * reach, y - depth, [edge for edge in own if not edge.is_size]
            self._paint_edge(min(named or own, key=lambda edge: edge.is_possible), [(x, y - 16 * zoom), (x, y)])
            if named and self.has_details:
                text = self.boxes[named[0].source].title + (f" +{len(named) - 1}" if len(named) > 1 else "")
                room = 0.85 * reach + 30 * zoom
                self.surface.text((x + 5, y - 12 * zoom), text, palette.FAINT, max(11 * zoom, 9), 0, room)

    def _paint_edge(self, edge: Edge, path: list[Point]) -> None:
        selected, zoom = self.look.selected, self.zoom
        colour: Colour = palette.LINE if edge.is_size else palette.EDGE
        if selected in edge.ends:
            colour = palette.SELECTED if edge.target == selected else palette.CONSUMER
        if edge.target in self.look.miswired:
            colour = palette.FAULT
        draw = self.surface.dashed_line if edge.is_possible else self.surface.line
        draw(path, colour, 1.6 if selected in edge.ends else 1)
        if zoom >= LABELLED_ZOOM:
            (from_x, from_y), (x, y) = path[-2:]
            dx, dy = (x - from_x, y - from_y) if self.flow is None or edge.bends is None else (1 - self.flow, self.flow)
            scale = 3 * zoom / max(abs(complex(dx, dy)), 1e-9)
            dx, dy = dx * scale, dy * scale
            self.surface.triangle(
                (x, y), (x - 2 * dx - dy, y - 2 * dy + dx), (x - 2 * dx + dy, y - 2 * dy - dx), colour
            )

    def _label(self, number: int, value: str) -> None:
        """Where the value leaves its box, on a plate that hides the lines behind it."""
        (x, y), text, size = self._centre(number), self.look.outline.describe(value), max(11 * self.zoom, 9.5)
        if self.boxes[number].kind is BoxKind.COMMAND:  # a node has its result's name, and a command does not
            text = f"{value}  {text}"
        if not text:
            return
        reach = self._half(number)[0]
        most = 140 * self.zoom if self.flow == 0 else 2 * reach + 14 * self.zoom
        while palette.text_width(text, round(size)) + 2 > most and " " in text:  # the shape matters most
            text = text.rpartition(" ")[0]
        room = min(palette.text_width(text, round(size)) + 2, most)
        if self.flow == 0:
            x += self.half[0] + 8 + room / 2
        else:
            x += 2 * reach * (self._outlet(number, value) or 0)
            y += self.half[1] + 13 * self.zoom
        plate = _ground(len(self.boxes[number].within) if self.scene.frames else 0)
        self.surface.box((x - room / 2, y - size / 2), (x + room / 2, y + size / 2), plate)
        self.surface.text((x, y), text, palette.FAINT, size, 0.5, room)

    def _paint_delegates(self, numbers: list[int]) -> None:
        """A ring around each box of a delegate, and its name above the first."""
        colours = dict(zip(self.scene.delegates, cycle(palette.CATEGORIES[7:0:-2])))
        rings = {place: palette.mixed(palette.CANVAS, colour, 0.5) for place, colour in colours.items()}
        for number in numbers:
            if (place := self.boxes[number].place) in rings:
                x, y = self._centre(number)
                reach_x, reach_y = (half + 4 * self.zoom for half in self._half(number))
                corners = (x - reach_x, y - reach_y), (x + reach_x, y + reach_y)
                self.surface.box(*corners, palette.CLEAR, rings[place], 8 * self.zoom)
                if self.has_details and (colour := colours.pop(place, None)):
                    text, size = place.replace("Backend", ""), max(11 * self.zoom, 9.5)
                    left, middle = x - reach_x, y - reach_y - 8 * self.zoom
                    width = min(palette.text_width(text, round(size)), 2 * reach_x)
                    self.surface.box((left, middle - size / 2), (left + width, middle + size / 2), palette.CANVAS)
                    self.surface.text(
                        (left, middle), text, palette.mixed(colour, palette.TEXT, 0.4), size, 0, width + 2
                    )

    def _status(self, number: int) -> Colour | None:
        look, key = self.look, (number, self.look.cursor)
        if key not in look.progress:
            look.progress[key] = _progress(look, self.boxes[number])
        return palette.FAULT if number in look.faulty else look.progress[key]

    def _paint_box(self, number: int) -> None:
        surface, look, zoom, box = self.surface, self.look, self.zoom, self.boxes[number]
        (x, y), (reach_x, reach_y), status = self._centre(number), self._half(number), self._status(number)
        is_minor = box.value in look.outline.host_values and box.kind is BoxKind.NODE
        is_selected, is_faulty = number == look.selected or number in look.chosen, number in look.faulty
        tint, note = look.tints.get(number, (None, ""))
        fill: Colour = palette.RAISED if box.nodes and not is_minor else palette.PANEL
        if is_faulty:
            fill = _FAULTY_FILL
        elif tint:  # a measure is there to be compared, and an operator's colour only to be recognised
            fill = palette.mixed(palette.CANVAS, tint, 0.5 if note else 0.3)
        elif is_selected:
            fill = palette.SELECTED_FILL
        fill = palette.mixed(fill, palette.TEXT, 0.08) if number == look.hovered else fill
        calm = palette.mixed(palette.CANVAS, tint, 0.6) if tint else palette.LINE
        outline = status if status in (palette.FAULT, palette.NEXT) else self.neighbours.get(number, calm)
        rounding = (5 if box.nodes else HALF_HEIGHT) * zoom if zoom >= LABELLED_ZOOM else 0
        matched = palette.CATEGORIES[4] if number in look.matches else None
        if ring := palette.TEXT if is_selected else palette.FAULT if is_faulty else matched:
            far_x, far_y = reach_x + 2, reach_y + 2
            surface.box((x - far_x, y - far_y), (x + far_x, y + far_y), ring, palette.CLEAR, rounding + 2)
        for shift in (4 * zoom, 0) if box.block else (0,):  # a block looks like a stack
            low, high = (x - reach_x + shift, y - reach_y - shift), (x + reach_x + shift, y + reach_y - shift)
            surface.box(low, high, fill, outline or palette.LINE, rounding)
        if number in look.breakpoints:
            self._paint_dot((high[0], low[1]), max(5 * zoom, 3), palette.FAULT)
        if number not in look.doubts:
            look.doubts[number] = doubt_of(look.outline, box)
        if doubt := look.doubts[number]:
            paint_badge(surface, (high[0], y), doubt)
        if is_faulty:
            self._paint_cross((low[0], y))
        elif status and zoom >= LABELLED_ZOOM / 2:
            surface.box((low[0] + 4 * zoom, low[1] + 6 * zoom), (low[0] + 8 * zoom, high[1] - 6 * zoom), status)
        if zoom >= LABELLED_ZOOM:
            x, room = x + 3 * zoom, 2 * reach_x - 18 * zoom
            ink = palette.DIM if is_minor and not tint else palette.TEXT
            self._write((x, y - 7 * zoom if self.has_details else y), box.title, ink, max(14 * zoom, 10), room)
            if self.has_details:
                ink = palette.TEXT if note or is_faulty else palette.DIM
                self._write((x, y + 8.5 * zoom), note or _caption(look.outline, box), ink, max(11.5 * zoom, 9.5), room)

    def _write(self, at: Point, text: str, ink: Colour, size: float, room: float) -> None:
        """Text gets smaller before it is cut."""
        fitting = room // max(palette.text_width(text, 1), 1)
        self.surface.text(at, text, ink, max(min(size, fitting), _SMALLEST_TEXT), 0.5, room)

    def _paint_dot(self, at: Point, radius: float, colour: Colour) -> None:
        low, high = (at[0] - radius, at[1] - radius), (at[0] + radius, at[1] + radius)
        self.surface.box(low, high, colour, palette.CLEAR, radius)

    def _paint_cross(self, at: Point) -> None:
        """A fault's badge, which keeps its size at any zoom and needs no eye for colour."""
        x, y = at
        self._paint_dot(at, 8, palette.FAULT)
        for slope in (3.5, -3.5):
            self.surface.line([(x - 3.5, y - slope), (x + 3.5, y + slope)], palette.CANVAS, 2)


def _progress(look: Look, box: Box) -> Colour | None:
    if any(node.kind is None for node in box.nodes):  # vkviz's lack, and no fault of the model's
        return palette.CAUTION
    if look.cursor is None or not box.nodes:
        return None
    spans = [look.outline.spans.get(node.name) for node in box.nodes]
    if any(span and look.cursor in span for span in spans):
        return palette.NEXT
    return palette.RUN if all(span is not None and span.stop <= look.cursor for span in spans) else palette.LINE


def _ground(depth: int) -> Colour:
    """Within so many frames."""
    return palette.mixed(palette.CANVAS, palette.RUN, 0.025 * min(depth, 4))


def _caption(outline: Outline, box: Box) -> str:
    if box.block:
        result = outline.specs.get(value := box.value or "")
        content = box.block.note or wording.counted(len(box.nodes), "command" if outline.view_of else "node")
        return f"{content} → {outline.shape_of(value)}" if result and result.shape else content
    if not box.nodes:
        return "nothing wrote it" if outline.view_of else box.kind.name.lower()
    (node,) = box.nodes
    if box.kind is BoxKind.COMMAND:
        first = outline.spans[node.name].start
        if not (dispatch := outline.trace.dispatches.get(first)):
            return transfer(outline.trace.commands[first])
        grid = "indirect" if dispatch.indirect else f"{wording.sizes(dispatch.groups)} groups"
        return f"{grid}, in place" if any(each.reads and each.writes for each in dispatch.bindings) else grid
    if (known := outline.host_values.get(box.value or "")) is not None and known.size <= 6:
        return f"= {known.tolist()}"
    op = node.op.removesuffix(".default")
    if node.kind is None:
        return f"unsupported: {op}"
    op = op if box.title == node.name else node.name  # which scripts and findings use
    return f"CPU: {op}" if node.place == "CPU" else f"host: {op}" if node.name in outline.host_nodes else op
