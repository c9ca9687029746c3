"""The selected tensor's values, or their difference from another Run."""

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
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.control.state import Elements, TensorView
from vkviz.gui.control.worker import Computed
from vkviz.gui.sheets.codes import summary
from vkviz.gui.sheets.colours import ColourScale
from vkviz.gui.sheets.sheet import in_a_cell
from vkviz.gui.sheets.values import Cut, ValueSheet, histogram
from vkviz.gui.views.edit_menu import EditMenu
from vkviz.gui.views.sheet_canvas import SheetCanvas
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.canvas import Canvas
from vkviz.gui.widgets.controls import Switch, add_line, menu_button, set_line, show_with_tip, with_tip
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz_runtime.errors import InputError
from vkviz_runtime.limits import MAX_RANK
from vkviz_runtime.tensor import Array, Shape
from vkviz_runtime.tensor.health import Health

_BINS = 96
_MODES = {
    "Slice": "One slice as a heat map. The wheel zooms down to numbers, and a double-click fits.",
    "Grid": "Every slice side by side, such as all channels.",
    "Values": "One slice as a table. The wheel scrolls, and with Shift sideways.",
}


class _Bars(NamedTuple):
    counts: list[int]
    health: Health


class _Decoded(NamedTuple):
    view: TensorView
    summary: str


