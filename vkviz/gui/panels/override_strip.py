"""A row of buttons below the graph, one for each override. A click ends it."""

from dataclasses import replace
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.session import Session
from vkviz.drawing import palette
from vkviz.gui.control import opening
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.overrides import Override, active_overrides
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz.gui.control.state import ModelSnapshot
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import with_tip
from vkviz.wording import printable

_TITLE = "Overrides"
_LONGEST_LABEL = 36
_MARGIN, _AROUND_A_LABEL, _ROW = 8, 20, 26
_TIP = "It holds until you open another file. A click ends it."


class OverrideStrip:
    def __init__(self, controller: Controller, window: str) -> None:
        self._controller, self._window = controller, window
        self._shown: object = None
        self.height = 0  # which the graph leaves it
        dpg.bind_item_theme(dpg.add_group(tag="overrides", show=False), theme.DENSE)

    def update(self) -> None:
        width, height = dpg.get_item_rect_size(self._window)
        self._list(active_overrides(self._controller.state), width - theme.px(_MARGIN))
        rows = dpg.get_item_children("overrides", 1) if dpg.is_item_shown("overrides") else []
        self.height = _ROW * len(rows)
        for number, row in enumerate(rows):
            dpg.set_item_pos(row, [theme.px(_MARGIN), height - theme.px(self.height - _ROW * number)])

    def _list(self, active: dict[Override, str], width: float) -> None:
        if self._shown == (active, width) or dpg.get_frame_count() <= 1:  # text has no size before the first frame
            return
        self._shown = active, width
        dpg.configure_item("overrides", show=bool(active))
        dpg.delete_item("overrides", children_only=True)
        row = dpg.add_group(horizontal=True, parent="overrides")
        dpg.add_button(label=_TITLE, enabled=False, parent=row)  # unlike a text, it lines up with the others
        taken = _room_for(_TITLE)
        for override, words in active.items():
            label = f"{palette.shortened(printable(words), _LONGEST_LABEL).replace('##', '#')}  ×"
            if taken + _room_for(label) > width - theme.px(_MARGIN):
                row, taken = dpg.add_group(horizontal=True, parent="overrides"), 0
            taken += _room_for(label)
            tag = f"overrides.{override}"
            dpg.add_button(label=label, tag=tag, parent=row, callback=partial(self._end, override))
            dpg.bind_item_theme(tag, theme.OVERRIDING)
            with_tip(tag, _TIP)

    def _end(self, override: Override) -> None:
        controller, document = self._controller, self._controller.state.document
        match override:
            case Override.COMPARISON:
                controller.end_comparison()
            case Override.INPUTS:
                opening.restart(controller, keeps_inputs=False)
            case Override.SEED:
                opening.restart(controller, seed=0)
            case Override.EDITS:
                controller.act("Editing", Session.undo_edits)
            case Override.FLOAT32:
                controller.act("Planning", lambda session: session.keep_in_float32(()))
            case Override.SHADERS if opened := controller.state.capture:
                controller.act("Compiling", partial(_with_own_shaders, list(opened.shader_files)))
            case Override.SHADERS:
                for node in document.added_shaders:
                    ShaderActions(controller).use(node, document.filed_shader(node))
            case Override.LAYOUTS | Override.LOCAL_SIZES:
                controller.act("Planning", partial(self._replan_without, override))
            case _:
                controller.configure(**{override.value: None})

    def _replan_without(self, override: Override, session: Session) -> None:
        holder = self._controller.holder
        kept = replace(ModelSnapshot.of(session, 0).experiment, inputs={}, sizes={}, edits={})
        holder.configure()  # which ends both kinds
        (replace(kept, layouts={}) if override is Override.LAYOUTS else replace(kept, local_sizes={})).repeat(session)


def _with_own_shaders(nodes: list[str], session: Session) -> None:
    for op in {node.op for node in session.nodes if node.name in nodes}:
        session.set_shader(op, None)


def _room_for(label: str) -> float:
    return float(dpg.get_text_size(label)[0] + theme.px(_AROUND_A_LABEL))
