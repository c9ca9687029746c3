"""A panel that holds one view, pinned to one tensor."""

from collections.abc import Callable
from typing import NamedTuple

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.pinning import Pin, Viewpoint
from vkviz.gui.views.tensor import TensorTab
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.controls import show_with_tip, with_tip
from vkviz.gui.widgets.file_picker import FilePicker


class Page(NamedTuple):
    """A view's widgets, which can move between panels."""

    name: str
    group: str
    home: int | str
    viewpoint: Viewpoint
    update: Callable[[], None]


class PinnedPanel:
    """It has a Tensor view of its own. Of any other view there is only one, which it borrows."""

    def __init__(self, tag: str, controller: Controller, picker: FilePicker) -> None:
        self._tag, self._controller = tag, controller
        self.page: Page | None = None
        self._shown_at = 0  # the frame
        viewpoint = Viewpoint(controller)
        with docking.panel(tag.capitalize(), scrolls=False):
            with dpg.group(horizontal=True, horizontal_spacing=4) as header:
                with_tip(dpg.add_button(label="×", tag=f"{tag}.close", callback=self.close), "Unpin.")
                dpg.add_button(label="…", tag=f"{tag}.more", callback=self._toggle_controls)
                with_tip(f"{tag}.more", "Show or hide the controls.")
                dpg.add_text(tag=f"{tag}.name")
            with dpg.group(show=False) as home, dpg.group(tag=f"{tag}.page") as group:
                self.tensor = TensorTab(f"{tag}.tensor", viewpoint.controller, picker, group)
        self.tensor.shows_controls = False
        self._own = Page("Tensor", group, home, viewpoint, self.tensor.update)
        dpg.bind_item_theme(header, theme.DENSE)
        dpg.bind_item_font(f"{tag}.name", theme.MONO)

    def hold(self, pin: Pin, page: Page | None) -> None:
        """With no page, as a tensor."""
        self.close()
        self.page, self._shown_at = page or self._own, dpg.get_frame_count()
        self.page.viewpoint.state.pin = pin
        dpg.move_item(self.page.group, parent=self._tag)
        show_with_tip(f"{self._tag}.more", page is None)
        dpg.show_item(self._tag)

    def close(self) -> None:
        if self.page:
            self.page.viewpoint.state.pin = None
            dpg.move_item(self.page.group, parent=self.page.home)
        self.page = None
        dpg.hide_item(self._tag)

    def update(self) -> None:
        if not self.page or not (pin := self.page.viewpoint.state.pin):
            # The toolkit docks only the windows that show in the first frame.
            dpg.configure_item(self._tag, show=not dpg.get_frame_count())
            return
        if not pin.update():
            self.close()
        elif dpg.get_frame_count() > self._shown_at + 1:  # until it has been drawn, its canvases have no place
            title = pin.selection.tensor or pin.selection.node or ""
            if self.page is not self._own:
                title = f"{self.page.name}: {title}"
            elif pin.view and pin.view.array is not None:
                title = f"{title} {wording.sizes(pin.view.array.shape)}"
            room = dpg.get_item_rect_size(self._tag)[0] / theme.scale - 76
            dpg.set_value(f"{self._tag}.name", palette.shortened(title, room / palette.text_width("x")))
            self.page.update()

    def _toggle_controls(self) -> None:
        self.tensor.shows_controls = not self.tensor.shows_controls
