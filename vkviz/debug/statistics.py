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

    @property
    def oddities(self) -> str:
        return ", ".join(f"{count:,} {name}" for count, name in ((self.nans, "NaN"), (self.infinities, "Inf")) if count)


def summarise(array: Array) -> Summary:
    is_finite = np.isfinite(array)
    finite = array if is_finite.all() else array[is_finite]
    nans = int(np.isnan(array).sum()) if finite is not array else 0
    odd = nans, array.size - finite.size - nans
    if not finite.size:
        return Summary(math.nan, math.nan, math.nan, math.nan, *odd)
    mean, deviation = finite.mean(dtype=np.float64), finite.std(dtype=np.float64)
    return Summary(float(finite.min()), float(finite.max()), float(mean), float(deviation), *odd)
