"""A dispatch's bindings, constants and parameters by name, with what they hold now."""

from collections.abc import Iterable, Sequence
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.debug.captures.constants import Constant, ConstantKind
from vkviz.debug.session import Session
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.describing import binding_label
from vkviz.gui.control.state import Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.views.seat import Seat
from vkviz.gui.widgets import theme
from vkviz_runtime.tensor import Tensor
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK


class ShaderValues:
    def __init__(self, controller: Controller, seat: Seat) -> None:
        self._tag = seat.tag("values")
        self._controller = controller
        self._health = Computed[dict[str, Health]](controller.worker, "Reading")
        self._constants = Computed[list[Constant]](controller.worker, "Reading")  # of a captured dispatch
        self._shown: object = None
        dpg.add_child_window(tag=self._tag, border=False)

    def show(self, snapshot: Snapshot, index: int) -> None:
        dispatch = snapshot.trace.dispatches[index]
        tensors = {each.value: snapshot.trace.values[each.value].tensor for each in dispatch.bindings}
        read = self._controller.asking(snapshot, partial(_health, list(tensors)))
        health = self._health.follow((snapshot, index), read) or {}
        read_constants = self._controller.asking(snapshot, partial(_constants, index))
        captured = self._constants.follow((snapshot.trace, index), read_constants)
        captured = captured if captured and self._constants.is_current else []
        if self._shown == (dispatch, tensors, health, captured):
            return
        self._shown = dispatch, tensors, health, captured
        dpg.delete_item(self._tag, children_only=True)
        bindings = (
            (
                f"{each.number} {binding_label(each)}",
                _facts(tensors[each.value], snapshot.outline.shape_of(each.value), health.get(each.value)),
            )
            for each in dispatch.bindings
        )
        # vkviz's own indices always have eight numbers, of which most shaders take four.
        count = (
            None
            if dispatch.is_users or any(each.rank > MAX_TEXTURE_RANK for each in tensors.values())
            else MAX_TEXTURE_RANK
        )
        grid = {"global": dispatch.global_size, "local": dispatch.local_size, "groups": dispatch.groups}
        with dpg.table(parent=self._tag, header_row=False) as table:
            dpg.add_table_column(width_fixed=True)
            dpg.add_table_column()
            _add_rows("Bindings", bindings)
            _add_rows("Grid", ((name, wording.sizes(sizes)) for name, sizes in grid.items()))
            for title, values in (("Specialisation", dispatch.constants), ("Uniform and push", dispatch.parameters)):
                _add_rows(title, ((name, _spelled(value, count)) for name, value in values.items()))
            for kind in ConstantKind:
                own = ((name, numbers if numbers[1:] else numbers[0]) for of, name, numbers in captured if of is kind)
                _add_rows(kind.capitalize(), ((name, _spelled(value, None)) for name, value in own))
        dpg.bind_item_font(table, theme.MONO)


def _constants(index: int, session: Session) -> list[Constant]:
    if session.linked:
        return session.linked.capture_run.constants(index)
    return session.viewed_run.constants(index) if session.has_capture else []


def _health(names: Sequence[str], session: Session) -> dict[str, Health]:
    if session.has_capture:  # of what was really written
        measured = {name: session.viewed_run.health_of(name) for name in names if session.is_written(name)}
        return {name: health for name, health in measured.items() if health}
    known = session.trace.values if session.runner.replay else session.plan.inference.specs
    return {name: Health.of(session.tensor(name)) for name in names if name in known and session.is_written(name)}


def _facts(tensor: Tensor, shape: str, health: Health | None) -> str:
    held = f"\n{wording.number(health.lowest)} to {wording.number(health.highest)} {health.oddities}" if health else ""
    return f"{tensor.name}\n{shape} {tensor.stored}, {tensor.layout}{held}"


def _add_rows(title: str, rows: Iterable[tuple[str, str]]) -> None:
    for number, (name, text) in enumerate(rows):
        if not number:
            with dpg.table_row():
                dpg.add_text(title, color=palette.SELECTED)
        with dpg.table_row():
            dpg.add_text(name, color=palette.DIM)
            dpg.add_text(text, wrap=0)


def _spelled(value: float | tuple[float, ...], count: int | None) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(wording.number(each, 7) for each in value[:count])})"
    return str(value).lower() if isinstance(value, bool) else wording.number(value, 7)
