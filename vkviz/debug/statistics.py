"""A tensor in a few numbers."""

import math
from typing import NamedTuple

import numpy as np

from vkviz_runtime.graph import Array


class Summary(NamedTuple):
    """The first four cover the finite elements, and are NaN if there are none."""

    lowest: float
    highest: float
    mean: float
    deviation: float
    nans: int
    infinities: int
    saturated: int  # float16 elements at ±65504, which is where a texture leaves what overflows

    @property
    def oddities(self) -> str:
        counts = {"NaN": self.nans, "Inf": self.infinities, "saturated": self.saturated}
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def is_saturated(array: Array) -> Array:
    return np.asarray(np.abs(array) == np.finfo(np.float16).max if array.dtype == np.float16 else False)


def summarise(array: Array) -> Summary:
    is_finite = np.isfinite(array)
    finite = array if is_finite.all() else array[is_finite]
    nans = int(np.isnan(array).sum()) if finite is not array else 0
    odd = nans, array.size - finite.size - nans, int(is_saturated(finite).sum())
    if not finite.size:
        return Summary(math.nan, math.nan, math.nan, math.nan, *odd)
    mean, deviation = finite.mean(dtype=np.float64), finite.std(dtype=np.float64)
    return Summary(float(finite.min()), float(finite.max()), float(mean), float(deviation), *odd)
