"""A profile's lines, sorted by a click on a column."""

from collections.abc import Callable

from vkviz.debug.profiling.tables import COLUMNS, OTHER_COLUMNS, TIME, Column, Grouping, Line, described
from vkviz.drawing import palette
from vkviz.gui.widgets.canvas import Canvas
from vkviz.gui.widgets.rows import ROW, SCROLLBAR, Rows

_SIZE, _FOOTER = 13, 16
_COLUMN_WIDTHS = {"time": 72, "other": 72, "GFLOP/s": 66, "of limit": 70}
_USUAL_WIDTH = 54
_NAME_WIDTH, _DETAIL_WIDTH = 130, 120  # the least
_DROPPED_FIRST = ("share", "GFLOP/s", "GB/s", "of limit")


class ProfileTable:
    def __init__(self, tag: str, window: str, select: Callable[[Line], None]) -> None:
        self.canvas = Canvas(tag, window, (10, 8))
        self._select = select
        self._order: tuple[Column | None, bool] = TIME, True  # None is the running order; and whether it is reversed
        self._source: list[Line] = []
        self._rows: list[Line] = []
        self._columns = COLUMNS
        self._followed: int | None = None
        self._view = Rows(self.canvas, _FOOTER)

    def show_notice(self, text: str) -> None:
        self.canvas.poll()
        if self.canvas.needs_redraw(text):
            self.canvas.notice(text)

    def update(self, lines: list[Line], grouping: Grouping, has_other: bool, selected: int | None, footer: str) -> None:
        canvas, mouse = self.canvas, self.canvas.poll()
        if lines is not self._source:  # a capture has no rates
            self._columns = [each for each in COLUMNS if any(map(each.text, lines))] or COLUMNS
        rights = self._right_edges(self._columns + OTHER_COLUMNS if has_other else self._columns)
        if lines is not self._source:
            self._source, self._followed = lines, selected  # it opens at its top, wherever the selection is
            self._sort(*self._order if self._order[0] in (None, *rights) else (TIME, True))
        if mouse.clicked and mouse.at and mouse.at[1] < ROW:
            column = next((each for each, right in rights.items() if 0 <= right - mouse.at[0] < _width(each)), None)
            self._sort(column, not self._order[1] if column == self._order[0] else column is not None)
        if selected != self._followed:
            self._followed = selected
            self._reveal(selected)
        hovered = self._view.scroll(mouse)
        if canvas.needs_redraw(id(self._rows), grouping, self._order, self._view.visible, hovered, selected, footer):
            self._draw(grouping, rights, hovered, selected)
            canvas.text((0, canvas.size[1] - 7), footer, palette.FAINT, 12, room=canvas.size[0])
        with canvas.overlay():
            if mouse.at and hovered is not None:
                canvas.tooltip(mouse.at, described(self._rows[hovered]))
                if mouse.clicked:
                    self._select(self._rows[hovered])

    def _right_edges(self, columns: list[Column]) -> dict[Column, float]:
        """Of those that fit."""
        right = self.canvas.size[0] - SCROLLBAR
        for title in _DROPPED_FIRST:
            if sum(map(_width, columns)) + _NAME_WIDTH > right:
                columns = [each for each in columns if each.title != title]
        return {each: right - sum(map(_width, columns[number + 1 :])) for number, each in enumerate(columns)}

    def _sort(self, column: Column | None, is_reversed: bool) -> None:
        rows = sorted(self._source, key=column.value) if column else self._source
        self._rows, self._order = rows[:: -1 if is_reversed else 1], (column, is_reversed)
        self._view.count, self._view.top = len(rows), 0

    def _reveal(self, dispatch: int | None) -> None:
        if (row := next((at for at, line in enumerate(self._rows) if dispatch in line.dispatches), None)) is not None:
            self._view.reveal(row)

    def _draw(self, grouping: Grouping, rights: dict[Column, float], hovered: int | None, selected: int | None) -> None:
        canvas, width = self.canvas, self.canvas.size[0] - SCROLLBAR
        room = width - sum(map(_width, rights))
        name_room = room - max(0.4 * room, _DETAIL_WIDTH) if room > 2 * _NAME_WIDTH else room

        def draw_cells(y: float, names: tuple[str, str], cells: list[str], colours: list[palette.Colour]) -> None:
            canvas.text((4, y), names[0], colours[0], _SIZE, room=name_room - 8)
            if name_room < room:
                canvas.text((name_room, y), names[1], palette.FAINT, _SIZE, room=room - name_room)
            for right, cell, colour in zip(rights.values(), cells, colours[1:], strict=True):
                canvas.text((right - 2, y), cell, colour, _SIZE, align=1)

        sorted_by, arrow = self._order[0], "▾" if self._order[1] else "▴"
        name, detail = grouping.titles
        titles = [arrow + each.title if each == sorted_by else each.title for each in rights]
        inks: list[palette.Colour] = [palette.TEXT if each == sorted_by else palette.FAINT for each in (None, *rights)]
        draw_cells(ROW / 2, (name if sorted_by else name + arrow, detail), titles, inks)
        canvas.line([(0, ROW - 1), (width, ROW - 1)], palette.LINE)
        for number in self._view.visible:
            line, y = self._rows[number], self._view.middle_of(number)
            self._view.light(number, is_selected=selected in line.dispatches, is_hovered=number == hovered)
            inks = [palette.TEXT, *(palette.TEXT if each == sorted_by else palette.DIM for each in rights)]
            draw_cells(y, (line.name, line.detail), [each.text(line) for each in rights], inks)
        if not self._rows:
            canvas.notice("No dispatch changes a layout." if grouping is Grouping.LAYOUT else "Nothing was dispatched.")
        self._view.draw_scrollbar()


def _width(column: Column) -> int:
    return _COLUMN_WIDTHS.get(column.title, _USUAL_WIDTH)
