"""One 2D slice of a tensor: a heat map that zooms down to numbers, or a table of values."""

import math

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz.gui import theme, wording
from vkviz.gui.canvas import Canvas, Mouse, Point, text_width
from vkviz.gui.heat_map import ColourScale, paint
from vkviz_runtime.graph import Array
from vkviz_runtime.graph.types import ceil_div

_RULERS = np.array([44.0, 20.0])
_TABLE_CELL = np.array([78.0, 22.0])
_NUMBERED_CELL = np.array([50.0, 15.0])
_LARGEST_FITTED_CELL = 72.0
_LEGEND_HEIGHT = 30


class TensorCanvas:
    """Sizes and positions are (x, y) pairs: columns first."""

    def __init__(self, window: str, margin: tuple[int, int]) -> None:
        self.canvas = Canvas("tensor.canvas", window, margin)
        self.shows_table = False
        self.hovered: tuple[int, int] | None = None  # row and column
        self._magnification = 1.0
        self._corner = np.zeros(2)  # the cell at the top left
        self._shape = (0, 0)
        self._textures = dpg.add_texture_registry()
        self._texture: int | None = None
        self._pixels = np.zeros((0, 0, 4), np.float32)
        self._retired: list[Array] = []

    def show_notice(self, text: str) -> None:
        self.canvas.poll()
        self.hovered = None
        if self.canvas.needs_redraw(text):
            self.canvas.notice(text)

    def show(self, values: Array, scale: ColourScale, identity: object) -> None:
        """`identity` changes whenever the values do."""
        mouse = self.canvas.poll()
        if self._room.min() < 8:
            return
        if values.shape != self._shape:
            self._shape, self._magnification, self._corner = (values.shape[0], values.shape[1]), 1.0, np.zeros(2)
        self._react(mouse)
        if self.canvas.needs_redraw(identity, self.shows_table, self._magnification, *self._corner):
            self._draw(values, scale)
            self._outline = dpg.draw_rectangle((0, 0), (0, 0), color=theme.TEXT, parent=self.canvas.tag)
        x, y = self.centre_of(*(self.hovered or (0, 0)))
        reach_x, reach_y = np.maximum(self._cell / 2, 3).tolist()
        corners = {"pmin": (x - reach_x, y - reach_y), "pmax": (x + reach_x, y + reach_y)}
        dpg.configure_item(self._outline, show=self.hovered is not None, **corners)

    def centre_of(self, row: int, column: int) -> Point:
        x, y = (_RULERS + (np.array([column, row]) + 0.5 - self._corner) * self._cell).tolist()
        return x, y

    @property
    def _room(self) -> Array:
        return np.asarray(self.canvas.size - _RULERS - (0, _LEGEND_HEIGHT))

    @property
    def _counts(self) -> Array:
        return np.array(self._shape[::-1])

    @property
    def _cell(self) -> Array:
        if self.shows_table:
            return _TABLE_CELL
        # Each axis fills the room by itself, so that a long thin slice is not a hairline.
        fitted = np.minimum(self._room / self._counts, _LARGEST_FITTED_CELL)
        return np.asarray(np.maximum(np.minimum(fitted * self._magnification, _LARGEST_FITTED_CELL), fitted))

    def _react(self, mouse: Mouse) -> None:
        self._corner = self._corner - np.array(mouse.dragged) / self._cell
        if mouse.double_clicked:
            self._magnification = 1.0
        if mouse.at and mouse.wheel and self.shows_table:
            self._corner[0 if dpg.is_key_down(dpg.mvKey_ModShift) else 1] -= 3 * mouse.wheel
        elif mouse.at and mouse.wheel:
            pointed = self._corner + (mouse.at - _RULERS) / self._cell
            most = max(_LARGEST_FITTED_CELL / (self._room / self._counts).min(), 1)
            self._magnification = min(max(self._magnification * 1.3**mouse.wheel, 1), most)
            self._corner = pointed - (mouse.at - _RULERS) / self._cell
        self._corner = np.clip(self._corner, 0, np.maximum(self._counts - self._room / self._cell, 0))
        self.hovered = None
        if mouse.at and ((mouse.at >= _RULERS) & (mouse.at < _RULERS + self._extent)).all():
            column, row = np.minimum(self._corner + (mouse.at - _RULERS) / self._cell, self._counts - 1).astype(int)
            self.hovered = int(row), int(column)

    @property
    def _extent(self) -> Array:
        """The pixels that cells cover."""
        return np.asarray(np.maximum(np.minimum(self._room, (self._counts - self._corner) * self._cell + 1e-6), 1), int)

    def _draw(self, values: Array, scale: ColourScale) -> None:
        cell, extent = self._cell, self._extent
        columns, rows = (
            np.minimum(self._corner[axis] + np.arange(extent[axis] + 1) / cell[axis] + 1e-6, self._counts[axis]).astype(
                int
            )
            for axis in (0, 1)
        )
        pixels = paint(values, scale, rows, columns)
        if cell.min() >= 10:
            pixels[np.flatnonzero(np.diff(rows)), :, 3] = pixels[:, np.flatnonzero(np.diff(columns)), 3] = 0.35
        if self.shows_table:
            pixels[..., 3] *= 0.28
        self._draw_pixels(pixels)
        if (cell >= _NUMBERED_CELL).all():
            self._draw_numbers(values, scale, range(rows[0], rows[-2] + 1), range(columns[0], columns[-2] + 1))
        self._draw_rulers(rows, columns)
        self._draw_legend(scale)

    def _draw_pixels(self, pixels: Array) -> None:
        height, width = pixels.shape[:2]
        if height > self._pixels.shape[0] or width > self._pixels.shape[1]:
            if self._texture:
                dpg.delete_item(self._texture)
            self._retired = [self._pixels]  # the toolkit may read it for one more frame
            tall, wide = (ceil_div(int(side), 128) * 128 for side in self._room[::-1])
            self._pixels = np.zeros((tall, wide, 4), np.float32)
            self._texture = dpg.add_raw_texture(wide, tall, self._pixels.reshape(-1), parent=self._textures)
        self._pixels[:height, :width] = pixels
        used = width / self._pixels.shape[1], height / self._pixels.shape[0]
        corners = _RULERS.tolist(), (_RULERS + np.array([width, height])).tolist()
        dpg.draw_image(self._texture, *corners, uv_max=used, parent=self.canvas.tag)

    def _draw_numbers(self, values: Array, scale: ColourScale, rows: range, columns: range) -> None:
        visible = values[rows.start : rows.stop, columns.start : columns.stop]
        is_bright = scale.table[scale.levels(visible)][..., :3] @ (0.3, 0.59, 0.11) > 0.55
        size, digits = (13, 5) if self.shows_table else (12, 3)
        right, bottom = _RULERS + self._extent
        for row, column in np.ndindex(visible.shape):
            x, y = self.centre_of(rows[row], columns[column])
            text = wording.number(visible[row, column].item(), digits)
            reach = text_width(text, size) / 2
            if _RULERS[0] <= x - reach and x + reach <= right + 2 and _RULERS[1] + 4 <= y <= bottom - 4:
                ink = theme.CANVAS if is_bright[row, column] and not self.shows_table else theme.TEXT
                self.canvas.text((x, y), text, ink, size, align=0.5)

    def _draw_rulers(self, rows: Array, columns: Array) -> None:
        right, bottom = _RULERS + self._extent
        column_room = text_width(str(columns[-1]), 12) + 14
        for column in _ticks(columns[0], columns[-2], column_room / self._cell[0]):
            if _RULERS[0] <= (x := self.centre_of(0, column)[0]) <= right - text_width(str(column), 12) / 2:
                self.canvas.text((x, _RULERS[1] / 2), str(column), theme.FAINT, 12, align=0.5)
        for row in _ticks(rows[0], rows[-2], 15 / self._cell[1]):
            if _RULERS[1] <= (y := self.centre_of(row, 0)[1]) <= bottom:
                self.canvas.text((_RULERS[0] - 6, y), str(row), theme.FAINT, 12, align=1)

    def _draw_legend(self, scale: ColourScale) -> None:
        canvas, y = self.canvas, self.canvas.size[1] - _LEGEND_HEIGHT / 2 + 3
        low, high = wording.number(scale.low, 3), wording.number(scale.high, 3)
        colours = [(red, green, blue) for red, green, blue, _ in (scale.table * 255).astype(int).tolist()]
        canvas.text((_RULERS[0], y), low, theme.DIM, 12)
        x = _RULERS[0] + text_width(low, 12) + 8
        for colour in colours[:-2:4]:
            canvas.box((x, y - 5), (x + 3, y + 5), colour)
            x += 2
        canvas.text((x + 8, y), high, theme.DIM, 12)
        x += text_width(high, 12) + 28
        for label, colour in zip(("NaN", "Inf"), colours[-2:], strict=True):
            canvas.box((x, y - 5), (x + 10, y + 5), colour)
            canvas.text((x + 15, y), label, theme.FAINT, 12)
            x += 50


def _ticks(first: int, last: int, spacing: float) -> range:
    """Round positions at least `spacing` cells apart."""
    magnitude = 10 ** math.floor(math.log10(max(spacing, 1)))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= spacing)
    return range(ceil_div(int(first), step) * step, last + 1, step)
