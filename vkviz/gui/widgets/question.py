"""A dialog that asks the user to choose."""

from collections.abc import Callable, Mapping
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import centred, dialog

_WIDTH, _BUTTON = 440, 100
_FRAMES_TO_CLOSE = 2  # another dialog cannot open until this one has gone


class Question:
    def __init__(self) -> None:
        self._answers: Mapping[str, Callable[[], object]] = {}
        self._escape = self._answer = ""
        self._frames = 0  # since it was asked, or answered
        with dialog("question", modal=True, no_close=True, no_move=True):
            dpg.add_text(tag="question.text", wrap=theme.px(_WIDTH))
            dpg.add_spacer(width=theme.px(_WIDTH), height=2)
            dpg.add_group(tag="question.answers", horizontal=True)

    @property
    def is_open(self) -> bool:
        return bool(self._answers)

    @property
    def is_changing(self) -> bool:
        """It is about to appear, or to carry out its answer."""
        return self.is_open and not dpg.is_item_shown("question")

    def ask(self, title: str, text: str, answers: Mapping[str, Callable[[], object]], escape: str = "") -> None:
        """Enter gives the first answer. Escape gives `escape`, or else the last."""
        self._answers, self._escape, self._answer, self._frames = answers, escape or list(answers)[-1], "", 0
        dpg.set_value("question.text", text)
        dpg.delete_item("question.answers", children_only=True)
        dpg.configure_item("question.answers", indent=theme.px(_WIDTH + 8 - len(answers) * (_BUTTON + 8)))
        for number, label in enumerate(answers):
            tag, choose = f"question.{label.lower()}", partial(self._choose, label)
            dpg.add_button(label=label, tag=tag, width=theme.px(_BUTTON), parent="question.answers", callback=choose)
            dpg.bind_item_theme(tag, 0 if number else theme.ACCENTED)
        dpg.configure_item("question", label=title, pos=centred(_WIDTH, 100))

    def update(self) -> None:
        if not self._answers:
            return
        self._frames += 1
        if self._frames <= _FRAMES_TO_CLOSE:
            return
        if self._answer:
            action, self._answers = self._answers[self._answer], {}
            action()
        elif not dpg.is_item_shown("question"):
            dpg.show_item("question")
        elif dpg.is_key_pressed(dpg.mvKey_Return):
            self._choose(next(iter(self._answers)))
        elif dpg.is_key_pressed(dpg.mvKey_Escape):
            self._choose(self._escape)

    def _choose(self, label: str) -> None:
        self._answer, self._frames = label, 0
        dpg.hide_item("question")
