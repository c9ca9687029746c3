"""The dispatch list, with the cursor and the breakpoints."""

from typing import NamedTuple

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.drawing import palette
from vkviz.drawing.scene import Point
from vkviz.gui.control import stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.describing import PREDICTED, in_brief, predicted_dispatches
from vkviz.gui.control.state import Selection, Snapshot
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.canvas import Canvas
from vkviz.gui.widgets.rows import ROW, SCROLLBAR, Rows
from vkviz_runtime.errors import InputError
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.trace.trace import Trace, Upload

_GUTTER = 34
_TITLES = {
    Kernels.VKVIZ: ["#", "dispatch of node", "shader", "global", "local", "time"],
    Kernels.TRACE: ["#", "command", "shader", "global", "local", "time"],
    Kernels.REFERENCE: ["#", "planned only; NumPy runs", "shader", "global", "local", ""],
}
_SETUP, _CONTENTS, _DOWNLOADS = "Uploads and prepacking", "Initial contents", "Downloads"


class _Fold(NamedTuple):
    title: str
    size: int


class _Node(NamedTuple):
    """It stands for the dispatches of another runtime, which vkviz does not see."""

    number: int
    name: str


_Row = _Fold | Upload | _Node | int  # an int is a command


class DispatchPanel:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._unfolded: frozenset[str] = frozenset()
        self._listed_for: tuple[Trace, frozenset[str]] | None = None
        self._followed: object = None
        self.rows: list[_Row] = []
        with docking.panel("Dispatches", scrolls=False) as window:
            self.canvas = Canvas("dispatches.canvas", window)
        self._view = Rows(self.canvas)
        dpg.bind_item_theme(window, theme.FLUSH)

    def update(self) -> None:
        state, mouse = self._controller.state, self.canvas.poll()
        snapshot = state.snapshot
        if not snapshot or self.canvas.size[1] < 2 * ROW:
            return
        self._list(snapshot)
        if self._followed != (followed := (snapshot.cursor, state.selection.command, self.canvas.size)):
            self._followed, dispatch = followed, state.selection.command
            if (row := self._row_of.get(snapshot.cursor if dispatch is None else dispatch)) is not None:
                self._view.reveal(row)
        hovered = self._view.scroll(mouse)
        if hovered is not None and mouse.at and (mouse.clicked or mouse.double_clicked):
            self._activate(snapshot, self.rows[hovered], mouse.at[0] < _GUTTER, mouse.double_clicked)
            self._list(snapshot)
        shown = snapshot, state.selection, state.breakpoints, self._unfolded, self._view.visible, hovered
        if self.canvas.needs_redraw(*shown):
            self._draw(snapshot, hovered)

    def centre_of(self, row: int) -> Point:
        return self.canvas.size[0] / 2, self._view.middle_of(row)

    def _list(self, snapshot: Snapshot) -> None:
        trace, steps = snapshot.trace, snapshot.steps
        if self._listed_for == (trace, self._unfolded):
            return
        self._listed_for = trace, self._unfolded

        if snapshot.is_foreign:
            nodes = [_Node(*each) for each in enumerate(snapshot.stepped_nodes, 1)]
            self._row_of = {index: row for row, node in enumerate(nodes) for index in snapshot.outline.spans[node.name]}
            self.rows, self._view.count = [*nodes], len(nodes)
            return

        def folded(title: str, rows: list[_Row]) -> list[_Row]:
            return [_Fold(title, len(rows)), *(rows if title in self._unfolded else ())] if rows else []

        after: list[_Row] = list(range(steps.stop, len(trace.commands)))
        before = folded(_SETUP if snapshot.model else _CONTENTS, [*trace.uploads, *range(steps.start)])
        self.rows = [*before, *steps, *folded(_DOWNLOADS, after)]
        self._row_of = {row: number for number, row in enumerate(self.rows) if isinstance(row, int)}
        self._view.count = len(self.rows)

    def _activate(self, snapshot: Snapshot, row: _Row, in_gutter: bool, is_double: bool) -> None:
        if isinstance(row, _Fold):
            self._unfolded ^= set() if is_double else {row.title}
        elif isinstance(row, Upload):
            self._controller.select(Selection(tensor=row.tensor.name))
        elif in_gutter and not is_double:
            node = row.name if isinstance(row, _Node) else snapshot.trace.commands[row].node
            self._controller.state.toggle_breakpoint(node)
        elif is_double and not in_gutter:
            end = snapshot.outline.spans[row.name].stop if isinstance(row, _Node) else row + 1
            stepping.move(self._controller, lambda session: session.seek(end))
        elif isinstance(row, _Node):
            self._controller.select_node(row.name)
        else:
            self._controller.select_command(row)

    def _draw(self, snapshot: Snapshot, hovered: int | None) -> None:
        canvas, selection = self.canvas, self._controller.state.selection
        canvas.box((0, 0), (canvas.size[0], ROW), palette.PANEL)
        if snapshot.is_foreign:
            self._draw_prediction(ROW / 2, "#", "node", PREDICTED, palette.FAINT, palette.DIM)
        else:
            self._draw_cells(ROW / 2, _TITLES[snapshot.kernels], palette.FAINT, palette.FAINT)
        for number in self._view.visible:
            row, y = self.rows[number], self._view.middle_of(number)
            self._view.light(number, is_selected=_is_selected(row, selection), is_hovered=number == hovered)
            if isinstance(row, _Fold):
                canvas.text(
                    (_GUTTER, y), f"{'▾' if row.title in self._unfolded else '▸'} {row.title} ({row.size})", palette.DIM
                )
            elif isinstance(row, Upload):
                cells = ["", row.tensor.name, "packed on host", wording.sizes(row.tensor.shape), "", ""]
                self._draw_cells(y, cells, palette.DIM, palette.FAINT)
            elif isinstance(row, _Node):
                self._draw_node(snapshot, row, y)
            else:
                self._draw_command(snapshot, row, y)
        self._view.draw_scrollbar()

    def _draw_command(self, snapshot: Snapshot, index: int, y: float) -> None:
        command, has_run = snapshot.trace.commands[index], index < snapshot.cursor
        is_next, node = index == snapshot.cursor and index in snapshot.steps, command.node
        breaks = node in self._controller.state.breakpoints and snapshot.outline.spans[node].start == index
        self._draw_gutter(y, is_next=is_next, has_run=has_run, breaks=breaks)
        cells = [str(index), node, *in_brief(snapshot, command), snapshot.time_of(index)]
        if shader := snapshot.unplanned_shader(node):
            cells = [str(index), node, shader.name, "not known", "", ""]
        self._draw_cells(y, cells, palette.TEXT if has_run else palette.DIM, palette.DIM if has_run else palette.FAINT)

    def _draw_node(self, snapshot: Snapshot, node: _Node, y: float) -> None:
        has_run = snapshot.outline.spans[node.name].stop <= snapshot.cursor
        breaks = node.name in self._controller.state.breakpoints
        self._draw_gutter(y, is_next=node.name == snapshot.next_node, has_run=has_run, breaks=breaks)
        strong, weak = (palette.TEXT, palette.DIM) if has_run else (palette.DIM, palette.FAINT)
        self._draw_prediction(y, str(node.number), node.name, _prediction(snapshot, node.name), strong, weak)

    def _draw_gutter(self, y: float, *, is_next: bool, has_run: bool, breaks: bool) -> None:
        if is_next:
            self.canvas.triangle((21, y - 5), (21, y + 5), (29, y), palette.NEXT)
        elif has_run:
            self.canvas.box((23, y - 7), (26, y + 7), palette.RUN)
        if breaks:
            self.canvas.dot((10, y), 4.5, palette.FAULT)

    def _draw_prediction(
        self, y: float, number: str, node: str, prediction: str, strong: palette.Colour, weak: palette.Colour
    ) -> None:
        left, right = _GUTTER + 42, self.canvas.size[0] - SCROLLBAR - 6
        middle = left + min((right - left) * 0.4, 260)
        self.canvas.text((_GUTTER + 28, y), number, palette.FAINT, align=1)
        self.canvas.text((left, y), node, strong, room=middle - left - 10)
        self.canvas.text((middle, y), prediction, weak, room=right - middle)

    def _draw_cells(self, y: float, cells: list[str], strong: palette.Colour, weak: palette.Colour) -> None:
        number, node, shader, global_size, local_size, time = cells
        right = min(self.canvas.size[0] - SCROLLBAR - 6, 900)
        self.canvas.text((_GUTTER + 28, y), number, weak, align=1)
        has_shader, has_sizes = right > 600, right > 440
        taken = 384 if has_shader else 246 if has_sizes else 70
        self.canvas.text((_GUTTER + 42, y), node, strong, room=right - taken - _GUTTER - 46)
        if has_shader:
            self.canvas.text((right - 384, y), shader, weak, room=124)
        if has_sizes:
            self.canvas.text((right - 150, y), global_size, weak, align=1, room=94)
            self.canvas.text((right - 78, y), local_size, weak, align=1)
        self.canvas.text((right, y), time, weak, align=1)


def _is_selected(row: _Row, selection: Selection) -> bool:
    if isinstance(row, _Node):
        return row.name == selection.node
    return row.tensor.name == selection.tensor if isinstance(row, Upload) else row == selection.command


def _prediction(snapshot: Snapshot, node: str) -> str:
    try:
        *earlier, last = predicted_dispatches(snapshot, node)
    except InputError as reason:
        return str(reason).partition(":")[0]  # the inspector has the rest
    groups = f"{wording.sizes(last.grid.groups)} groups of {wording.sizes(last.grid.local_size)}"
    return f"{groups} (last of {len(earlier) + 1})" if earlier else groups
