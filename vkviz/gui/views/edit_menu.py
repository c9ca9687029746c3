"""Change the selected tensor, and let the run go on from there."""

from functools import partial
from pathlib import Path

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz.debug.session import Session
from vkviz.debug.tensor_source import TensorSource
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import menu_button
from vkviz.gui.widgets.file_picker import TENSOR_SUFFIXES, FilePicker, Request
from vkviz_runtime.tensor import Array


class EditMenu:
    def __init__(self, controller: Controller, faults: FaultFinding, picker: FilePicker) -> None:
        self._state, self._faults, self._picker = controller.state, faults, picker

    def add(self) -> None:
        faults = self._faults
        with menu_button("Edit", "tensor.edit"):
            dpg.add_selectable(tag="tensor.edit.other", callback=lambda: faults.use_counterpart(self._name))
            dpg.add_selectable(label="Take them from a file…", tag="tensor.edit.file", callback=self._ask_for_file)
            dpg.add_selectable(label="Undo all edits", tag="tensor.edit.undo", callback=faults.undo_edits)
            dpg.add_separator()
            dpg.add_text(tag="tensor.edit.target", color=palette.DIM)
            number = {"step": 0, "format": "%g", "on_enter": True, "width": theme.px(220)}
            dpg.add_input_double(tag="tensor.edit.number", callback=self._set, **number)

    def update(self) -> None:
        state, snapshot, model = self._state, self._state.snapshot, self._state.model
        if not (snapshot and model) or snapshot.is_recorded:
            dpg.hide_item("tensor.edit")
            return
        can_edit = self._name in model.graph.producers or self._name in model.graph.constants
        dpg.configure_item("tensor.edit", show=can_edit)
        dpg.set_item_label("tensor.edit.other", f"Take the values of {palette.shortened(state.other_run.title, 24)}")
        dpg.configure_item("tensor.edit.undo", enabled=bool(model.options.edits))
        picked = self._picked()
        which = "every element" if picked is None else str(picked[0].tolist()) if len(picked) == 1 else "those lit"
        dpg.set_value("tensor.edit.target", f"Set {which} to")

    @property
    def _name(self) -> str:
        return self._state.selection.tensor or ""

    def _picked(self) -> Array | None:
        picked, view = self._state.picked, self._state.view
        indices = picked.within(self._name, view.array.shape) if picked and view and view.array is not None else None
        return indices if indices is not None and len(indices) else None

    def _set(self) -> None:
        name, picked, number = self._name, self._picked(), dpg.get_value("tensor.edit.number")

        def changed(session: Session) -> Array:
            array = session.tensor(name).astype(np.float64)
            array[... if picked is None else tuple(picked.T)] = number
            return array

        dpg.hide_item("tensor.edit.menu")
        self._faults.edit(name, changed)

    def _ask_for_file(self) -> None:
        def accept(name: str, path: Path) -> None:
            self._faults.edit(
                name, lambda session: TensorSource(path).one_tensor(name, session.plan.inference.specs[name])
            )

        hint = "A file with one array, or with one of this name."
        self._picker.ask(Request("Edit the tensor", (".npy", *TENSOR_SUFFIXES), partial(accept, self._name), hint))
