"""The open model beside another: what was changed, where their values part, and what each node takes."""

import textwrap
from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.compare.baselines import ModelBaseline
from vkviz.debug.diff import Divergence
from vkviz.debug.magnitudes import percent
from vkviz.drawing import palette
from vkviz.formats.loading import MODEL_SUFFIXES
from vkviz.gui.control.changes import ChangeRow, Listing, listed_changes, listed_times, listed_values, values_apart
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import ModelSnapshot, Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.views.seat import Seat
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.canvas import Canvas
from vkviz.gui.widgets.controls import Switch, add_line, set_line, with_tip, wrapped
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz.gui.widgets.flow import Flow
from vkviz.gui.widgets.rows import ROW, SCROLLBAR, Rows

_MODES = {
    "Changes": "The nodes, weights and layouts that differ",
    "Values": "How far apart each node's results are, on the same inputs",
    "Times": "Time each node of both",
}
_TITLES = {
    "Changes": ("change", "where, and how", ""),
    "Values": ("", "node", "off by"),
    "Times": ("change", "node", "time"),
}
_INVITATION = "Choose another export of this model to see which nodes, weights, layouts, values and times differ."
_ALL = "all kinds"
_SIZE, _LABEL_WIDTH = 13, 80
_TWO_LINES = 36  # the height of a change's row


