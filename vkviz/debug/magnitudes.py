"""How large a tensor's values are, and how far another is from it, without being carried off by a mask."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import LARGEST_HALF

_SAMPLES = 4096
_PART_ELEMENTS = 8192
_LEAST_MASK, _SURELY_A_MASK = 5e3, 1e30  # models hide elements with anything from -10000 to -Inf
_MASK_STANDS_OFF = 16


class Deviation(NamedTuple):
    """Of a whole tensor, as shares of the expected one."""

    rms: float
    peak: float  # the largest difference, over the largest value

    @property
    def worst(self) -> float:
        return max(self)


def masks_in(array: Array) -> Array:
    """The elements that are not finite, or lie far beyond all the others."""
    sizes = np.abs(array)
    is_large = np.asarray(~(sizes < _LEAST_MASK))
    if not is_large.any():
        return is_large
    if (
        not is_large.all()
        and np.nan_to_num(sizes[is_large], nan=np.inf).min() / _MASK_STANDS_OFF > sizes[~is_large].max()
    ):
        return is_large
    return np.asarray(~(sizes < _SURELY_A_MASK))


def sample_of(array: Array) -> Array:
    stride = array.size // _SAMPLES | 1  # odd, or it would stay in one column of many tensors
    return np.asarray(array.flat[::stride], np.float64)


def typical_size(array: Array, quantile: float = 0.5) -> float:
    """The median magnitude, without zeros and masks."""
    sizes = np.abs(sample_of(array))
    sizes = np.sort(sizes[(sizes > 0) & ~masks_in(sizes)])
    return float(sizes[int(quantile * len(sizes))]) if len(sizes) else 0


def largest_size(array: Array) -> float:
    """Among the finite elements."""
    peak = float(max(array.max(initial=0), -array.min(initial=0)))
    return peak if math.isfinite(peak) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def rms(array: Array) -> float:
    return float(np.linalg.norm(array.ravel())) / math.sqrt(array.size or 1)


def deviation(got: Array, expected: Array) -> Deviation:
    """A mask is set against its own size alone, and may have stopped at the end of float16."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    of_masks = 0.0
    with np.errstate(all="ignore"):
        if (is_mask := masks_in(expected)).any():
            is_stated = is_mask & ~np.isnan(expected)
            theirs, ours = got[is_stated], expected[is_stated]
            has_stopped = (np.abs(theirs) >= LARGEST_HALF) & (np.abs(ours) >= np.abs(theirs)) | np.isinf(theirs)
            is_alike = (theirs == ours) | has_stopped & (np.abs(ours) >= LARGEST_HALF) & (theirs * ours > 0)
            of_masks = _largest(np.abs(theirs / ours - 1)[~is_alike])
            got, expected = got[~is_mask], expected[~is_mask]
        differences = got - expected
        return Deviation(
            _share(rms(differences), rms(expected)),
            max(_share(_largest(np.abs(differences)), largest_size(expected)), of_masks),
        )


def _largest(sizes: Array) -> float:
    peak = float(sizes.max(initial=0))
    return math.inf if math.isnan(peak) else peak


def _share(part: float, whole: float) -> float:
    if part == 0:
        return 0
    return part / whole if whole and math.isfinite(part) else math.inf


def percent(share: float) -> str:
    if not share < 100:
        return "over 10,000%"
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"


def relative_error(got: Array, expected: Array, typical: float) -> float:
    """The largest |got - expected| / (|expected| + typical). Infinite if only one of two elements is finite."""
    with np.errstate(all="ignore"):
        return max((_relative_error(a, b, typical or 1) for a, b in _in_parts(got, expected)), default=0)


def _relative_error(got: Array, expected: Array, typical: float) -> float:
    if (got == expected).all():
        return 0
    errors = np.abs(got - expected) / (np.abs(expected) + typical)
    if not math.isnan(worst := float(errors.max())):
        return worst
    errors = np.where((got == expected) | (np.isnan(got) & np.isnan(expected)), 0, errors)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def _in_parts(*arrays: Array) -> Iterable[tuple[Array, ...]]:
    """Side by side, as float64. Arithmetic on parts that fit a core's cache is several times as fast."""
    return np.nditer(
        arrays,
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[np.float64] * len(arrays),
        casting="unsafe",
        buffersize=_PART_ELEMENTS,
    )
