"""The window, its keys and its frame loop."""

import inspect
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

import dearpygui.dearpygui as dpg

from vkviz.formats.loading import MODEL_SUFFIXES
from vkviz.gui import docking, theme
from vkviz.gui.controller import Controller
from vkviz.gui.file_picker import FilePicker, Request
from vkviz.gui.panels.dispatches import DispatchPanel
from vkviz.gui.panels.findings import FindingsPanel
from vkviz.gui.panels.graph import GraphPanel
from vkviz.gui.panels.inspector import InspectorPanel
from vkviz.gui.panels.shapes import ShapesPanel
from vkviz.gui.panels.start import StartScreen
from vkviz.gui.panels.tensor import TensorPanel
from vkviz.gui.panels.toolbar import Toolbar

_SECONDS_BEFORE_SLEEP = 0.6
_FRAMES_BEFORE_SLEEP = 6  # a layout takes a few to settle, however slow they are
_SHORTEST_FRAME = 1 / 120  # for displays without vsync
_TENSOR_SUFFIXES = (".npz", ".safetensors")


class Panel(Protocol):
    def update(self) -> None: ...


class App:
    def __init__(self, controller: Controller, size: tuple[int, int]) -> None:
        self.controller = controller
        self._scratch = tempfile.TemporaryDirectory(prefix="vkviz-")
        layout = Path(self._scratch.name, "layout.ini")
        layout.write_text(docking.settings(*size), encoding="ascii")
        dpg.create_context()
        dpg.configure_app(docking=True, docking_space=True, init_file=str(layout), manual_callback_management=True)
        dpg.create_viewport(
            title="vkviz", width=size[0], height=size[1], x_pos=0, y_pos=0, min_width=900, min_height=560
        )
        theme.install()
        self.picker = FilePicker()
        self.graph = GraphPanel(controller)
        self.tensor = TensorPanel(controller)
        self.dispatches = DispatchPanel(controller)
        self._panels: list[Panel] = [
            Toolbar(controller, self._ask_for_model, self._ask_for_dump),
            ShapesPanel(controller, self._ask_for_inputs),
            InspectorPanel(controller),
            FindingsPanel(controller),
            self.graph,
            self.tensor,
            self.dispatches,
            StartScreen(controller, self._ask_for_model),
            self.picker,
        ]
        self._bind_input()
        self._stay_awake()
        dpg.setup_dearpygui()
        dpg.show_viewport()

    @property
    def is_open(self) -> bool:
        return bool(dpg.is_dearpygui_running())

    @property
    def is_settled(self) -> bool:
        return self._quiet_frames >= _FRAMES_BEFORE_SLEEP

    def frame(self, may_sleep: bool = True) -> None:
        """When nothing has happened for a while, this waits for input, so an idle window costs nothing."""
        started = time.monotonic()
        for callback, *arguments in dpg.get_callback_queue() or ():
            if callback:
                required = [
                    each for each in inspect.signature(callback).parameters.values() if each.default is each.empty
                ]
                callback(*arguments[: len(required)])
        if self.controller.worker.is_busy:
            self._stay_awake()
            self.controller.worker.deliver()
        for panel in self._panels:
            panel.update()
        self._quiet_frames += 1
        is_idle = self.is_settled and started - self._last_event > _SECONDS_BEFORE_SLEEP
        dpg.configure_app(wait_for_input=may_sleep and is_idle)
        dpg.render_dearpygui_frame()
        if time.monotonic() - started > _SECONDS_BEFORE_SLEEP:  # something woke it
            self._stay_awake()
        time.sleep(max(started + _SHORTEST_FRAME - time.monotonic(), 0))

    def close(self) -> None:
        self.controller.close()
        dpg.destroy_context()
        self._scratch.cleanup()

    def _stay_awake(self) -> None:
        self._last_event, self._quiet_frames = time.monotonic(), 0

    def _bind_input(self) -> None:
        controller = self.controller
        plain, shift, control = (False, False), (False, True), (True, False)
        shortcuts: dict[int, dict[tuple[bool, bool], Callable[[], None]]] = {
            dpg.mvKey_F5: {plain: controller.run, shift: controller.restart},
            dpg.mvKey_F9: {plain: controller.toggle_breakpoint},
            dpg.mvKey_F10: {plain: controller.step, shift: controller.step_back},
            dpg.mvKey_O: {control: self._ask_for_model},
            dpg.mvKey_S: {control: self._ask_for_dump},
            dpg.mvKey_Q: {control: dpg.stop_dearpygui},
        }

        def press(key: int) -> None:
            action = shortcuts[key].get((dpg.is_key_down(dpg.mvKey_ModCtrl), dpg.is_key_down(dpg.mvKey_ModShift)))
            if action and not self.picker.is_open:
                action()

        with dpg.handler_registry():
            for key in shortcuts:
                dpg.add_key_press_handler(key, callback=partial(press, key))
            dpg.add_key_press_handler(dpg.mvKey_Escape, callback=self.picker.close)
            for add_handler in (dpg.add_mouse_move_handler, dpg.add_key_down_handler, dpg.add_mouse_wheel_handler):
                add_handler(callback=self._stay_awake)

    def _ask_for_model(self) -> None:
        self.picker.ask(
            Request("Open a model", MODEL_SUFFIXES, self.controller.open_file, "Click a file, or type its path.")
        )

    def _ask_for_inputs(self) -> None:
        hint = "Arrays by input name, or as input_0, input_1, ... Their shapes become the inputs' shapes."
        self.picker.ask(Request("Load inputs", (*_TENSOR_SUFFIXES, ".npy"), self.controller.load_inputs, hint))

    def _ask_for_dump(self) -> None:
        if snapshot := self.controller.state.snapshot:
            name = f"{snapshot.graph.path.stem if snapshot.graph.path else 'graph'}-dump.npz"
            hint = "Runs to the end and saves every tensor: as .npz, .safetensors, or a new folder."
            self.picker.ask(Request("Export a dump", _TENSOR_SUFFIXES, self.controller.export, hint, name))
