"""The graph: zoom, pan, select, and see how far the run has come."""

import math
from itertools import pairwise

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz.gui import docking, theme, wording
from vkviz.gui.canvas import Canvas, Mouse, Point
from vkviz.gui.controller import Controller
from vkviz.gui.state import Snapshot
from vkviz.layout.layered import Drawing, Edge
from vkviz.layout.structure import Box, BoxKind
from vkviz_runtime.graph import Array

_PITCH = np.array([212.0, 64.0])
_HALF_BOX = np.array([98.0, 20.0])
_LABELLED_ZOOM = 0.45
_READABLE_ZOOM = 0.68
_MOST_DETAILED = 700  # boxes on screen; beyond it they are dots
_CURVE = np.linspace(0, 1, 9)
_LEGEND = [("run", theme.DONE), ("next", theme.NEXT), ("selected", theme.SELECTED), ("fault", theme.FAULT)]


class GraphPanel:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._drawing: Drawing | None = None
        self._followed: str | None = None
        self.zoom = 1.0
        self._origin = np.zeros(2)  # where the drawing's corner is on the canvas
        with docking.panel("Graph", scrolls=False) as window:
            self.canvas = Canvas("graph.canvas", window)
        dpg.bind_item_theme(window, theme.FLUSH)

    def update(self) -> None:
        state, mouse = self._controller.state, self.canvas.poll()
        if not state.snapshot or not state.drawing or min(self.canvas.size) < 50:
            return
        if state.drawing is not self._drawing:
            self._adopt(state.drawing)
        hovered = self._box_at(mouse.at)
        self._react(mouse, hovered)
        if state.selection.node != self._followed:
            self._reveal(state.selection.node)
        blamed = state.message.node if state.message else None
        camera = self.zoom, *self._origin
        if self.canvas.needs_redraw(state.snapshot, state.selection.node, state.breakpoints, blamed, hovered, camera):
            self._draw(state.snapshot, state.drawing, hovered, blamed)

    def centre_of(self, name: str) -> Point:
        x, y = self._on_canvas(self._centres[self._numbers[name]]).tolist()
        return x, y

    def fit(self, smallest_zoom: float = 0.0) -> None:
        """Show the whole graph, or its start if that would take less than `smallest_zoom`."""
        if not self._drawing or not len(self._centres):
            return
        size, margin = np.array(self.canvas.size) - (0, 24), _HALF_BOX + 12
        low, high = self._centres.min(0) - margin, self._centres.max(0) + margin
        self.zoom = max(float(min(*size / (high - low), 1.1)), smallest_zoom)
        fits = (high - low) * self.zoom <= size + 1
        start = np.array([size[0] / 2 - self._centres[0, 0] * self.zoom, (margin[1] - self._centres[0, 1]) * self.zoom])
        start = np.clip(start, size - high * self.zoom, -low * self.zoom)
        self._origin = np.where(fits, (size - (low + high) * self.zoom) / 2, start)

    def _adopt(self, drawing: Drawing) -> None:
        self._drawing = drawing
        self._centres = drawing.centres * _PITCH
        self._numbers = {box.name: number for number, box in enumerate(drawing.boxes)}
        self._ends = np.array([(edge.source, edge.target) for edge in drawing.edges], int).reshape(-1, 2)
        self._is_routed = np.array([edge.is_routed for edge in drawing.edges], bool)
        self.fit(_READABLE_ZOOM)

    def _on_canvas(self, points: Array) -> Array:
        return np.asarray(points * self.zoom + self._origin)

    def _box_at(self, point: Point | None) -> Box | None:
        if point is None or not self._drawing:
            return None
        reach = np.maximum(_HALF_BOX * self.zoom, 3)
        hits = np.flatnonzero((np.abs(self._on_canvas(self._centres) - point) <= reach).all(1))
        return self._drawing.boxes[hits[0]] if len(hits) else None

    def _react(self, mouse: Mouse, hovered: Box | None) -> None:
        self._origin = self._origin + mouse.dragged
        if mouse.wheel and mouse.at:
            zoom = min(max(self.zoom * 1.2**mouse.wheel, 1e-4), 3.0)
            self._origin = mouse.at - (np.array(mouse.at) - self._origin) * zoom / self.zoom
            self.zoom = zoom
        if hovered and (mouse.clicked or mouse.double_clicked):
            self._controller.select_node(hovered.name, hovered.value)
            if mouse.double_clicked:
                self._controller.run_to(hovered.name)
        elif mouse.double_clicked:
            self.fit()

    def _reveal(self, name: str | None) -> None:
        self._followed = name
        if name in self._numbers:
            centre, size = np.array(self.centre_of(name)), np.array(self.canvas.size)
            is_hidden = np.abs(centre - size / 2) > size / 2 - _HALF_BOX * self.zoom - (0, 8)
            self._origin = self._origin + np.where(is_hidden, size / 2 - centre, 0)

    def _draw(self, snapshot: Snapshot, drawing: Drawing, hovered: Box | None, blamed: str | None) -> None:
        centres, size, half = self._on_canvas(self._centres), np.array(self.canvas.size), _HALF_BOX * self.zoom
        visible = np.flatnonzero(((centres > -half) & (centres < size + half)).all(1))
        selected = self._numbers.get(self._controller.state.selection.node or "", -1)
        if len(visible) > _MOST_DETAILED:
            _, first = np.unique(centres[visible] // 4, axis=0, return_index=True)
            for number in visible[first[:: len(first) // (4 * _MOST_DETAILED) + 1]]:
                colour = theme.DONE if snapshot.has_run(drawing.boxes[number].name) else theme.EDGE
                self.canvas.box((centres[number] - 2).tolist(), (centres[number] + 2).tolist(), colour)
        else:
            rows, touches = centres[self._ends, 1], (self._ends == selected).any(1)
            crosses = (rows[:, 0] < size[1]) & (rows[:, 1] > 0)
            near = np.isin(self._ends, visible).any(1)
            for index in sorted(np.flatnonzero(crosses & (self._is_routed | near)), key=touches.__getitem__):
                self._draw_edge(drawing.edges[index], centres, bool(touches[index]))
            for number in visible:
                box = drawing.boxes[number]
                self._draw_box(snapshot, box, centres[number], number == selected, box == hovered, box.name == blamed)
        self._draw_footer(snapshot, hovered)

    def _draw_edge(self, edge: Edge, centres: Array, is_selected: bool) -> None:
        zoom, rise = self.zoom, np.array([0, _HALF_BOX[1] * self.zoom])
        colour = theme.SELECTED if is_selected else theme.LINE if edge.is_size else theme.EDGE
        start, end = centres[edge.source] + rise, centres[edge.target] - rise
        bends = [self._on_canvas(np.array(bend) * _PITCH) for bend in edge.bends]
        # An edge leaves and arrives on the side that it heads for, so that two into one box stay apart.
        lean = _HALF_BOX[0] * zoom / 2
        start[0] += np.clip(((bends or [end])[0][0] - start[0]) / 5, -lean, lean)
        end[0] += np.clip(((bends or [start])[-1][0] - end[0]) / 5, -lean, lean)
        if edge.is_routed or is_selected:
            corners = [start, *(bend + side for bend in bends for side in (-rise, rise)), end]
            self.canvas.line(_curved(corners), colour, 1.6 if is_selected else 1)
        else:  # too long to route: a stub at each end, and the whole of it on selection
            end[0] += lean
            for tip, direction in ((start + np.array([lean, 0]), 1), (end, -1)):
                self.canvas.line([tip.tolist(), (tip + direction * rise * 0.7).tolist()], colour)
                self.canvas.dot((tip + direction * rise * 0.7).tolist(), 2 * zoom, colour)
        x, y = end.tolist()
        self.canvas.triangle((x, y), (x - 3 * zoom, y - 6 * zoom), (x + 3 * zoom, y - 6 * zoom), colour)

    def _draw_box(
        self, snapshot: Snapshot, box: Box, centre: Array, is_selected: bool, is_hovered: bool, is_blamed: bool
    ) -> None:
        canvas, zoom, is_node = self.canvas, self.zoom, box.kind is BoxKind.NODE
        (left, top), (right, bottom) = (centre - _HALF_BOX * zoom).tolist(), (centre + _HALF_BOX * zoom).tolist()
        has_fault = is_blamed or snapshot.problem_at(box.name) is not None
        has_run = snapshot.has_run(box.name) if is_node else snapshot.plan.is_written(box.value or "", snapshot.cursor)
        is_next = is_node and box.name == snapshot.next_node
        status = theme.FAULT if has_fault else theme.NEXT if is_next else theme.DONE if has_run else theme.LINE
        outline = theme.SELECTED if is_selected else status if has_fault or is_next else theme.LINE
        is_minor = box.value in snapshot.plan.inference.host_values or box.value in snapshot.graph.fixed_values
        resting = theme.RAISED if is_node and not is_minor else theme.PANEL
        fill = theme.SELECTED_FILL if is_selected else theme.HOVERED if is_hovered else resting
        canvas.box((left, top), (right, bottom), fill, outline, rounding=(5 if is_node else 20) * zoom)
        if is_node:
            canvas.box((left + 4 * zoom, top + 6 * zoom), (left + 8 * zoom, bottom - 6 * zoom), status)
        if box.name in self._controller.state.breakpoints:
            canvas.dot((right - 2 * zoom, top + 2 * zoom), max(6 * zoom, 3), theme.FAULT)
        if zoom >= _LABELLED_ZOOM:
            x, y = centre.tolist()
            room, has_two_lines = right - left - 20 * zoom, zoom >= _READABLE_ZOOM - 0.05
            ink = theme.DIM if is_minor else theme.TEXT
            canvas.text(
                (x + 3 * zoom, y - 8 * zoom * has_two_lines), box.name, ink, max(round(14 * zoom), 10), 0.5, room
            )
            if has_two_lines:
                caption = _caption(snapshot, box)
                canvas.text((x + 3 * zoom, y + 9 * zoom), caption, theme.DIM, max(round(12 * zoom), 10), 0.5, room)

    def _draw_footer(self, snapshot: Snapshot, hovered: Box | None) -> None:
        canvas, (width, height) = self.canvas, self.canvas.size
        canvas.box((0, height - 22), (width, height), theme.CANVAS)
        y = height - 11
        if hovered:
            node = snapshot.graph.nodes_by_name.get(hovered.name)
            what = node.op if node else hovered.kind.name.lower()
            canvas.text((8, y), f"{what} · double-click to run to here", theme.DIM, 12, room=width - 16)
            return
        x = 10.0
        for label, colour in _LEGEND:
            canvas.box((x, y - 4), (x + 8, y + 4), colour)
            canvas.text((x + 13, y), label, theme.FAINT, 12)
            x += 28 + 6 * len(label)
        hint = "wheel zooms · double-click fits" if width > x + 240 else ""
        canvas.text((width - 8, y), f"{hint}  {self.zoom:.0%}", theme.FAINT, 12, align=1)


def _caption(snapshot: Snapshot, box: Box) -> str:
    inference, node = snapshot.plan.inference, snapshot.graph.nodes_by_name.get(box.name)
    if snapshot.problem_at(box.name):
        return "unsupported" if node and node.kind is None else "rejects its inputs"
    if box.value not in inference.specs:
        return node.op if node else ""
    if (known := inference.host_values.get(box.value)) is not None and known.size <= 6:
        return f"= {known.tolist()}"
    place = snapshot.plan.places.get(box.value)
    spec = inference.specs[box.value]
    dtype = (place.tensor.stored if place else spec.dtype).replace("float", "f").replace("int", "i")
    more = f" +{len(node.outputs) - 1}" if node and box.kind is BoxKind.NODE and len(node.outputs) > 1 else ""
    return f"{wording.sizes(spec.shape)} {dtype}{more}"


def _curved(corners: list[Array]) -> list[Point]:
    """Through the corners, leaving and meeting each of them vertically."""
    points: list[Point] = []
    for (x0, y0), (x1, y1) in pairwise(corner.tolist() for corner in corners):
        steps = (0.0,) if math.isclose(x0, x1, abs_tol=0.5) else _CURVE[:-1].tolist()
        points += [(x0 + (x1 - x0) * t * t * (3 - 2 * t), y0 + (y1 - y0) * t * (1.5 - 1.5 * t + t * t)) for t in steps]
    x, y = corners[-1].tolist()
    return [*points, (x, y)]
