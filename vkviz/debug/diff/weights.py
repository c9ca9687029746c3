"""How one weight differs from its counterpart, and whether a conversion to a narrower type explains that."""

from typing import NamedTuple

import numpy as np

from vkviz.debug.agreement import is_same
from vkviz.debug.magnitudes import deviation, percent
from vkviz.wording import counted, number
from vkviz_runtime.graph import Weight
from vkviz_runtime.tensor import Array, DType
from vkviz_runtime.tensor.health import LARGEST_HALF

# Converters to float16 keep magnitudes between two bounds, which may lie well within the type's own.
_LOWEST_CEILING, _HIGHEST_FLOOR = 1e4, 1e-6


class WeightChange(NamedTuple):
    detail: str
    is_rounding: bool = False  # the narrower type could do no better, or hardly


def weight_change(old: Weight, new: Weight) -> WeightChange | None:
    """None if they hold the same numbers."""
    a, b = old.read(), new.read()
    if a.shape != b.shape:
        is_rearranged = a.size == b.size and (np.array_equal(a.ravel(), b.ravel()) or np.array_equal(a.T, b))
        return WeightChange(f"{old.spec} → {new.spec}" + (", with the same numbers" if is_rearranged else ""))
    differs = ~is_same(a, b)
    if not differs.any():
        return None
    types = old.spec.dtype, new.spec.dtype
    if types[0] != types[1] and all(each.is_float for each in types):
        wide, narrow = (b, a) if types[0].bits < types[1].bits else (a, b)
        if converted := _conversion(wide.ravel(), narrow.ravel(), min(reversed(types), key=lambda each: each.bits)):
            return converted._replace(detail=f"{types[0]} → {types[1]}{converted.detail}")
    if a.size == 1:
        return WeightChange(f"{a.ravel()[0]} → {b.ravel()[0]}")
    count = f"{np.count_nonzero(differs):,} of {a.size:,} elements"
    return WeightChange(f"{count} differ, by up to {percent(deviation(b, a).peak)} of the largest")


def _conversion(wide: Array, narrow: Array, dtype: DType) -> WeightChange | None:
    """None unless rounding and clamping explain every element. The detail is what there is to add to the types."""
    with np.errstate(over="ignore"):
        is_unexplained = ~is_same(wide.astype(dtype.numpy), narrow.astype(dtype.numpy))
    if not is_unexplained.any():
        if overflows := int(np.count_nonzero(np.isinf(narrow) & np.isfinite(wide))):
            return WeightChange(f", which makes {counted(overflows, 'element')} infinite")
        return WeightChange("", True)
    if dtype is not DType.FLOAT16:
        return None
    sizes = np.abs(narrow[np.isfinite(narrow) & (narrow != 0)])
    floor, ceiling = float(sizes.min(initial=np.inf)), float(sizes.max(initial=0))
    had, has = wide[is_unexplained], narrow[is_unexplained]
    is_lowered = (np.abs(had) > ceiling) & (has == np.sign(had) * ceiling) & (ceiling >= _LOWEST_CEILING)
    is_raised = (np.abs(had) < floor) & (has == np.copysign(floor, had)) & (floor <= _HIGHEST_FLOOR)
    if not (is_lowered | is_raised).all():
        return None
    if not is_lowered.any():
        return WeightChange(f", with the tiniest raised to ±{number(floor, 2)}", True)
    clamped = f", with {counted(int(is_lowered.sum()), 'element')} clamped to ±{ceiling:.0f}"
    return WeightChange(clamped, ceiling == LARGEST_HALF)
