"""A drawing surface that fills its window and knows the mouse."""

from collections.abc import Sequence
from typing import NamedTuple

import dearpygui.dearpygui as dpg

from vkviz.gui import theme
from vkviz.gui.theme import Colour

Point = tuple[float, float]

_CLICK_SLACK = 4  # pixels that a click may travel


class Mouse(NamedTuple):
    """What happened over a canvas in this frame."""

    at: Point | None = None
    wheel: float = 0
    dragged: Point = (0, 0)
    pressed_at: Point | None = None  # while the button is down
    clicked: bool = False
    double_clicked: bool = False


class Canvas:
    def __init__(self, tag: str, window: str, margin: tuple[int, int] = (0, 0)) -> None:
        """`margin` is the room to leave to the right and below."""
        self.tag = dpg.add_drawlist(1, 1, tag=tag)
        self.size = (1, 1)
        self._window, self._margin = window, margin
        self._drawn_for: object = None
        self._pressed_at: Point | None = None
        self._last: Point = (0, 0)
        self._has_moved = False
        self._wheel = 0.0
        with dpg.handler_registry():
            dpg.add_mouse_wheel_handler(callback=self._hear_wheel)

    def poll(self) -> Mouse:
        """Call once a frame."""
        left, top = dpg.get_item_rect_min(self.tag)
        self._fill_window(left, top)
        x, y = dpg.get_mouse_pos(local=False)
        at, last = (x - left, y - top), self._last
        wheel, self._wheel, self._last = self._wheel, 0, at
        is_over = dpg.is_item_hovered(self.tag)
        mouse = Mouse(at, wheel) if is_over else Mouse()
        if is_over and dpg.is_mouse_button_clicked(dpg.mvMouseButton_Left):
            self._pressed_at, self._has_moved = at, False
            return mouse._replace(
                pressed_at=at, double_clicked=dpg.is_mouse_button_double_clicked(dpg.mvMouseButton_Left)
            )
        if self._pressed_at is None:
            return mouse
        if not dpg.is_mouse_button_down(dpg.mvMouseButton_Left):
            self._pressed_at = None
            return mouse._replace(clicked=is_over and not self._has_moved)
        self._has_moved |= abs(at[0] - self._pressed_at[0]) + abs(at[1] - self._pressed_at[1]) > _CLICK_SLACK
        dragged = (at[0] - last[0], at[1] - last[1]) if self._has_moved else (0, 0)
        return mouse._replace(at=at, dragged=dragged, pressed_at=self._pressed_at)

    def needs_redraw(self, *shown: object) -> bool:
        """Whether any of these changed since the last drawing. If so, the canvas is cleared."""
        if (self.size, shown) == self._drawn_for:
            return False
        self._drawn_for = self.size, shown
        dpg.delete_item(self.tag, children_only=True)
        return True

    def box(self, low: Point, high: Point, fill: Colour, outline: Colour = theme.CLEAR, **style: float) -> None:
        dpg.draw_rectangle(low, high, fill=fill, color=outline, parent=self.tag, **style)

    def line(self, points: Sequence[Point], colour: Colour, thickness: float = 1) -> None:
        dpg.draw_polyline(list(points), color=colour, thickness=thickness, parent=self.tag)

    def triangle(self, a: Point, b: Point, c: Point, colour: Colour) -> None:
        dpg.draw_triangle(a, b, c, color=colour, fill=colour, parent=self.tag)

    def dot(self, centre: Point, radius: float, colour: Colour) -> None:
        dpg.draw_circle(centre, radius, color=colour, fill=colour, parent=self.tag)

    def text(
        self, at: Point, text: str, colour: Colour, size: int = theme.MONO_SIZE, align: float = 0, room: float = 1e9
    ) -> None:
        """`at` is half-way up the text; `align` is 0 for its left end, 1 for its right. Long text loses its middle."""
        text = shortened(text, int(room / text_width("x", size)))
        corner = round(at[0] - align * text_width(text, size)), round(at[1] - size / 2)
        dpg.bind_item_font(dpg.draw_text(corner, text, color=colour, size=size, parent=self.tag), theme.MONO)

    def notice(self, text: str) -> None:
        self.text((self.size[0] / 2, self.size[1] / 2), text, theme.FAINT, align=0.5, room=self.size[0])

    def _hear_wheel(self, _sender: int, steps: float) -> None:
        self._wheel += steps

    def _fill_window(self, left: float, top: float) -> None:
        (x, y), (width, height) = dpg.get_item_pos(self._window), dpg.get_item_rect_size(self._window)
        size = max(int(x + width - left - self._margin[0]), 1), max(int(y + height - top - self._margin[1]), 1)
        if size != self.size and dpg.get_frame_count() > 1:  # in the first frame, nothing has a place yet
            self.size = size
            dpg.configure_item(self.tag, width=size[0], height=size[1])


def text_width(text: str, size: int = theme.MONO_SIZE) -> float:
    return len(text) * size * theme.CHARACTER_WIDTH


def shortened(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    tail = max(length - 1, 0) // 2
    return text[: max(length - 1 - tail, 0)] + "…" + text[len(text) - tail :]
