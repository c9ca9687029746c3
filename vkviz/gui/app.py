"""The window, its keys and its frame loop."""

import inspect
import tempfile
import time
from pathlib import Path
from typing import Protocol

import dearpygui.dearpygui as dpg

from vkviz.gui import docking, theme
from vkviz.gui.commands import add_shortcut_list, bind_keys
from vkviz.gui.controller import Controller
from vkviz.gui.file_picker import FilePicker
from vkviz.gui.file_watch import FileWatch
from vkviz.gui.menus import Menus
from vkviz.gui.panels.dispatches import DispatchPanel
from vkviz.gui.panels.findings import FindingsPanel
from vkviz.gui.panels.graph import GraphPanel
from vkviz.gui.panels.guide import Guide
from vkviz.gui.panels.inspector import InspectorPanel
from vkviz.gui.panels.shapes import ShapesPanel
from vkviz.gui.panels.start import StartScreen
from vkviz.gui.panels.toolbar import Toolbar
from vkviz.gui.panels.views import ViewsPanel
from vkviz.gui.preferences import Preferences

_SECONDS_BEFORE_SLEEP = 0.6
_FRAMES_BEFORE_SLEEP = 6  # a layout takes a few to settle, however slow they are
_SHORTEST_FRAME = 1 / 120  # for displays without vsync


class Panel(Protocol):
    def update(self) -> None: ...


class App:
    def __init__(self, controller: Controller, size: tuple[int, int], preferences: Preferences) -> None:
        self.controller = controller
        self._watch = FileWatch()
        self._scratch = tempfile.TemporaryDirectory(prefix="vkviz-")
        layout = Path(self._scratch.name, "layout.ini")
        layout.write_text(preferences.panels or docking.settings(*size, preferences.scale), encoding="utf-8")
        dpg.create_context()
        dpg.configure_app(docking=True, docking_space=True, init_file=str(layout), manual_callback_management=True)
        dpg.create_viewport(
            title="vkviz", width=size[0], height=size[1], x_pos=0, y_pos=0, min_width=900, min_height=560
        )
        theme.install(preferences.scale)
        self.picker = FilePicker()
        self.graph = GraphPanel(controller)
        self.views = ViewsPanel(controller, self.picker)
        self.dispatches = DispatchPanel(controller)
        guide = Guide(controller, self.graph, self.views)
        self.menus = Menus(controller, preferences, self.picker, self.graph, self.views, guide)
        self._panels: list[Panel] = [
            Toolbar(controller, self.menus.add),
            self.menus,
            guide,
            ShapesPanel(controller, self.picker),
            InspectorPanel(controller),
            FindingsPanel(controller),
            self.graph,
            self.views,
            self.dispatches,
            StartScreen(controller, self.menus.ask_for_model, guide.start, preferences.recent),
            self.picker,
        ]
        add_shortcut_list(self.menus.commands)
        bind_keys(self.menus.commands, lambda: not self.picker.is_open)
        with dpg.handler_registry():
            dpg.add_key_press_handler(dpg.mvKey_Escape, callback=self.picker.close)
            for add_handler in (dpg.add_mouse_move_handler, dpg.add_key_down_handler, dpg.add_mouse_wheel_handler):
                add_handler(callback=self._stay_awake)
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
        snapshot = self.controller.state.snapshot
        if self._watch.has_changed(snapshot.graph.path if snapshot else None):
            self.controller.reload()
        if self.controller.is_busy or self._watch.is_waiting:
            self._stay_awake()
            for worker in self.controller.workers:
                worker.deliver()
        for panel in self._panels:
            panel.update()
        self._quiet_frames += 1
        is_idle = self.is_settled and started - self._last_event > _SECONDS_BEFORE_SLEEP
        dpg.configure_app(wait_for_input=may_sleep and is_idle)
        dpg.render_dearpygui_frame()
        if time.monotonic() - started > _SECONDS_BEFORE_SLEEP:  # something woke it
            self._stay_awake()
        time.sleep(max(started + _SHORTEST_FRAME - time.monotonic(), 0))

    def panel_settings(self) -> str:
        layout = Path(self._scratch.name, "layout.ini")
        dpg.save_init_file(str(layout))
        return layout.read_text(encoding="utf-8")

    def close(self) -> None:
        dpg.destroy_context()
        self._scratch.cleanup()

    def _stay_awake(self) -> None:
        self._last_event, self._quiet_frames = time.monotonic(), 0
