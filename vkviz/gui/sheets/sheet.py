"""A stack of equal tiles, laid out side by side, that can be painted at any zoom."""

import math
from abc import ABC, abstractmethod

import numpy as np

from vkviz import wording
from vkviz.drawing import palette
from vkviz.drawing.palette import Colour
from vkviz.gui.sheets.colours import GAP, ColourScale
from vkviz_runtime.tensor import Array, Shape, ceil_div

Cell = tuple[int, int, int]  # tile, row and column


def in_a_cell(value: float, digits: int) -> str:
    """1024 is shorter than 1.02e+03, and says more."""
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e6 else wording.number(value, digits)


class Sheet(ABC):
    """Its cells stand for elements of one tensor, which is how sheets light each other up."""

    scale: ColourScale | None = None
    legend: tuple[tuple[Colour, str], ...] = ()
    columns_together = 1  # the lanes of a texel
    keeps_extremes = True  # where cells share a pixel; or else it shows the first

    def __init__(self, tensor: str, shape: Shape, codes: Array, table: Array, tiles_together: int = 1) -> None:
        """`codes` is [tiles, rows, columns]. Where there is room, `tiles_together` are not split over two lines."""
        self.tensor, self.shape, self.table = tensor, shape, table
        self.tiles, rows, columns = codes.shape
        self.tile_size = np.array([rows, columns])
        self.gap = np.maximum([rows // 4, columns // 6], 1) if self.tiles > 1 else np.zeros(2, int)
        self.pitch = self.tile_size + self.gap
        across = math.sqrt(self.tiles * self.pitch[0] * min(self.columns_together, 2) / self.pitch[1])
        together = tiles_together if tiles_together <= 2 * across + 1 else 1
        self.across = min(max(round(across / together), 1) * together, self.tiles)
        self._levels = {(0, 0): self._laid_out(codes)}
        self.size: tuple[int, int] = self._levels[0, 0].shape
        for level in range(1, max(self.size).bit_length() - 7) if self.keeps_extremes else ():
            self._level(level, level)

    @abstractmethod
    def elements_at(self, cell: Cell) -> Array:
        """Their indices, as [count, rank]."""

    @abstractmethod
    def cells_of(self, indices: Array) -> Array:
        """[count, 3], without the elements that this sheet does not show."""

    @abstractmethod
    def describe(self, cell: Cell) -> list[str]: ...

    @abstractmethod
    def printed(self, cell: Cell, digits: int) -> str: ...

    @abstractmethod
    def title(self, tile: int) -> str: ...

    def border(self, tile: int) -> Colour:
        return palette.CLEAR

    def cell_at(self, row: int, column: int) -> Cell | None:
        (down, across), within = np.divmod((row, column), self.pitch)
        tile, within = int(down * self.across + across), within - (self.gap[0], 0)
        is_inside = tile < self.tiles and ((within >= 0) & (within < self.tile_size)).all()
        return (tile, int(within[0]), int(within[1])) if is_inside else None

    def places(self, cells: Array) -> Array:
        """The sheet's row and column of each cell. The gap above a tile holds its title."""
        tiles, within = cells[:, 0], cells[:, 1:]
        corners = np.stack(np.divmod(tiles, self.across), axis=1) * self.pitch
        return np.asarray(corners + within + (self.gap[0], 0))

    def codes_under(self, rows: Array, columns: Array) -> Array:
        """For each pixel. `rows` and `columns` give the first cell under each, and then the end of the last."""
        if not self.keeps_extremes:
            return self._levels[0, 0].take(rows[:-1], 0, mode="clip").take(columns[:-1], 1, mode="clip")
        spans = rows, columns
        levels = [max(int((each[-1] - each[0]) / (len(each) - 1)).bit_length() - 1, 0) for each in spans]
        codes = self._level(*levels)
        left = columns[0] >> levels[1]
        codes = codes[:, left : (columns[-1] >> levels[1]) + 1]
        for axis, (cells, level) in enumerate(zip(spans, levels, strict=True)):
            first = np.minimum((cells[:-1] >> level) - left * axis, codes.shape[axis] - 1)
            last = np.maximum(np.append(first[1:] - 1, ((cells[-1] - 1) >> level) - left * axis), first)
            runs = range(int((last - first).max()) + 1)
            codes = np.maximum.reduce([codes.take(np.minimum(first + step, last), axis) for step in runs])
        return codes

    def _laid_out(self, codes: Array) -> Array:
        if self.tiles == 1:
            return np.asarray(codes[0])
        down = ceil_div(self.tiles, self.across)
        margins = (0, down * self.across - self.tiles), (self.gap[0], 0), (0, self.gap[1])
        padded = np.pad(codes, margins, constant_values=GAP).reshape(down, self.across, *self.pitch)
        return padded.transpose(0, 2, 1, 3).reshape(down * self.pitch[0], -1)[:, : -self.gap[1]]

    def _level(self, rows: int, columns: int) -> Array:
        """The sheet with its rows and columns halved that often."""
        if (rows, columns) not in self._levels:
            axis = 0 if rows > columns else 1
            finer = self._level(rows - (axis == 0), columns - (axis == 1)).swapaxes(0, axis)
            halved = finer[::2].copy(order="K")
            np.maximum(halved[: len(finer) // 2], finer[1::2], out=halved[: len(finer) // 2])
            self._levels[rows, columns] = halved.swapaxes(0, axis)
        return self._levels[rows, columns]
