"""A stack of equal tiles, laid out side by side, that can be painted at any zoom."""

import math
from abc import ABC, abstractmethod
from itertools import product

import numpy as np

from vkviz import wording
from vkviz.drawing import palette
from vkviz.drawing.palette import Colour
from vkviz.gui.sheets.colours import GAP, ColourScale
from vkviz_runtime.tensor import Array, Shape, ceil_div

Cell = tuple[int, int, int]  # tile, row and column

_LEAST_KEPT = 0.8  # of a cell's size, when it shrinks to fit whole pixels
_MOST_BLENDED = 4, 8  # rows and columns of a pixel; two texels hold each hue once


def in_a_cell(value: float, digits: int) -> str:
    """1024 is shorter than 1.02e+03, and says more."""
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e6 else wording.number(value, digits)


class Sheet(ABC):
    """Its cells stand for elements of one tensor, which is how sheets light each other up."""

    scale: ColourScale | None = None
    legend: tuple[tuple[Colour, str], ...] = ()
    key = ""  # what its axes stand for, where the view does not say
    columns_together = 1  # the lanes of a texel
    keeps_extremes = True  # where cells share a pixel; or else it shows their blend

    def __init__(self, tensor: str, shape: Shape, codes: Array, table: Array, tiles_together: int = 1) -> None:
        """`codes` is [tiles, rows, columns]. Where there is room, `tiles_together` are not split over two lines."""
        self.tensor, self.shape, self.table = tensor, shape, table
        self.tiles, rows, columns = codes.shape
        self.tile_size = np.array([rows, columns])
        self.gap = np.maximum([rows // 4, columns // 6], 1) if self.tiles > 1 else np.zeros(2, int)
        self.gap[1] = ceil_div(self.gap[1], self.columns_together) * self.columns_together
        self.pitch = self.tile_size + self.gap
        self._tiles_together = tiles_together
        self._arrange(codes, 1)

    def widen(self, aspect: float) -> None:
        """Lay the tiles out anew, for a canvas that is so many times as wide as it is high."""
        rows, columns = self.tile_size
        tiles = self._levels[0, 0].transpose(0, 2, 1, 3)[..., self.gap[0] :, :columns]
        self._arrange(tiles.reshape(-1, rows, columns)[: self.tiles], aspect)

    def _arrange(self, codes: Array, aspect: float) -> None:
        across = math.sqrt(aspect * self.tiles * self.pitch[0] * min(self.columns_together, 2) / self.pitch[1])
        together = self._tiles_together if self._tiles_together <= 2 * across + 1 else 1
        self.across = min(max(round(across / together), 1) * together, self.tiles)
        self._levels = {(0, 0): self._laid_out(codes)}
        down, rows, abreast, columns = self._levels[0, 0].shape
        self.size: tuple[int, int] = down * rows, abreast * columns - int(self.gap[1])
        for level in range(1, max(self.size).bit_length() - 7) if self.keeps_extremes else ():
            self._level(*(min(level, self._last_level(axis)) for axis in (0, 1)))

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

    def evened(self, cell: Array) -> Array:
        """A cell's width and height, shrunk until tiles and texels take whole pixels, so that equal ones look equal."""
        sizes = []
        for size, together, pitch in zip(cell, (self.columns_together, 1), self.pitch[::-1], strict=True):
            is_patterned = together > 1 or not self.keeps_extremes
            if is_patterned and (pixels := math.floor(size * together)) >= _LEAST_KEPT * size * together:
                sizes.append(pixels / together)
            else:
                sizes.append(math.floor(size * pitch) / pitch if self.tiles > 1 and size * pitch >= 1 else size)
        return np.array(sizes)

    def pixels(self, rows: Array, columns: Array) -> Array:
        """Their colours. `rows` and `columns` give the first cell under each, and then the end of the last."""
        if self.keeps_extremes:
            return np.asarray(self.table.take(self.codes_under(rows, columns), axis=0))
        codes, (down, across) = _flat(self._levels[0, 0]), (self._blended(*each) for each in enumerate((rows, columns)))
        samples = (codes.take(row, 0).take(column, 1) for row, column in product(down, across))
        return np.asarray(sum(self.table.take(each, axis=0) for each in samples) / (len(down) * len(across)))

    def codes_under(self, rows: Array, columns: Array) -> Array:
        """The highest under each pixel."""
        spans = rows, columns
        wanted = (max(int(_cells_a_pixel(each)).bit_length() - 1, 0) for each in spans)
        levels = [min(level, self._last_level(axis)) for axis, level in enumerate(wanted)]
        codes = _flat(self._level(*levels))
        left, right = self._coarse(columns[[0, -1]], 1, levels[1])
        codes = codes[:, left : right + 1]
        for axis, (cells, level) in enumerate(zip(spans, levels, strict=True)):
            first = np.minimum(self._coarse(cells[:-1], axis, level) - left * axis, codes.shape[axis] - 1)
            end = self._coarse(cells[-1:] - 1, axis, level) - left * axis
            last = np.maximum(np.append(first[1:] - 1, end), first)
            runs = range(int((last - first).max()) + 1)
            codes = np.maximum.reduce([codes.take(np.minimum(first + step, last), axis) for step in runs])
        return codes

    def _blended(self, axis: int, cells: Array) -> list[Array]:
        """The cells that each pixel mixes. Lanes that are thinner than a pixel mix with all of their texel."""
        pitch, gap, firsts = self.pitch[axis], self.gap[axis], np.minimum(cells[:-1], self.size[axis] - 1)
        if (most := int(np.diff(cells).max())) <= 1:
            return [firsts]
        count = min(max(1 << (most - 1).bit_length(), self.columns_together * axis), _MOST_BLENDED[axis])
        within = firsts % pitch - (0 if axis else gap)
        is_in_tile = (within >= 0) & (within < self.tile_size[axis])
        neighbours = (np.minimum(within // count * count + step, self.tile_size[axis] - 1) for step in range(count))
        return [np.where(is_in_tile, firsts - within + each, firsts) for each in neighbours]

    def _laid_out(self, codes: Array) -> Array:
        """[tiles down, rows, tiles across, columns], with the gaps."""
        if self.tiles == 1:
            return codes[:, :, None]
        down = ceil_div(self.tiles, self.across)
        margins = (0, down * self.across - self.tiles), (self.gap[0], 0), (0, self.gap[1])
        padded = np.pad(codes, margins, constant_values=GAP).reshape(down, self.across, *self.pitch)
        return np.ascontiguousarray(padded.transpose(0, 2, 1, 3))

    def _level(self, rows: int, columns: int) -> Array:
        """The sheet with each tile's rows and columns halved that often."""
        if (rows, columns) not in self._levels:
            axis = 1 if rows > columns else 3
            finer = self._level(rows - (axis == 1), columns - (axis == 3)).swapaxes(0, axis)
            halved = finer[::2].copy(order="K")
            np.maximum(halved[: len(finer) // 2], finer[1::2], out=halved[: len(finer) // 2])
            self._levels[rows, columns] = halved.swapaxes(0, axis)
        return self._levels[rows, columns]

    def _last_level(self, axis: int) -> int:
        """At which a tile is one cell."""
        return int(self.pitch[axis] - 1).bit_length()

    def _coarse(self, cells: Array, axis: int, level: int) -> Array:
        tiles, within = np.divmod(cells, self.pitch[axis])
        return np.asarray(tiles * ceil_div(self.pitch[axis], 1 << level) + (within >> level))


def _flat(level: Array) -> Array:
    return level.reshape(level.shape[0] * level.shape[1], -1)


def _cells_a_pixel(cells: Array) -> float:
    return float(cells[-1] - cells[0]) / (len(cells) - 1)
