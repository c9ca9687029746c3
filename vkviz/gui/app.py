"""The window, its keys and its frame loop."""

import inspect
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Protocol

import dearpygui.dearpygui as dpg

from vkviz.debug.compare.patterns import Pattern
from vkviz.debug.findings import Finding, Kind
from vkviz.gui.builder.editor import Editor
from vkviz.gui.builder.operator_palette import OperatorPalette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.control.preferences import Preferences
from vkviz.gui.file_watch import SECONDS_TO_WRITE_A_MODEL, SECONDS_TO_WRITE_A_SHADER, FileWatch
from vkviz.gui.keeping.recovery import Recovery
from vkviz.gui.keeping.saving import Saving
from vkviz.gui.panels.dispatches import DispatchPanel
from vkviz.gui.panels.edit_commands import edit_commands
from vkviz.gui.panels.findings import FindingsPanel
from vkviz.gui.panels.graph import GraphPanel
from vkviz.gui.panels.guide import Guide
from vkviz.gui.panels.inspector import InspectorPanel
from vkviz.gui.panels.menus import Menus
from vkviz.gui.panels.runner_dialog import RunnerDialog
from vkviz.gui.panels.shapes import ShapesPanel
from vkviz.gui.panels.start import StartScreen
from vkviz.gui.panels.toolbar import Toolbar
from vkviz.gui.panels.views import ViewsPanel
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.commands import add_shortcut_list, bind_keys
from vkviz.gui.widgets.file_picker import FilePicker
from vkviz.gui.widgets.question import Question

_SECONDS_BEFORE_SLEEP = 0.6
_FRAMES_BEFORE_SLEEP = 6  # a layout takes a few to settle, however slow they are
_SHORTEST_FRAME = 1 / 120  # for displays without vsync


class Panel(Protocol):
    def update(self) -> None: ...


class App:
    def __init__(self, controller: Controller, size: tuple[int, int], preferences: Preferences) -> None:
        self.controller = controller
        self._model_watch = FileWatch(SECONDS_TO_WRITE_A_MODEL)
        self._shader_watch = FileWatch(SECONDS_TO_WRITE_A_SHADER)
        self._scratch = tempfile.TemporaryDirectory(prefix="vkviz-")
        layout = Path(self._scratch.name, "layout.ini")
        layout.write_text(preferences.panels or docking.settings(*size, preferences.scale), encoding="utf-8")
        dpg.create_context()
        dpg.configure_app(docking=True, docking_space=True, init_file=str(layout), manual_callback_management=True)
        dpg.create_viewport(
            title="vkviz",
            width=size[0],
            height=size[1],
            x_pos=0,
            y_pos=0,
            min_width=900,
            min_height=560,
            disable_close=True,
        )
        theme.install(preferences.scale)
        self.picker = FilePicker()
        self.question = Question()
        self.editor = Editor(controller)
        self._operators = OperatorPalette(self.editor)
        self.graph = GraphPanel(controller, self.editor, self._operators)
        inspector = InspectorPanel(controller, self.editor, self.picker)
        faults = FaultFinding(controller, self._show_finding)
        self.views = ViewsPanel(controller, faults, self.picker, self.graph.go_to)
        self.dispatches = DispatchPanel(controller)
        guide = Guide(controller, self.graph, self.views)
        shaders, finish_typing = self.views.shader.actions, inspector.edit_tab.form.finish_typing
        self.recovery = Recovery(controller, self.question, shaders)
        self._saving = Saving(
            controller, self.picker, self.question, self.recovery, shaders, finish_typing, self._model_watch.forget
        )
        controller.confirm = self._saving.confirm
        new_graph = partial(controller.new_graph, partial(inspector.switch.choose, "Edit"))
        building = edit_commands(self.editor, self._saving, self.graph, new_graph, inspector.edit_name)
        self.menus = Menus(controller, preferences, self.picker, self.graph, self.views, guide, faults, building)
        self._panels: list[Panel] = [
            Toolbar(controller, self.menus.add, faults.find_first, RunnerDialog(controller, preferences).open),
            self.menus,
            guide,
            ShapesPanel(controller, self.picker),
            self._operators,
            inspector,
            FindingsPanel(controller, faults),
            self.graph,
            self.views,
            self.dispatches,
            StartScreen(controller, self.menus.ask_for_model, new_graph, guide.start, preferences.recent),
            self.picker,
            self.question,
            self.recovery,
        ]
        add_shortcut_list(self.menus.commands)
        bind_keys(self.menus.commands, lambda: not (self._is_in_dialog or self._operators.is_open))
        dpg.set_exit_callback(self._hear_close_button)
        with dpg.handler_registry():
            for leave in (self.picker.close, self._operators.close, self.graph.gestures.cancel):
                dpg.add_key_press_handler(dpg.mvKey_Escape, callback=leave)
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
        self._follow_files()
        is_waiting = self._shader_watch.is_waiting or (self._model_watch.is_waiting and not self._is_in_dialog)
        if self.controller.is_busy or self.question.is_changing or is_waiting:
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
        self.recovery.close(keeps_work=not self.menus.has_quit)
        self._model_watch.close()
        self._shader_watch.close()
        dpg.destroy_context()
        self._scratch.cleanup()

    @property
    def _is_in_dialog(self) -> bool:
        return self.picker.is_open or self.question.is_open or bool(dpg.is_item_shown("runner"))

    def _hear_close_button(self) -> None:
        self._stay_awake()
        if not self.question.is_open:
            self.menus.quit()

    def _follow_files(self) -> None:
        if not (snapshot := self.controller.state.snapshot):
            return
        file, may_be_saving = self.controller.state.document.file, self.controller.sheet_worker.is_busy
        if not (self._is_in_dialog or may_be_saving) and self._model_watch.has_changed([file] if file else []):
            self._saving.confirm_reload(self.controller.reload)
        shaders = [file for module in snapshot.options.modules.values() for file in module.files]
        if self._shader_watch.has_changed([*shaders, *self.views.shader.actions.awaited_files]):
            self.views.shader.actions.reload()

    def _show_finding(self, finding: Finding) -> None:
        self.graph.reveal(finding.node)
        if finding.tensor and self.views.switch.chosen not in ("Errors", "Shader"):
            is_about_lanes = finding.pattern in (Pattern.DIRTY_PADDING, Pattern.PACKING)
            self.views.switch.choose("Packing" if is_about_lanes else "Tensor")
        dpg.set_value("tensor.difference", finding.kind is Kind.WRONG_VALUES and finding.element is not None)

    def _stay_awake(self) -> None:
        self._last_event, self._quiet_frames = time.monotonic(), 0
