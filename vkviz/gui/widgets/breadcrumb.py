"""A line of names along the top of a canvas, each within the one before."""

from collections.abc import Iterator, Sequence

from vkviz.drawing import palette
from vkviz.drawing.scene import Point
from vkviz.gui.widgets.canvas import Canvas

HEIGHT = 22

_SIZE, _BETWEEN, _MARGIN = 13, " ▸ ", 8


class Breadcrumb:
    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self.names: Sequence[str] = ()

    def covers(self, point: Point | None) -> bool:
        return bool(self.names and point and point[1] < HEIGHT)

    def name_at(self, point: Point | None) -> int:
        """Its number, or -1."""
        x = point[0] if point and self.covers(point) else -1
        return next((number for number, left, right in self.places() if left <= x <= right), -1)

    def places(self) -> Iterator[tuple[int, float, float]]:
        """Of each name that fits, its number and its ends. The outermost give way."""
        first, left, room = 0, float(_MARGIN), self._canvas.size[0] - 2 * _MARGIN
        while first < len(self.names) - 1 and _width(_BETWEEN.join(self.names[first:])) > room - _width(_BETWEEN):
            first += 1
        for number in range(first, len(self.names)):
            left += _width(_BETWEEN) if number else 0
            yield number, left, left + _width(self.names[number])
            left += _width(self.names[number])

    def draw(self, hovered: int) -> None:
        canvas, y = self._canvas, HEIGHT / 2
        if self.names:
            canvas.box((0, 0), (canvas.size[0], HEIGHT), palette.CANVAS)
            canvas.line([(0, HEIGHT), (canvas.size[0], HEIGHT)], palette.RAISED)
        for number, left, _ in self.places():
            if number:
                canvas.text((left, y), _BETWEEN, palette.FAINT, _SIZE, align=1)
            ink = palette.TEXT if number == len(self.names) - 1 else palette.DIM
            canvas.text((left, y), self.names[number], palette.SELECTED if number == hovered else ink, _SIZE)


def _width(text: str) -> float:
    return palette.text_width(text, _SIZE)
