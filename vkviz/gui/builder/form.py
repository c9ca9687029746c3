"""A form that is described afresh after each edit. Its widgets stay while they can, and so does the focus."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import add_line, set_line, with_tip
from vkviz_runtime.errors import InputError

_WIDEST_LABEL, _INDENT = 118, 12
_SURE_TO_FIT = 12  # characters; longer text is given whole in a tip


class Field(NamedTuple):
    """Text to type, a choice, or a tick. Without `write` it is a line to read, and without a value a heading."""

    key: str
    label: str
    value: str | bool | None = None
    write: Callable[[Any], object] | None = None  # raises the reason why it refuses a value
    choices: Sequence[str] = ()
    hint: str = ""  # shown while it is empty
    tip: str = ""
    is_required: bool = False
    is_inner: bool = False  # it belongs to the field above
    menu: Mapping[str, Callable[[], object]] = MappingProxyType({})

    @property
    def tag(self) -> str:
        return f"edit.{self.key}"

    @property
    def indent(self) -> int:
        return theme.px(_INDENT) if self.is_inner else 0

    @property
    def is_typed(self) -> bool:
        return bool(self.write) and isinstance(self.value, str) and not self.choices


class Form:
    def __init__(self) -> None:
        self._fields: dict[str, Field] = {}
        self._subject: object = None
        self._outline: object = None
        self._problem = self._old_problem = ""  # now, and before the last field was written
        self._refusals: dict[str, str] = {}
        self._last_written = ""
        self._wanted_focus, self._frames_until_focus = "", 0
        add_line("edit.problem", palette.FAULT)
        dpg.bind_item_theme(dpg.add_group(tag="edit.fields"), theme.DENSE)

    def poll(self) -> None:
        """A field is written when it is left, by Enter, Tab or a click."""
        for field in list(self._fields.values()):
            if field.is_typed and dpg.is_item_deactivated_after_edit(field.tag):
                self._write(field.key)
        self._frames_until_focus -= 1
        if self._frames_until_focus == 0 and self._wanted_focus in self._fields:
            dpg.focus_item(self._fields[self._wanted_focus].tag)

    def finish_typing(self) -> None:
        if key := self._active():
            self._write(key)

    def focus(self, key: str) -> None:
        """Once the field has been drawn."""
        self._wanted_focus, self._frames_until_focus = key, 2

    def forget_refusals(self) -> None:
        self._refusals.clear()

    def show(self, subject: object, fields: Sequence[Field], problem: str) -> None:
        """The subject's `problem` stands under the field that brought it about, or else on top."""
        outline = [
            (each.key, each.label, type(each.value), list(each.choices), each.tip, *each.menu) for each in fields
        ]
        active = self._active()
        self._fields = {each.key: each for each in fields}
        if subject != self._subject:
            self._last_written = ""
        if (subject, outline) != (self._subject, self._outline):
            self._subject, self._outline = subject, outline
            self._build(fields)
            if active:
                self.focus(active)
                active = ""
        blamed = self._last_written if self._last_written in self._fields and problem != self._old_problem else ""
        self._problem = problem
        set_line("edit.problem", "" if blamed else _sentence(problem))
        for each in fields:
            if each.value is not None and each.key not in (active, *self._refusals):
                dpg.set_value(each.tag, each.value)
            if each.is_typed:
                dpg.set_value(f"{each.tag}.whole", each.value)
                dpg.configure_item(f"{each.tag}.tip", show=len(str(each.value)) > _SURE_TO_FIT)
            if each.write:
                reason = self._refusals.get(each.key) or (problem if each.key == blamed else "")
                set_line(f"{each.tag}.reason", _sentence(reason))

    def _active(self) -> str:
        return next((key for key, each in self._fields.items() if each.is_typed and dpg.is_item_active(each.tag)), "")

    def _build(self, fields: Sequence[Field]) -> None:
        dpg.delete_item("edit.fields", children_only=True)
        labels = (_label(each) for each in fields if each.write)
        widest = max((dpg.get_text_size(label)[0] for label in labels), default=0) + theme.px(_INDENT + 8)
        with dpg.group(parent="edit.fields"):
            for each in fields:
                if each.value is None:
                    dpg.add_separator()
                    dpg.add_text(each.label, color=palette.FAINT)
                elif not each.write:
                    dpg.add_text(tag=each.tag, color=palette.DIM, wrap=0, indent=each.indent)
                else:
                    self._add_row(each, min(widest, theme.px(_WIDEST_LABEL)))

    def _add_row(self, field: Field, label_width: float) -> None:
        write = partial(self._write, field.key)
        with dpg.group(horizontal=True, xoffset=label_width):
            with dpg.group():
                colour = palette.TEXT if field.is_required else palette.DIM
                label = dpg.add_text(_label(field), color=colour, indent=field.indent)
                if field.tip:
                    with_tip(label, field.tip)
            with dpg.group(horizontal=True, horizontal_spacing=2):
                if isinstance(field.value, bool):
                    dpg.add_checkbox(tag=field.tag, callback=write)
                elif field.choices:
                    dpg.add_combo(list(field.choices), tag=field.tag, width=-1, callback=write)
                else:
                    width = theme.px(-26) if field.menu else -1
                    dpg.add_input_text(tag=field.tag, hint=field.hint, width=width, auto_select_all=True)
                    with dpg.tooltip(field.tag, delay=0.4, tag=f"{field.tag}.tip"):
                        dpg.add_text(tag=f"{field.tag}.whole", wrap=theme.px(360))
                if field.menu:
                    pick = partial(self._pick, field.key)
                    dpg.add_combo(list(field.menu), tag=f"{field.tag}.menu", no_preview=True, callback=pick)
        add_line(f"{field.tag}.reason", palette.FAULT)

    def _write(self, key: str) -> None:
        if (field := self._fields.get(key)) and field.write:
            value = dpg.get_value(field.tag)
            value = value.strip() if field.is_typed else value
            self._attempt(field, partial(field.write, value) if value != field.value else lambda: None)

    def _pick(self, key: str) -> None:
        if field := self._fields.get(key):
            action = field.menu[dpg.get_value(f"{field.tag}.menu")]
            dpg.set_value(f"{field.tag}.menu", "")  # or the same entry could not be chosen twice
            self._attempt(field, action)

    def _attempt(self, field: Field, action: Callable[[], object]) -> None:
        try:
            action()
        except InputError as error:
            self._refusals[field.key] = str(error)
            if not field.is_typed:
                dpg.set_value(field.tag, field.value)
        else:
            self._refusals.pop(field.key, None)
            self._last_written, self._old_problem = field.key, self._problem
        set_line(f"{field.tag}.reason", _sentence(self._refusals.get(field.key, "")))


def _label(field: Field) -> str:
    return f"{field.label} *" if field.is_required else field.label


def _sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:]}.".replace("`", "")
