"""How far outputs are from expected ones."""

from typing import NamedTuple

import numpy as np

from vkviz.debug.magnitudes import typical_size
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array

DEFAULT_TOLERANCE = 1e-4
HALF_TOLERANCE = 2e-2


class Agreement(NamedTuple):
    max_error: float  # the largest |got - expected| / (1 + |expected|); infinite if shapes or NaNs differ
    ok: bool
    complaint: str = ""
    is_in_doubt: bool = False  # it is ok only by an allowance so wide that a fault would pass too


def default_tolerance(plan: Plan) -> float:
    has_half = any(place.tensor.stored.itemsize == 2 for place in plan.trace.values.values())
    return HALF_TOLERANCE if has_half else DEFAULT_TOLERANCE


def scaled_atol(got: Array, expected: Array, tolerance: float) -> float:
    """Less for small values, and not more for large ones: those may stand beside others, as boxes do beside scores."""
    return tolerance * min(typical_size(expected), typical_size(got) or 1, 1)


def is_same(a: Array, b: Array) -> Array:
    """For each element. Two NaNs are the same."""
    with np.errstate(invalid="ignore"):
        return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


def agreement(
    got: Array, expected: Array, atol: float | Array = DEFAULT_TOLERANCE, rtol: float = DEFAULT_TOLERANCE
) -> Agreement:
    """Elements agree within atol + rtol * |expected|. A NaN or an infinity agrees only with itself."""
    if got.shape != expected.shape:
        return Agreement(np.inf, False, f"has shape {list(got.shape)}, expected {list(expected.shape)}")
    actual, wanted = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    are_whole = "f" not in (got.dtype.kind, expected.dtype.kind)  # float64 cannot tell all int64 apart
    same = np.asarray(got == expected) if are_whole else is_same(actual, wanted)
    with np.errstate(invalid="ignore"):
        errors = np.where(
            same, 0, np.nan_to_num(np.abs(actual - wanted) / (1 + np.abs(wanted)), nan=np.inf, posinf=np.inf)
        )
    exact = expected.dtype.kind != "f"
    wrong = ~(same if exact else np.isclose(actual, wanted, rtol, atol, equal_nan=True))
    max_error = float(errors.max(initial=0))
    if not wrong.any():
        return Agreement(max_error, True)
    worst = np.unravel_index(np.where(wrong, errors, -1).argmax(), errors.shape)
    where = f"at {[int(index) for index in worst]} it is {got[worst]:.6g}, expected {expected[worst]:.6g}"
    return Agreement(max_error, False, f"{int(wrong.sum()):,} of {wrong.size:,} elements differ; {where}")