class ChangesTab:
    def __init__(self, controller: Controller, picker: FilePicker, seat: Seat, go_to: Callable[[str], None]) -> None:
        self._tag, self._seat = seat.tag("changes"), seat
        self._controller, self._picker, self._go_to = controller, picker, go_to
        self._changes = Computed[Listing](controller.worker, "Matching the models")
        self._apart = Computed[Divergence](controller.worker, "Running both")
        self._times = Computed[Listing](controller.worker, "Timing both")
        self._values: tuple[Divergence | None, list[ChangeRow]] = None, []
        self._chosen: ChangeRow | None = None
        self._steps = 0
        self._controls = Flow()
        with self._controls.filling():
            dpg.add_button(label="Another model…", tag=f"{self._tag}.other", callback=self.ask_for_model)
            with_tip(f"{self._tag}.other", "Changes are told from the open model to that one.")
            self._mode = Switch(self._tag, _MODES, self._rewind)
            dpg.add_combo(tag=f"{self._tag}.kind", width=theme.px(130), default_value=_ALL, callback=self._rewind)
        for name in ("files", "summary", "outputs"):
            add_line(f"{self._tag}.{name}", palette.DIM if name == "files" else palette.TEXT)
        self.canvas = Canvas(f"{self._tag}.list", seat.window, (10, 8))
        self._rows = Rows(self.canvas)

    def ask_for_model(self) -> None:
        hint = "Before and after an edit, float32 and float16, or a .pt2 and its .pte."
        self._picker.ask(Request("Compare with another model", MODEL_SUFFIXES, self._controller.compare_with, hint))

    def step(self, rows: int) -> None:
        self._steps = rows

    def update(self) -> None:
        state = self._controller.state
        other, snapshot = state.other_run, state.snapshot
        self._controls.fit(self._seat.window)
        dpg.configure_item(self._mode.group, show=isinstance(other, ModelBaseline))
        if not (isinstance(other, ModelBaseline) and snapshot and snapshot.model):
            dpg.hide_item(f"{self._tag}.kind")
            self._say("", "", "")
            self._show([], _INVITATION, None)
            return
        listing, notice, apart = self._listing(snapshot, snapshot.model, other)
        reason = self._apart.refusal
        outputs = (
            apart.summary
            if apart
            else f"Their values were not compared: {reason}"
            if self._apart.is_current
            else reason
        )
        self._say(f"From {state.document.title}, which is open, to {other.title}", listing.summary, outputs)
        lists_changes = self._mode.chosen == "Changes"
        dpg.configure_item(f"{self._tag}.kind", show=lists_changes)
        self._show(
            _of_chosen_kind(f"{self._tag}.kind", listing.rows) if lists_changes else listing.rows,
            notice,
            apart if lists_changes else None,
        )

    def _listing(
        self, snapshot: Snapshot, model: ModelSnapshot, other: ModelBaseline
    ) -> tuple[Listing, str, Divergence | None]:
        """With what to say if it has no rows."""
        worker, asking, call = (
            self._controller.worker,
            partial(self._controller.asking, snapshot),
            (snapshot.call, other),
        )
        changes = self._changes.follow((model.source, other), partial(listed_changes, model.source, other))
        apart = self._apart.follow(call, asking(lambda session: values_apart(session, other, worker.progress)))
        if self._mode.chosen == "Times" and snapshot.is_recorded:
            return Listing("", []), "These tensors were made elsewhere, so their times are not known.", apart
        if self._mode.chosen == "Times":
            times = self._times.follow(call, asking(lambda session: listed_times(session, other, worker.progress)))
            return times or Listing("", []), self._times.refusal, apart
        if self._mode.chosen == "Values":
            if self._values[0] is not apart:
                self._values = apart, listed_values(apart, model.graph) if apart else []
            return Listing(changes.summary if changes else "", self._values[1]), "", apart
        return changes or Listing("", []), self._changes.refusal, apart

    def _rewind(self) -> None:
        self._rows.top = 0

    def _say(self, *lines: str) -> None:
        for name, text in zip(("files", "summary", "outputs"), lines, strict=True):
            text = wrapped(text, theme.px(self.canvas.size[0]))
            is_short = name == "outputs" and text and "\n" not in text
            padded = f"{text}\n " if is_short else text  # or the rows would move when it arrives
            set_line(f"{self._tag}.{name}", padded)

    def _show(self, rows: list[ChangeRow], notice: str, apart: Divergence | None) -> None:
        canvas, mouse = self.canvas, self.canvas.poll()
        self._rows.count, self._rows.height = len(rows), _TWO_LINES if self._mode.chosen == "Changes" else ROW
        if rows and self._steps:
            number = self._rows.stepped(rows.index(self._chosen) if self._chosen in rows else -1, self._steps)
            self._rows.reveal(number)
            self._choose(rows[number])
        self._steps = 0
        hovered = self._rows.scroll(mouse)
        if canvas.needs_redraw(rows, notice, apart, self._rows.visible, hovered, self._chosen):
            if rows:
                self._draw(rows, hovered, apart)
            else:
                canvas.notice(notice)
        with canvas.overlay():
            if mouse.at and hovered is not None:
                canvas.tooltip(mouse.at, _described(rows[hovered], canvas.size[0]))
                if mouse.clicked:
                    self._choose(rows[hovered])

    def _choose(self, row: ChangeRow) -> None:
        self._chosen = row
        if row.node:
            self._go_to(row.node)
            self._controller.select_node(row.node, row.tensor)

    def _draw(self, rows: list[ChangeRow], hovered: int | None, apart: Divergence | None) -> None:
        """A change has a second line for how it differs. In the other lists that is short, and stands to the right."""
        canvas, right, has_two_lines = self.canvas, self.canvas.size[0] - SCROLLBAR, self._mode.chosen == "Changes"

        def draw_line(y: float, cells: tuple[str, str, str], inks: list[palette.Colour]) -> None:
            room = right - _LABEL_WIDTH - palette.text_width(cells[2], _SIZE) - 10
            canvas.text((4, y), cells[0], inks[0], _SIZE, room=_LABEL_WIDTH - 6)
            canvas.text((_LABEL_WIDTH, y), cells[1], inks[1], _SIZE, room=room)
            canvas.text((right, y), cells[2], inks[2], _SIZE, align=1)

        label, name, figure = _TITLES[self._mode.chosen]
        draw_line(ROW / 2, (label, name, "off by" if apart else figure), [palette.FAINT] * 3)
        canvas.line([(0, ROW - 1), (right, ROW - 1)], palette.LINE)
        for number in self._rows.visible:
            row, y = rows[number], self._rows.middle_of(number)
            self._rows.light(number, is_selected=row == self._chosen, is_hovered=number == hovered)
            inks: list[palette.Colour] = [palette.CAUTION if row.stands_out else palette.DIM, palette.TEXT, palette.DIM]
            if has_two_lines:
                off = apart.nodes.get(row.node or "") if apart else None
                draw_line(y - 8, (row.label, row.name, percent(off.worst) if off else ""), inks)
                canvas.text((_LABEL_WIDTH, y + 8), row.detail, palette.DIM, 12, room=right - _LABEL_WIDTH)
            else:
                draw_line(y, (row.label, row.name, row.detail), inks)
        self._rows.draw_scrollbar()


def _of_chosen_kind(combo: str, rows: list[ChangeRow]) -> list[ChangeRow]:
    kinds = [_ALL, *dict.fromkeys(str(row.label) for row in rows)]
    chosen = dpg.get_value(combo) if dpg.get_value(combo) in kinds else _ALL
    dpg.configure_item(combo, items=kinds, default_value=chosen, height_mode=dpg.mvComboHeight_Large)
    return [row for row in rows if chosen in (_ALL, row.label)]


def _described(row: ChangeRow, width: int) -> list[str]:
    columns = max(int(width / palette.text_width("x", _SIZE)) - 4, 20)
    place = [f"a click goes to {row.node}; F4 to the next row"] if row.node else []
    return [line for text in (row.name, row.in_files, row.detail, *place) for line in textwrap.wrap(text, columns)]
