"""The menu that a right-click on the graph opens."""

from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.drawing.blocks import NodeBlock
from vkviz.drawing.structure import Box
from vkviz.gui.builder.editor import Editor
from vkviz.gui.control import stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.folding import Folding
from vkviz.gui.widgets import theme

Group = dict[str, Callable[[], object]]  # of entries, by their labels

_TAG = "graph.menu"
_WIDTH, _ENTRY_HEIGHT = 220, 26


class GraphMenu:
    def __init__(self, controller: Controller, editor: Editor, folding: Folding, fit: Callable[[], None]) -> None:
        self._controller, self._editor, self._folding, self._fit = controller, editor, folding, fit
        self.on_tensor: Group = {}  # what other panels offer for the selected box
        dpg.add_window(tag=_TAG, popup=True, show=False, autosize=True, min_size=(1, 1), no_saved_settings=True)

    def close(self) -> None:
        dpg.hide_item(_TAG)

    def open(self, box: Box | None, around: NodeBlock | None) -> None:
        """For a box, which is selected, or else for the place. `around` is the innermost frame there."""
        folding = self._folding
        blocks: Group = {}
        if box and box.block:
            blocks["Unfold"] = partial(folding.unfold, box.block)
            blocks["Unfold all within it"] = partial(folding.unfold, box.block, wholly=True)
        if around:
            blocks[f"Fold {around.title}"] = partial(folding.fold, around)
        whole: Group = {"Fit the graph": self._fit}
        whole |= {"Fold all": partial(folding.fold_all, True), "Unfold all": partial(folding.fold_all, False)}
        groups = [self._running(box), blocks, self.on_tensor, _copying(box)] if box else [blocks, whole]
        self._show(box.title if box else "", [group for group in (*groups, self._editing(box)) if group])

    def _running(self, box: Box) -> Group:
        if not box.nodes:
            return {}
        state, first = self._controller.state, box.nodes[0].name
        label = "Clear the breakpoint" if first in state.breakpoints else "Set a breakpoint"
        run = partial(stepping.run_to, self._controller, box.nodes[-1].name)
        return {"Run to here": run, label: partial(state.toggle_breakpoint, first)}

    def _editing(self, box: Box | None) -> Group:
        editor = self._editor
        if editor.is_locked:
            return {"Edit the model": editor.unlock}
        return (
            {"Mark or unmark as an output": editor.toggle_output, "Delete": editor.delete}
            if box and editor.can_edit
            else {}
        )

    def _show(self, title: str, groups: list[Group]) -> None:
        dpg.delete_item(_TAG, children_only=True)
        dpg.add_text(title, color=palette.FAINT, parent=_TAG, show=bool(title))
        for number, group in enumerate(groups):
            dpg.add_separator(parent=_TAG, show=bool(number or title))
            for label, action in group.items():
                tag, choose = f"{_TAG} {label}", partial(self._choose, action)
                dpg.add_selectable(label=label.replace("##", "#"), tag=tag, parent=_TAG, callback=choose)
        size = theme.px(_WIDTH), theme.px(_ENTRY_HEIGHT * (1 + sum(map(len, groups))))
        room = dpg.get_viewport_client_width() - size[0], dpg.get_viewport_client_height() - size[1]
        dpg.configure_item(_TAG, show=True, pos=list(map(min, dpg.get_mouse_pos(local=False), room)))

    def _choose(self, action: Callable[[], object]) -> None:
        self.close()
        action()


def _copying(box: Box) -> Group:
    texts = {"name": box.name}
    if box.block:
        texts = {"module's path": box.block.path}
    elif box.nodes:
        texts |= {"module's path": box.nodes[0].module, "source line": box.nodes[0].source_line}
    return {f"Copy its {what}": partial(dpg.set_clipboard_text, text) for what, text in texts.items() if text}
