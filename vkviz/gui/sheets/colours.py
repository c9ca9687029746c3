"""A byte for each cell's colour. Where cells share a pixel the highest byte wins, so a single NaN never vanishes."""

from typing import NamedTuple

import numpy as np

from vkviz.drawing import palette
from vkviz.drawing.palette import Colour
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health, is_saturated

GAP, UNUSED, PADDING, FIRST_LEVEL = range(4)
SATURATED, INFINITY, NAN = range(253, 256)
LEVELS = SATURATED - FIRST_LEVEL

MARKS: dict[int, Colour] = {
    GAP: palette.PANEL,
    UNUSED: (10, 11, 13),
    PADDING: (104, 104, 104),
    SATURATED: (255, 64, 48),
    INFINITY: (255, 255, 255),
    NAN: (255, 60, 255),
}
_CHUNK = 2**18  # elements; temporaries of this size stay in the cache


def colour_table(levels: Array) -> Array:
    """[256, 4] in 0..1, from RGB rows for the levels."""
    table = np.full((256, 4), 255, np.float32)
    table[FIRST_LEVEL : FIRST_LEVEL + len(levels), :3] = levels
    table[list(MARKS), :3] = list(MARKS.values())
    return table / 255


def categories(shades: int = 1) -> Array:
    """Level `shades * category + shade`."""
    tints = [(colour, 0.85 - 0.5 * shade / shades) for colour in palette.CATEGORIES[:-1] for shade in range(shades)]
    return colour_table(np.array([palette.mixed(palette.CANVAS, *tint) for tint in tints]))


CATEGORY_COUNT = len(palette.CATEGORIES) - 1


class ColourScale(NamedTuple):
    low: float
    high: float

    @classmethod
    def for_values(cls, health: Health) -> "ColourScale":
        """Centred on zero if the values lie on both sides of it."""
        low, high = np.nan_to_num([health.lowest, health.highest]).tolist()
        return cls(-max(-low, high), max(-low, high)) if low < 0 < high else cls(low, high)

    @property
    def is_diverging(self) -> bool:
        return self.low < 0 < self.high

    @property
    def stops(self) -> list[tuple[int, int, int]]:
        return palette.DIVERGING if self.is_diverging else palette.SEQUENTIAL

    def table(self) -> Array:
        levels = np.arange(LEVELS)
        shares = 0.5 + (levels // 2) * (-1.0) ** levels / (LEVELS - 2) if self.is_diverging else levels / (LEVELS - 1)
        places = shares * (len(self.stops) - 1)
        return colour_table(
            np.transpose([np.interp(places, range(len(each)), each) for each in np.transpose(self.stops)])
        )

    def codes(self, values: Array) -> Array:
        flat, codes = values.reshape(-1), np.empty(values.size, np.uint8)
        for start in range(0, len(flat), _CHUNK):
            codes[start : start + _CHUNK] = self._codes(flat[start : start + _CHUNK])
        return codes.reshape(values.shape)

    def _codes(self, values: Array) -> Array:
        wide = values.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            if self.is_diverging:  # by magnitude, with the sign in the lowest bit
                levels = np.minimum(np.abs(wide) / self.high, 1) * (LEVELS // 2 - 1) + 0.5
                codes = levels.astype(np.uint8) * 2 + (wide < 0) + FIRST_LEVEL
            else:
                levels = np.clip((wide - self.low) / ((self.high - self.low) or 1), 0, 1) * (LEVELS - 1) + 0.5
                codes = levels.astype(np.uint8) + FIRST_LEVEL
        codes[is_saturated(values)], codes[np.isinf(wide)], codes[np.isnan(wide)] = SATURATED, INFINITY, NAN
        return np.asarray(codes)
