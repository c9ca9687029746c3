"""Turn part of a 2D array into pixels. Nothing here touches the window."""

from typing import NamedTuple

import numpy as np

from vkviz.debug.statistics import Summary
from vkviz_runtime.graph import Array

NAN_COLOUR = (255, 60, 255)
INFINITY_COLOUR = (255, 255, 255)

_DIVERGING = [(158, 208, 255), (52, 124, 200), (36, 40, 48), (196, 106, 32), (255, 208, 128)]
_SEQUENTIAL = [(30, 30, 62), (50, 84, 138), (34, 144, 140), (108, 200, 98), (250, 232, 70)]
_LEVELS = 255


class ColourScale(NamedTuple):
    low: float
    high: float
    table: Array  # [_LEVELS + 2, 4] in 0..1; the last two are for NaN and infinities

    @classmethod
    def for_values(cls, summary: Summary) -> "ColourScale":
        """Centred on zero if the values lie on both sides of it."""
        low, high = np.nan_to_num([summary.lowest, summary.highest]).tolist()
        stops = _DIVERGING if low < 0 < high else _SEQUENTIAL
        if low < 0 < high:
            low, high = -max(-low, high), max(-low, high)
        ramp = [
            np.interp(np.linspace(0, len(stops) - 1, _LEVELS), range(len(stops)), each) for each in np.transpose(stops)
        ]
        colours = np.vstack([np.transpose(ramp), NAN_COLOUR, INFINITY_COLOUR]) / 255
        return cls(low, high, np.pad(colours, ((0, 0), (0, 1)), constant_values=1).astype(np.float32))

    def levels(self, values: Array) -> Array:
        """Rows of `table`."""
        shares = (values.astype(np.float64) - self.low) / ((self.high - self.low) or 1)
        odd = {"nan": _LEVELS, "posinf": _LEVELS + 1, "neginf": _LEVELS + 1}
        return np.asarray(np.nan_to_num(shares * (_LEVELS - 1) + 0.5, copy=False, **odd), np.int16)

    def most_striking(self, values: Array, starts: Array, axis: int) -> Array:
        """One value for each run that begins at `starts`: a NaN if it has one, else the furthest from the neutral."""
        highest, lowest = np.maximum.reduceat(values, starts, axis), np.minimum.reduceat(values, starts, axis)
        if values.dtype.kind in "ub":
            return highest
        return np.where((-lowest > highest) if self.low < 0 < self.high else np.isinf(lowest), lowest, highest)


def paint(values: Array, scale: ColourScale, rows: Array, columns: Array) -> Array:
    """RGBA pixels, where `rows` and `columns` give the first cell under each pixel and then the end of the last."""
    spreads = []
    for axis, cells in enumerate((rows, columns)):
        starts, spread = np.unique(cells[:-1], return_inverse=True)
        values = values[(slice(None),) * axis + (slice(starts[0], max(cells[-1], starts[-1] + 1)),)]
        if len(starts) < values.shape[axis]:  # plain sampling would skip the one cell that matters
            values = scale.most_striking(values, starts - starts[0], axis)
        spreads.append(spread)
    return np.asarray(scale.table[scale.levels(values)].take(spreads[1], 1).take(spreads[0], 0))
