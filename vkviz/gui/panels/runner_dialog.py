"""Ask for the user's own ExecuTorch runner, to use it as a device."""

import dearpygui.dearpygui as dpg

from vkviz.debug.probe import make_runner
from vkviz.drawing import palette
from vkviz.gui.control import opening
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.preferences import Preferences
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import centred, dialog
from vkviz_runtime.errors import VkvizError

_WIDTH = 620
_HELP = (
    "The path of a stock executor_runner, or a command with {model}, {inputs} and {outputs}. "
    "vkviz has it run rewritten copies of the .pte, and shows its tensors in every view."
)


class RunnerDialog:
    def __init__(self, controller: Controller, preferences: Preferences) -> None:
        self._controller, self._preferences = controller, preferences
        with dialog("runner", label="Your ExecuTorch runner", modal=True):
            dpg.add_text(_HELP, color=palette.DIM, wrap=theme.px(_WIDTH))
            command = {"default_value": preferences.chosen.runner, "on_enter": True, "callback": self._accept}
            dpg.add_input_text(tag="runner.command", hint="executor_runner", width=theme.px(_WIDTH), **command)
            with dpg.group(horizontal=True):
                dpg.add_checkbox(label="It is on a phone; use adb", tag="runner.adb")
                dpg.add_input_text(tag="runner.serial", hint="serial, if there are several", width=theme.px(220))
            dpg.add_text(tag="runner.problem", color=palette.FAULT, wrap=theme.px(_WIDTH))
            with dpg.group(horizontal=True, indent=theme.px(_WIDTH - 208)):
                dpg.add_button(label="Cancel", width=theme.px(100), callback=self.close)
                dpg.add_button(label="Use it", tag="runner.accept", width=theme.px(100), callback=self._accept)
        dpg.bind_item_theme("runner.accept", theme.ACCENTED)

    @property
    def is_open(self) -> bool:
        return bool(dpg.is_item_shown("runner"))

    def open(self) -> None:
        dpg.configure_item("runner", show=True, pos=centred(_WIDTH, 200))
        dpg.set_value("runner.problem", "")

    def close(self) -> None:
        dpg.hide_item("runner")

    def _accept(self) -> None:
        self._preferences.change(runner=(command := dpg.get_value("runner.command")))
        serial = dpg.get_value("runner.serial").strip() if dpg.get_value("runner.adb") else None
        try:
            runner = make_runner(command, adb=serial)
        except VkvizError as error:
            dpg.set_value("runner.problem", str(error))
            return
        self.close()
        opening.choose_device(self._controller, runner)
