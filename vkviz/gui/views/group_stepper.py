"""Step inside a dispatch: its result fills, group by group, and WATCH shows each invocation's values."""

import math
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.debug.session import Session
from vkviz.debug.shaders.stepping import GroupSteps, Watched
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.sheets.spread import Spread
from vkviz.gui.sheets.values import Cut, ValueSheet
from vkviz.gui.views.seat import Seat
from vkviz.gui.views.sheet_canvas import SheetCanvas
from vkviz.gui.widgets import theme
from vkviz_runtime.kernel.ownership import unravelled
from vkviz_runtime.tensor.health import Health

_MOST_COLUMNS = 12
_NOTHING: list[Watched] = []


class _Step(NamedTuple):
    sheet: ValueSheet
    watched: list[Watched]


class GroupStepper:
    def __init__(self, controller: Controller, seat: Seat) -> None:
        self._tag = seat.tag("stepper")
        self._controller = controller
        self._step = Computed[_Step](controller.worker, "Stepping")
        self._steps: tuple[object, GroupSteps] | None = None  # the worker's alone
        self._groups, self._listed = 1, _NOTHING
        with dpg.group(horizontal=True):
            for name, label, stride in (("back", "◀", -1), ("forward", "▶", 1)):
                dpg.add_button(label=label, tag=f"{self._tag}.{name}", callback=partial(self._move, stride))
            dpg.add_slider_int(tag=f"{self._tag}.count", default_value=1, width=-1, clamped=True)
        self.result = SheetCanvas(f"{self._tag}.canvas", seat.window, controller.state)
        dpg.add_child_window(tag=f"{self._tag}.watched", border=False, show=False)

    def show(self, snapshot: Snapshot, index: int) -> None:
        dispatch = snapshot.trace.dispatches[index]
        self._groups = math.prod(dispatch.groups)
        count = min(dpg.get_value(f"{self._tag}.count"), self._groups)
        label = f"%d of {self._groups:,} groups" + (
            f", up to {unravelled(count - 1, dispatch.groups)}" if count else ""
        )
        dpg.configure_item(f"{self._tag}.count", default_value=count, max_value=self._groups, format=label)
        work = self._controller.asking(snapshot, partial(self._take, snapshot.call, index, count))
        step = self._step.follow((snapshot.call, index, count), work)
        watched = step.watched if step else _NOTHING
        self.result.canvas.share = 1, 0.5 if watched else 1
        self.result.show(step and step.sheet, self._step.refusal)
        if watched is not self._listed:
            self._listed = watched
            _list_watched(f"{self._tag}.watched", watched, dispatch.shader.source.split("\n"))

    def _move(self, stride: int) -> None:
        dpg.set_value(f"{self._tag}.count", min(max(dpg.get_value(f"{self._tag}.count") + stride, 0), self._groups))

    def _take(self, call: object, index: int, count: int, session: Session) -> _Step:
        if not self._steps or self._steps[0] != (call, index):
            self._steps = (call, index), GroupSteps(session, index)
        steps = self._steps[1]
        tensor, (values, written) = steps.tensor, steps.after(count)
        health, scale = Health.of(steps.whole), Spread.of(steps.whole).scale()
        sheet = ValueSheet(tensor.name, values, health, Cut.whole(tensor.shape), tensor, written, scale=scale)
        return _Step(sheet, steps.watched(count - 1) if count else [])


def _list_watched(parent: str, watched: list[Watched], source: list[str]) -> None:
    """A row for each invocation, and a column for each line. A loop gives several values in a cell."""
    dpg.delete_item(parent, children_only=True)
    dpg.configure_item(parent, show=bool(watched))
    cells: dict[object, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for line, invocation, value in watched:
        numbers = ", ".join(str(each).lower() if isinstance(each, bool) else wording.number(each, 6) for each in value)
        cells[invocation][line].append(f"({numbers})" if len(value) > 1 else numbers)
    lines = sorted({each.line for each in watched})[:_MOST_COLUMNS]
    scrolling = {"scrollX": True, "scrollY": True, "freeze_rows": 1, "clipper": True}
    with dpg.table(parent=parent, policy=dpg.mvTable_SizingFixedFit, borders_innerV=True, **scrolling) as table:
        dpg.add_table_column(label="invocation")
        for line in lines:
            text = _watched_text("".join(source[line - 1 : line]))
            dpg.add_table_column(label=f"line {line}: {palette.shortened(text, 20)}")
        for key, by_line in cells.items():
            with dpg.table_row():
                dpg.add_text(str(key), color=palette.DIM)
                for line in lines:
                    dpg.add_text(palette.shortened("  ".join(by_line[line]), 80))
    dpg.bind_item_font(table, theme.MONO)


def _watched_text(line: str) -> str:
    """What stands between the brackets of its first WATCH."""
    text, depth = line.partition("WATCH(")[2], 1
    for at, character in enumerate(text):
        if (depth := depth + (character == "(") - (character == ")")) == 0:
            return text[:at]
    return text
