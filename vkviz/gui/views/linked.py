"""One tensor as elements, as lanes and as invocations. Pointing at any lights up the other two."""

from functools import partial
from typing import NamedTuple

import dearpygui.dearpygui as dpg

from vkviz.debug.session import Session
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.describing import PREDICTED, selected_ownership
from vkviz.gui.control.state import Selection, Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.sheets.invocations import InvocationSheet
from vkviz.gui.sheets.texels import Paint, TexelSheet, texel_sheet
from vkviz.gui.sheets.values import Cut, ValueSheet
from vkviz.gui.views.seat import Seat
from vkviz.gui.views.sheet_canvas import SheetCanvas
from vkviz.gui.views.texel_canvas import TexelCanvas
from vkviz.gui.widgets import theme
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor.health import Health

# Each takes that share of the height that is left.
_PARTS = {"Elements": (SheetCanvas, 0.3), "Lanes": (TexelCanvas, 0.5), "Invocations": (SheetCanvas, 1)}
_ASPECT = 3  # of each canvas, roughly
_TITLES_OF_A_RECORDING = {"Lanes": "Lanes, reconstructed from the values", "Invocations": f"Invocations. {PREDICTED}"}


class _Sheets(NamedTuple):
    elements: ValueSheet
    lanes: TexelSheet
    invocations: InvocationSheet | None
    lack: str  # why there are none


class LinkedTab:
    def __init__(self, controller: Controller, seat: Seat) -> None:
        self._tag = seat.tag("linked")
        self._controller = controller
        self._sheets = Computed[_Sheets](controller.worker, "Tracing")
        self.canvases = []
        for title, (make, height) in _PARTS.items():
            dpg.add_text(title, tag=f"{self._tag}.{title}.title", color=palette.DIM, wrap=0)
            dpg.bind_item_theme(f"{self._tag}.{title}.title", theme.RUNNING_TEXT)
            self.canvases.append(make(f"{self._tag}.{title.lower()}", seat.window, controller.state, (1, height)))

    def update(self) -> None:
        state, sheets = self._controller.state, None
        notice = "Select a node, then point at an element, a lane or an invocation."
        if state.snapshot and state.view:
            work = partial(_sheets, state.snapshot, state.view.name, state.selection)
            key = state.view, state.selection
            sheets, notice = (
                self._sheets.follow(key, self._controller.asking(state.snapshot, work)),
                self._sheets.refusal,
            )
        dpg.set_value(f"{self._tag}.Elements.title", f"Elements of {sheets.elements.tensor}" if sheets else "Elements")
        is_recorded = bool(state.snapshot and state.snapshot.is_only_tensors)
        for title, recorded in _TITLES_OF_A_RECORDING.items():
            dpg.set_value(f"{self._tag}.{title}.title", recorded if is_recorded else title)
        notices = notice, "", sheets.lack if sheets else ""
        shown = (sheets.elements, sheets.lanes, sheets.invocations) if sheets else (None, None, None)
        for canvas, sheet, text in zip(self.canvases, shown, notices, strict=True):
            canvas.show(sheet, text)


def _sheets(snapshot: Snapshot, name: str, selection: Selection, session: Session) -> _Sheets:
    try:
        ownership, lack = selected_ownership(session, snapshot, selection, is_predicted=False), ""
    except InputError as reason:
        ownership, lack = None, str(reason)
    name = ownership.tensor.name if ownership else name
    lanes, array = texel_sheet(session, name, Paint.VALUE), session.tensor(name)
    elements = ValueSheet(
        name,
        array,
        Health.of(array),
        Cut.whole(array.shape),
        lanes.stored_as,
        codes=lanes.codes if lanes.codes and lanes.codes.array.shape == array.shape else None,
        scale=None if lanes.codes else lanes.scale,
    )
    invocations = InvocationSheet(ownership) if ownership else None
    for sheet in filter(None, (elements, lanes, invocations)):
        sheet.widen(_ASPECT)
    elements.key = elements.dims
    return _Sheets(elements, lanes, invocations, lack)
