"""The panel that holds the views of the selection, one at a time."""

from collections.abc import Callable

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.gui.control import stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.control.state import NEEDS_A_MODEL, Snapshot, TensorView
from vkviz.gui.views.cost import CostTab
from vkviz.gui.views.errors import ErrorsTab
from vkviz.gui.views.linked import LinkedTab
from vkviz.gui.views.packing import PackingTab
from vkviz.gui.views.shader import ShaderTab
from vkviz.gui.views.tensor import TensorTab
from vkviz.gui.views.work_groups import WorkGroupTab
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.controls import Pages, Switch, add_line, set_line
from vkviz.gui.widgets.file_picker import FilePicker

VIEWS = {
    "Tensor": "The values (Ctrl+1)",
    "Packing": "The texture or buffer as it lies on the device (Ctrl+2)",
    "Work groups": "Which invocation has which element (Ctrl+3)",
    "Linked": "Elements, lanes and invocations together (Ctrl+4)",
    "Cost": "Memory's peak, and the time of each dispatch (Ctrl+5)",
    "Errors": "Each node's own and accumulated error (Ctrl+6)",
    "Shader": "The dispatch's source and values, and your own in its place (Ctrl+7)",
}
_ABOUT_NO_TENSOR = ("Cost", "Errors", "Shader")
_OF_A_MODEL = {"Cost": "The dispatch list has each command's time.", "Errors": "Errors are against its reference."}


class ViewsPanel:
    def __init__(
        self, controller: Controller, faults: FaultFinding, picker: FilePicker, go_to: Callable[[str], None]
    ) -> None:
        self._controller = controller
        with docking.panel("Views", scrolls=False) as window:
            self.switch = Switch("views", VIEWS)
            dpg.bind_item_theme(self.switch.group, theme.SNUG)
            with dpg.group(tag="views.header"):
                with dpg.group(horizontal=True):
                    dpg.bind_item_font(dpg.add_text(tag="views.name"), theme.HEADING)
                    dpg.add_button(label="Run to here", tag="views.run_to", callback=self._run_to_here)
                add_line("views.facts")
            add_line("views.lack")
            self._pages = Pages()
            with self._pages.add("Tensor"):
                self.tensor = TensorTab(controller, faults, picker, window)
            with self._pages.add("Packing"):
                self.packing = PackingTab(controller, window)
            with self._pages.add("Work groups"):
                self.work_groups = WorkGroupTab(controller, window)
            with self._pages.add("Linked"):
                self.linked = LinkedTab(controller, window)
            with self._pages.add("Cost"):
                self.cost = CostTab(controller, picker, window)
            with self._pages.add("Errors"):
                self.errors = ErrorsTab(controller, picker, window, go_to)
            with self._pages.add("Shader"):
                self.shader = ShaderTab(controller, picker, window)
        tabs = self.tensor, self.packing, self.work_groups, self.linked, self.cost, self.errors, self.shader
        self._updates = dict(zip(VIEWS, (tab.update for tab in tabs), strict=True))

    def update(self) -> None:
        state, chosen = self._controller.state, self.switch.chosen
        view = state.view
        dpg.configure_item("views.header", show=view is not None and chosen not in _ABOUT_NO_TENSOR)
        if view:
            is_edited = state.model and view.name in state.model.options.edits
            dpg.set_value("views.name", f"{view.name}  (edited)" if is_edited else view.name)
            set_line("views.facts", _facts(view, state.snapshot))
            is_ahead = view.array is None and not view.lack
            dpg.configure_item("views.run_to", show=is_ahead and self._producer() is not None)
        is_off = state.is_bare_trace and chosen in _OF_A_MODEL
        set_line("views.lack", f"This view {NEEDS_A_MODEL}. {_OF_A_MODEL[chosen]}" if is_off else "")
        if self._pages.show("" if is_off else chosen) and not is_off:
            self._updates[chosen]()
        else:
            state.hovered = None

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
