"""Judge a call's outputs against expected ones, with a tolerance that fits each output."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from vkviz.debug.compare.agreement import (
    DEFAULT_TOLERANCE,
    HALF_TOLERANCE,
    Agreement,
    agreement,
    default_tolerance,
    scaled_atol,
)
from vkviz.debug.compare.magnitudes import largest_size, masks_in, typical_size
from vkviz.debug.compare.rounding import BFLOAT16, FLOAT16, FLOAT32, FloatType
from vkviz.debug.progress import Progress
from vkviz.debug.sensitivity import Sensitivity, sensitivities
from vkviz.debug.session import Session
from vkviz_runtime.graph import Array


class Grade(NamedTuple):
    """What one floating-point type is good for."""

    type: FloatType
    tolerance: float  # of an element, as a share of its size and the output's typical one
    bias: float  # the share by which a whole output may lean one way
    noise: float  # real rounding, with its long sums and approximate functions, as one nudge of each result
    most_noise: float  # as a share of an output's largest value; a noisier result has lost it


_FLOAT32 = Grade(FLOAT32, DEFAULT_TOLERANCE, DEFAULT_TOLERANCE, 256 * FLOAT32.unit, 0.05)
_FLOAT16 = Grade(FLOAT16, HALF_TOLERANCE, 3e-3, 8 * FLOAT16.unit, 0.05)
_BFLOAT16 = Grade(BFLOAT16, 8e-2, 1.5e-2, 8 * BFLOAT16.unit, 0.25)

_SAMPLES, _FEW_NUMBERS = 65536, 32
_LARGEST_REMAINDER = 0.1  # of terms that cancel
_LEFT_BY_CANCELLING = 4 * FLOAT32.unit  # of those terms
_STANDARD_ERRORS = 3
_LEAST_GROUP = 8


def judge_outputs(
    session: Session,
    outputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
) -> dict[str, Agreement]:
    """For each expected output. `atol` and `rtol` each replace their part of the tolerance."""
    own = _FLOAT16 if default_tolerance(session.plan) == HALF_TOLERANCE else _FLOAT32
    # The reference is slow, so it runs only if an output is neither plainly right nor plainly wrong.
    measured = cache(partial(sensitivities, session, progress or Progress()))
    told = {rounded_as(each) for each in expected.values() if each.dtype.kind == "f"}
    verdicts = {}
    for name, right in expected.items():
        got = outputs[name]
        if atol is not None and rtol is not None:
            verdicts[name] = agreement(got, right, atol, rtol)
        elif got.shape != right.shape or got.dtype.kind != "f" or right.dtype.kind != "f":
            verdicts[name] = agreement(got, right, atol or 0, rtol or 0)
        else:
            # A few numbers cannot tell how they were rounded, but the file's other outputs may.
            fitting = (each for each in told if each.type.holds(right.astype(np.float64)).all())
            grade = max([own, *fitting], key=lambda each: each.tolerance)
            judge = _Judge(got, right, grade, partial(lambda port: measured().get(port), name))
            verdicts[name] = verdict = judge.verdict(atol, rtol)
            if not verdict.ok and grade is not own:
                doubt = f"; the expected numbers are {grade.type}'s, and may be the ones that are off"
                verdicts[name] = verdict._replace(complaint=verdict.complaint + doubt)
    return verdicts


def rounded_as(array: Array) -> Grade:
    """People save `y.float()`, so the numbers must tell. Round ones, such as counts and eighths, tell nothing."""
    sizes = np.abs(array[~masks_in(array) & (array != 0)], dtype=np.float64)
    sizes = np.unique(sizes[:: sizes.size // _SAMPLES | 1])
    mantissas, exponents = np.frexp(sizes)
    for grade in _BFLOAT16, _FLOAT16:
        steps = mantissas / grade.type.unit
        if sizes.size and not (steps % 1).any():
            # Many multiples of 1/256 would fit too, but they use the last bit only among the largest.
            uses_last_bit = len(set(exponents[steps % 2 == 1])) > 1
            cannot_show_it = sizes.size <= _FEW_NUMBERS or np.ptp(exponents) < 2
            if uses_last_bit or (cannot_show_it and (sizes % 1).any() and (steps % 8 > 0).mean() >= 0.5):
                return grade
    return _FLOAT16 if array.dtype == np.float16 else _FLOAT32


class _Judge:
    def __init__(self, got: Array, expected: Array, grade: Grade, measure: Callable[[], Sensitivity | None]) -> None:
        self._grade, self._measure = grade, measure
        self._got, self._expected = got, np.asarray(expected, np.float64)
        self._typical, self._largest = typical_size(expected), largest_size(self._expected)
        # A device may flush what is below float16's normal range, which is harmless beside larger values.
        self._flushed = 0 if grade is _FLOAT32 else min(FLOAT16.smallest_normal, FLOAT16.unit * self._largest)

    def verdict(self, atol: float | None, rtol: float | None) -> Agreement:
        relative = self._grade.tolerance if rtol is None else rtol
        if atol is not None:
            return agreement(self._got, self._expected, atol, relative)
        verdict = self._by_element(relative)
        if verdict.ok and rtol is None and self._grade is not _FLOAT32 and (lean := next(self._leanings(), "")):
            return verdict._replace(ok=False, complaint=lean)
        return verdict

    def _by_element(self, rtol: float) -> Agreement:
        grade = self._grade
        strict = scaled_atol(self._got, self._expected, grade.tolerance) + self._flushed
        widest = 2 * grade.tolerance * max(self._typical, 1)
        verdict = agreement(self._got, self._expected, strict, rtol)
        may_cancel = self._largest < _LARGEST_REMAINDER
        if verdict.ok or not (may_cancel or agreement(self._got, self._expected, widest, rtol).ok):
            return verdict
        if (sensitivity := self._measure()) is None:
            return verdict
        spread = _smoothed(np.abs(sensitivity.noise).max(0))
        rounding = grade.noise * spread + FLOAT16.unit * np.abs(sensitivity.drift)
        cancels_to_nothing = (np.abs(sensitivity.truth) <= _LEFT_BY_CANCELLING * spread).all()
        if cancels_to_nothing:  # noise is then all that it can be
            return agreement(self._got, self._expected, strict + rounding, rtol)
        rounding = np.minimum(rounding, _FLOAT32.noise * spread + grade.most_noise * self._largest)
        return agreement(self._got, self._expected, np.minimum(strict + rounding, widest), rtol)

    def _leanings(self) -> Iterator[str]:
        """Errors that each pass, and that have too much in common to be rounding."""
        expected, grade = self._expected, self._grade
        scale = max(self._typical, self._flushed / grade.tolerance)
        # A mask is right or wrong by itself, and would only thin out the others.
        counts = ~masks_in(expected) & np.isfinite(self._got)
        if not (scale and counts.any()):
            return
        weights = np.where(counts, 1 / (np.abs(np.nan_to_num(expected)) + scale), 0)

        def shares(array: Array) -> Array:
            return np.where(counts, array, 0) * weights

        with np.errstate(invalid="ignore"):
            errors = shares(self._got - expected)
        patterns: dict[str, Callable[[Array], tuple[float, float]]] = {
            "it is {:+.2%} off throughout, as if by a factor": partial(_along, shares(expected)),
            "it is shifted throughout, by {:+.2%} of its typical size": partial(_along, scale * weights),
        }
        for dim in {1, expected.ndim - 1} if expected.ndim > 1 else ():
            text = f"each index of dim {dim} is shifted, by about {{:.2%}} of the values, as if by a bias"
            patterns[text] = partial(_per_channel, dim)
        for text, fit in patterns.items():
            lean, doubt = fit(errors)
            margin = grade.bias + _STANDARD_ERRORS * doubt
            if abs(lean) > margin and (sensitivity := self._measure()):
                noise = np.sqrt(np.mean([fit(shares(each))[0] ** 2 for each in sensitivity.noise]))
                drift = FLOAT16.unit * fit(shares(sensitivity.drift))[0]
                margin = grade.bias + _STANDARD_ERRORS * max(doubt, grade.type.unit * noise) + abs(drift)
            if abs(lean) > margin:
                yield text.format(lean)


def _along(pattern: Array, errors: Array) -> tuple[float, float]:
    """How much of a pattern is in the errors, by least squares, and the standard error of that."""
    power = float(np.vdot(pattern, pattern))
    if not power:
        return 0, 0
    share = float(np.vdot(pattern, errors)) / power
    return share, float(np.linalg.norm(errors - share * pattern)) / math.sqrt(
        power * max(int(np.count_nonzero(pattern)) - 1, 1)
    )


def _per_channel(dim: int, errors: Array) -> tuple[float, float]:
    """The size of what the errors at each index of a dim have in common, and how much of that chance gives."""
    rows = np.moveaxis(errors, dim, -1).reshape(-1, errors.shape[dim])
    if len(rows) < _LEAST_GROUP:
        return 0, 0
    return math.sqrt(np.mean(rows.mean(0) ** 2)), math.sqrt(rows.var(0).mean() / len(rows))


def _smoothed(spread: Array) -> Array:
    """A few trials may all leave an element still. Its quietest line tells the least that it could move."""
    lines = [np.median(spread, dim, keepdims=True) for dim, size in enumerate(spread.shape) if size >= _LEAST_GROUP]
    floor = np.min(np.broadcast_arrays(*lines), 0) if lines else np.median(spread)
    return np.asarray(np.maximum(spread, floor))
