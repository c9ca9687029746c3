"""The bar along the top: files, stepping, and what to run on."""

import time
from collections.abc import Callable, Iterable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.session import Session
from vkviz.drawing import palette
from vkviz.formats.editing import EMPTY
from vkviz.formats.pte import is_pte
from vkviz.gui.control import opening, stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import Snapshot
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import show_with_tip, with_tip
from vkviz.wording import printable
from vkviz_runtime.plan.plan import Precision
from vkviz_runtime.tensor import Packing, Storage
from vkviz_runtime.trace.executor import INTERPRETER

_AS_IN_FILE = "as in the file"
_BEST_DEVICE, _ANY_NAME, _OWN_RUNNER = "this machine", "", "your runner…"
_OVERRIDES = {"precision": Precision, "storage": Storage, "packing": Packing}
_ARROW, _PADDING, _GAP = 23, 16, 8
_ROOM_FOR_STATUS = 128
_LABELS = {  # in full, and in a narrow window
    "restart": ("↺", "↺"),
    "back": ("◀ Back", "◀"),
    "step": ("Step ▶", "▶"),
    "run": ("Run ▶▶", "▶▶"),
    "next_call": ("Next call", "Call"),
    "find": ("Find first fault", "Fault"),
}
_SECONDS_BEFORE_BUSY = 0.15  # so that quick steps do not flicker


