"""A tensor's elements in their logical places."""

from typing import NamedTuple

import numpy as np

from vkviz.debug.quantisation.codes import Codes
from vkviz.drawing import palette
from vkviz.drawing.palette import Colour
from vkviz.gui.sheets import colours
from vkviz.gui.sheets.codes import bits_from, described
from vkviz.gui.sheets.colours import ColourScale
from vkviz.gui.sheets.sheet import Cell, Sheet, in_a_cell
from vkviz.gui.sheets.spread import Spread
from vkviz_runtime.tensor import Array, Shape, Tensor
from vkviz_runtime.tensor.health import Health


class Cut(NamedTuple):
    """Two dims make a tile. The others either have a fixed position or count the tiles."""

    shape: Shape
    plane: tuple[int, ...]  # the dims along the rows and the columns
    fixed: tuple[tuple[int, int], ...] = ()

    @classmethod
    def whole(cls, shape: Shape) -> "Cut":
        by_preference = sorted(range(len(shape)), key=lambda dim: shape[dim] > 1)
        return cls(shape, tuple(sorted(by_preference[-2:])))

    @property
    def tiled(self) -> list[int]:
        return [dim for dim in range(len(self.shape)) if dim not in self.plane and dim not in dict(self.fixed)]

    def of(self, array: Array) -> Array:
        """[tiles, rows, columns]"""
        fixed = dict(self.fixed)
        kept = np.asarray(array.transpose([*fixed, *self.tiled, *self.plane])[tuple(fixed.values())])
        return kept.reshape(-1, *(1, 1, *(self.shape[dim] for dim in self.plane))[-2:])

    def element(self, cell: Cell) -> tuple[int, ...]:
        positions = np.unravel_index(cell[0], [self.shape[dim] for dim in self.tiled])
        at = dict(self.fixed) | dict(zip(self.tiled, map(int, positions), strict=True))
        at |= zip(reversed(self.plane), reversed(cell), strict=False)
        return tuple(at[dim] for dim in range(len(self.shape)))

    def cells(self, indices: Array) -> Array:
        for dim, position in self.fixed:
            indices = indices[indices[:, dim] == position]
        cells = np.zeros((len(indices), 3), int)
        for dim in self.tiled:
            cells[:, 0] *= self.shape[dim]
            cells[:, 0] += indices[:, dim]
        cells[:, 3 - len(self.plane) :] = indices[:, self.plane]
        return cells


class LogicalSheet(Sheet):
    def __init__(self, tensor: str, cut: Cut, codes: Array, table: Array) -> None:
        spread = [cut.shape[dim] for dim in cut.tiled if cut.shape[dim] > 1]
        super().__init__(tensor, cut.shape, codes, table, spread[-1] if len(spread) > 1 else 1)
        self.cut = cut

    def elements_at(self, cell: Cell) -> Array:
        return np.array([self.cut.element(cell)], int)

    def cells_of(self, indices: Array) -> Array:
        return self.cut.cells(indices)

    @property
    def dims(self) -> str:
        """Which lie along its axes."""
        sides = [f"{arrow} dim {dim}" for arrow, dim in zip("→↓", reversed(self.cut.plane), strict=False)]
        tiled = ",".join(str(dim) for dim in self.cut.tiled if self.shape[dim] > 1)
        return "  ".join([*sides, f"tiles: {tiled}"] if tiled else sides)

    def title(self, tile: int) -> str:
        index = self.cut.element((tile, 0, 0))
        return ",".join(":" if dim in self.cut.plane else str(at) for dim, at in enumerate(index)).rstrip(",:")


class ValueSheet(LogicalSheet):
    def __init__(
        self,
        name: str,
        array: Array,
        health: Health,
        cut: Cut,
        stored_as: Tensor | None,
        written: Array | None = None,
        codes: Codes | None = None,
        scale: ColourScale | None = None,
        by_tile: bool = False,
    ) -> None:
        """`written` marks the elements that have their value, if not all do."""
        scale = scale or Spread.of(array).scale()
        self.scale, self.legend = None if by_tile else scale, odd_values(health)
        self.values, self._stored_as = cut.of(array), stored_as
        self._written, self._codes = None if written is None else cut.of(written), codes
        levels = _levels_by_tile(self.values, scale) if by_tile else scale.codes(self.values)
        if by_tile:
            self.legend += ((scale.stops[-1], "each slice from its own lowest to its own highest"),)
        else:
            self.legend += values_beyond(scale, health)
        if self._written is not None:
            levels[~self._written] = colours.PADDING
            self.legend += ((colours.MARKS[colours.PADDING], "not yet"),)
        super().__init__(name, cut, levels, scale.table())

    def describe(self, cell: Cell) -> list[str]:
        index = self.cut.element(cell)
        lines = [f"{list(index)} = {self.printed(cell, 7) or 'not written yet'}"]
        lines += described(self._codes, index) if self._codes else []
        if self._stored_as and self._codes and (fields := self._codes.quantisation.fields):
            byte, field = divmod(index[-1], fields.per_byte)
            lines.append(
                f"{whereabouts(self._stored_as, (*index[:-1], byte))}, {bits_from(fields.shifts[field], fields)}"
            )
        elif self._stored_as:
            lines.append(whereabouts(self._stored_as, index))
        return lines

    def printed(self, cell: Cell, digits: int) -> str:
        return in_a_cell(self.values[cell].item(), digits) if self._written is None or self._written[cell] else ""


