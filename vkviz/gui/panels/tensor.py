"""The selected tensor: what it is, which slice to see, and the element under the pointer."""

from functools import partial

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz.gui import docking, theme, wording
from vkviz.gui.controller import Controller
from vkviz.gui.heat_map import ColourScale
from vkviz.gui.panels.tensor_canvas import TensorCanvas
from vkviz.gui.state import TensorView
from vkviz_runtime.graph import Array, Shape
from vkviz_runtime.graph.types import MAX_RANK


class TensorPanel:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._view: TensorView | None = None
        self._shape: Shape = ()
        self._plane: tuple[int, ...] = ()  # the dims along the rows and the columns
        self._position = [0] * MAX_RANK  # along each other dim
        with docking.panel("Tensor", scrolls=False) as window:
            with dpg.table(header_row=False, tag="tensor.header"):
                dpg.add_table_column()
                dpg.add_table_column(width_fixed=True)
                with dpg.table_row():
                    dpg.bind_item_font(dpg.add_text(tag="tensor.name"), theme.HEADING)
                    with dpg.group(horizontal=True, horizontal_spacing=2):
                        dpg.add_button(
                            label="Heat map", tag="tensor.heat_map", callback=lambda: self._show_table(False)
                        )
                        dpg.add_button(label="Values", tag="tensor.values", callback=lambda: self._show_table(True))
            dpg.add_text(tag="tensor.facts", color=theme.DIM, wrap=0)
            dpg.add_text(tag="tensor.summary", color=theme.DIM, wrap=0)
            dpg.add_text(tag="tensor.oddities", color=theme.FAULT)
            dpg.add_button(label="Run to here", tag="tensor.run_to", callback=self._run_to_here)
            with dpg.group(tag="tensor.slicing"):
                self._add_slicing()
            self.slice = TensorCanvas(window, margin=(10, 30))
            dpg.bind_item_font(dpg.add_text(tag="tensor.readout"), theme.MONO)
        self._show_table(False)
        self._describe(None)

    def _add_slicing(self) -> None:
        with dpg.group(horizontal=True, tag="tensor.plane"):
            for side, label in enumerate(("Rows", "Columns")):
                dpg.add_text(label, color=theme.DIM)
                dpg.add_combo(tag=f"tensor.side{side}", width=130, callback=partial(self._choose_dim, side))
        for dim in range(MAX_RANK):
            with dpg.group(horizontal=True, tag=f"tensor.dim{dim}"):
                dpg.add_text(f"dim {dim}", color=theme.DIM)
                dpg.add_slider_int(
                    tag=f"tensor.slider{dim}", width=-1, clamped=True, callback=partial(self._slide, dim)
                )

    def update(self) -> None:
        view = self._controller.state.view
        if view is not self._view:
            self._describe(view)
        if view is None:
            self.slice.show_notice("Select a node or a dispatch to see its result.")
        elif view.array is None:
            self.slice.show_notice("Not computed yet.")
        elif not view.array.size:
            self.slice.show_notice("This tensor has no elements.")
        else:
            self.slice.show(self._sliced(view.array), self._scale, (view, self._plane, *self._position))
        self._read_out()

    def _describe(self, view: TensorView | None) -> None:
        self._view = view
        array, summary = (view.array, view.summary) if view else (None, None)
        dpg.configure_item("tensor.header", show=view is not None)
        dpg.configure_item("tensor.slicing", show=array is not None and array.size > 0)
        dpg.configure_item("tensor.run_to", show=view is not None and array is None and self._producer() is not None)
        texts = {
            "name": view.name if view else "",
            "facts": _facts(view) if view else "",
            "summary": "",
            "oddities": "",
        }
        if array is not None and summary:
            numbers = {"min": summary.lowest, "max": summary.highest, "mean": summary.mean, "std": summary.deviation}
            texts["summary"] = "    ".join(f"{label} {wording.number(each, 5)}" for label, each in numbers.items())
            texts["oddities"] = summary.oddities
            self._scale = ColourScale.for_values(summary)
            self._adopt_shape(array.shape)
        for name, text in texts.items():
            dpg.set_value(f"tensor.{name}", text)
            dpg.configure_item(f"tensor.{name}", show=bool(text))

    def _adopt_shape(self, shape: Shape) -> None:
        """A tensor of the same rank keeps the slice, so that stepping compares like with like."""
        spread = [dim for dim, size in enumerate(shape) if size > 1]
        if len(shape) != len(self._shape) or not set(self._plane) <= set(spread):
            flat = [dim for dim in range(len(shape)) if dim not in spread]
            self._plane = tuple(sorted([*flat, *spread][-2:]))
        self._shape = shape
        self._show_slicing()

    def _show_slicing(self) -> None:
        shape = self._shape
        dpg.configure_item("tensor.plane", show=len(shape) > 2)
        for side, dim in enumerate(self._plane):
            dpg.configure_item(f"tensor.side{side}", items=self._dim_labels(), default_value=self._dim_labels()[dim])
        for dim in range(MAX_RANK):
            last = max(shape[dim] - 1, 0) if dim < len(shape) else 0
            self._position[dim] = min(self._position[dim], last)
            dpg.configure_item(f"tensor.dim{dim}", show=last > 0 and dim not in self._plane)
            dpg.configure_item(f"tensor.slider{dim}", max_value=last, format=f"%d  (0 to {last})")
            dpg.set_value(f"tensor.slider{dim}", self._position[dim])

    def _dim_labels(self) -> list[str]:
        return [f"dim {dim} ({size})" for dim, size in enumerate(self._shape)]

    def _sliced(self, array: Array) -> Array:
        plane = array[tuple(slice(None) if dim in self._plane else self._position[dim] for dim in range(array.ndim))]
        return np.atleast_2d(plane.T if self._plane != tuple(sorted(self._plane)) else plane)

    def _read_out(self) -> None:
        view, hovered = self._view, self.slice.hovered
        if not (view and view.array is not None and hovered):
            is_shown = view is not None and view.array is not None
            hint = (
                "wheel and drag to scroll" if self.slice.shows_table else "wheel to zoom · drag to pan · point to read"
            )
            dpg.configure_item("tensor.readout", default_value=hint if is_shown else "", color=theme.FAINT)
            return
        pointed = dict(zip(reversed(self._plane), reversed(hovered), strict=False))
        index = tuple(pointed.get(dim, self._position[dim]) for dim in range(view.array.ndim))
        text = f"{list(index)} = {wording.number(view.array[index].item(), 7)}"
        if view.tensor and view.tensor.layout.is_texture:
            x, y, z, lane = view.tensor.layout.texel(view.tensor.shape, index)
            text += f" · texel ({x}, {y}, {z}) lane {lane}"
        elif view.tensor:
            text += f" · offset {view.tensor.layout.offset(view.tensor.shape, index)}"
        dpg.configure_item("tensor.readout", default_value=text, color=theme.TEXT)

    def _show_table(self, wanted: bool) -> None:
        self.slice.shows_table = wanted
        dpg.bind_item_theme("tensor.values", theme.ACCENTED if wanted else 0)
        dpg.bind_item_theme("tensor.heat_map", 0 if wanted else theme.ACCENTED)

    def _choose_dim(self, side: int) -> None:
        chosen, plane = self._dim_labels().index(dpg.get_value(f"tensor.side{side}")), list(self._plane)
        plane[1 - side] = plane[side] if plane[1 - side] == chosen else plane[1 - side]
        plane[side] = chosen
        self._plane = tuple(plane)
        self._show_slicing()

    def _slide(self, dim: int) -> None:
        self._position[dim] = dpg.get_value(f"tensor.slider{dim}")

    def _producer(self) -> str | None:
        state = self._controller.state
        node = state.snapshot.graph.producers.get(state.selection.tensor or "") if state.snapshot else None
        return node.name if node else state.selection.node

    def _run_to_here(self) -> None:
        if node := self._producer():
            self._controller.run_to(node)


def _facts(view: TensorView) -> str:
    if tensor := view.tensor:
        layout = tensor.layout
        texels = f" ({wording.sizes(layout.extents(tensor.shape))} texels)" if layout.is_texture else ""
        return f"{wording.sizes(tensor.shape)} · {tensor.stored} · {layout}{texels}"
    return "" if view.array is None else f"{wording.sizes(view.array.shape)} · {view.array.dtype} · on the host"
