"""How well each output matches the expected one: the judgement of `run --expect`, and the usual measures."""

import math
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np

from vkviz.debug.agreement import Agreement, is_same
from vkviz.debug.compare.baselines import LiveBaseline
from vkviz.debug.expecting import judge_outputs
from vkviz.debug.magnitudes import deviation
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.debug.verdict import Verdict
from vkviz_runtime.tensor import Array

TOP = 5


class Closeness(NamedTuple):
    largest_error: float  # absolute, and infinite where only one side is finite
    element: tuple[int, ...]  # which has it
    cosine: float
    snr: float  # in decibels
    top_1: float | None  # the share of rows along the last dim whose largest element is the expected one
    top_k: float | None  # the share of each row's TOP largest that are among the expected ones; None for short rows


class OutputMatch(NamedTuple):
    name: str
    agreement: Agreement | None  # None if nothing is expected of it
    closeness: Closeness | None  # None too if the shapes differ, or it is empty

    @property
    def verdict(self) -> Verdict:
        if self.agreement is None or self.agreement.is_in_doubt:
            return Verdict.INCOMPLETE
        return Verdict.CLEAN if self.agreement.ok else Verdict.FAULTY


def current_outputs(session: Session, progress: Progress) -> dict[str, Array]:
    """The cursor comes back."""
    cursor = session.cursor
    try:
        session.seek(session.steps.stop, progress)
        return session.outputs()
    finally:
        session.seek(cursor)


def reference_outputs(session: Session) -> dict[str, Array]:
    with closing(LiveBaseline()) as reference:
        return reference.following(session).outputs()


def match_outputs(session: Session, expected: Mapping[str, Array], progress: Progress) -> list[OutputMatch]:
    outputs = current_outputs(session, progress)
    verdicts = judge_outputs(session, outputs, expected, progress=progress)
    return [
        OutputMatch(name, verdicts.get(name), closeness(got, expected[name]) if name in expected else None)
        for name, got in outputs.items()
    ]


def outputs_match(session: Session, outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> bool:
    """By the rule of `match_outputs`."""
    judged = judge_outputs(session, outputs, expected)
    return all(OutputMatch(name, judged.get(name), None).verdict is Verdict.CLEAN for name in outputs)


def worst_error(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """As a share of that output: its root mean square or its peak, whichever is more."""
    pairs = ((got, expected[name]) for name, got in outputs.items())
    return max((deviation(a, b).worst if a.shape == b.shape else math.inf for a, b in pairs), default=0)


def closeness(got: Array, expected: Array) -> Closeness | None:
    if got.shape != expected.shape or not got.size:
        return None
    ours, theirs = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    is_shared_mask = is_same(ours, theirs) & ~np.isfinite(theirs)
    a, b = (np.where(is_shared_mask, 0, each) for each in (ours, theirs))
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        signal, noise = np.linalg.norm(b[np.isfinite(b)]), np.linalg.norm(errors.ravel())
        cosine = float(np.vdot(a, b) / (np.linalg.norm(a.ravel()) * signal)) if noise else 1.0
        snr = float(20 * np.log10(signal / noise)) if noise else math.inf
    element = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    tops = (_top_share(ours, theirs, count) if expected.dtype.kind == "f" else None for count in (1, TOP))
    return Closeness(float(errors.max()), element, cosine, snr, *tops)


def _top_share(got: Array, expected: Array, count: int) -> float | None:
    """Of the elements that a program would pick. One that ties with an expected pick is as good."""
    if not got.ndim or got.shape[-1] <= count:
        return None
    picks = np.argsort(-got, axis=-1, kind="stable")[..., :count]
    least = -np.sort(-expected, axis=-1)[..., count - 1 : count]
    is_right = np.take_along_axis(expected, picks, -1) >= least
    return float(np.mean(is_right & ~np.isnan(np.take_along_axis(got, picks, -1))))
