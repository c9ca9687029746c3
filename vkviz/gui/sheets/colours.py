"""A byte for each cell's colour. Where cells share a pixel the highest byte wins, so a single NaN never vanishes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vkviz.drawing import palette
from vkviz.drawing.palette import Colour
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import is_saturated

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
    knee: float = 0  # if not 0, it is logarithmic for magnitudes above this

    @classmethod
    def around(cls, low: float, high: float) -> "ColourScale":
        """Centred on zero if the values lie on both sides of it."""
        return cls(-max(-low, high), max(-low, high)) if low < 0 < high else cls(low, high)

    def shares(self, values: ArrayLike) -> Array:
        """From 0 at the low end to 1 at the high one."""
        low, high = self._warped([self.low, self.high]) / 2  # halves cannot overflow
        with np.errstate(over="ignore"):
            return np.asarray(np.clip((self._warped(values) / 2 - low) / ((high - low) or 1), 0, 1))

    def value_at(self, share: float) -> float:
        low, high = self._warped([self.low, self.high]).tolist()
        place = low * (1 - share) + high * share
        return float(np.sinh(place) * self.knee if self.knee else place)

    def colour_of(self, value: float) -> Colour:
        share = (
            0.5 + np.sign(value) * self._magnitudes(np.array(value)) / 2 if self.is_diverging else self.shares(value)
        )
        return palette.along(self.stops, float(share))

    def _magnitudes(self, values: Array) -> Array:
        """From 0 at zero to 1 at either end."""
        ends = self._warped([self.low, self.high])
        own_end: Array = np.where(values < 0, ends[0], ends[1])
        shares: Array = self._warped(values) / own_end
        return shares.clip(max=1)

    def _warped(self, values: ArrayLike) -> Array:
        wide = np.asarray(values, np.float64)
        return np.asarray(np.arcsinh(wide / self.knee)) if self.knee else wide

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
                levels = self._magnitudes(wide) * (LEVELS // 2 - 1) + 0.5
                codes = levels.astype(np.uint8) * 2 + (wide < 0) + FIRST_LEVEL
            else:
                levels = self.shares(wide) * (LEVELS - 1) + 0.5
                codes = levels.astype(np.uint8) + FIRST_LEVEL
        return marked(np.asarray(codes), values)


def marked(codes: Array, values: Array) -> Array:
    """With the codes of odd values in their places."""
    codes[is_saturated(values)], codes[np.isinf(values)], codes[np.isnan(values)] = SATURATED, INFINITY, NAN
    return codes
