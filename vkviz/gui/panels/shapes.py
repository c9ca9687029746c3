"""A slider for each dim that can vary, and each input's shape to type over."""

from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.shapes import parse_sizes
from vkviz.gui import docking, theme
from vkviz.gui.controller import Controller
from vkviz.gui.file_picker import TENSOR_SUFFIXES, FilePicker, Request
from vkviz.gui.panels.input_menu import InputMenu
from vkviz.gui.state import Message, Snapshot
from vkviz.gui.widgets import with_tip
from vkviz.layout import palette
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Dim, Graph

_UNBOUNDED_REACH = 4  # times the default; a larger size can be typed


class ShapesPanel:
    def __init__(self, controller: Controller, picker: FilePicker) -> None:
        self._controller = controller
        self._picker = picker
        self._graph: Graph | None = None
        with docking.panel("Shapes"):
            dpg.bind_item_font(dpg.add_text("Shapes"), theme.HEADING)
            dpg.add_group(tag="shapes.content")

    def update(self) -> None:
        snapshot = self._controller.state.snapshot
        if not snapshot:
            return
        if snapshot.graph is not self._graph:
            self._build(snapshot)
        # A control that is let go shows the truth again, which after a refusal is the last good size.
        for number, value in enumerate(snapshot.dims.values()):
            if not dpg.is_item_active(f"shapes.dim{number}") and not self._controller.worker.is_busy:
                dpg.set_value(f"shapes.dim{number}", value)
        for number, shape in enumerate(snapshot.shapes.values()):
            if not dpg.is_item_active(f"shapes.input{number}"):
                dpg.set_value(f"shapes.input{number}", ", ".join(map(str, shape)))

    def _build(self, snapshot: Snapshot) -> None:
        for number in range(len(self._graph.inputs) if self._graph else 0):
            dpg.delete_item(f"shapes.fill{number}.menu")
        self._graph = snapshot.graph
        dpg.delete_item("shapes.content", children_only=True)
        with dpg.group(parent="shapes.content"):
            for number, dim in enumerate(snapshot.dims):
                self._add_slider(f"shapes.dim{number}", dim, snapshot.ties[dim])
            if not snapshot.dims:
                dpg.add_text("The file fixes every size. Type a shape to try another.", color=palette.FAINT, wrap=0)
            dpg.add_separator()
            with dpg.table(header_row=False):
                dpg.add_table_column(init_width_or_weight=2)
                dpg.add_table_column(init_width_or_weight=3)
                dpg.add_table_column(width_fixed=True)
                for number, port in enumerate(snapshot.graph.inputs):
                    with dpg.table_row():
                        with_tip(dpg.add_text(port.name, color=palette.DIM), port.name)
                        tag = f"shapes.input{number}"
                        typed = partial(self._type_shape, port.name, tag)
                        dpg.add_input_text(tag=tag, width=-1, on_enter=True, auto_select_all=True, callback=typed)
                        InputMenu(self._controller, self._picker, port, f"shapes.fill{number}")
            dpg.add_button(label="Load inputs…", tag="shapes.load", width=-1, callback=self._ask_for_inputs)

    def _ask_for_inputs(self) -> None:
        hint = "Arrays by input name, or as input_0, input_1, ... Their shapes become the inputs' shapes."
        self._picker.ask(Request("Load inputs", (*TENSOR_SUFFIXES, ".npy"), self._controller.load_inputs, hint))

    def _add_slider(self, tag: str, dim: Dim, tied: list[str]) -> None:
        highest = dim.highest or max(dim.default * _UNBOUNDED_REACH, 64)
        with dpg.group(horizontal=True):
            dpg.add_text(dim.name)
            if others := [name for name in tied if name != dim.name]:
                more = f" +{len(others) - 1}" if len(others) > 1 else ""
                dpg.add_text(f"with {others[0]}{more}", color=palette.FAINT)
        dpg.add_slider_int(
            tag=tag,
            width=-1,
            min_value=dim.lowest,
            max_value=min(highest, 2**30),
            format=f"%d  (up to {dim.highest})" if dim.highest else "%d",
            callback=lambda: self._controller.resize({dim.name: dpg.get_value(tag)}),
        )

    def _type_shape(self, name: str, tag: str) -> None:
        try:
            self._controller.resize({name: parse_sizes(dpg.get_value(tag))})
        except InputError as error:
            self._controller.state.message = Message(str(error), is_error=True)
