"""A slider for each dim that can vary, and each input's shape to type over."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dearpygui.dearpygui as dpg

from vkviz.debug.shapes import ShapeRequest, parse_sizes
from vkviz.debug.tensor_source import SOURCE_SUFFIXES
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import ModelSnapshot
from vkviz.gui.panels.capture_summary import CaptureSummary, ask_for_linked_model
from vkviz.gui.panels.input_menu import InputMenu
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.controls import add_line, set_line, show_with_tip, with_tip
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz_runtime.graph import Dim, Input
from vkviz_runtime.tensor import Shape

_UNBOUNDED_REACH = 4  # times the default; a larger size can be typed
_AROUND_A_SHAPE = 76  # margins, and the button
_AS_RECORDED = "The inputs are the capture's. For others, choose a device."
_FIXED = "A trace has fixed sizes and contents. Resizing, other inputs, overrides and editing need a model."


class ShapesPanel:
    def __init__(self, controller: Controller, picker: FilePicker, go_to: Callable[[str], None]) -> None:
        self._controller = controller
        self._picker = picker
        self._built_for: object = None
        self._menus: list[str] = []
        with docking.panel("Shapes"):
            with dpg.table(header_row=False):
                dpg.add_table_column()
                dpg.add_table_column(width_fixed=True)
                with dpg.table_row():
                    dpg.bind_item_font(dpg.add_text("Shapes", tag="shapes.title"), theme.HEADING)
                    with dpg.group():
                        dpg.add_button(label="Load…", tag="shapes.load", callback=self._ask_for_inputs)
                        with_tip("shapes.load", "Take all inputs from a file.")
                        attach = partial(ask_for_linked_model, controller, picker)
                        dpg.add_button(label="Model…", tag="shapes.attach", callback=attach)
                        with_tip("shapes.attach", "If ExecuTorch made these dispatches, attach the .pte that it ran.")
            dpg.bind_item_theme(dpg.add_group(tag="shapes.content"), theme.DENSE)
            add_line("shapes.lack", palette.FAINT)
            self._summary = CaptureSummary(go_to)

    def update(self) -> None:
        model, is_bare_trace = self._controller.state.model, self._controller.state.is_bare_trace
        dpg.configure_item("shapes.content", show=not is_bare_trace)
        opened = self._controller.state.capture
        set_line("shapes.lack", _FIXED if is_bare_trace and not opened else "")
        dpg.set_value("shapes.title", "Capture" if opened else "Shapes")
        show_with_tip("shapes.attach", opened is not None)
        self._summary.show(opened.capture if opened else None)
        show_with_tip("shapes.load", bool(model and model.graph.inputs))
        if not model or dpg.get_frame_count() <= 1:  # text has no size before the first frame
            return
        width = dpg.get_item_rect_size("shapes")[0]
        is_linked = bool((snapshot := self._controller.state.snapshot) and snapshot.linked_call)
        if (outline := (model.graph.inputs, list(model.dims), width, is_linked)) != self._built_for:
            self._build(model, width, is_linked)
            self._built_for = outline
        # A control that is let go shows the truth again, which after a refusal is the last good size.
        for number, value in enumerate(model.dims.values()):
            if not dpg.is_item_active(f"shapes.dim{number}") and not self._controller.worker.is_busy:
                dpg.set_value(f"shapes.dim{number}", value)
        for number, shape in enumerate(model.shapes.values()):
            if not dpg.is_item_active(f"shapes.input{number}"):
                dpg.set_value(f"shapes.input{number}", _spelled(shape))
        for number, port in enumerate(model.graph.inputs):
            text, is_real = model.input_notes[port.name]
            colour = palette.FAINT if is_real else palette.CAUTION
            dpg.configure_item(f"shapes.note{number}", default_value=text, color=colour)

    def _build(self, model: ModelSnapshot, width: float, is_linked: bool) -> None:
        for menu in self._menus:
            dpg.delete_item(menu)
        inputs = model.graph.inputs
        self._menus = [f"shapes.fill{number}.menu" for number in range(len(inputs))]
        dpg.delete_item("shapes.content", children_only=True)
        names = max((dpg.get_text_size(each.name)[0] for each in inputs), default=0) + theme.px(8)
        shapes = max((dpg.get_text_size(_spelled(each.spec.shape))[0] for each in inputs), default=0)
        is_roomy = names + shapes + theme.px(_AROUND_A_SHAPE) <= width
        with dpg.group(parent="shapes.content"):
            for number, dim in enumerate(model.dims):
                self._add_slider(f"shapes.dim{number}", dim, model.ties[dim])
            if is_linked:
                dpg.add_text(_AS_RECORDED, color=palette.FAINT, wrap=0)
            elif not model.dims:
                hint = "Every size is fixed. Type a shape to try another." if inputs else "The graph has no input."
                dpg.add_text(hint, color=palette.FAINT, wrap=0)
            dpg.add_separator(show=bool(inputs))
            for number, port in enumerate(inputs):
                with dpg.group(horizontal=is_roomy, xoffset=names):
                    name = dpg.add_text(port.name, color=palette.DIM, wrap=-1 if is_roomy else 0)
                    dpg.bind_item_theme(name, 0 if is_roomy else theme.UNPADDED)
                    self._add_shape(number, port)
                dpg.add_text(tag=f"shapes.note{number}", wrap=0, indent=round(names) if is_roomy else 0)
                dpg.bind_item_theme(f"shapes.note{number}", theme.UNPADDED)

    def _add_shape(self, number: int, port: Input) -> None:
        tag = f"shapes.input{number}"
        typed = partial(self._type_shape, port.name, tag)
        with dpg.group(horizontal=True, horizontal_spacing=4):
            dpg.add_input_text(tag=tag, width=theme.px(-38), on_enter=True, auto_select_all=True, callback=typed)
            InputMenu(self._controller, self._picker, port, f"shapes.fill{number}")

    def _ask_for_inputs(self) -> None:
        def load(path: Path) -> None:
            self._controller.act(
                "Reading inputs", lambda session: session.set_input_file(path), then=self._controller.caution
            )

        hint = "Arrays by input name, or as input_0, input_1, ... Their shapes become the inputs' shapes."
        self._picker.ask(Request("Load inputs", SOURCE_SUFFIXES, load, hint))

    def _add_slider(self, tag: str, dim: Dim, tied: list[str]) -> None:
        highest = dim.highest or max(dim.default * _UNBOUNDED_REACH, 64)
        is_nameless = tied and re.fullmatch(r"s\d+", dim.name)  # torch.export's own symbols say nothing
        name = palette.shortened(tied[0] if is_nameless else dim.name, 20).replace("%", "%%")
        dpg.add_slider_int(
            tag=tag,
            width=-1,
            min_value=dim.lowest,
            max_value=min(highest, 2**30),
            format=f"{name} = %d of {dim.highest}" if dim.highest else f"{name} = %d",
            callback=lambda: self._resize({dim.name: dpg.get_value(tag)}),
        )
        with_tip(tag, f"{dim.name} is the size of {', '.join(tied)}.")

    def _type_shape(self, name: str, tag: str) -> None:
        self._resize({name: parse_sizes(dpg.get_value(tag))})

    def _resize(self, request: ShapeRequest) -> None:
        self._controller.act("Resizing", lambda session: session.resize(request), f"resize {sorted(request)}")


def _spelled(shape: Shape) -> str:
    return ", ".join(map(str, shape))
