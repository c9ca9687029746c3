"""The panel that holds the views of the selection, one at a time."""

from collections.abc import Callable
from typing import Protocol

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.gui.control import stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.control.pinning import Pin, Viewpoint
from vkviz.gui.control.state import NEEDS_A_MODEL, Selection, Snapshot, TensorView
from vkviz.gui.panels.node_tensors import NodeTensors
from vkviz.gui.panels.pinned import Page, PinnedPanel
from vkviz.gui.views.changes import ChangesTab
from vkviz.gui.views.cost import CostTab
from vkviz.gui.views.edit_menu import EditMenu
from vkviz.gui.views.errors import ErrorsTab
from vkviz.gui.views.linked import LinkedTab
from vkviz.gui.views.packing import PackingTab
from vkviz.gui.views.shader import ShaderTab
from vkviz.gui.views.tensor import TensorTab
from vkviz.gui.views.trail import Trail
from vkviz.gui.views.work_groups import WorkGroupTab
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.controls import Pages, Switch, add_line, set_line, with_tip
from vkviz.gui.widgets.file_picker import FilePicker

VIEWS = {
    "Tensor": "The values (Ctrl+1)",
    "Packing": "The texture or buffer as it lies on the device (Ctrl+2)",
    "Work groups": "Which invocation has which element (Ctrl+3)",
    "Linked": "Elements, lanes and invocations together (Ctrl+4)",
    "Cost": "Memory's peak, and the time of each dispatch (Ctrl+5)",
    "Errors": "Each node's own and accumulated error (Ctrl+6)",
    "Shader": "The dispatch's source and values, and your own in its place (Ctrl+7)",
    "Changes": "What differs from another model (Ctrl+8)",
}
_ABOUT_NO_TENSOR = ("Cost", "Errors", "Shader", "Changes")
_OF_A_MODEL = {
    "Cost": "The dispatch list has each command's time.",
    "Errors": "Errors are against its reference.",
    "Changes": "It sets two models side by side.",
}


class _View(Protocol):
    def update(self) -> None: ...


