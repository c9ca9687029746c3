"""What a capture says of its recording, and what a replay of it lacks. It stands where a model has its shapes."""

from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.formats.gfxr.capture import Capture, Gap
from vkviz.gui.control import opening
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.describing import about_capture
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import add_facts
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz.gui.widgets.prose import add_link
from vkviz.wording import printable

_TAG = "shapes.capture"
_MOST_GAPS = 20


def ask_for_linked_model(controller: Controller, picker: FilePicker) -> None:
    hint = "The file that ExecuTorch ran in this capture. Its nodes and tensors then stand for the dispatches."
    picker.ask(Request("Attach the model", (".pte", ".bpte"), partial(opening.attach_model, controller), hint))


class CaptureSummary:
    def __init__(self, go_to: Callable[[str], None]) -> None:
        self._go_to = go_to
        self._shown: Capture | None = None
        dpg.bind_item_theme(dpg.add_group(tag=_TAG), theme.PROSE)

    def show(self, capture: Capture | None) -> None:
        if capture is self._shown:
            return
        self._shown = capture
        dpg.delete_item(_TAG, children_only=True)
        if not capture:
            return
        with dpg.group(parent=_TAG):
            add_facts(about_capture(capture))
            if capture.is_cut_short:
                dpg.add_text("The file is cut short.", color=palette.CAUTION, wrap=0)
            if not capture.trace.dispatches:
                dpg.add_text("It holds no dispatch.", color=palette.CAUTION, wrap=0)
            elif not capture.gaps:
                dpg.add_text("Every command is supported.", color=palette.FAINT, wrap=0)
            for number, gap in enumerate(capture.gaps[:_MOST_GAPS]):
                self._add_gap(capture, gap, f"{_TAG}.gap{number}")
            if len(capture.gaps) > _MOST_GAPS:
                dpg.add_text(f"F8 lists {len(capture.gaps) - _MOST_GAPS:,} more.", color=palette.FAINT, wrap=0)

    def _add_gap(self, capture: Capture, gap: Gap, tag: str) -> None:
        colour = palette.CAUTION if gap.commands else palette.DIM
        dpg.add_text(printable(f"{gap.kind.capitalize()}: {gap.reason}."), color=colour, wrap=0)
        if gap.commands:
            first, more = capture.trace.commands[gap.commands[0]].node, len(gap.commands) - 1
            add_link(printable(f"{first} and {more:,} more" if more else first), partial(self._go_to, first), tag)
