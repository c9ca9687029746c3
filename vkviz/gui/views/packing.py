"""The selected tensor as the device stores it, and what each other layout would cost."""

import textwrap
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.debug.session import Session
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.describing import PREDICTED, selected_ownership
from vkviz.gui.control.state import Selection, Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.sheets.codes import how_it_is_stored
from vkviz.gui.sheets.texels import Paint, TexelSheet, texel_sheet
from vkviz.gui.views.seat import Seat
from vkviz.gui.views.texel_canvas import TexelCanvas
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import add_line, set_line, show_with_tip, with_tip
from vkviz.gui.widgets.flow import Flow
from vkviz_runtime.tensor import Layout, Packing, Storage, Tensor
from vkviz_runtime.trace.trace import Resource

_LABEL_COLUMNS = 18
_RECONSTRUCTED = "Reconstructed from the values and the file's layout. The real texels and padding were not seen."


class PackingTab:
    def __init__(self, controller: Controller, seat: Seat) -> None:
        self._tag, self._seat = seat.tag("packing"), seat
        self._controller = controller
        self._tensor: Tensor | None = None
        self._sheet = Computed[TexelSheet](controller.worker, "Reading the allocation")
        with dpg.group(tag=f"{self._tag}.controls", show=False):
            self._choices = Flow()
            with self._choices.filling():
                dpg.add_combo(list(Paint), tag=f"{self._tag}.paint", default_value=Paint.VALUE, width=theme.px(190))
                dpg.add_checkbox(label="layouts", tag=f"{self._tag}.prices", default_value=seat.shows_controls)
                with_tip(f"{self._tag}.prices", "What each layout costs. Without the table, the picture has more room.")
                dpg.add_checkbox(label="switch the whole graph", tag=f"{self._tag}.everywhere")
                with_tip(
                    f"{self._tag}.everywhere", "Whether a click on a layout changes every tensor, or this one alone."
                )
            with dpg.table(tag=f"{self._tag}.layouts"):
                dpg.add_table_column(width_fixed=True, label="packed by")
                for storage in Storage:
                    dpg.add_table_column(label=storage)
                for packing in Packing:
                    with dpg.table_row():
                        dpg.add_text(packing, color=palette.DIM)
                        for layout in (Layout(storage, packing) for storage in Storage):
                            self._add_layout(layout)
            dpg.bind_item_theme(f"{self._tag}.layouts", theme.TIGHT)
            add_line(f"{self._tag}.blocks")
        add_line(f"{self._tag}.note", palette.NEXT)
        self.texels = TexelCanvas(f"{self._tag}.canvas", seat.window, controller.state)

    def _add_layout(self, layout: Layout) -> None:
        with dpg.group():  # or the tip would take a cell of its own
            dpg.add_button(tag=self._tag_of(layout), width=-1, callback=partial(self._switch, layout))
            with dpg.tooltip(self._tag_of(layout), delay=0.4):
                dpg.add_text(tag=f"{self._tag_of(layout)}.tip", wrap=theme.px(360))
        dpg.bind_item_font(self._tag_of(layout), theme.MONO)

    def update(self) -> None:
        snapshot, view = self._controller.state.snapshot, self._controller.state.view
        if (tensor := view.tensor if view else None) != self._tensor:
            self._offer_layouts(tensor)
        dpg.configure_item(f"{self._tag}.controls", show=tensor is not None and self._seat.shows_controls)
        self._choices.fit(self._seat.window)
        if not (snapshot and view):
            self.texels.show(None, "Select a node, or one of its weights, to see how it lies in memory.")
            return
        paints = [each for each in Paint if snapshot.model or each is not Paint.PREDICTED_GROUP]
        dpg.configure_item(f"{self._tag}.paint", items=paints)
        has_layouts = snapshot.model is not None and dpg.get_value(f"{self._tag}.prices")
        show_with_tip(f"{self._tag}.prices", snapshot.model is not None)
        show_with_tip(f"{self._tag}.everywhere", has_layouts and not snapshot.is_recorded)
        dpg.configure_item(f"{self._tag}.layouts", show=has_layouts)
        paint, selection = Paint(dpg.get_value(f"{self._tag}.paint")), self._controller.state.selection
        read = self._controller.asking(snapshot, partial(_sheet, snapshot, view.name, selection, paint))
        sheet = self._sheet.follow((view, selection, paint), read)
        notes = [_RECONSTRUCTED] if snapshot.is_only_tensors else []
        if paint is Paint.PREDICTED_GROUP or (paint is Paint.GROUP and snapshot.is_only_tensors):
            notes += [f"{PREDICTED}."] if sheet else []
        if sheet and self._sheet.is_current and sheet.tensor != view.name:
            notes.append(f"This is {sheet.tensor}, which the dispatch shares out among its groups.")
        set_line(f"{self._tag}.note", " ".join(notes))
        set_line(f"{self._tag}.blocks", how_it_is_stored(view.tensor, view.codes) if view.tensor else "")
        self.texels.show(sheet, self._sheet.refusal)

    def _offer_layouts(self, tensor: Tensor | None) -> None:
        self._tensor = tensor
        if tensor is None or not (snapshot := self._controller.state.snapshot):
            return
        for layout in (Layout(storage, packing) for storage in Storage for packing in Packing):
            refusal = snapshot.limits.texture_refusal(tensor.shape, layout)
            label = _in_brief(refusal) if refusal else _cost(tensor._replace(layout=layout))
            dpg.configure_item(self._tag_of(layout), label=label, enabled=not refusal)
            dpg.set_value(
                f"{self._tag_of(layout)}.tip", f"It does not fit: {refusal}." if refusal else f"Store it as {layout}."
            )
            dpg.bind_item_theme(self._tag_of(layout), theme.ACCENTED if layout == tensor.layout else 0)

    def _switch(self, layout: Layout) -> None:
        snapshot = self._controller.state.snapshot
        if snapshot and dpg.get_value(f"{self._tag}.everywhere"):
            self._controller.configure(storage=layout.storage, packing=layout.packing)
        elif tensor := self._tensor:
            self._controller.act("Planning", lambda session: session.set_layout(tensor.name, layout))

    def _tag_of(self, layout: Layout) -> str:
        return f"{self._tag}.{layout.storage}.{layout.packing}"


def _sheet(snapshot: Snapshot, name: str, selection: Selection, paint: Paint, session: Session) -> TexelSheet:
    if paint not in (Paint.GROUP, Paint.PREDICTED_GROUP):
        return texel_sheet(session, name, paint)
    ownership = selected_ownership(session, snapshot, selection, is_predicted=paint is Paint.PREDICTED_GROUP)
    return texel_sheet(session, ownership.tensor.name, paint, ownership)


def _in_brief(refusal: str) -> str:
    """Its first clause. The tip has the rest."""
    return textwrap.fill(f"✕ {refusal.partition(',')[0]}", _LABEL_COLUMNS, max_lines=2, placeholder="…")


def _cost(tensor: Tensor) -> str:
    """Extents, bytes and the share of padding."""
    resource = Resource.holding(tensor)
    extents = resource.extents[: {Storage.BUFFER: 1, Storage.TEXTURE2D: 2, Storage.TEXTURE3D: 3}[resource.storage]]
    waste = 1 - tensor.nbytes / resource.nbytes if resource.nbytes else 0
    lines = wording.sizes(extents), wording.amount(resource.nbytes) + (f" {waste:.0%} pad" if waste > 0 else "")
    return "\n".join(line.center(max(map(len, lines))) for line in lines)
