"""What a call costs, in memory or in time."""

import dearpygui.dearpygui as dpg

from vkviz.gui.control.controller import Controller
from vkviz.gui.views.memory import MemoryTab
from vkviz.gui.views.profiler import ProfilerTab
from vkviz.gui.views.seat import Seat
from vkviz.gui.widgets.controls import Pages, Switch
from vkviz.gui.widgets.file_picker import FilePicker
from vkviz.gui.widgets.flow import Flow

_COSTS = {"Memory": "Lifetimes and the peak", "Time": "Each dispatch against this device's limits"}


class CostTab:
    def __init__(self, controller: Controller, picker: FilePicker, seat: Seat) -> None:
        self._tag, self._seat = seat.tag("cost"), seat
        self._state, self._pages = controller.state, Pages()
        self._controls = Flow()
        with self._controls.filling():
            self.switch = Switch(self._tag, _COSTS)
            actions = dpg.add_group(horizontal=True, horizontal_spacing=2, tag=f"{self._tag}.actions")
        with self._pages.add("Memory"):
            self.memory = MemoryTab(controller, seat)
        with self._pages.add("Time"):
            self.profiler = ProfilerTab(controller, picker, seat, actions)

    def update(self) -> None:
        if self._state.is_bare_trace and self.switch.chosen != "Time":  # only a model tells how long a tensor lives
            self.switch.choose("Time")
        dpg.configure_item(self.switch.group, show=not self._state.is_bare_trace)
        is_time = self.switch.chosen == "Time"
        dpg.configure_item(f"{self._tag}.actions", show=is_time)
        self._controls.fit(self._seat.window)
        if self._pages.show(self.switch.chosen):
            (self.profiler if is_time else self.memory).update()
        elif is_time and not self.profiler.is_current and self.profiler.can_measure:
            self.profiler.measure()