class TensorTab:
    def __init__(self, controller: Controller, faults: FaultFinding, picker: FilePicker, window: str) -> None:
        self._controller, self._picker = controller, picker
        self._view: TensorView | None = None
        self._followed: Elements | None = None
        self._shape: Shape = ()
        self._plane: tuple[int, ...] = ()  # the dims along the rows and the columns
        self._position = [0] * MAX_RANK  # along each other dim
        self._difference = Computed[TensorView](controller.worker, "Comparing")
        self._decoded = Computed[_Decoded](controller.sheet_worker, "Decoding")
        self._sheet = Computed[ValueSheet](controller.sheet_worker, "Drawing")
        self._bars = Computed[_Bars](controller.sheet_worker, "Counting")
        add_line("tensor.summary")
        add_line("tensor.oddities", palette.FAULT)
        add_line("tensor.quantisation")
        with dpg.group(tag="tensor.controls"):
            with dpg.group(horizontal=True):
                self._mode = Switch("tensor", _MODES, self._show_slicing)
                with_tip(dpg.add_checkbox(tag="tensor.difference"), "The Compare menu chooses the other Run.")
                with_tip(dpg.add_checkbox(label="real", tag="tensor.real"), "What the codes stand for.")
                with menu_button("Export", "tensor.export"):
                    for part in ("tensor", "slice"):
                        export = partial(self._export, part)
                        dpg.add_selectable(label=f"The {part}…", tag=f"tensor.export.{part}", callback=export)
                self._edits = EditMenu(controller, faults, picker)
            self._add_slicing()
        self.slice = SheetCanvas("tensor.canvas", window, controller.state, (1, 0.86))
        self._histogram = Canvas("tensor.histogram", window, (10, 8))

    def _add_slicing(self) -> None:
        with dpg.group(horizontal=True, tag="tensor.plane"):
            for side, label in enumerate(("Rows", "Columns")):
                dpg.add_text(label, color=palette.DIM)
                dpg.add_combo(tag=f"tensor.side{side}", width=theme.px(130), callback=partial(self._choose_dim, side))
        for dim in range(MAX_RANK):
            with dpg.group(horizontal=True, tag=f"tensor.dim{dim}"):
                dpg.add_text(f"dim {dim}", color=palette.DIM)
                dpg.add_slider_int(
                    tag=f"tensor.slider{dim}", width=-1, clamped=True, callback=partial(self._slide, dim)
                )

    def update(self) -> None:
        state = self._controller.state
        view, notice = state.view, "Select a node or a dispatch to see its result."
        has_values = view is not None and view.array is not None and view.array.size > 0
        dpg.configure_item("tensor.controls", show=has_values)
        dpg.set_item_label("tensor.difference", f"minus {palette.shortened(state.other_run.title, 12)}")
        show_with_tip("tensor.difference", not state.is_bare_trace)
        show_with_tip("tensor.real", bool(view and view.codes and not view.codes.rounded_by))
        coded = ""
        if view and not has_values:
            notice = view.lack or "Not computed yet." if view.array is None else "This tensor has no elements."
        elif view and state.snapshot and state.model and dpg.get_value("tensor.difference"):
            subtract = self._controller.asking(state.snapshot, partial(_difference, view, state.other_run))
            view, notice = self._difference.follow((view, state.other_run), subtract), self._difference.refusal
        elif view and view.codes:
            is_real = dpg.get_value("tensor.real")
            decoded = self._decoded.follow((view, is_real), partial(_decoded, view, view.codes, is_real))
            (view, coded), notice = decoded or (None, ""), self._decoded.refusal
        set_line("tensor.quantisation", coded)
        if view is not self._view:
            self._describe(view)
        self._edits.update()
        self._follow(state.picked)
        sheet = bars = None
        if view and (array := view.array) is not None and array.size and (health := view.health):
            cut = self._cut()
            sheet = self._sheet.follow(
                (view, cut), partial(ValueSheet, view.name, array, health, cut, view.tensor, codes=view.codes)
            )
            bars = self._bars.follow(view, lambda: _Bars(histogram(array, health, _BINS).tolist(), health))
            notice = self._sheet.refusal
        self.slice.shows_table = self._mode.chosen == "Values"
        self.slice.show(sheet, notice)
        self._histogram.poll()
        if self._histogram.needs_redraw(bars) and bars:
            _draw_histogram(self._histogram, bars)

    def _follow(self, picked: Elements | None) -> None:
        """Go to the slice of an element that was picked elsewhere."""
        view = self._view
        if picked is not self._followed and picked and view and view.name == picked.tensor and view.array is not None:
            self._followed = picked
            if len(indices := picked.within(view.name, self._shape)):
                self._position[: len(self._shape)] = indices[0].tolist()
                self._show_slicing()

    def _describe(self, view: TensorView | None) -> None:
        self._view = view
        health = view.health if view else None
        numbers = zip(("min", "max", "mean"), health or (), strict=False)
        parts = [f"{label} {wording.number(each, 5)}" for label, each in numbers]
        set_line("tensor.summary", "   ".join(parts + ([f"zeros {health.zeros:,}"] if health and health.zeros else [])))
        set_line("tensor.oddities", health.oddities if health else "")
        if view and view.array is not None:
            self._adopt_shape(view.array.shape)

    def _adopt_shape(self, shape: Shape) -> None:
        """A tensor of the same rank keeps the slice, so that stepping compares like with like."""
        was_chosen = self._plane != Cut.whole(self._shape).plane
        if not was_chosen or len(shape) != len(self._shape) or any(shape[dim] == 1 for dim in self._plane):
            self._plane = Cut.whole(shape).plane
        self._shape = shape
        self._show_slicing()

    def _cut(self) -> Cut:
        others = [] if self._mode.chosen == "Grid" else range(len(self._shape))
        return Cut(
            self._shape, self._plane, tuple((dim, self._position[dim]) for dim in others if dim not in self._plane)
        )

    def _show_slicing(self) -> None:
        shape = self._shape
        dpg.configure_item("tensor.plane", show=len(shape) > 2)
        for side, dim in enumerate(self._plane):
            dpg.configure_item(f"tensor.side{side}", items=self._dim_labels(), default_value=self._dim_labels()[dim])
        for dim in range(MAX_RANK):
            last = max(shape[dim] - 1, 0) if dim < len(shape) else 0
            self._position[dim] = min(self._position[dim], last)
            dpg.configure_item(f"tensor.dim{dim}", show=last > 0 and dim in dict(self._cut().fixed))
            dpg.configure_item(f"tensor.slider{dim}", max_value=last, format=f"%d  (0 to {last})")
            dpg.set_value(f"tensor.slider{dim}", self._position[dim])

    def _dim_labels(self) -> list[str]:
        return [f"dim {dim} ({size})" for dim, size in enumerate(self._shape)]

    def _choose_dim(self, side: int) -> None:
        chosen, plane = self._dim_labels().index(dpg.get_value(f"tensor.side{side}")), list(self._plane)
        plane[1 - side] = plane[side] if plane[1 - side] == chosen else plane[1 - side]
        plane[side] = chosen
        self._plane = tuple(plane)
        self._show_slicing()

    def _slide(self, dim: int) -> None:
        self._position[dim] = dpg.get_value(f"tensor.slider{dim}")

    def _export(self, part: str) -> None:
        if self._view and (array := self._view.array) is not None:
            if part == "slice":
                tiles = self._cut().of(array)
                array = tiles[0] if len(tiles) == 1 else tiles
            accept = partial(self._controller.save, partial(_save, array))
            hint = "As .npy, or as .csv with a line for each row."
            self._picker.ask(Request(f"Export the {part}", (".npy", ".csv"), accept, hint, f"{part}.npy"))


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


def _draw_histogram(canvas: Canvas, bars: _Bars) -> None:
    """Heights are logarithmic, so that a lone outlier shows."""
    (width, height), (low, high, *_) = canvas.size, bars.health
    scale, floor, heights = ColourScale.for_values(bars.health), height - 16, np.log1p(bars.counts)
    for number in np.flatnonzero(heights).tolist():
        value = low + (high - low) * (number + 0.5) / _BINS
        colour = palette.along(scale.stops, (value - scale.low) / ((scale.high - scale.low) or 1))
        top = floor - max(floor * heights[number] / heights.max(), 2)
        corners = (width * number / _BINS, top), (width * (number + 1) / _BINS - 1, floor)
        canvas.box(*corners, palette.mixed(colour, palette.TEXT, 0.15))
    for align, label in ((0, in_a_cell(low, 4)), (0.5, "histogram, log counts"), (1, in_a_cell(high, 4))):
        canvas.text((align * width, height - 7), label, palette.FAINT, 12, align)
