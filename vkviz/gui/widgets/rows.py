"""A long list on a canvas, below a line of titles. Only the rows on screen are drawn, so its length costs nothing."""

from vkviz.drawing import palette
from vkviz.gui.widgets.canvas import Canvas, Mouse

ROW = 20
SCROLLBAR = 12
_ROWS_A_NOTCH = 3
_SHORTEST_THUMB = 16


class Rows:
    def __init__(self, canvas: Canvas, footer: int = 0) -> None:
        self._canvas, self._footer = canvas, footer
        self.count = 0
        self.height = ROW  # of each row
        self.top = 0.0  # the first row on screen

    @property
    def visible(self) -> range:
        return range(int(self.top), min(int(self.top) + self._page, self.count))

    def middle_of(self, row: int) -> float:
        return ROW + (row - int(self.top) + 0.5) * self.height

    def reveal(self, row: int) -> None:
        """With a neighbour on each side."""
        self.top = min(max(self.top, row + 2 - self._page), row - 1 if self._page > 2 else row)

    def stepped(self, row: int, steps: int) -> int:
        """From -1, which stands for no row, any step leads to the first."""
        return min(max(row + steps, 0), self.count - 1) if row >= 0 else 0

    def scroll(self, mouse: Mouse) -> int | None:
        """Returns the row under the pointer."""
        top, right = self.top - _ROWS_A_NOTCH * mouse.wheel, self._canvas.size[0] - SCROLLBAR
        if mouse.at and mouse.pressed_at and mouse.pressed_at[0] > right:
            top = (mouse.at[1] - ROW) / (self._page * self.height) * self.count - self._page / 2
        self.top = max(min(top, self.count - self._page), 0)
        row = int(self.top) + int((mouse.at[1] - ROW) // self.height) if mouse.at and mouse.at[0] <= right else -1
        return row if row in self.visible else None

    def light(self, row: int, *, is_selected: bool, is_hovered: bool) -> None:
        if is_selected or is_hovered:
            y, fill = self.middle_of(row), palette.SELECTED_FILL if is_selected else palette.RAISED
            self._canvas.box((0, y - self.height / 2), (self._canvas.size[0], y + self.height / 2), fill)

    def draw_scrollbar(self) -> None:
        if (hidden := self.count - self._page) > 0:
            track, right = self._page * self.height, self._canvas.size[0]
            length = max(track * self._page / self.count, _SHORTEST_THUMB)
            top = ROW + (track - length) * int(self.top) / hidden
            self._canvas.box((right - 9, top + 2), (right - 3, top + length - 2), palette.LINE, rounding=3)

    @property
    def _page(self) -> int:
        return max((self._canvas.size[1] - self._footer - ROW) // self.height, 1)
