"""What the pointer does to a graph: choose boxes, move them, and draw wires between ports."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz.drawing.painting import LABELLED_ZOOM
from vkviz.drawing.ports import Port, inlets, outlets
from vkviz.drawing.redrawing import LaidOut, moved
from vkviz.drawing.scene import Point
from vkviz.drawing.structure import Box
from vkviz.gui.builder.editor import Editor, Spot
from vkviz.gui.control.document import Version
from vkviz.gui.widgets.canvas import Mouse
from vkviz.gui.widgets.graph_canvas import GraphCanvas

_PORT_REACH = 9  # pixels
_GRID = 16  # steps in a unit, so that boxes line up by themselves
_PAN_SPEED = 0.25  # of how far the pointer is past the canvas, in each frame


@dataclass(frozen=True)
class Wire:
    fixed: Port  # the end that stays
    lifted: Port | None = None  # the operand that it was pulled out of


@dataclass
class _Drag:
    version: Version  # it ends if the graph changes under it
    start: Point  # in the scene
    end: Point
    what: Wire | Box | None  # None for a rubber band
    laid_out: LaidOut | None
    has_moved: bool = False


class Gestures:
    def __init__(self, editor: Editor, view: GraphCanvas, offer_operators: Callable[[Spot], None]) -> None:
        self._editor, self._view, self._offer_operators = editor, view, offer_operators
        self._drag: _Drag | None = None
        self._was_pressed = False
        self.is_at_work = False  # in this frame
        self.pointer: Point | None = None  # in the scene
        self.port: Port | None = None  # under the pointer, or where the wire would end

    @property
    def wire(self) -> Wire | None:
        drag = self._drag
        return drag.what if drag and drag.has_moved and isinstance(drag.what, Wire) else None

    @property
    def band(self) -> tuple[Point, Point] | None:
        drag = self._drag
        return (drag.start, drag.end) if drag and drag.has_moved and drag.what is None else None

    def in_units(self, point: Point) -> Point:
        x, y = (np.round(np.divide(point, self._view.scene.pitch) * _GRID) / _GRID).tolist()
        return x, y

    def cancel(self) -> None:
        self._drag = None

    def take(self, mouse: Mouse) -> Mouse:
        """Returns what is left for the camera and the debugger."""
        is_press, self._was_pressed = mouse.pressed_at and not self._was_pressed, mouse.pressed_at is not None
        is_on_graph = mouse.at is not None and (self._drag is not None or self._view.is_on_graph(mouse.at))
        self.pointer = self._view.in_scene(mouse.at) if mouse.at and is_on_graph else None
        if self._drag and self._drag.version is not self._editor.document.now:
            self.cancel()
        box = self._box_at(self.pointer) if self.pointer else None
        self.port = self._port_at(self.pointer, box) if self.pointer else None
        if is_press and self.pointer and not mouse.double_clicked:
            self._begin(self.pointer, box)
        self.is_at_work = self._drag is not None
        if self._drag:
            self._go_on(self._drag, mouse)
            return mouse._replace(dragged=(0, 0), clicked=False)
        if mouse.right_clicked and self.port and not self.port.is_result:
            self._editor.disconnect(self.port)
            return mouse._replace(right_clicked=False)
        if mouse.right_clicked and self.pointer and not box and self._editor.can_edit:
            self._offer_operators(Spot(self.in_units(self.pointer)))
            return mouse._replace(right_clicked=False)
        if mouse.clicked and self.pointer and not box and self._deselects:
            self._editor.choose([])
        return mouse

    @property
    def _deselects(self) -> bool:
        """While debugging, a click beside a box leaves its tensor on view."""
        return self._editor.document.is_being_built or len(self._editor.chosen) > 1

    def _box_at(self, point: Point, margin: float = 0) -> Box | None:
        number = self._view.box_at(point, margin)
        return self._view.scene.drawing.boxes[number] if number >= 0 else None

    def _port_at(self, point: Point, box: Box | None) -> Port | None:
        reach, scene, wire = _PORT_REACH / self._view.zoom, self._view.scene, self.wire
        near = box or self._box_at(point, reach)
        if not (near and self._editor.can_edit and self._view.zoom >= LABELLED_ZOOM):
            return None
        ports = [*inlets(near), *outlets(near)]
        ports = [each for each in ports if not wire or each.is_result != wire.fixed.is_result]
        ports.sort(key=lambda each: math.dist(scene.place_of(each), point))
        if ports and math.dist(scene.place_of(ports[0]), point) <= reach:
            return ports[0]
        if not wire or near.name == wire.fixed.box:
            return None
        # Anywhere on a box will do: the wire goes to an operand that it lacks, or to its first result.
        wanted = (each for each in ports if each.is_required and each.value is None)
        usual = min(ports, key=lambda each: each.number if each.is_result else each.value is not None, default=None)
        return min(wanted, key=lambda each: each.number, default=usual)

    def _begin(self, point: Point, box: Box | None) -> None:
        scene, port, now = self._view.scene, self.port, self._editor.document.now
        what: Wire | Box | None = box
        if port and not _is_adding():
            source = scene.sources.get(port.value or "") if not port.is_result else None
            feeding = [] if source is None else outlets(scene.drawing.boxes[source])
            what = next((Wire(each, port) for each in feeding if each.value == port.value), Wire(port))
        elif not _is_adding() and not (box and self._editor.can_edit and self._view.zoom >= LABELLED_ZOOM / 2):
            return
        self._drag = _Drag(now, point, point, what, now.laid_out)

    def _go_on(self, drag: _Drag, mouse: Mouse) -> None:
        is_first = not drag.has_moved
        drag.has_moved |= mouse.dragged != (0, 0)
        drag.end = self.pointer or drag.end
        if not mouse.pressed_at:
            self._finish(drag)
            self.cancel()
        elif drag.has_moved and mouse.at:
            self._view.origin = self._view.origin + _PAN_SPEED * (
                np.clip(mouse.at, 0, self._view.canvas.size) - mouse.at
            )
            if isinstance(drag.what, Box) and self._editor.can_edit:
                self._move(drag, drag.what, is_first)

    def _move(self, drag: _Drag, box: Box, is_first: bool) -> None:
        editor = self._editor
        if is_first and box.name not in (each.name for each in editor.chosen_boxes):
            editor.choose([*(editor.chosen if _is_adding() else ()), box.name])
        if drag.laid_out:
            offset = self.in_units((drag.end[0] - drag.start[0], drag.end[1] - drag.start[1]))
            names = {each.name for each in editor.chosen_boxes}
            editor.document.rearrange(moved(drag.laid_out, names, offset), is_step=is_first)
            drag.version = editor.document.now

    def _finish(self, drag: _Drag) -> None:
        editor, scene = self._editor, self._view.scene
        if isinstance(drag.what, Wire):
            (self._drop if drag.has_moved else self._click)(drag.what)
        elif drag.what and not drag.has_moved and _is_adding():
            editor.toggle(drag.what.name)
        elif drag.what and not drag.has_moved:
            editor.choose([drag.what.name])
        elif not drag.what and drag.has_moved:
            caught = scene.touching(*np.sort([drag.start, drag.end], axis=0))
            kept = editor.chosen if dpg.is_key_down(dpg.mvKey_ModCtrl) else ()
            editor.choose([*kept, *(scene.drawing.boxes[number].name for number in caught)])

    def _click(self, wire: Wire) -> None:
        port = wire.lifted or wire.fixed
        self._editor.choose([port.box], port.value if port.is_result else None)
        self._editor.wants_form |= not port.is_result

    def _drop(self, wire: Wire) -> None:
        editor, fixed, port = self._editor, wire.fixed, self.port
        if port:
            source, target = (fixed, port) if fixed.is_result else (port, fixed)
            editor.connect(str(source.value), target, wire.lifted)
        elif not self.pointer or self._box_at(self.pointer):
            return
        elif wire.lifted:
            editor.disconnect(wire.lifted)
        else:
            wired = {"source": fixed.value} if fixed.is_result else {"target": fixed}
            self._offer_operators(Spot(self.in_units(self.pointer))._replace(**wired))


def _is_adding() -> bool:
    return bool(dpg.is_key_down(dpg.mvKey_ModCtrl) or dpg.is_key_down(dpg.mvKey_ModShift))
