"""The selected dispatch's shader: its source, its values and its work groups one at a time."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.debugging import DebuggerActions
from vkviz.gui.control.describing import ON_THE_HOST, PREDICTED, predicted_dispatches
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz.gui.control.state import Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.views.group_stepper import GroupStepper
from vkviz.gui.views.seat import Seat
from vkviz.gui.views.shader_values import ShaderValues
from vkviz.gui.views.source_editor import SourceEditor
from vkviz.gui.widgets.controls import Pages, Switch, add_line, set_line, show_with_tip, with_tip
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz.gui.widgets.flow import Flow
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Node
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.spirv.lines import listing_of
from vkviz_runtime.trace.commands import Dispatch, Shader

_MODES = {
    "Source": "The text that was compiled.",
    "Values": "Its bindings, constants and parameters, by name.",
    "Step": "Run one work group at a time, and see what WATCH(x) sees.",
}
_SUFFIXES = (".comp", ".glsl", ".spv")


class ShaderTab:
    def __init__(self, controller: Controller, picker: FilePicker, seat: Seat) -> None:
        self._tag, self._seat = seat.tag("shader"), seat
        self._state, self._picker = controller.state, picker
        self._actions, self._debugger = ShaderActions(controller), DebuggerActions(controller)
        self._pages = Pages()
        self._listed = Computed[Shader](controller.sheet_worker, "Decompiling")
        self._controls, self._heading = Flow(), Flow()
        with self._controls.filling():
            self._mode = Switch(self._tag, _MODES)
            self._add_button("debug", "Debug", "Step through its first work group, line by line.", self._debug)
            self._add_button(
                "copy", "Edit a copy…", "Write a shader for this node to a file, and run that.", self._ask_for_copy
            )
            self._add_button(
                "open", "Use a file…", "Run your GLSL or SPIR-V in place of this node's.", self._ask_for_file
            )
        with self._heading.filling():
            with dpg.group(horizontal=True, horizontal_spacing=2, tag=f"{self._tag}.own"):
                self._add_button("save", "Save", "Write the file, compile it and run it (Ctrl+Enter).", self._save)
                self._add_button("time", "Time", "Time it beside the built-in kernel.", self._time)
                self._add_button(
                    "revert", "Built-in", "Go back to the shader that was there. The file stays.", self._revert
                )
            dpg.add_text(tag=f"{self._tag}.title")
        add_line(f"{self._tag}.notice")
        add_line(f"{self._tag}.error", palette.FAULT)
        with self._pages.add("Source"):
            self._editor = SourceEditor(controller.state, seat, self._save)
        with self._pages.add("Values"):
            self._values = ShaderValues(controller, seat)
        with self._pages.add("Step"):
            self.stepper = GroupStepper(controller, seat)

    def _add_button(self, name: str, label: str, tip: str, action: Callable[[], None]) -> None:
        with_tip(dpg.add_button(label=label, tag=f"{self._tag}.{name}", callback=action), tip)

    def update(self) -> None:
        snapshot, index = self._state.snapshot, self._state.selection.command
        if snapshot and (snapshot.is_foreign or snapshot.unplanned_shader(self._node_name)):
            index = None
        dispatch = None if index is None else self._state.selected_dispatch
        path = self._path()
        self._show_header(dispatch, path)
        mode = self._mode.chosen if dispatch else "Source" if path else ""
        if not self._pages.show(mode):
            return
        if mode == "Source":
            self._editor.show(path, self._with_source(dispatch.shader) if dispatch else None)
        elif snapshot and dispatch and index is not None:
            (self._values if mode == "Values" else self.stepper).show(snapshot, index)

    def _with_source(self, shader: Shader) -> Shader | None:
        """If it is only SPIR-V, the text that it embeds, or else one that is decompiled."""
        return shader if shader.source else self._listed.follow(shader, partial(_as_listed, shader))

    def _show_header(self, dispatch: Dispatch | None, path: Path | None) -> None:
        state, node = self._state, self._state.selected_node
        shader = dispatch and (self._with_source(dispatch.shader) or dispatch.shader)
        title = shader.file_name if shader else ""
        if path:
            title = f"{path.name} •" if path in state.unsaved_shaders else path.name
        dpg.set_value(f"{self._tag}.title", title)
        set_line(f"{self._tag}.notice", _notice(state.snapshot, node, has_shader=bool(title)) if state.snapshot else "")
        # Only another file or device hides a button, so none moves as the selection or the shader changes.
        can_replace = bool(state.snapshot and (state.model or state.capture) and not state.snapshot.is_recorded)
        is_foreign = bool(state.snapshot and state.snapshot.is_foreign)
        dpg.configure_item(self._controls.group, show=self._seat.shows_controls and not is_foreign)
        dpg.configure_item(self._heading.group, show=bool(title))
        dpg.configure_item(f"{self._tag}.own", show=bool(path) and self._seat.shows_controls)
        self._mode.enable(dispatch is not None)
        dpg.configure_item(f"{self._tag}.debug", enabled=dispatch is not None)
        for name in ("copy", "open"):
            show_with_tip(f"{self._tag}.{name}", can_replace)
        dpg.set_item_label(f"{self._tag}.revert", "Original" if state.capture else "Built-in")
        show_with_tip(f"{self._tag}.time", not state.capture)
        node = node if dispatch or not state.capture else None
        enabled = {"copy": node and not path, "open": node, "save": path in state.unsaved_shaders}
        for name, is_enabled in (enabled | {"time": dispatch and dispatch.is_users and can_replace}).items():
            dpg.configure_item(f"{self._tag}.{name}", enabled=bool(is_enabled))
        for row in (self._controls, self._heading):
            row.fit(self._seat.window)
        error = state.compile_error if path else None
        stays = " The last good shader stays." if dispatch and dispatch.is_users else ""
        set_line(f"{self._tag}.error", f"{error.file.name}, line {error.line}: {error.reason}.{stays}" if error else "")

    @property
    def _node_name(self) -> str:
        return self._state.selection.node or ""

    def _path(self) -> Path | None:
        if (awaited := self._state.awaited_shader) and awaited.node == self._node_name:
            return awaited.shader.path
        return self._state.snapshot.users_shader(self._node_name) if self._state.snapshot else None

    def _save(self) -> None:
        if path := self._path():
            self._actions.save(path)

    def _debug(self) -> None:
        if (index := self._state.selection.command) is not None:
            self._debugger.open_dispatch(index)

    def _time(self) -> None:
        self._actions.time(self._node_name)

    def _revert(self) -> None:
        self._actions.use(self._node_name, None)

    def _ask_for_copy(self) -> None:
        name = re.sub(r"\W+", "_", self._node_name).strip("_") or "shader"
        accept, hint = (
            partial(self._actions.edit_a_copy, self._node_name),
            "Edit it here or in any editor; a save runs it.",
        )
        self._picker.ask(Request("Edit a copy", _SUFFIXES, accept, hint, f"{name}.comp"))

    def _ask_for_file(self) -> None:
        hint = "In set 0, the node's results and then its inputs take bindings 0, 1, ..."
        if self._state.capture:
            hint = "It gets the program's bindings, constants and groups, at each dispatch of this shader."
        self._picker.ask(Request("Use a shader", _SUFFIXES, partial(self._actions.use, self._node_name), hint))


def _as_listed(shader: Shader) -> Shader:
    listing = listing_of(shader)
    return shader._replace(name=listing.main_file, source=listing.main_text)


def _notice(snapshot: Snapshot, node: Node | None, *, has_shader: bool) -> str:
    if snapshot.is_foreign:
        ran = f"{snapshot.device_name} ran its own shaders, whose source and values vkviz does not see."
        advice = "To see or replace vkviz's shaders, choose a Vulkan device in the top bar."
        return "\n\n".join([ran, _prediction(snapshot, node), advice] if node else [ran, advice])
    if node and node.name in snapshot.outline.host_nodes:
        return ON_THE_HOST
    if has_shader:
        return (
            "It is planned, and has not run: the reference uses NumPy." if snapshot.kernels is Kernels.REFERENCE else ""
        )
    return f"{node.name} runs no shader of its own." if node else "Select a node or a dispatch to see its shader."


def _prediction(snapshot: Snapshot, node: Node) -> str:
    try:
        shaders = dict.fromkeys(each.shader for each in predicted_dispatches(snapshot, node.name))
    except InputError as reason:
        return f"{PREDICTED}: {reason}."
    return f"{PREDICTED}: {node.name} uses its {' and '.join(shaders)} shader."
