"""How a tensor's values are spread, and the colour ranges that follow from that."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from vkviz.gui.sheets.colours import ColourScale
from vkviz_runtime.tensor import Array

BINS = 96
_MOST_SAMPLED = 2**16
_MOST_BEYOND_BULK = 4  # how many times as wide as the bulk a range may be, before the bulk looks blank
_MOST_DECADES = 12


class Reach(StrEnum):
    AUTO = "Without outliers"
    ALL = "Lowest to highest"
    PERCENTILES = "1st to 99th percentile"


class Spread(NamedTuple):
    """Of the finite elements."""

    ranges: dict[Reach, tuple[float, float]]
    small: float  # a magnitude that few but zeros are below
    axis: ColourScale  # of the histogram. It is logarithmic beyond the bulk, if there are outliers.
    counts: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> "Spread":
        finite = array[np.isfinite(array)].astype(np.float64)
        finite = finite if finite.size else np.zeros(1)
        whole = low, high = float(finite.min()), float(finite.max())
        sample = np.random.default_rng(0).choice(finite, _MOST_SAMPLED) if finite.size > _MOST_SAMPLED else finite
        first, start, stop, last = np.percentile(sample, [1, 5, 95, 99]).tolist()
        if start == stop and len(others := sample[sample != start]):  # a sparse tensor's bulk is what it has besides
            start, stop = np.percentile(np.append(others, np.full(len(others), start)), [5, 95]).tolist()
        bulk = stop - start
        has_outliers = 0 < _MOST_BEYOND_BULK * bulk < high - low
        margin = 0.75 * bulk  # which takes in the tails of a normal distribution
        ranges = {
            Reach.AUTO: (max(start - margin, low), min(stop + margin, high)) if has_outliers else whole,
            Reach.ALL: whole,
            Reach.PERCENTILES: (first, last) if first < last else whole,
        }
        magnitudes = np.abs(sample[sample != 0])
        small = float(np.percentile(magnitudes, 10)) if magnitudes.size else 1
        axis = ColourScale(low, high, max(bulk / 2, max(-low, high) * 1e-300) if has_outliers else 0)
        bins = np.minimum((axis.shares(finite) * BINS).astype(np.intp), BINS - 1)
        small = max(small, max(-low, high) * 10.0**-_MOST_DECADES)
        return cls(ranges, small, axis, tuple(np.bincount(bins, minlength=BINS).tolist()))

    def scale(self, reach: Reach | tuple[float, float] = Reach.AUTO, *, is_log: bool = False) -> ColourScale:
        """A logarithmic one has room for outliers."""
        if isinstance(reach, Reach):
            scale = ColourScale.around(*self.ranges[Reach.ALL if is_log and reach is Reach.AUTO else reach])
        else:
            scale = ColourScale(*reach)
        return scale._replace(knee=self.small if is_log else 0)
