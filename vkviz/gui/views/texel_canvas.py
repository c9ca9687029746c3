"""A sheet of a texture's texels, with the names of its axes and its lanes."""

import numpy as np

from vkviz.drawing import palette
from vkviz.gui.sheets.sheet import Sheet
from vkviz.gui.sheets.texels import LANE_NAMES, TexelSheet
from vkviz.gui.views.sheet_canvas import SheetCanvas
from vkviz_runtime.tensor import LANES, Array

_LINE = 13
_LEAST_LANE = 8  # pixels, for its name
_LANE_COLOURS = palette.FAULT, palette.CLEAN, palette.SELECTED, palette.DIM


class TexelCanvas(SheetCanvas):
    @property
    def _is_texture(self) -> bool:
        return isinstance(self.sheet, TexelSheet) and self.sheet.stored_as.layout.is_texture

    @property
    def _origin(self) -> Array:
        return np.asarray(np.add(super()._origin, (0, _LINE if self._is_texture else 0)))

    def _draw_rulers(self, sheet: Sheet, rows: range, columns: range) -> None:
        super()._draw_rulers(sheet, rows, columns)
        if not self._is_texture:
            return
        y, split = self._origin[1] - 8, sheet.columns_together // LANES
        self.canvas.text((0, y - _LINE), "x →", palette.DIM, 12)
        self.canvas.text((0, y), "y ↓", palette.DIM, 12)
        if (width := self._cell[0] * split) >= _LEAST_LANE:
            for lane, x in self._marks(sheet, 0, columns, split, width / 2):
                self.canvas.text((x, y), LANE_NAMES[lane % LANES], _LANE_COLOURS[lane % LANES], 12, align=0.5)
