"""The selected tensor as the device stores it, and what each other layout would cost."""

from functools import partial

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.worker import Computed
from vkviz.gui.sheets.codes import how_it_is_stored
from vkviz.gui.sheets.texels import Paint, TexelSheet, texel_sheet
from vkviz.gui.views.sheet_canvas import SheetCanvas
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import add_line, set_line, show_with_tip, with_tip
from vkviz_runtime.tensor import Layout, Packing, Storage, Tensor
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.trace import Resource

_RECONSTRUCTED = "Reconstructed from the values and the file's layout. The real texels and padding were not seen."


class PackingTab:
    def __init__(self, controller: Controller, window: str) -> None:
        self._controller = controller
        self._tensor: Tensor | None = None
        self._sheet = Computed[TexelSheet](controller.worker, "Reading the allocation")
        with dpg.group(tag="packing.controls", show=False):
            with dpg.table(tag="packing.layouts"):
                dpg.add_table_column(width_fixed=True, label="packed by")
                for storage in Storage:
                    dpg.add_table_column(label=storage)
                for packing in Packing:
                    with dpg.table_row():
                        dpg.add_text(packing, color=palette.DIM)
                        for layout in (Layout(storage, packing) for storage in Storage):
                            dpg.add_button(tag=_tag(layout), width=-1, callback=partial(self._switch, layout))
                            dpg.bind_item_font(_tag(layout), theme.MONO)
            with dpg.group(horizontal=True):
                dpg.add_combo(list(Paint), tag="packing.paint", default_value=Paint.VALUE, width=theme.px(150))
                dpg.add_checkbox(label="switch the whole graph", tag="packing.everywhere")
                with_tip("packing.everywhere", "Whether a click on a layout changes every tensor, or this one alone.")
            add_line("packing.blocks")
        add_line("packing.note", palette.NEXT)
        self.texels = SheetCanvas("packing.canvas", window, controller.state)

    def update(self) -> None:
        snapshot, view = self._controller.state.snapshot, self._controller.state.view
        if (tensor := view.tensor if view else None) != self._tensor:
            self._offer_layouts(tensor)
        if not (snapshot and view):
            self.texels.show(None, "Select a node, or one of its weights, to see how it lies in memory.")
            return
        set_line("packing.note", _RECONSTRUCTED if snapshot.is_recorded else "")
        show_with_tip("packing.everywhere", snapshot.model is not None and not snapshot.is_recorded)
        dpg.configure_item("packing.layouts", show=snapshot.model is not None)
        paint = Paint(dpg.get_value("packing.paint"))
        read = self._controller.asking(snapshot, partial(texel_sheet, name=view.name, paint=paint))
        set_line("packing.blocks", how_it_is_stored(view.tensor, view.codes) if view.tensor else "")
        self.texels.show(self._sheet.follow((view, paint), read), self._sheet.refusal)

    def _offer_layouts(self, tensor: Tensor | None) -> None:
        self._tensor = tensor
        dpg.configure_item("packing.controls", show=tensor is not None)
        if tensor is None or not (snapshot := self._controller.state.snapshot):
            return
        for layout in (Layout(storage, packing) for storage in Storage for packing in Packing):
            cost = _cost(tensor._replace(layout=layout), snapshot.limits)
            dpg.configure_item(_tag(layout), label=cost or "does not\n  fit", enabled=cost is not None)
            dpg.bind_item_theme(_tag(layout), theme.ACCENTED if layout == tensor.layout else 0)

    def _switch(self, layout: Layout) -> None:
        snapshot = self._controller.state.snapshot
        if snapshot and dpg.get_value("packing.everywhere"):
            self._controller.configure(storage=layout.storage, packing=layout.packing)
        elif tensor := self._tensor:
            self._controller.act("Planning", lambda session: session.set_layout(tensor.name, layout))


def _tag(layout: Layout) -> str:
    return f"packing.{layout.storage}.{layout.packing}"


def _cost(tensor: Tensor, limits: Limits) -> str | None:
    """Extents, bytes and the share of padding."""
    if limits.texture_refusal(tensor.shape, tensor.layout):
        return None
    resource = Resource.holding(tensor)
    extents = resource.extents[: {Storage.BUFFER: 1, Storage.TEXTURE2D: 2, Storage.TEXTURE3D: 3}[resource.storage]]
    waste = 1 - tensor.nbytes / resource.nbytes if resource.nbytes else 0
    lines = wording.sizes(extents), wording.amount(resource.nbytes) + (f" {waste:.0%} pad" if waste > 0 else "")
    return "\n".join(line.center(max(map(len, lines))) for line in lines)
