"""The conditions on which a run stops."""

import math
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.breakpoints import Condition, OnDivergence, OnNan, OnOperator, OnOverflow, OutOfRange
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.widgets import theme

_SWITCHES: dict[str, Condition] = {
    "At the first NaN": OnNan(),
    "At the first overflow": OnOverflow(),
    "At the first wrong node": OnDivergence(),
}


class BreakMenu:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._shown: object = None
        self._has_range = False  # the fields have made a condition, and are emptied when it is taken away

    def add(self) -> None:
        with dpg.menu(label="Break", tag="menu Break"):
            toggle = self._controller.state.toggle_breakpoint
            dpg.add_menu_item(label="Before this node", tag="menu Before this node", shortcut="F9", callback=toggle)
            dpg.add_menu_item(tag="menu Before this operator", check=True, callback=self._toggle_operator)
            for label, condition in _SWITCHES.items():
                toggle = partial(self._toggle, condition)
                dpg.add_menu_item(label=label, tag=f"menu {label}", check=True, callback=toggle)
            dpg.add_menu_item(label="Clear all", tag="menu Clear all", callback=self._clear)
            dpg.add_separator()
            dpg.add_text("At a value outside", color=palette.DIM)
            with dpg.group(horizontal=True):
                for tag, hint in (("break.low", "lowest"), ("break.high", "highest")):
                    dpg.add_input_text(tag=tag, hint=hint, width=theme.px(70), scientific=True, callback=self._limit)
                dpg.add_input_text(tag="break.tensors", hint="in: *", width=theme.px(100), callback=self._limit)

    def update(self) -> None:
        state, operator = self._controller.state, self._operator()
        can_judge = state.capture is not None or not state.is_bare_trace
        if self._shown == (state.breakpoints, operator, can_judge):
            return
        self._shown = state.breakpoints, operator, can_judge
        if self._has_range and not any(isinstance(each, OutOfRange) for each in state.breakpoints):
            self._has_range = False
            for tag in ("break.low", "break.high", "break.tensors"):
                dpg.set_value(tag, "")
        label = f"Before each {palette.shortened(operator.op, 32) if operator else 'node of this operator'}"
        dpg.configure_item("menu Before this operator", label=label, enabled=operator is not None)
        dpg.configure_item("menu At the first wrong node", enabled=can_judge)
        dpg.configure_item("menu Clear all", enabled=bool(state.breakpoints))
        dpg.set_value("menu Before this operator", operator in state.breakpoints)
        for label, condition in _SWITCHES.items():
            dpg.set_value(f"menu {label}", condition in state.breakpoints)

    def _operator(self) -> OnOperator | None:
        return OnOperator(node.op) if (node := self._controller.state.selected_node) else None

    def _toggle(self, condition: Condition) -> None:
        self._controller.state.breakpoints ^= {condition}

    def _toggle_operator(self) -> None:
        if operator := self._operator():
            self._toggle(operator)

    def _clear(self) -> None:
        self._controller.state.breakpoints = frozenset()

    def _limit(self) -> None:
        state, low, high = self._controller.state, _number("break.low", -math.inf), _number("break.high", math.inf)
        state.breakpoints -= {each for each in state.breakpoints if isinstance(each, OutOfRange)}
        self._has_range = math.isfinite(low) or math.isfinite(high)
        if self._has_range:
            state.breakpoints |= {OutOfRange(low, high, dpg.get_value("break.tensors").strip() or "*")}


def _number(tag: str, default: float) -> float:
    """What is half typed, such as a minus sign, is no bound yet."""
    try:
        return float(dpg.get_value(tag))
    except ValueError:
        return default
