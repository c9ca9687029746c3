"""A menu of the selected node's tensors: what it reads, what lies inside it, and what it writes."""

from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.debug.inner import inner_names
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.selecting import tensor_selection
from vkviz.gui.control.state import Selection
from vkviz.gui.widgets.controls import menu_button, with_tip
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.tensor import Shape

_TAG = "views.tensors"
_MOST_LISTED = 12  # of each role


class NodeTensors:
    def __init__(self, controller: Controller, pin: Callable[[Selection], None]) -> None:
        self._controller, self._pin = controller, pin
        with menu_button("Tensors", _TAG):
            dpg.add_group(tag=f"{_TAG}.rows")
        with_tip(_TAG, "Show or pin what the node reads, what lies inside it, or what it writes.")
        dpg.set_item_callback(_TAG, self._open)

    def update(self) -> None:
        dpg.configure_item(_TAG, enabled=self._controller.state.selected_node is not None)

    def _open(self) -> None:
        state = self._controller.state
        if not (snapshot := state.snapshot) or not (node := state.selected_node):
            return
        model, values = snapshot.model, snapshot.trace.values
        inside = inner_names(model.plan, node.name) if model and snapshot.kernels is Kernels.VKVIZ else []
        shapes: dict[str, Shape] = {name: values[name].tensor.shape for name in inside}
        specs = snapshot.outline.specs
        shapes |= {name: specs[name].shape for name in (*node.reads, *node.outputs) if name in specs}
        dpg.delete_item(f"{_TAG}.rows", children_only=True)
        for role, names in (("reads", node.reads), ("inside", inside), ("writes", node.outputs)):
            for number, name in enumerate([each for each in dict.fromkeys(names) if each in shapes][:_MOST_LISTED]):
                selection, tag = tensor_selection(snapshot, name), f"{_TAG}.{role}{number}"
                show = partial(
                    self._controller.select, state.selection._replace(tensor=name) if role == "reads" else selection
                )
                with dpg.group(horizontal=True, parent=f"{_TAG}.rows"):
                    dpg.add_button(label="Pin", tag=f"{tag}.pin", callback=partial(self._pin_and_close, selection))
                    dpg.add_text(role, color=palette.DIM)
                    dpg.add_selectable(label=f"{name}  {wording.sizes(shapes[name])}", tag=tag, callback=show)
        dpg.show_item(f"{_TAG}.menu")

    def _pin_and_close(self, selection: Selection) -> None:
        dpg.hide_item(f"{_TAG}.menu")
        self._pin(selection)
