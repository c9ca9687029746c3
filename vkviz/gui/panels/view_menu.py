"""“View as”: the type, shape, packing and offset under which a range of a capture is seen."""

from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.gui.control import viewing
from vkviz.gui.control.controller import Controller
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import menu_button, show_with_tip, with_tip
from vkviz.wording import printable
from vkviz_runtime.tensor import DType, Packing
from vkviz_runtime.trace.views import Basis, View

_TAG = "view_as"
_FIELD, _WIDTH, _BESIDE = 180, 290, 32
_BASES = {
    Basis.BYTES: "Nothing tells what these bytes stand for.",
    Basis.GUESS: "This is a guess.",
    Basis.USER: "You chose this. It is remembered for this capture.",
}


class ViewMenu:
    """Each field applies at once, and then shows the view that holds."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        choose = partial(viewing.choose_view, controller)
        number = viewing.whole_number
        with menu_button("View as…", _TAG):
            dpg.add_text(tag=f"{_TAG}.basis", wrap=theme.px(_WIDTH))
            self._add_list("type", list(map(str, reversed(DType))), lambda name, text: choose(name, dtype=text))
            self._add_field("shape", "Such as 12, 2, 8. One size may be -1.", partial(viewing.choose_shape, controller))
            self._add_list("packing", list(map(str, Packing)), self._choose_packing)
            tip = "So many elements along the packed dim lie together, as the 4 of NC4HW4."
            self._add_field("lanes", tip, lambda name, text: choose(name, lanes=number(text)))
            tip = "The bytes of the range before its first element."
            self._add_field("offset", tip, lambda name, text: choose(name, offset=number(text)))
            dpg.add_text(tag=f"{_TAG}.range", color=palette.FAINT, wrap=theme.px(_WIDTH))
            dpg.add_button(label="Forget my choice", tag=f"{_TAG}.forget", callback=self._forget)
        dpg.set_item_callback(_TAG, _open_beside)
        with_tip(_TAG, "A capture holds only bytes. Choose their type, shape, packing and offset.")

    def _add_list(self, label: str, items: list[str], choose: Callable[[str, str], None]) -> None:
        dpg.add_combo(items, label=label, tag=f"{_TAG}.{label}", width=theme.px(_FIELD))
        dpg.set_item_callback(f"{_TAG}.{label}", partial(self._apply, label, choose))

    def _add_field(self, label: str, tip: str, choose: Callable[[str, str], None]) -> None:
        typed = {"width": theme.px(_FIELD), "on_enter": True, "auto_select_all": True}
        dpg.add_input_text(label=label, tag=f"{_TAG}.{label}", callback=partial(self._apply, label, choose), **typed)
        with_tip(f"{_TAG}.{label}", tip)

    def update(self) -> None:
        state = self._controller.state
        view = state.view.seen_as if state.view else None
        show_with_tip(_TAG, view is not None)
        if not (view and state.view and state.snapshot and state.capture):
            dpg.hide_item(f"{_TAG}.menu")
            return
        if not dpg.is_item_shown(f"{_TAG}.menu") or self._controller.worker.is_busy:
            return
        basis, is_chosen = printable(f"{_BASES[view.basis]} {view.reason}"), view.basis is Basis.USER
        dpg.configure_item(f"{_TAG}.basis", default_value=basis, color=palette.DIM if is_chosen else palette.CAUTION)
        for label, text in _spelled(view).items():
            if not dpg.is_item_active(f"{_TAG}.{label}"):
                dpg.set_value(f"{_TAG}.{label}", text)
        for label in ("lanes", "offset"):  # an image has those of its format, and no offset
            show_with_tip(f"{_TAG}.{label}", not view.layout.is_texture)
        raw = state.capture.capture.trace.values[state.view.name]
        place = f"{raw.tensor.nbytes:,} bytes of {raw.resource}" + (f", from {raw.offset:,} on" if raw.offset else "")
        dpg.set_value(f"{_TAG}.range", printable(f"The range is {place}. This view takes {view.nbytes:,}."))
        dpg.configure_item(f"{_TAG}.forget", show=is_chosen)

    def _apply(self, label: str, choose: Callable[[str, str], None]) -> None:
        if view := self._controller.state.view:
            choose(view.name, dpg.get_value(f"{_TAG}.{label}"))

    def _choose_packing(self, name: str, packing: str) -> None:
        lanes = viewing.whole_number(dpg.get_value(f"{_TAG}.lanes"))
        viewing.choose_view(self._controller, name, packing=packing, lanes=lanes)

    def _forget(self) -> None:
        if view := self._controller.state.view:
            viewing.forget_view(self._controller, view.name)


def _open_beside() -> None:
    """To the left, so that the tensor stays in sight as it changes."""
    left, top = dpg.get_item_rect_min(_TAG)
    dpg.configure_item(f"{_TAG}.menu", show=True, pos=(max(left - theme.px(_WIDTH + _BESIDE), 0), top))


def _spelled(view: View) -> dict[str, str]:
    layout = view.layout
    numbers = {"shape": ", ".join(map(str, view.shape)), "lanes": str(layout.block.numel), "offset": str(view.offset)}
    return {"type": str(view.dtype), "packing": str(layout.packing)} | numbers
