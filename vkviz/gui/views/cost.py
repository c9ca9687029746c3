"""What a call costs, in memory or in time."""

import dearpygui.dearpygui as dpg

from vkviz.gui.control.controller import Controller
from vkviz.gui.views.memory import MemoryTab
from vkviz.gui.views.profiler import ProfilerTab
from vkviz.gui.widgets.controls import Switch
from vkviz.gui.widgets.file_picker import FilePicker

_COSTS = {"Memory": "Lifetimes and the peak", "Time": "Each dispatch against this device's limits"}


class CostTab:
    def __init__(self, controller: Controller, picker: FilePicker, window: str) -> None:
        with dpg.group(horizontal=True):
            self.switch = Switch("cost", _COSTS)
            actions = dpg.add_group(horizontal=True, tag="cost.actions")
        with dpg.group(tag="cost Memory"):
            self.memory = MemoryTab(controller, window)
        with dpg.group(tag="cost Time"):
            self.profiler = ProfilerTab(controller, picker, window, actions)
        self._shown = ""

    def update(self) -> None:
        is_time = self.switch.chosen == "Time"
        if self.switch.chosen == self._shown:
            (self.profiler if is_time else self.memory).update()
            return
        self._shown = self.switch.chosen  # its canvases have no place until it has been drawn once
        for tag, show in (("cost Memory", not is_time), ("cost Time", is_time), ("cost.actions", is_time)):
            dpg.configure_item(tag, show=show)
        if is_time and not self.profiler.is_current:
            self.profiler.measure()
