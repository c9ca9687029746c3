"""A dispatch from both sides: its elements by who has them, and its invocations by group."""

import numpy as np

from vkviz.drawing import palette
from vkviz.gui.sheets import colours
from vkviz.gui.sheets.sheet import Cell, Sheet
from vkviz.gui.sheets.values import Cut, LogicalSheet, whereabouts
from vkviz_runtime.kernel.ownership import Ownership
from vkviz_runtime.tensor import Array, Extents

SHADES = 4


def owner_codes(ownership: Ownership, serials: Array) -> Array:
    """A hue for the group, which differs from its neighbours' along each axis, and a shade for the invocation."""
    (across, down, _), (width, height, _) = ownership.grid.groups, ownership.grid.local_size
    group, local = np.arange(ownership.invocations // ownership.group_size), np.arange(ownership.group_size)
    hues = (group % across + 3 * (group // across % down) + 5 * (group // (across * down))) % colours.CATEGORY_COUNT
    shades = (local % width + 2 * (local // width % height) + local // (width * height)) % SHADES
    by_serial = (hues[:, None] * SHADES + shades + colours.FIRST_LEVEL).astype(np.uint8).reshape(-1)
    return np.asarray(np.append(by_serial, np.uint8(colours.PADDING))[serials])


def owner_ids(ownership: Ownership, serial: int) -> str:
    if serial < 0:
        return "not this dispatch's"
    group, invocation = ownership.ids(serial)
    return (f"group {group}" if ownership.by_group else f"group {group} invocation {invocation}").replace(", ", ",")


def owner_in_brief(ownership: Ownership, serial: int) -> str:
    pattern = "g{}" if ownership.by_group else "g{}·{}"
    return pattern.format(*divmod(serial, ownership.group_size)) if serial >= 0 else ""


def owner_legend(ownership: Ownership) -> tuple[tuple[palette.Colour, str], ...]:
    hue = palette.CATEGORIES[0], "hue: group"
    return (hue,) if ownership.by_group else (hue, (palette.SELECTED_FILL, "shade: invocation"))


class OwnerSheet(LogicalSheet):
    keeps_extremes = False

    def __init__(self, ownership: Ownership) -> None:
        self._ownership, cut = ownership, Cut.whole(ownership.tensor.shape)
        self.legend = owner_legend(ownership)
        codes = owner_codes(ownership, cut.of(ownership.owners))
        super().__init__(ownership.tensor.name, cut, codes, colours.categories(SHADES))
        self.key = self.dims

    def describe(self, cell: Cell) -> list[str]:
        index = self.cut.element(cell)
        owner = owner_ids(self._ownership, int(self._ownership.owners[index]))
        return [str(list(index)), whereabouts(self._ownership.tensor, index), owner]

    def printed(self, cell: Cell, digits: int) -> str:
        return owner_in_brief(self._ownership, int(self._ownership.owners[self.cut.element(cell)]))


def _key(local_size: Extents, width: int) -> str:
    """What a tile's columns and rows count."""
    (first, size), *others = [(axis, size) for axis, size in zip("xyz", local_size, strict=True) if size > 1] or [
        ("x", 1)
    ]
    down = [f"{first}/{width}"] if width < size else []
    down += [axis for axis, _ in others]
    across = f"{first}%{width}" if width < size else first
    return f"local → {across}  ↓ {','.join(down)}" if down else f"local → {across}"


class InvocationSheet(Sheet):
    """A tile for each group: its invocations in reading order, x first."""

    legend = ((palette.CATEGORIES[0], "busy"), (colours.MARKS[colours.PADDING], "idle"))
    keeps_extremes = False

    def __init__(self, ownership: Ownership) -> None:
        self.ownership = ownership
        width = next((size for size in ownership.grid.local_size if size > 1), 1)
        width = 16 if width % 16 == 0 and (width == ownership.group_size or width > 32) else width  # a long line wraps
        self._stack = -1, ownership.group_size // width, width
        serials = np.where(ownership.is_busy, np.arange(ownership.invocations, dtype=np.int32), -1)
        if ownership.by_group:
            self.legend = ((palette.CATEGORIES[0], "writes"), (colours.MARKS[colours.PADDING], "writes nothing"))
            serials = serials[:: ownership.group_size].repeat(ownership.group_size)
        codes, tensor = owner_codes(ownership, serials).reshape(self._stack), ownership.tensor
        super().__init__(tensor.name, tensor.shape, codes, colours.categories(SHADES), ownership.grid.groups[0])
        self.key = _key(ownership.grid.local_size, width)
        self._last: tuple[Cell, Array] | None = None

    def _serial(self, cell: Cell) -> int:
        within = 0 if self.ownership.by_group else cell[1] * self._stack[2] + cell[2]
        return cell[0] * self.ownership.group_size + within

    def elements_at(self, cell: Cell) -> Array:
        if not self._last or self._last[0] != cell:
            self._last = cell, self.ownership.elements_of(self._serial(cell))
        return self._last[1]

    def cells_of(self, indices: Array) -> Array:
        serials = np.unique(self.ownership.owners[tuple(indices.T)])
        owning = serials[serials >= 0]
        cells = np.unravel_index(owning, (self.tiles, *self._stack[1:]))
        return np.stack(cells, axis=1)

    def describe(self, cell: Cell) -> list[str]:
        elements = self.elements_at(cell)
        share = (
            f"has {len(elements):,}, the first {elements[0].tolist()}" if len(elements) else "idle: it has no element"
        )
        return [owner_ids(self.ownership, self._serial(cell)), share]

    def printed(self, cell: Cell, digits: int) -> str:
        return "" if self.ownership.by_group else str(self._serial(cell) % self.ownership.group_size)

    def title(self, tile: int) -> str:
        return ",".join(map(str, self.ownership.ids(tile * self.ownership.group_size)[0]))
