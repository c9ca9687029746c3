"""A tensor's histogram, whose two handles are the ends of the colour range, and the menu of other ranges."""

from functools import partial

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz.drawing import palette
from vkviz.gui.sheets.colours import ColourScale
from vkviz.gui.sheets.spread import BINS, Reach, Spread
from vkviz.gui.widgets.canvas import Canvas, Mouse
from vkviz.gui.widgets.controls import menu_button, with_tip

HEIGHT = 48
_CAPTION = 15
_HANDLE = 4


class RangeMenu:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        with menu_button("Range", f"{tag}.range"):
            for reach in Reach:
                dpg.add_selectable(label=reach, tag=self._tag_of(reach), callback=partial(self.choose, reach))
            dpg.add_separator()
            dpg.add_checkbox(label="Logarithmic", tag=f"{tag}.range.log")
            dpg.add_checkbox(label="Each slice by itself", tag=f"{tag}.range.by_slice")
        with_tip(
            f"{tag}.range", "Of the colours. The histogram's handles set it too, and a double-click there resets it."
        )
        self.choose(Reach.AUTO)

    @property
    def is_by_slice(self) -> bool:
        return bool(dpg.get_value(f"{self._tag}.range.by_slice"))

    def choose(self, reach: Reach | tuple[float, float]) -> None:
        self.reach = reach
        for each in Reach:
            dpg.set_value(self._tag_of(each), each is reach)

    def scale_for(self, spread: Spread) -> ColourScale:
        return spread.scale(self.reach, is_log=dpg.get_value(f"{self._tag}.range.log"))

    def _tag_of(self, reach: Reach) -> str:
        return f"{self._tag}.range.{reach.name.lower()}"


class Histogram:
    def __init__(self, tag: str, window: str, menu: RangeMenu) -> None:
        self.canvas, self._menu = Canvas(tag, window, (10, 8)), menu
        self._held: int | None = None  # 0 for the low handle, and 1 for the high one

    def show(self, spread: Spread | None, caption: str) -> None:
        mouse = self.canvas.poll()
        if spread:
            self._drag(spread, mouse)
        scale = spread and self._menu.scale_for(spread)
        if self.canvas.needs_redraw(spread, scale, caption) and spread and scale:
            self._draw(spread, scale)
            width, height = self.canvas.size
            self.canvas.text((0, height - 6), caption, palette.DIM, 12, room=width)

    def _x(self, share: float) -> float:
        return _HANDLE + share * (self.canvas.size[0] - 2 * _HANDLE)

    def _drag(self, spread: Spread, mouse: Mouse) -> None:
        if mouse.double_clicked:
            self._menu.choose(Reach.AUTO)
        if not (mouse.at and mouse.pressed_at):
            self._held = None
        elif any(mouse.dragged):
            scale = self._menu.scale_for(spread)
            ends = [scale.low, scale.high]
            if self._held is None:
                self._held = int(mouse.pressed_at[0] > self._x(spread.axis.shares(ends).mean()))
            share = (mouse.at[0] - _HANDLE) / (self._x(1) - _HANDLE)
            ends[self._held] = spread.axis.value_at(min(max(share, 0), 1))
            if ends[0] < ends[1]:
                self._menu.choose((ends[0], ends[1]))

    def _draw(self, spread: Spread, scale: ColourScale) -> None:
        """Heights are logarithmic, so that a lone outlier shows."""
        canvas, heights = self.canvas, np.log1p(spread.counts)
        floor, (left, right) = (
            canvas.size[1] - _CAPTION,
            map(self._x, spread.axis.shares([scale.low, scale.high]).tolist()),
        )
        canvas.box((left, 0), (right, floor), palette.RAISED)
        for number in np.flatnonzero(heights).tolist():
            colour = scale.colour_of(spread.axis.value_at((number + 0.5) / BINS))
            top = floor - max(floor * heights[number] / heights.max(), 2)
            corners = (self._x(number / BINS), top), (self._x((number + 1) / BINS) - 1, floor)
            canvas.box(*corners, palette.mixed(colour, palette.TEXT, 0.2))
        for x in (left, right):
            canvas.line([(x, 0), (x, floor)], palette.TEXT)
            canvas.box((x - _HANDLE, floor / 2 - 7), (x + _HANDLE, floor / 2 + 7), palette.TEXT, palette.CANVAS, 2)