class ViewsPanel:
    def __init__(
        self, controller: Controller, faults: FaultFinding, picker: FilePicker, go_to: Callable[[str], None]
    ) -> None:
        self._controller = controller
        with docking.panel("Views", scrolls=False):
            self.switch = Switch("views", VIEWS)
            dpg.bind_item_theme(self.switch.group, theme.SNUG)
            with dpg.group(tag="views.header"):
                with dpg.group(horizontal=True, horizontal_spacing=4, tag="views.title"):
                    dpg.add_button(label="Pin", tag="views.pin", callback=self.pin)
                    with_tip("views.pin", "Keep this view of this selection in a panel of its own.")
                    self._node_menu = NodeTensors(controller, self._pin_tensor)
                    dpg.bind_item_font(dpg.add_text(tag="views.name"), theme.HEADING)
                    dpg.add_button(label="Run to here", tag="views.run_to", callback=self._run_to_here)
                add_line("views.facts")
            dpg.bind_item_theme("views.header", theme.PROSE)
            add_line("views.lack")
            self._pages = Pages()
            self._views: dict[str, Page] = {}
            self._trail = Trail(controller, go_to)
            extras = EditMenu(controller, faults, picker), self._trail
            self.tensor = self._add("Tensor", lambda own, window: TensorTab("tensor", own, picker, window, *extras))
            self.packing = self._add("Packing", PackingTab)
            self.work_groups = self._add("Work groups", WorkGroupTab)
            self.linked = self._add("Linked", LinkedTab)
            self.cost = self._add("Cost", lambda own, window: CostTab(own, picker, window))
            self.errors = self._add("Errors", lambda own, window: ErrorsTab(own, picker, window, go_to))
            self.shader = self._add("Shader", lambda own, window: ShaderTab(own, picker, window))
            self.changes = self._add("Changes", lambda own, window: ChangesTab(own, picker, window, go_to))
        self.pinned = {tag: PinnedPanel(tag, controller, picker) for tag in docking.PINNED}
        self._by_age = list(self.pinned.values())

    def update(self) -> None:
        state, chosen = self._controller.state, self.switch.chosen
        view = state.view
        dpg.configure_item("views.header", show=state.snapshot is not None)
        self._node_menu.update()
        self._trail.update()
        for item in ("views.name", "views.run_to", "views.facts"):
            dpg.hide_item(item)
        if view and chosen not in _ABOUT_NO_TENSOR:
            dpg.show_item("views.name")
            is_edited = state.model and view.name in state.model.options.edits
            dpg.set_value("views.name", f"{view.name}  (edited)" if is_edited else view.name)
            note = state.model.input_notes.get(view.name) if state.model else None
            set_line("views.facts", _facts(view, state.snapshot) + (f" · {note.text}" if note else ""))
            widths = (
                dpg.get_item_rect_size("views.title")[0],
                (dpg.get_text_size(dpg.get_value("views.facts")) or [0])[0],
            )
            is_roomy = sum(widths) + theme.px(32) < dpg.get_item_rect_size("views")[0]
            dpg.configure_item("views.header", horizontal=is_roomy)
            is_ahead = view.array is None and not view.lack
            dpg.configure_item("views.run_to", show=is_ahead and self._producer() is not None)
        is_off = state.is_bare_trace and chosen in _OF_A_MODEL
        lack = f"This view {NEEDS_A_MODEL}. {_OF_A_MODEL[chosen]}" if is_off else ""
        if self._views[chosen].viewpoint.state.pin:
            lack = "This view is pinned in a panel of its own. The × there brings it back."
        set_line("views.lack", lack)
        dpg.configure_item("views.pin", enabled=not lack)
        if not self._pages.show("" if lack else chosen):
            state.hovered = None
        elif not lack:
            self._views[chosen].update()

    def pin(self) -> None:
        """The chosen view, to the selection. A borrowed view leaves the Tensor view in its place."""
        chosen = self.switch.chosen
        self._hold(self._controller.state.selection, None if chosen == "Tensor" else self._views[chosen])
        self.switch.choose("Tensor")

    def _pin_tensor(self, selection: Selection) -> None:
        self._hold(selection, None)

    def _hold(self, selection: Selection, page: Page | None) -> None:
        """In a free panel, or else in the one that was filled first."""
        panel = next((each for each in self.pinned.values() if not each.page), self._by_age[0])
        self._by_age.sort(key=lambda each: each is panel)
        panel.hold(Pin(self._controller, selection), page)

    def _add[Tab: _View](self, name: str, make: Callable[[Controller, str], Tab]) -> Tab:
        """`make` gets the view's controller, and the group whose window it fills."""
        viewpoint = Viewpoint(self._controller)
        with self._pages.add(name), dpg.group(tag=f"page {name}") as group:
            tab = make(viewpoint.controller, group)
        self._views[name] = Page(name, group, dpg.get_item_parent(group), viewpoint, tab.update)
        return tab

    def _producer(self) -> str | None:
        state = self._controller.state
        producers = state.snapshot.outline.producers if state.snapshot else {}
        return producers.get(state.selection.tensor or "", state.selection.node)

    def _run_to_here(self) -> None:
        if node := self._producer():
            stepping.run_to(self._controller, node)


def _facts(view: TensorView, snapshot: Snapshot | None) -> str:
    if snapshot and view.name in snapshot.outline.host_results:
        shape, dtype = snapshot.outline.specs[view.name]
        copy = f"; the device gets a copy as {view.tensor.stored}" if view.tensor else ""
        return f"{wording.sizes(shape)} · {dtype} · computed on the host{copy}"
    if tensor := view.tensor:
        layout = tensor.layout
        texels = f" ({wording.sizes(layout.extents(tensor.shape))} texels)" if layout.is_texture else ""
        offset = snapshot.trace.values[view.name].offset if snapshot and view.name in snapshot.trace.values else 0
        start = f" · from byte {offset:,}" if offset else ""
        return f"{wording.sizes(tensor.shape)} · {tensor.stored} · {layout}{texels}{start}"
    return "" if view.array is None else f"{wording.sizes(view.array.shape)} · {view.array.dtype} · on the host"
