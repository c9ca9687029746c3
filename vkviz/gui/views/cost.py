"""What a call costs, in memory or in time."""

import dearpygui.dearpygui as dpg

from vkviz.gui.control.controller import Controller
from vkviz.gui.views.memory import MemoryTab
from vkviz.gui.views.profiler import ProfilerTab
from vkviz.gui.widgets.controls import Pages, Switch
from vkviz.gui.widgets.file_picker import FilePicker

_COSTS = {"Memory": "Lifetimes and the peak", "Time": "Each dispatch against this device's limits"}


class CostTab:
    def __init__(self, controller: Controller, picker: FilePicker, window: str) -> None:
        self._pages = Pages()
        with dpg.group(horizontal=True):
            self.switch = Switch("cost", _COSTS)
            actions = dpg.add_group(horizontal=True, tag="cost.actions")
        with self._pages.add("Memory"):
            self.memory = MemoryTab(controller, window)
        with self._pages.add("Time"):
            self.profiler = ProfilerTab(controller, picker, window, actions)

    def update(self) -> None:
        is_time = self.switch.chosen == "Time"
        dpg.configure_item("cost.actions", show=is_time)
        if self._pages.show(self.switch.chosen):
            (self.profiler if is_time else self.memory).update()
        elif is_time and not self.profiler.is_current and self.profiler.can_measure:
            self.profiler.measure()
