"""The ways to fill one input."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz.debug.inputs import ramp, seeded, typed_array, typed_number
from vkviz.debug.session import Session
from vkviz.debug.tensor_source import SOURCE_SUFFIXES
from vkviz.gui.control.controller import Controller
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import menu_button, with_tip
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Input
from vkviz_runtime.tensor import Array, TensorSpec

_MOST_SHOWN = 512


class InputMenu:
    def __init__(self, controller: Controller, picker: FilePicker, port: Input, tag: str) -> None:
        self._controller, self._picker, self._port, self._tag = controller, picker, port, tag
        with menu_button("Fill", tag):
            dpg.add_selectable(label="From a file or an image…", tag=f"{tag}.file", callback=self._ask_for_file)
            dpg.add_selectable(label="A ramp: 0, 1, 2, …", tag=f"{tag}.ramp", callback=self._ramp)
            typed = {"width": theme.px(100), "on_enter": True, "auto_select_all": True}
            dpg.add_input_text(label="constant", tag=f"{tag}.constant", hint="1.5", callback=self._constant, **typed)
            dpg.add_input_text(label="random seed", tag=f"{tag}.seed", hint="1", callback=self._seed, **typed)
            with_tip(f"{tag}.seed", "Seed 0 gives the file's example, if it has one.")
            typed["width"] = theme.px(320)
            dpg.add_input_text(
                label="numbers", tag=f"{tag}.numbers", hint="101, 2023, 102", callback=self._numbers, **typed
            )
            with_tip(f"{tag}.numbers", "A single row may change its length. [[1, 2], [3, 4]] brings its own shape.")
        dpg.set_item_callback(tag, self._open)

    def _open(self) -> None:
        """A small input shows its numbers, to be changed."""
        model, text = self._controller.state.model, ""
        if model and math.prod(model.shapes[self._port.name]) <= _MOST_SHOWN:
            with suppress(InputError):  # a dump may lack it
                array = model.inputs[self._port.name]
                text = ", ".join(map(str, (array.astype(int) if array.dtype == bool else array).flat))
        dpg.set_value(f"{self._tag}.numbers", text)
        dpg.show_item(f"{self._tag}.menu")

    def _numbers(self) -> None:
        self._fill_typed("numbers", lambda session, text: typed_array(text, self._spec(session).shape))

    def _spec(self, session: Session) -> TensorSpec:
        return TensorSpec(session.shapes[self._port.name], self._port.spec.dtype)

    def _fill(self, make: Callable[[Session], Array]) -> None:
        self._controller.act("Filling", lambda session: session.set_input(self._port.name, make(session)))

    def _ramp(self) -> None:
        self._fill(lambda session: ramp(self._spec(session)))

    def _constant(self) -> None:
        self._fill_typed("constant", lambda session, text: np.full(self._spec(session).shape, typed_number(text)))

    def _seed(self) -> None:
        def make(session: Session, text: str) -> Array:
            if not text.isdecimal():
                raise InputError(f"a seed is a whole number, unlike {text!r}")
            return seeded(session.graph, self._port, self._spec(session).shape, int(text))

        self._fill_typed("seed", make)

    def _fill_typed(self, field: str, make: Callable[[Session, str], Array]) -> None:
        text = dpg.get_value(f"{self._tag}.{field}").strip()
        dpg.hide_item(f"{self._tag}.menu")
        self._fill(lambda session: make(session, text))

    def _ask_for_file(self) -> None:
        def accept(path: Path) -> None:
            name, controller = self._port.name, self._controller
            controller.act("Filling", lambda session: session.fill_input(name, path), then=controller.caution)

        hint = "An array brings its own shape. An image is scaled to the input's, with values from 0 to 1."
        self._picker.ask(Request(f"Fill {self._port.name}", SOURCE_SUFFIXES, accept, hint))