def _levels_by_tile(tiles: Array, scale: ColourScale) -> Array:
    """Of the scale, only its kind counts."""
    wide = np.where(np.isfinite(tiles), tiles, np.nan).astype(np.float64)
    low, high = (each.reduce(wide, axis=(1, 2), keepdims=True) for each in (np.fmin, np.fmax))
    start, reach = (0, np.maximum(-low, high)) if scale.is_diverging else (low, high - low)
    unit = ColourScale(-1 if scale.is_diverging else 0, 1, scale.knee and scale.knee / (scale.high - scale.low or 1))
    return colours.marked(unit.codes((wide - start) / np.where(reach > 0, reach, 1)), tiles)


class ImageSheet(LogicalSheet):
    """Three neighbours along one dim as red, green and blue. Each cell has an entry of its own in the table."""

    def __init__(self, name: str, array: Array, health: Health, cut: Cut, dim: int, scale: ColourScale) -> None:
        """`cut` is at the red one."""
        self._array, self._dim, self._first = array, dim, dict(cut.fixed)[dim]
        cuts = (cut._replace(fixed=tuple((dict(cut.fixed) | {dim: self._first + n}).items())) for n in range(3))
        pixels = np.stack([each.of(array)[0] for each in cuts], axis=-1)
        count = pixels.size // 3
        own = np.ones((count, 4), np.float32)
        own[:, :3] = np.nan_to_num(scale.shares(pixels)).reshape(-1, 3)
        odd = colours.marked(np.zeros(pixels.shape, np.int32), pixels).max(-1)
        codes = np.where(odd, count + odd, np.arange(count, dtype=np.int32).reshape(odd.shape))
        span = f"{in_a_cell(scale.low, 3)} to {in_a_cell(scale.high, 3)}"
        label = f"{self._first} to {self._first + 2} along dim {dim}, from {span}"
        self.legend = ((palette.DIM, label), *odd_values(health))
        super().__init__(name, cut, codes[None], np.concatenate([own, scale.table()]))

    def elements_at(self, cell: Cell) -> Array:
        indices = super().elements_at(cell).repeat(3, axis=0)
        indices[:, self._dim] += np.arange(3)
        return indices

    def cells_of(self, indices: Array) -> Array:
        shown = indices[np.isin(indices[:, self._dim] - self._first, range(3))]
        shown[:, self._dim] = self._first
        return super().cells_of(shown)

    def describe(self, cell: Cell) -> list[str]:
        return [f"{at} = {in_a_cell(self._array[*at].item(), 7)}" for at in self.elements_at(cell).tolist()]

    def printed(self, cell: Cell, digits: int) -> str:
        return ""


def values_beyond(scale: ColourScale, health: Health) -> tuple[tuple[Colour, str], ...]:
    if health.lowest < scale.low or health.highest > scale.high:
        return ((scale.stops[-1 if health.highest > scale.high else 0], "and beyond"),)
    return ()


def odd_values(health: Health) -> tuple[tuple[Colour, str], ...]:
    found = (
        (colours.NAN, "NaN", health.nans),
        (colours.INFINITY, "Inf", health.infinities),
        (colours.SATURATED, "saturated", health.saturated),
    )
    return tuple((colours.MARKS[code], label) for code, label, count in found if count)


def whereabouts(tensor: Tensor, index: tuple[int, ...]) -> str:
    if not tensor.layout.is_texture:
        return f"offset {tensor.layout.offset(tensor.shape, index)}"
    x, y, z, lane = tensor.layout.texel(tensor.shape, index)
    return f"texel ({x}, {y}, {z}) lane {lane}"
