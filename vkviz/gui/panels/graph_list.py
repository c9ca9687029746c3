"""The list beside the graph: the tree of its blocks, or what a search has found."""

from collections.abc import Callable, Sequence

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.drawing.blocks import NodeBlock
from vkviz.drawing.redrawing import LaidOut
from vkviz.drawing.searching import Match
from vkviz.gui.control.folding import Folding
from vkviz.gui.control.listing import Heading, tree
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.canvas import Canvas
from vkviz.gui.widgets.rows import ROW, SCROLLBAR, Rows

_TREE_WIDTHS, _MATCHES_WIDTHS = (0.26, 140, 230), (0.5, 240, 400)  # a share of the panel, the least and the most
_INDENT, _ARROW, _SIZE = 9, 16, 13


class GraphList:
    def __init__(
        self, window: str, folding: Folding, show_block: Callable[[NodeBlock], None], visit: Callable[[int], None]
    ) -> None:
        """`visit` is given the number of a match."""
        self._window, self._folding, self._show_block, self._visit = window, folding, show_block, visit
        self.canvas = Canvas("graph.list", window, share=(0, 1))
        self._view = Rows(self.canvas)
        self._listed_for: object = None
        self._followed: object = None
        self.rows: Sequence[Heading | Match] = []

    def hide(self) -> None:
        dpg.hide_item(self.canvas.tag)

    def show_tree(self, laid_out: LaidOut, selected: str, faulty: frozenset[str]) -> None:
        """The blocks that hold a selected or a faulty node are marked."""
        root = laid_out.root
        if self._listed_for != (root, laid_out.folded):
            self._listed_for, self.rows = (root, laid_out.folded), list(tree(root, laid_out.folded))
        holders = root.around(selected)
        own = [at for at, row in enumerate(self.rows) if row.block in holders]
        marked = frozenset(block for node in faulty for block in root.around(node))
        title = "Modules" if any(block.path for block in root.blocks) else "Blocks"
        self._update(title, _TREE_WIDTHS, max(own, default=-1), marked)

    def show_matches(self, matches: list[Match], current: int) -> None:
        if self.rows is not matches:
            self._listed_for, self.rows, self._view.top = None, matches, 0
        self._update(f"{len(matches):,} found" if matches else "Nothing found", _MATCHES_WIDTHS, current, frozenset())

    def middle_of(self, row: int) -> float:
        return self._view.middle_of(row)

    def _update(self, title: str, widths: tuple[float, int, int], current: int, faulty: frozenset[NodeBlock]) -> None:
        canvas, view, (share, least, most) = self.canvas, self._view, widths
        room = max(dpg.get_item_rect_size(self._window)[0] / theme.scale, 1)
        canvas.share = min(min(max(share * room, least), most) / room, 0.6), 1
        dpg.show_item(canvas.tag)
        mouse, view.count = canvas.poll(), len(self.rows)
        if current >= 0 and self._followed != (title, current):
            view.reveal(current)
        self._followed, hovered = (title, current), view.scroll(mouse)
        if hovered is not None and mouse.at and mouse.clicked:
            self._activate(hovered, mouse.at[0])
        if not canvas.needs_redraw(self.rows, view.visible, hovered, current, faulty):
            return
        canvas.box((0, 0), canvas.size, palette.PANEL)
        canvas.text((8, ROW / 2), title, palette.FAINT, _SIZE)
        for number in view.visible:
            row, y = self.rows[number], view.middle_of(number)
            view.light(number, is_selected=number == current, is_hovered=number == hovered)
            if isinstance(row, Heading):
                self._draw_block(row, y, is_faulty=row.block in faulty)
            else:
                self._draw_match(row, y)
        view.draw_scrollbar()

    def _activate(self, number: int, x: float) -> None:
        row = self.rows[number]
        if isinstance(row, Match):
            self._visit(number)
        elif x > _ARROW + _INDENT * row.depth:
            self._show_block(row.block)
        elif row.is_open:
            self._folding.fold(row.block)
        else:
            self._folding.unfold(row.block)

    def _draw_block(self, row: Heading, y: float, *, is_faulty: bool) -> None:
        left = _ARROW + _INDENT * row.depth
        ink = palette.FAULT if is_faulty else palette.TEXT if row.is_open else palette.DIM
        self.canvas.text((left - 11, y), "▾" if row.is_open else "▸", palette.FAINT)
        title = f"✖ {row.block.title}" if is_faulty else row.block.title
        self.canvas.text((left, y), title, ink, _SIZE, room=self.canvas.size[0] - left - SCROLLBAR / 2)

    def _draw_match(self, match: Match, y: float) -> None:
        """Its title comes before its detail."""
        right = self.canvas.size[0] - SCROLLBAR
        self.canvas.text((8, y), match.title, palette.TEXT, _SIZE, room=right - 8)
        if (room := right - 20 - palette.text_width(match.title, _SIZE)) >= palette.text_width(match.detail[:9], 12):
            self.canvas.text((right, y), match.detail, palette.FAINT, 12, align=1, room=room)
