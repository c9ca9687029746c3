"""The list of what a search has found. It lies above the graph, where long paths have room."""

import math
from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.drawing.blocks import NodeBlock
from vkviz.drawing.searching import Match, search
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.widgets.canvas import Canvas
from vkviz.gui.widgets.rows import ROW, SCROLLBAR, Rows

FIELD = "graph.search"

_LARGEST_SHARE, _MOST_ROWS = 0.45, 8  # of the panel's height
_SIZE = 13


class GraphSearch:
    def __init__(self, controller: Controller, window: str, visit: Callable[[Match], None]) -> None:
        self._visit = visit
        self._searching = Computed[list[Match]](controller.sheet_worker, "Searching")
        self.found: list[Match] | None = None  # while there is a query
        self.canvas = Canvas("graph.matches", window, share=(1, _LARGEST_SHARE))
        self.view = Rows(self.canvas)
        self._current = -1
        self._steps = 0  # they wait for the list of the latest query
        dpg.hide_item(self.canvas.tag)

    def step(self, matches: int = 1) -> None:
        self._steps += matches

    def close(self) -> None:
        dpg.set_value(FIELD, "")

    def update(self, snapshot: Snapshot, root: NodeBlock) -> None:
        query = dpg.get_value(FIELD).strip()
        dpg.configure_item(dpg.get_item_user_data(FIELD), show=not query)  # its tip would cover the list
        if dpg.is_item_deactivated(FIELD) and dpg.is_key_down(dpg.mvKey_Return):
            self.step()
        if dpg.is_item_active(FIELD):
            self.step(dpg.is_key_pressed(dpg.mvKey_Down) - dpg.is_key_pressed(dpg.mvKey_Up))
        work = partial(search, snapshot.outline, root, snapshot.model.graph if snapshot.model else None, query)
        found = self._searching.follow(query and (snapshot.trace, root, query), work)
        self._adopt(found if query else None)
        if self._searching.is_current or not query:
            if self._steps and self.found:
                self._choose((self._current + self._steps) % len(self.found) if self._current >= 0 else 0)
            self._steps = 0
        dpg.configure_item(self.canvas.tag, show=self.found is not None)
        if self.found is not None:
            self._show(self.found)

    def _adopt(self, found: list[Match] | None) -> None:
        """A resize searches again, and must not lose the place."""
        if found is not self.found:
            visited = self.found[self._current] if self.found and self._current >= 0 else None
            self.found, self._current = found, found.index(visited) if visited and found and visited in found else -1
            self.view.count = len(found or ())
            self.view.reveal(max(self._current, 0))

    def _choose(self, number: int) -> None:
        assert self.found
        self._current = number
        self.view.reveal(number)
        self._visit(self.found[number])

    def _show(self, found: list[Match]) -> None:
        canvas, view = self.canvas, self.view
        canvas.largest = math.inf, ROW * (min(len(found), _MOST_ROWS) + 1) + 3
        mouse = canvas.poll()
        hovered = view.scroll(mouse)
        if hovered is not None and mouse.clicked:
            self._choose(hovered)
        if not canvas.needs_redraw(found, view.visible, hovered, self._current):
            return
        right = canvas.size[0] - SCROLLBAR
        canvas.box((0, 0), canvas.size, palette.PANEL)
        canvas.text((8, ROW / 2), f"{len(found):,} found" if found else "Nothing found", palette.FAINT, _SIZE)
        canvas.text((right, ROW / 2), "Escape closes", palette.FAINT, 12, align=1)
        for number in view.visible:
            match, y = found[number], view.middle_of(number)
            view.light(number, is_selected=number == self._current, is_hovered=number == hovered)
            canvas.text((8, y), match.title, palette.TEXT, _SIZE, room=right - 8)
            room = right - 20 - palette.text_width(match.title, _SIZE)
            if room >= palette.text_width(match.detail[:9], 12):
                canvas.text((right, y), match.detail, palette.FAINT, 12, align=1, room=room)
        view.draw_scrollbar()
