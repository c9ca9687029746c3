"""A tensor's values, or their difference from another Run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz import wording
from vkviz.debug.agreement import is_same
from vkviz.debug.compare.baselines import Baseline
from vkviz.debug.quantisation.codes import Codes
from vkviz.debug.session import Session
from vkviz.drawing import palette
from vkviz.formats.containers import write_npy
from vkviz.formats.saving import replacing
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.second_replay import SecondReplay
from vkviz.gui.control.state import Elements, TensorView
from vkviz.gui.control.worker import Computed
from vkviz.gui.sheets import landmarks
from vkviz.gui.sheets.codes import summary
from vkviz.gui.sheets.colours import ColourScale
from vkviz.gui.sheets.sheet import Sheet
from vkviz.gui.sheets.spread import Reach, Spread
from vkviz.gui.sheets.values import Cut, ImageSheet, ValueSheet
from vkviz.gui.views import histogram, trail
from vkviz.gui.views.edit_menu import EditMenu
from vkviz.gui.views.seat import Seat
from vkviz.gui.views.sheet_canvas import SheetCanvas
from vkviz.gui.views.slicing import Slicing
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import Switch, add_line, menu_button, set_line, show_with_tip, with_tip
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz.gui.widgets.flow import Flow
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health

_MODES = {
    "Slice": "One slice as a heat map. The wheel zooms down to numbers, and a double-click fits.",
    "Grid": "Every slice side by side, such as all channels.",
    "Values": "One slice as a table. The wheel scrolls, and with Shift sideways.",
    "RGB": "Three channels as a colour image.",
}
_LANDMARKS = {
    "highest": ("The maximum", landmarks.highest),
    "lowest": ("The minimum", landmarks.lowest),
    "odd": ("The first NaN or overflow", landmarks.first_odd),
}
_MARGIN = 8


class _Decoded(NamedTuple):
    view: TensorView
    summary: str


class _Counted(NamedTuple):
    of: object
    spread: Spread


class TensorTab:
    def __init__(
        self,
        controller: Controller,
        picker: FilePicker,
        seat: Seat,
        edits: EditMenu | None = None,
        answers: trail.Trail | None = None,
    ) -> None:
        tag, window = seat.tag("tensor"), seat.window
        self._tag, self._controller, self._picker, self._seat = tag, controller, picker, seat
        self._edits, self._trail = edits, answers
        self._view: TensorView | None = None
        self._followed: Elements | None = None
        self._ranged: object = None  # what a dragged range is for
        self._slicing, self._cut = Slicing(tag), Cut.whole(())
        self._difference = Computed[TensorView](controller.worker, "Comparing")
        self._decoded = Computed[_Decoded](controller.sheet_worker, "Decoding")
        self._spread = Computed[_Counted](controller.sheet_worker, "Counting")
        self._sheet = Computed[Sheet](controller.sheet_worker, "Drawing")
        with dpg.group(tag=f"{tag}.controls") as controls:
            self._add_controls()
        dpg.bind_item_theme(controls, theme.DENSE)
        add_line(f"{tag}.quantisation")
        self.slice = SheetCanvas(f"{tag}.canvas", window, controller.state)
        with dpg.group(horizontal=True):
            self._histogram = histogram.Histogram(f"{tag}.histogram", window, self._range)
            if answers:
                answers.add_buttons()
        if answers:
            answers.add_list()

    def _add_controls(self) -> None:
        tag = self._tag
        self._buttons = Flow()
        with self._buttons.filling():
            self._mode = Switch(tag, _MODES, self._change_mode)
            with dpg.group(horizontal=True, horizontal_spacing=2):
                self._range = histogram.RangeMenu(tag)
                self._add_jumps()
                self._slicing.add_menu()
                with menu_button("Export", f"{tag}.export"):
                    for part in ("tensor", "slice"):
                        export = partial(self._export, part)
                        dpg.add_selectable(label=f"The {part}…", tag=f"{tag}.export.{part}", callback=export)
                if self._edits:
                    self._edits.add()
        with dpg.group(horizontal=True):
            with dpg.group(horizontal=True, tag=f"{tag}.boxes"):
                with_tip(dpg.add_checkbox(tag=f"{tag}.difference"), "The Compare menu chooses the other Run.")
                with_tip(dpg.add_checkbox(label="real", tag=f"{tag}.real"), "What the codes stand for.")
            dpg.add_text(tag=f"{tag}.oddities", color=palette.FAULT, show=False)
            self._slicing.add_sliders()

    def _add_jumps(self) -> None:
        tag = f"{self._tag}.go"
        with menu_button("Go to", tag):
            for name, (label, find) in _LANDMARKS.items():
                dpg.add_selectable(label=label, tag=f"{tag}.{name}", callback=partial(self._jump, find))
            dpg.add_selectable(label="The worst error", tag=f"{tag}.worst", callback=self._jump_to_worst)
            typed = {"width": theme.px(140), "on_enter": True, "auto_select_all": True}
            dpg.add_input_text(
                label="index", tag=f"{tag}.index", hint="0, 3, -1", callback=self._jump_to_typed, **typed
            )

    def update(self) -> None:
        view, notice = self._current_view()
        if view is not self._view:
            self._adopt(view)
        state = self._controller.state
        name = view.name if view else ""
        self._follow(state.picked, state.read_so_far.get(name), state.related.get(name))
        self._cut = self._show_controls()
        sheet = None
        if view and (array := view.array) is not None and array.size and (health := view.health):
            sheet = self._sheet_of(view, array, health, self._spread_of(view, array))
            notice = self._sheet.refusal or self._spread.refusal
        below = self._trail.height if self._trail else 0
        self.slice.canvas.margin = 10, _MARGIN + histogram.HEIGHT + 6 + below
        self._histogram.canvas.margin = 10 + (self._trail.width if self._trail else 0), _MARGIN + below
        self.slice.shows_table = self._mode.chosen == "Values"
        self.slice.has_square_cells = isinstance(sheet, ImageSheet)
        self.slice.show(sheet, notice)
        counted = self._spread.result if sheet else None
        self._histogram.show(counted.spread if counted else None, _caption(view))

    @property
    def _has_other_run(self) -> bool:
        """A capture has no reference."""
        state = self._controller.state
        return state.model is not None or isinstance(state.other_run, SecondReplay)

    def _current_view(self) -> tuple[TensorView | None, str]:
        """And what to say if it has nothing to draw."""
        state, tag = self._controller.state, self._tag
        view, notice, coded = state.view, "Select a node or a dispatch to see its result.", ""
        has_values = view is not None and view.array is not None and view.array.size > 0
        dpg.configure_item(f"{tag}.controls", show=has_values)
        if view and not has_values:
            notice = view.lack or "Not computed yet." if view.array is None else "This tensor has no elements."
        elif view and state.snapshot and self._has_other_run and dpg.get_value(f"{tag}.difference"):
            subtract = self._controller.asking(state.snapshot, partial(_difference, view, state.other_run))
            view, notice = self._difference.follow((view, state.other_run), subtract), self._difference.refusal
        elif view and view.codes:
            is_real = dpg.get_value(f"{tag}.real")
            decoded = self._decoded.follow((view, is_real), partial(_decoded, view, view.codes, is_real))
            (view, coded), notice = decoded or (None, ""), self._decoded.refusal
        set_line(f"{tag}.quantisation", coded)
        return view, notice

    def _adopt(self, view: TensorView | None) -> None:
        self._view = view
        set_line(f"{self._tag}.oddities", view.health.oddities if view and view.health else "")
        if view and view.array is not None:
            self._slicing.adopt(view.array.shape)
            ranged = view.name, dpg.get_value(f"{self._tag}.difference"), dpg.get_value(f"{self._tag}.real")
            if ranged != self._ranged and not isinstance(self._range.reach, Reach):
                self._range.choose(Reach.AUTO)
            self._ranged = ranged

    def _show_controls(self) -> Cut:
        state, tag = self._controller.state, self._tag
        width = dpg.get_item_rect_size(self._seat.window)[0] - theme.px(12)
        dpg.configure_item(self._buttons.group, show=self._seat.shows_controls)
        self._buttons.fit(self._seat.window)
        # A difference must not pass for values.
        has_boxes = self._has_other_run and (self._seat.shows_controls or dpg.get_value(f"{tag}.difference"))
        dpg.configure_item(f"{tag}.boxes", show=has_boxes)
        dpg.set_item_label(f"{tag}.difference", f"minus {palette.shortened(state.other_run.title, 12)}")
        show_with_tip(f"{tag}.real", bool(state.view and state.view.codes and not state.view.codes.rounded_by))
        dpg.configure_item(f"{tag}.go.worst", enabled=self._has_other_run)
        if self._edits:
            self._edits.update()
        width -= dpg.get_item_rect_size(f"{tag}.boxes")[0] + theme.px(_MARGIN) if has_boxes else 0
        if dpg.is_item_shown(f"{tag}.oddities"):
            width -= dpg.get_item_rect_size(f"{tag}.oddities")[0] + theme.px(_MARGIN)
        return self._slicing.show(width, is_grid=self._mode.chosen == "Grid", is_image=self._mode.chosen == "RGB")

    def _spread_of(self, view: TensorView, array: Array) -> Spread | None:
        """None until this tensor's is known, as another's would give it false colours."""
        part = self._cut if self._range.is_by_slice and self._mode.chosen in ("Slice", "Values") else None
        key = view, part
        counted = self._spread.follow(key, lambda: _Counted(key, Spread.of(part.of(array) if part else array)))
        return counted.spread if counted and counted.of == key else None

    def _sheet_of(self, view: TensorView, array: Array, health: Health, spread: Spread | None) -> Sheet | None:
        if spread is None:
            return self._sheet.result if self._spread.result else None
        cut, scale, mode = self._cut, self._range.scale_for(spread), self._mode.chosen
        by_tile = self._range.is_by_slice and mode == "Grid"
        make: Callable[[], Sheet]
        if mode == "RGB":
            make = partial(_image, view.name, array, health, cut, self._slicing.channel_dim, scale)
        else:
            make = partial(ValueSheet, view.name, array, health, cut, view.tensor, None, view.codes, scale, by_tile)
        return self._sheet.follow((view, cut, scale, by_tile, mode == "RGB"), make)

    def _change_mode(self) -> None:
        if self._mode.chosen == "RGB":
            self._slicing.set_channels_aside()

    def _follow(self, *candidates: Elements | None) -> None:
        """Go to the slice of an element that was picked elsewhere."""
        view = self._view
        lit = next((each for each in candidates if each and view and each.tensor == view.name), None)
        if lit and lit is not self._followed and view and view.array is not None:
            self._followed = lit
            if len(indices := lit.within(view.name, view.array.shape)):
                self._slicing.go_to(indices[0].tolist())

    def _jump(self, find: Callable[[Array], int], view: TensorView | None = None) -> None:
        if (view := view or self._view) and (array := view.array) is not None:
            self._controller.sheet_worker.submit(
                "Searching", partial(find, array), partial(self._pick, view.name, array)
            )

    def _pick(self, name: str, array: Array, offset: int) -> None:
        index = np.array([np.unravel_index(offset, array.shape)], int)
        self._controller.state.picked = self.slice.wanted = Elements(name, index)
        self._controller.say(f"{name}{index[0].tolist()} = {wording.number(array.flat[offset].item(), 7)}")

    def _jump_to_typed(self) -> None:
        dpg.hide_item(f"{self._tag}.go.menu")
        self._jump(partial(landmarks.typed, dpg.get_value(f"{self._tag}.go.index")))

    def _jump_to_worst(self) -> None:
        def show(difference: TensorView) -> None:
            dpg.set_value(f"{self._tag}.difference", True)
            self._jump(landmarks.worst, difference)

        state = self._controller.state
        if state.view:
            self._controller.act("Comparing", partial(_difference, state.view, state.other_run), then=show)

    def _export(self, part: str) -> None:
        if self._view and (array := self._view.array) is not None:
            if part == "slice":
                tiles = self._cut.of(array)
                array = tiles[0] if len(tiles) == 1 else tiles
            accept = partial(self._controller.save, partial(_save, array))
            hint = "As .npy, or as .csv with a line for each row."
            self._picker.ask(Request(f"Export the {part}", (".npy", ".csv"), accept, hint, f"{part}.npy"))


def _caption(view: TensorView | None) -> str:
    health = view.health if view else None
    numbers = zip(("min", "max", "mean"), health or (), strict=False)
    parts = [f"{label} {wording.number(each, 5)}" for label, each in numbers]
    return "   ".join(parts + ([f"zeros {health.zeros:,}"] if health and health.zeros else []))


def _image(name: str, array: Array, health: Health, cut: Cut, dim: int | None, scale: ColourScale) -> Sheet:
    if dim is None:
        raise InputError("A colour image needs three channels or more, along a dim beside its rows and columns.")
    # An image's black is its lowest value, even where a heat map would be centred on zero.
    return ImageSheet(
        name,
        array,
        health,
        cut,
        dim,
        scale._replace(low=max(scale.low, health.lowest), high=min(scale.high, health.highest)),
    )


def _save(array: Array, path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".csv"):
        raise InputError(f"cannot write {path}: the name must end in .npy or .csv")
    with replacing(path) as draft:
        if path.suffix.lower() == ".npy":
            write_npy(draft, array)
        else:
            np.savetxt(draft, array.reshape(-1, (1, *array.shape)[-1]), fmt="%s", delimiter=",")


def _decoded(view: TensorView, codes: Codes, is_real: bool) -> _Decoded:
    if codes.rounded_by:  # it holds floats
        return _Decoded(view, summary(codes))
    array = codes.quantisation.real(codes.array) if is_real else codes.array
    name = f"{view.name}, unpacked" if codes.quantisation.fields else view.name  # its indices are not those of bytes
    return _Decoded(TensorView(name, array, Health.of(array), view.tensor, codes=codes), summary(codes))


def _difference(view: TensorView, run: Baseline, session: Session) -> TensorView:
    own, other = view.array, run.tensor(session, view.name)
    if own is None or other is None:
        raise InputError(f"{run.title} has no tensor named {view.name}.")
    if other.shape != own.shape:
        raise InputError(f"In {run.title}, this tensor is {wording.sizes(other.shape)}.")
    with np.errstate(invalid="ignore"):  # equal infinities do not differ
        difference = np.where(is_same(own, other), 0, np.subtract(own, other, dtype=np.float64))
    return TensorView(view.name, difference, Health.of(difference), view.tensor)
