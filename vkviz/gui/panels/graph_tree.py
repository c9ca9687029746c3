"""The tree of blocks beside the graph."""

import math
from collections.abc import Callable

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.drawing.blocks import NodeBlock
from vkviz.drawing.redrawing import LaidOut
from vkviz.gui.control.folding import Folding
from vkviz.gui.control.listing import Heading, tree
from vkviz.gui.widgets.canvas import Canvas
from vkviz.gui.widgets.rows import ROW, SCROLLBAR, Rows

_LARGEST_SHARE = 0.25  # of the panel's width
_INDENT, _ARROW, _SIZE = 8, 15, 12


class GraphTree:
    def __init__(self, window: str, folding: Folding, go_to: Callable[[NodeBlock], None]) -> None:
        self._folding, self._go_to = folding, go_to
        self.canvas = Canvas("graph.list", window, share=(_LARGEST_SHARE, 1))
        self.view = Rows(self.canvas)
        self.rows: list[Heading] = []
        self._chosen: NodeBlock | None = None  # its row is the current one for as long as it holds the selected node
        self._listed_for: object = None
        self._followed: object = None
        self._current = -1

    def hide(self) -> None:
        dpg.hide_item(self.canvas.tag)
        self._current = -1

    def update(self, laid_out: LaidOut, selected: str, faulty: frozenset[str]) -> None:
        """The blocks that hold the selected node or a faulty one are marked."""
        root, canvas, view = laid_out.root, self.canvas, self.view
        marked = frozenset(block for node in faulty for block in root.around(node))
        if self._listed_for != (root, laid_out.folded, marked):
            self._listed_for, self.rows = (root, laid_out.folded, marked), list(tree(root, laid_out.folded))
            widths = (_left(row) + palette.text_width(_title(row, marked), _SIZE) for row in self.rows)
            canvas.largest = max(widths) + SCROLLBAR, math.inf
        dpg.show_item(canvas.tag)
        mouse, view.count = canvas.poll(), len(self.rows)
        self._follow(root.around(selected))
        hovered = view.scroll(mouse)
        if hovered is not None and mouse.at and mouse.clicked:
            self._click(self.rows[hovered], mouse.at[0])
        if not canvas.needs_redraw(self.rows, view.visible, hovered, self._current, marked):
            return
        canvas.box((0, 0), canvas.size, palette.PANEL)
        canvas.text(
            (8, ROW / 2), "Modules" if any(row.block.path for row in self.rows) else "Blocks", palette.FAINT, _SIZE
        )
        for number in view.visible:
            row, y = self.rows[number], view.middle_of(number)
            view.light(number, is_selected=number == self._current, is_hovered=number == hovered)
            ink = palette.FAULT if row.block in marked else palette.TEXT if row.is_open else palette.DIM
            canvas.text((_left(row) - 11, y), "▾" if row.is_open else "▸", palette.FAINT)
            canvas.text((_left(row), y), _title(row, marked), ink, _SIZE, room=canvas.size[0] - _left(row) - 6)
        view.draw_scrollbar()

    def step(self, rows: int) -> None:
        if self.rows:
            self._choose(self.rows[self.view.stepped(self._current, rows)].block)

    def go_in(self) -> None:
        if self._current >= 0:
            self.open(self.rows[self._current].block)

    def go_out(self) -> None:
        """Folds the current block, or goes to the one around it if it is folded."""
        if self._current < 0:
            return
        row = self.rows[self._current]
        if row.is_open:
            self._chosen = row.block
            self._folding.fold(row.block)
        elif outer := [each for each in self.rows[: self._current] if each.depth < row.depth]:
            self._choose(outer[-1].block)

    def _follow(self, holders: tuple[NodeBlock, ...]) -> None:
        if self._chosen in holders:
            holders = holders[: holders.index(self._chosen) + 1]
        else:
            self._chosen = None
        current = max((number for number, row in enumerate(self.rows) if row.block in holders), default=-1)
        if current >= 0 and self._followed != (current, self.canvas.size):
            self.view.reveal(current)
        self._current, self._followed = current, (current, self.canvas.size)

    def _click(self, row: Heading, x: float) -> None:
        if x > _left(row):
            self.open(row.block)
        elif row.is_open:
            self._folding.fold(row.block)
        else:
            self._folding.unfold(row.block)

    def open(self, block: NodeBlock) -> None:
        self._folding.show(block)
        self._choose(block)

    def _choose(self, block: NodeBlock) -> None:
        self._chosen = block
        self._go_to(block)


def _left(row: Heading) -> int:
    return _ARROW + _INDENT * row.depth


def _title(row: Heading, faulty: frozenset[NodeBlock]) -> str:
    return f"✖ {row.block.title}" if row.block in faulty else row.block.title
