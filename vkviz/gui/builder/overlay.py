"""What the builder draws over the graph: ports, the wire in hand, the rubber band, and why a node is invalid."""

import re
import textwrap
from contextlib import suppress

import numpy as np

from vkviz import wording
from vkviz.drawing import palette
from vkviz.drawing.painting import DETAILED_ZOOM, LABELLED_ZOOM, Look
from vkviz.drawing.ports import Port, inlets, outlets
from vkviz.drawing.scene import Point
from vkviz.drawing.sizes import HALF_HEIGHT, HALF_WIDTH
from vkviz.drawing.structure import BoxKind
from vkviz.gui.builder.editor import Editor
from vkviz.gui.builder.gestures import Gestures
from vkviz.gui.builder.reasons import reason_at
from vkviz.gui.control.state import ModelSnapshot
from vkviz.gui.widgets.graph_canvas import GraphCanvas
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph

_RADIUS = 4
_REASON_COLUMNS, _REASON_LINES = 32, 4
_NARROWEST_LABEL = 16
_FIRST_STEPS = (
    "Press A, or right-click, to add an input and then operators.",
    "Drag from port to port to connect them. Each edit runs at once.",
)


class Overlay:
    def __init__(self, editor: Editor, view: GraphCanvas, gestures: Gestures) -> None:
        self._editor, self._view, self._gestures, self._canvas = editor, view, gestures, view.canvas

    @property
    def key(self) -> object:
        """It changes when the picture does."""
        gestures = self._gestures
        return gestures.port, gestures.band, gestures.wire and gestures.pointer, self._editor.notice

    def draw(self, model: ModelSnapshot, look: Look, hovered: int) -> None:
        view, gestures, scene = self._view, self._gestures, self._view.scene
        near = scene.numbers.get(gestures.port.box, -1) if gestures.port else hovered
        for number in view.visible().tolist() if view.zoom >= LABELLED_ZOOM else ():
            box = scene.drawing.boxes[number]
            is_at_hand = (number == near and self._editor.can_edit) or (number == look.selected and look.has_ports)
            for ports in (inlets(box), outlets(box)):
                for port in ports:
                    self._draw_port(port, ports, is_at_hand, look.has_ports)
            if box.kind is BoxKind.NODE and box.nodes[0].kind and view.zoom >= DETAILED_ZOOM:
                self._draw_reason(box.name, reason_at(self._editor.graph, model, box.name))
        if (wire := gestures.wire) and gestures.pointer and wire.fixed.box in scene.numbers:
            is_over_port = gestures.port and gestures.port.box in scene.numbers
            end = scene.place_of(gestures.port) if gestures.port and is_over_port else gestures.pointer
            self._canvas.line([view.on_canvas(scene.place_of(wire.fixed)), view.on_canvas(end)], palette.TEXT, 1.6)
        if band := gestures.band:
            low, high = np.sort([view.on_canvas(each) for each in band], axis=0).tolist()
            self._canvas.box(low, high, (*palette.SELECTED, 30), palette.SELECTED)
        if not scene.drawing.boxes:
            for row, line in enumerate(_FIRST_STEPS):
                at = self._canvas.size[0] / 2, self._canvas.size[1] * 0.42 + 22 * row
                self._canvas.text(at, line, palette.FAINT if row else palette.DIM, align=0.5)
        if notice := self._editor.notice:
            columns = int(self._canvas.size[0] / palette.text_width("x", 12)) - 6
            self._draw_plate((10, 28), textwrap.wrap(notice.text, max(columns, 8)))

    def explained(self, look: Look, port: Port) -> list[str]:
        """For a tooltip."""
        holds = f"{port.value}  {look.outline.describe(port.value)}" if port.value else "not connected"
        if port.is_result:
            return [holds, "drag to an operand, or to an empty place"]
        if port.value in self._view.scene.sources:
            hint = "drag away or right-click to disconnect"
        else:
            hint = (
                "click to edit · right-click to disconnect" if port.value else "drag to a result · click for a constant"
            )
        return [f"{port.name}: {holds}" + ("" if port.value or port.is_required else " (optional)"), hint]

    def _draw_port(self, port: Port, side: list[Port], is_at_hand: bool, is_built: bool) -> None:
        view, wire = self._view, self._gestures.wire
        is_lacking = port.is_required and port.value is None
        is_constant = not port.is_result and port.value is not None and port.value not in view.scene.sources
        is_offered = wire is not None and port.is_result != wire.fixed.is_result and port.box != wire.fixed.box
        if not (is_at_hand or is_lacking or is_offered or (is_built and is_constant)):
            return
        pitch = abs(side[1].offset - side[0].offset) if len(side) > 1 else 0.5
        room = 2 * pitch * view.zoom * (HALF_HEIGHT if view.scene.drawing.flow == 0 else HALF_WIDTH)
        is_numbered = port.is_result and len(side) > 1 and room >= _NARROWEST_LABEL
        x, y = view.on_canvas(view.scene.place_of(port))
        radius = _RADIUS + 2 if port == self._gestures.port else _RADIUS
        if is_numbered:
            y, radius = y + 2, radius + 2  # clear of the box's caption
        colour = palette.FAULT if is_lacking else palette.NEXT if is_constant else palette.SELECTED
        corners = (x - radius, y - radius), (x + radius, y + radius)
        self._canvas.box(*corners, colour if port.value else palette.CANVAS, colour, 1 if is_constant else radius)
        if is_numbered:
            self._canvas.text((x, y), port.name, palette.CANVAS, 11, 0.5)
        if port.is_result or view.zoom < DETAILED_ZOOM:
            return
        text = _content(self._editor.graph, port) if is_constant else port.name
        ink, size = colour if is_lacking or is_constant else palette.DIM, max(11 * view.zoom, 10)
        if view.scene.drawing.flow == 0 and room >= size - 2:
            self._canvas.text((x - 8, y - 4), text, ink, size, 1, 70 * view.zoom)
        elif room >= _NARROWEST_LABEL + 6:
            self._canvas.text((x + 7, y - 8), text, ink, size, room=room - 6)

    def _draw_reason(self, box: str, reason: str) -> None:
        reason = re.sub(r"`|(?<=\d,) (?=-?\d)", "", reason)  # a shape stays on one line
        if lines := textwrap.wrap(reason, _REASON_COLUMNS, max_lines=_REASON_LINES, placeholder=" …"):
            (x, y), zoom = self._view.centre_of(box), self._view.zoom
            width, height = _size(lines)
            scene, centre = self._view.scene, self._view.scene.centres[self._view.scene.numbers[box]]
            for side in (1, -1):  # beside it, where that hides no other box, and otherwise below
                reach = np.array([width / 2 / zoom + HALF_WIDTH, height / 2 / zoom + HALF_HEIGHT])
                middle = centre + np.array([side * (reach[0] + 8), 0])
                left = self._view.on_canvas(middle.tolist())[0] - width / 2
                if 0 <= left <= self._canvas.size[0] - width and not len(scene.within(middle - reach, middle + reach)):
                    self._draw_plate((left, y - height / 2), lines)
                    return
            self._draw_plate((max(x - width / 2, min(x, 2)), y + HALF_HEIGHT * zoom + 7), lines)

    def _draw_plate(self, corner: Point, lines: list[str]) -> None:
        (left, top), (width, height) = corner, _size(lines)
        fill = palette.mixed(palette.CANVAS, palette.FAULT, 0.14)
        self._canvas.box(corner, (left + width, top + height), fill, rounding=4)
        for row, line in enumerate(lines):
            self._canvas.text((left + 7, top + 11 + 15 * row), line, palette.FAULT, 12)


def _size(lines: list[str]) -> Point:
    return max(palette.text_width(line, 12) for line in lines) + 14, 15 * len(lines) + 7


def _content(graph: Graph, port: Port) -> str:
    """A number as itself, and another constant as its shape."""
    if (weight := graph.constants.get(port.value or "")) is None:
        return port.name
    if shape := weight.spec.shape:
        return wording.sizes(shape) if len(shape) > 1 else str(list(shape))
    with suppress(InputError):  # its file may have changed
        return wording.number(weight.read().item())
    return port.name
