"""A panel that holds a copy of one view, pinned to one selection."""

from collections.abc import Callable
from typing import Protocol

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.pinning import Pin, Viewpoint
from vkviz.gui.views.seat import Seat
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.controls import Pages, show_with_tip, with_tip

_ROOM_FOR_BUTTONS = 76


class View(Protocol):
    def update(self) -> None: ...


MakeView = Callable[[Controller, Seat], View]


class PinnedPanel:
    """It makes each kind of view when that is first pinned here."""

    def __init__(self, tag: str, controller: Controller) -> None:
        self._tag, self._viewpoint = tag, Viewpoint(controller)
        self._seat = Seat(tag, f"{tag}.", shows_controls=False)
        self._pages, self._name = Pages(tag), ""
        self._views: dict[str, View] = {}
        self._shown_at = 0  # the frame
        with docking.panel(tag.capitalize(), scrolls=False), dpg.group(horizontal=True, horizontal_spacing=4) as header:
            with_tip(dpg.add_button(label="×", tag=f"{tag}.close", callback=self.close), "Unpin.")
            dpg.add_button(label="…", tag=f"{tag}.more", callback=self._toggle_controls)
            with_tip(f"{tag}.more", "Show or hide the controls.")
            dpg.add_text(tag=f"{tag}.name")
        dpg.bind_item_theme(header, theme.DENSE)
        dpg.bind_item_font(f"{tag}.name", theme.MONO)

    @property
    def view(self) -> View | None:
        return self._views.get(self._name)

    def hold(self, name: str, make: MakeView, pin: Pin) -> None:
        if name not in self._views:
            with self._pages.add(name):
                self._views[name] = make(self._viewpoint.controller, self._seat)
        self._name, self._viewpoint.state.pin, self._shown_at = name, pin, dpg.get_frame_count()
        self._pages.show(name)
        show_with_tip(f"{self._tag}.more", not pin.is_on_nothing)
        dpg.show_item(self._tag)

    def close(self) -> None:
        self._name, self._viewpoint.state.pin = "", None
        dpg.hide_item(self._tag)

    def update(self) -> None:
        if not self.view or not (pin := self._viewpoint.state.pin):
            docking.show(self._tag, False)
        elif not pin.update():
            self.close()
        elif dpg.get_frame_count() > self._shown_at + 1:  # until it has been drawn, its canvases have no place
            room = dpg.get_item_rect_size(self._tag)[0] / theme.scale - _ROOM_FOR_BUTTONS
            dpg.set_value(f"{self._tag}.name", palette.shortened(self._title(pin), room / palette.text_width("x")))
            self.view.update()

    def _title(self, pin: Pin) -> str:
        subject = pin.selection.tensor or pin.selection.node
        if self._name != "Tensor" or not subject:
            return f"{self._name}: {subject}" if subject else self._name
        return (
            f"{subject} {wording.sizes(pin.view.array.shape)}" if pin.view and pin.view.array is not None else subject
        )

    def _toggle_controls(self) -> None:
        self._seat.shows_controls = not self._seat.shows_controls
