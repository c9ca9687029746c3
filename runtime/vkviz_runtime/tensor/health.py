"""A tensor in a few numbers."""

import math
from typing import NamedTuple

import numpy as np

from vkviz_runtime.tensor.types import Array

LARGEST_HALF = float(np.finfo(np.float16).max)


class Health(NamedTuple):
    """The first three cover the finite elements, and are NaN if there are none."""

    lowest: float
    highest: float
    mean: float
    nans: int
    infinities: int
    saturated: int  # float16 elements at ±65504, which is where a texture leaves what overflows
    zeros: int

    @classmethod
    def of(cls, array: Array) -> "Health":
        is_finite = np.isfinite(array)
        finite = array if is_finite.all() else array[is_finite]
        nans = int(np.isnan(array).sum()) if finite is not array else 0
        zeros = array.size - int(np.count_nonzero(array))
        counts = nans, array.size - finite.size - nans, int(is_saturated(finite).sum()), zeros
        if not finite.size:
            return cls(math.nan, math.nan, math.nan, *counts)
        return cls(float(finite.min()), float(finite.max()), float(finite.mean(dtype=np.float64)), *counts)

    @property
    def magnitude(self) -> float:
        return max(-self.lowest, self.highest)

    @property
    def oddities(self) -> str:
        counts = {"NaN": self.nans, "Inf": self.infinities, "saturated": self.saturated}
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def is_saturated(array: Array) -> Array:
    return np.asarray(np.abs(array) == LARGEST_HALF if array.dtype == np.float16 else False)