class Toolbar:
    def __init__(
        self,
        controller: Controller,
        add_menus: Callable[[], None],
        find_fault: Callable[[], None],
        ask_for_runner: Callable[[], None],
    ) -> None:
        self._controller, self._find_fault, self._ask_for_runner = controller, find_fault, ask_for_runner
        self._shown: Snapshot | None = None
        self._listed = EMPTY  # the graph whose methods are in the menu
        self._idle_at = time.monotonic()
        self._title = ""
        with dpg.viewport_menu_bar():
            add_menus()
            dpg.add_menu(label="Method", tag="toolbar.methods", show=False)
            with dpg.group(horizontal=True, tag="toolbar.controls", show=False):
                self._add_controls()
            with_tip(dpg.add_button(label="✕", tag="toolbar.cancel", callback=controller.cancel), "Cancel (Escape)")
            dpg.add_text(tag="toolbar.status", color=palette.DIM)

    def _add_controls(self) -> None:
        controller = self._controller
        move = partial(partial, stepping.move, controller)
        buttons = {
            "restart": ("Back to the start (Shift+F5)", move(Session.reset)),
            "back": ("Undo one command (Shift+F10)", move(stepping.back)),
            "step": ("Run one command (F10)", move(stepping.forward)),
            "run": ("Run to the next breakpoint or the end (F5)", partial(stepping.run, controller)),
            "next_call": (
                "Start the next call, from this one's state",
                partial(stepping.next_call, controller),
            ),
            "find": ("Run to the end, and judge each node or dispatch (F8)", self._find_fault),
        }
        dpg.add_spacer(width=8)
        for name, (tip, action) in buttons.items():
            with_tip(dpg.add_button(tag=f"toolbar.{name}", callback=action), tip)
        dpg.bind_item_theme("toolbar.run", theme.ACCENTED)
        dpg.add_spacer(width=8)
        dpg.add_combo(tag="toolbar.device", callback=self._choose_device)
        with dpg.tooltip("toolbar.device", delay=0.4):
            dpg.add_text(tag="toolbar.device.tip")
        for name, choices in _OVERRIDES.items():
            configure = partial(self._configure, name)
            dpg.add_combo([_AS_IN_FILE, *map(str, choices)], tag=f"toolbar.{name}", callback=configure)

    def update(self) -> None:
        snapshot = self._controller.state.snapshot
        if not (worker := next((each for each in self._controller.workers if each.is_busy), None)):
            self._idle_at = time.monotonic()
        may_cancel = False
        if worker and time.monotonic() - self._idle_at > _SECONDS_BEFORE_BUSY:
            share = worker.progress.share
            may_cancel = share is not None or bool(self._controller.holder.in_users_shader)
            text = f"{worker.activity}…" if share is None else f"{worker.activity} {share:.0%}"
            dpg.configure_item("toolbar.status", default_value=printable(text), color=palette.NEXT)
        else:
            dpg.configure_item("toolbar.status", default_value=_place(snapshot) if snapshot else "", color=palette.DIM)
        state = self._controller.state
        if (
            snapshot
            and (title := f"{'*' if state.has_unsaved_work else ''}{state.document.title} - vkviz") != self._title
        ):
            self._title = title
            dpg.set_viewport_title(title)
        show_with_tip("toolbar.cancel", may_cancel)
        if snapshot and snapshot is not self._shown:
            self._show(snapshot)
        if snapshot and dpg.get_frame_count() > 1:  # text has no size before the first frame
            self._fit(snapshot)

    def _fit(self, snapshot: Snapshot) -> None:
        """The lists lose their arrows, then the buttons their words, and only then the device a part of its name."""
        device = printable(_source(snapshot))
        lists = {  # each is as wide as its longest choice, so that choosing moves nothing
            name: max([name, *map(str, choices)], key=_width)
            for name, choices in _OVERRIDES.items()
            if dpg.is_item_shown(f"toolbar.{name}")
        }
        lists["device"] = device
        labels = [pair for name, pair in _LABELS.items() if dpg.is_item_shown(f"toolbar.{name}")]
        room = dpg.get_viewport_client_width() - dpg.get_item_rect_min("toolbar.restart")[0]
        room -= theme.px(_ROOM_FOR_STATUS) + _row_width(lists.values())
        in_full, in_short = map(_row_width, zip(*labels, strict=True))
        has_arrows = room >= in_full + theme.px(_ARROW) * len(lists)
        for name, (full, short) in _LABELS.items():
            dpg.set_item_label(f"toolbar.{name}", full if room >= in_full else short)
        if room < in_short:
            share = 1 - (in_short - room) / _width(device)
            lists["device"] = palette.shortened(device, max(len(device) * share - 1, 8))
        dpg.set_value("toolbar.device", lists["device"])
        for name, text in lists.items():
            width = _width(text) + theme.px(_PADDING + (_ARROW if has_arrows else 0))
            dpg.configure_item(f"toolbar.{name}", width=width, no_arrow_button=not has_arrows)

    def _show(self, snapshot: Snapshot) -> None:
        model = snapshot.model
        graph = model.graph if model else EMPTY
        if graph is not self._listed:
            self._listed = graph
            dpg.configure_item("toolbar.methods", show=len(graph.methods) > 1)
            dpg.delete_item("toolbar.methods", children_only=True)
            for method in graph.methods:
                reopen = partial(opening.open_file, self._controller, str(graph.path), method)
                label = f"{method}  ✓" if method == graph.method else method
                dpg.add_menu_item(label=label, parent="toolbar.methods", callback=reopen)
        self._shown = snapshot
        dpg.show_item("toolbar.controls")
        for name in ("restart", "back"):
            dpg.configure_item(f"toolbar.{name}", enabled=snapshot.cursor > snapshot.steps.start)
        dpg.configure_item("toolbar.step", enabled=snapshot.cursor in snapshot.steps)
        show_with_tip("toolbar.next_call", snapshot.linked_call[1] > 1 if snapshot.linked_call else bool(graph.states))
        devices = [*(self._controller.state.devices or [_BEST_DEVICE]), INTERPRETER]
        if model:
            devices += ["reference", _OWN_RUNNER] if is_pte(graph) else ["reference"]
        dpg.configure_item("toolbar.device", items=devices)
        dpg.set_value("toolbar.device.tip", printable(snapshot.device))
        can_override = model is not None and not snapshot.is_recorded
        for name in _OVERRIDES:
            chosen = model and getattr(model.options, name)
            dpg.configure_item(f"toolbar.{name}", default_value=str(chosen or name), show=can_override)
            dpg.bind_item_theme(f"toolbar.{name}", theme.OVERRIDING if chosen else 0)

    def _choose_device(self) -> None:
        name, self._shown = dpg.get_value("toolbar.device"), None
        if name == _OWN_RUNNER:
            self._ask_for_runner()
        else:
            opening.choose_device(self._controller, _ANY_NAME if name == _BEST_DEVICE else name)

    def _configure(self, name: str) -> None:
        chosen = dpg.get_value(f"toolbar.{name}")
        self._controller.configure(**{name: None if chosen == _AS_IN_FILE else chosen})


def _source(snapshot: Snapshot) -> str:
    if (call := snapshot.linked_call) and call[1] > 1:
        return f"call {call[0]} of {call[1]}, on {snapshot.device_name}"
    return f"from {snapshot.device_name}" if snapshot.is_recorded else snapshot.device_name


def _width(text: str) -> int:
    return int(dpg.get_text_size(text)[0])


def _row_width(labels: Iterable[str]) -> int:
    return sum(_width(label) + theme.px(_PADDING + _GAP) for label in labels)


def _place(snapshot: Snapshot) -> str:
    """In the numbers of the dispatch list, which count the uploads."""
    if not snapshot.next_node:
        return "stopped short" if snapshot.model and snapshot.model.plan.problems else "at the end"
    if snapshot.is_foreign:
        return f"next: {snapshot.stepped_nodes.index(snapshot.next_node) + 1} of {len(snapshot.stepped_nodes)}"
    return f"next: {snapshot.cursor} of {snapshot.steps[-1]}"
