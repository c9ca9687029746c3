"""The dispatch list. Only the rows on screen are drawn, so its length costs nothing."""

from typing import NamedTuple

import dearpygui.dearpygui as dpg

from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import Selection, Snapshot
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.canvas import Canvas, Mouse
from vkviz.layout import palette, wording
from vkviz.layout.scene import Point
from vkviz_runtime.kernel.program import Phase
from vkviz_runtime.plan.plan import Plan, Upload

_ROW = 20
_GUTTER = 34
_SCROLLBAR = 12
_SETUP, _DOWNLOADS = "Uploads and prepacking", "Downloads"


class _Fold(NamedTuple):
    title: str
    size: int


_Row = _Fold | Upload | int  # an int is a dispatch


class DispatchPanel:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._unfolded: frozenset[str] = frozenset()
        self._listed_for: tuple[Plan, frozenset[str]] | None = None
        self._followed: tuple[int, int | None] | None = None
        self._top = 0.0  # the first row on screen
        self.rows: list[_Row] = []
        with docking.panel("Dispatches", scrolls=False) as window:
            self.canvas = Canvas("dispatches.canvas", window)
        dpg.bind_item_theme(window, theme.FLUSH)

    def update(self) -> None:
        state, mouse = self._controller.state, self.canvas.poll()
        snapshot = state.snapshot
        if not snapshot or self._page < 1:
            return
        self._list(snapshot)
        if self._followed != (snapshot.cursor, state.selection.dispatch):
            self._followed = snapshot.cursor, state.selection.dispatch
            self._reveal(snapshot.cursor if state.selection.dispatch is None else state.selection.dispatch)
        self._scroll(mouse)
        hovered = self._row_at(mouse)
        if hovered is not None and mouse.at and (mouse.clicked or mouse.double_clicked):
            self._activate(snapshot, self.rows[hovered], mouse.at[0] < _GUTTER, mouse.double_clicked)
            self._list(snapshot)
        shown = snapshot, state.selection, state.breakpoints, self._unfolded, int(self._top), hovered
        if self.canvas.needs_redraw(*shown):
            self._draw(snapshot, hovered)

    def centre_of(self, row: int) -> Point:
        return self.canvas.size[0] / 2, (row - int(self._top) + 1.5) * _ROW

    @property
    def _page(self) -> int:
        return self.canvas.size[1] // _ROW - 1

    def _list(self, snapshot: Snapshot) -> None:
        plan, steps = snapshot.plan, snapshot.steps
        if self._listed_for == (plan, self._unfolded):
            return
        self._listed_for = plan, self._unfolded

        def folded(title: str, rows: list[_Row]) -> list[_Row]:
            return [_Fold(title, len(rows)), *(rows if title in self._unfolded else ())] if rows else []

        after: list[_Row] = list(range(steps.stop, len(plan.dispatches)))
        self.rows = [*folded(_SETUP, [*plan.uploads, *range(steps.start)]), *steps, *folded(_DOWNLOADS, after)]
        self._row_of = {row: number for number, row in enumerate(self.rows) if isinstance(row, int)}

    def _reveal(self, dispatch: int) -> None:
        if (row := self._row_of.get(dispatch)) is not None:
            self._top = min(max(self._top, row + 3 - self._page), row - 1)

    def _scroll(self, mouse: Mouse) -> None:
        self._top -= 3 * mouse.wheel
        if mouse.pressed_at and mouse.at and mouse.pressed_at[0] > self.canvas.size[0] - _SCROLLBAR:
            self._top = (mouse.at[1] - _ROW) / (self._page * _ROW) * len(self.rows) - self._page / 2
        self._top = max(min(self._top, len(self.rows) - self._page), 0)

    def _row_at(self, mouse: Mouse) -> int | None:
        if not mouse.at or mouse.at[1] < _ROW or mouse.at[0] > self.canvas.size[0] - _SCROLLBAR:
            return None
        row = int(self._top) + int(mouse.at[1] // _ROW) - 1
        return row if row < len(self.rows) else None

    def _activate(self, snapshot: Snapshot, row: _Row, in_gutter: bool, is_double: bool) -> None:
        if isinstance(row, _Fold):
            self._unfolded ^= set() if is_double else {row.title}
        elif isinstance(row, Upload):
            self._controller.select(Selection(tensor=row.tensor.name))
        elif in_gutter and not is_double:
            self._controller.toggle_breakpoint(snapshot.plan.dispatches[row].node)
        elif is_double and not in_gutter:
            self._controller.seek(row + 1)
        else:
            self._controller.select_dispatch(row)

    def _draw(self, snapshot: Snapshot, hovered: int | None) -> None:
        canvas, (width, height), first = self.canvas, self.canvas.size, int(self._top)
        selection = self._controller.state.selection
        canvas.box((0, 0), (width, _ROW), palette.PANEL)
        self._draw_cells(
            _ROW / 2, ["#", "dispatch of node", "shader", "global", "local", "time"], palette.FAINT, palette.FAINT
        )
        for number, row in enumerate(self.rows[first : first + self._page + 1], start=first):
            y = self.centre_of(number)[1]
            is_selected = row.tensor.name == selection.tensor if isinstance(row, Upload) else row == selection.dispatch
            if is_selected or number == hovered:
                canvas.box(
                    (0, y - _ROW / 2), (width, y + _ROW / 2), palette.SELECTED_FILL if is_selected else palette.RAISED
                )
            if isinstance(row, _Fold):
                canvas.text(
                    (_GUTTER, y), f"{'▾' if row.title in self._unfolded else '▸'} {row.title} ({row.size})", palette.DIM
                )
            elif isinstance(row, Upload):
                cells = ["", row.tensor.name, "packed on host", wording.sizes(row.tensor.shape), "", ""]
                self._draw_cells(y, cells, palette.DIM, palette.FAINT)
            else:
                self._draw_dispatch(snapshot, row, y)
        if len(self.rows) > self._page:
            track = height - _ROW
            length = max(track * self._page / len(self.rows), 16)
            top = _ROW + (track - length) * first / (len(self.rows) - self._page)
            canvas.box((width - 9, top + 2), (width - 3, top + length - 2), palette.LINE, rounding=3)

    def _draw_dispatch(self, snapshot: Snapshot, index: int, y: float) -> None:
        dispatch, has_run = snapshot.plan.dispatches[index], index < snapshot.cursor
        if index == snapshot.cursor and dispatch.phase is Phase.COMPUTE:
            self.canvas.triangle((21, y - 5), (21, y + 5), (29, y), palette.NEXT)
        elif has_run:
            self.canvas.box((23, y - 7), (26, y + 7), palette.DONE)
        if dispatch.node in self._controller.state.breakpoints and snapshot.plan.spans[dispatch.node].start == index:
            self.canvas.dot((10, y), 4.5, palette.FAULT)
        milliseconds = snapshot.gpu_ms.get(index)
        sizes = map(wording.sizes, (dispatch.global_size, dispatch.local_size))
        time = "" if milliseconds is None else wording.duration(milliseconds)
        cells = [str(index), dispatch.node, dispatch.shader.name, *sizes, time]
        self._draw_cells(y, cells, palette.TEXT if has_run else palette.DIM, palette.DIM if has_run else palette.FAINT)

    def _draw_cells(self, y: float, cells: list[str], strong: palette.Colour, weak: palette.Colour) -> None:
        number, node, shader, global_size, local_size, time = cells
        right = min(self.canvas.size[0] - _SCROLLBAR - 6, 900)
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
