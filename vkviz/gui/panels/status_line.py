"""What the last action did, or why it failed: a line over the foot of a panel, until the next action."""

from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import Tone
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import dialog, wrapped
from vkviz.gui.widgets.prose import add_link

TONES = {Tone.NOTE: palette.SELECTED, Tone.CAUTION: palette.CAUTION, Tone.ERROR: palette.FAULT}

_MARGIN, _AROUND_THE_TEXT = 4, 80


class StatusLine:
    def __init__(self, controller: Controller, window: str) -> None:
        self._controller, self._window = controller, window
        self._shown: object = None
        with dialog("status", no_title_bar=True, no_move=True, no_focus_on_appearing=True, min_size=(1, 1)):
            dpg.add_group(tag="status.content", horizontal=True)
        dpg.bind_item_theme("status", theme.STATUS)

    def update(self) -> None:
        state = self._controller.state
        message = state.message if state.snapshot else None  # the start screen has its own place for it
        dpg.configure_item("status", show=message is not None)
        if not message:
            return
        (left, top), (width, height) = dpg.get_item_pos(self._window), dpg.get_item_rect_size(self._window)
        margin = theme.px(_MARGIN)
        dpg.set_item_pos("status", [left + margin, top + height - dpg.get_item_rect_size("status")[1] - margin])
        if self._shown == (message, width):
            return
        self._shown = message, width
        dpg.delete_item("status.content", children_only=True)
        with dpg.group(parent="status.content", horizontal=True):
            dpg.add_text("●", color=TONES[message.tone])
            with dpg.group():
                dpg.add_text(wrapped(message.text, width - theme.px(_AROUND_THE_TEXT)))
                if message.node:
                    add_link("Show the node", partial(self._controller.select_node, message.node))
            add_link("×", self._dismiss, "status.close")

    def _dismiss(self) -> None:
        self._controller.state.message = None
