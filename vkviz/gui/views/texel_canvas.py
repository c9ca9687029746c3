"""A sheet of texels with its axes: x and y within each tile, the lanes' names, and the dim that each stands for."""

import numpy as np

from vkviz.drawing import palette
from vkviz.gui.sheets.sheet import Sheet
from vkviz.gui.sheets.texels import LANE_NAMES, TexelSheet
from vkviz.gui.views.sheet_canvas import SheetCanvas, ticks
from vkviz_runtime.tensor import LANES, Array

_MARGINS = np.array([36.0, 46.0])
_KEY_Y, _NUMBERS_Y, _LANES_Y = 7, 25, 38
_SIZE = 12
_LEAST_LANE, _LEAST_TILE = 8, 16  # pixels, for a label
_LANE_COLOURS = palette.FAULT, palette.CLEAN, palette.SELECTED, palette.DIM


class TexelCanvas(SheetCanvas):
    @property
    def _origin(self) -> Array:
        return _MARGINS

    def _draw_titles(self, sheet: Sheet, rows: range, columns: range) -> None:
        super()._draw_titles(sheet, rows, columns)
        self._draw_rulers(rows, columns, sheet.columns_together)

    def _draw_rulers(self, rows: range, columns: range, together: int) -> None:
        sheet, canvas = self.sheet, self.canvas
        assert isinstance(sheet, TexelSheet)
        canvas.box((0, 0), (canvas.size[0], _MARGINS[1] - 1), palette.PANEL)  # over tiles that are panned away
        canvas.box((0, 0), (_MARGINS[0] - 2, _MARGINS[1] + self._extent[1]), palette.PANEL)
        is_texture = sheet.stored_as.layout.is_texture
        key = (
            "x = {}   y = {}   z = {}   RGBA = {}".format(*sheet.axes) if is_texture else "Offsets grow along each row"
        )
        canvas.text((_MARGINS[0], _KEY_Y), key, palette.DIM, 13)
        widest = palette.text_width(str(sheet.tile_size[1] // together), _SIZE)
        for number, x in self._marks(sheet, 0, columns, together, widest + 14):
            canvas.text((x, _NUMBERS_Y), str(number), palette.FAINT, _SIZE, align=0.5)
        for number, y in self._marks(sheet, 1, rows, 1, 18):
            canvas.text((_MARGINS[0] - 4, y), str(number), palette.FAINT, _SIZE, align=1)
        if is_texture:
            canvas.text((0, _NUMBERS_Y), "x →", palette.DIM, _SIZE)
            canvas.text((0, _LANES_Y), "y ↓", palette.DIM, _SIZE)
            self._name_lanes(sheet, columns, together // LANES)

    def _name_lanes(self, sheet: Sheet, columns: range, split: int) -> None:
        if (width := self._cell[0] * split) >= _LEAST_LANE:
            for lane, x in self._marks(sheet, 0, columns, split, width / 2):
                self.canvas.text((x, _LANES_Y), LANE_NAMES[lane % LANES], _LANE_COLOURS[lane % LANES], _SIZE, align=0.5)

    def _marks(self, sheet: Sheet, axis: int, cells: range, unit: int, spacing: float) -> list[tuple[int, float]]:
        """Round positions within each tile, counted in `unit` cells, and where on the canvas each is. Axis 0 is x."""
        pitch, size, cell = sheet.pitch[1 - axis], sheet.tile_size[1 - axis], self._cell[axis]
        low, marks = _MARGINS[axis], list[tuple[int, float]]()
        if sheet.tiles > 1 and size * cell < _LEAST_TILE:
            return marks
        for tile in range(cells[0] // pitch, cells[-1] // pitch + 1):
            start = tile * pitch + (sheet.gap[0] if axis else 0)
            first, last = max(cells[0] - start, 0) // unit, min(cells[-1] - start, size - 1) // unit
            for number in ticks(first, last, spacing / cell / unit):
                at = float(self._on_canvas(np.full(2, start + (number + 0.5) * unit))[axis])
                meets_next_tile = sheet.tiles > 1 and number > 0 and (pitch - number * unit) * cell < spacing
                if low <= at <= low + self._extent[axis] and not meets_next_tile:
                    marks.append((number, at))
        return marks
