"""Judge a call's outputs against expected ones, with a tolerance that fits each output."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial

import numpy as np

from vkviz.debug.agreement import DEFAULT_TOLERANCE, HALF_TOLERANCE, Agreement, agreement, is_same, scaled_atol
from vkviz.debug.compare.envelope import Envelope, cancels_to_nothing
from vkviz.debug.compare.gaps import Gap, OutputGap
from vkviz.debug.compare.precision import NOTICEABLE
from vkviz.debug.compare.rounding import BFLOAT16, FLOAT16, FLOAT32, FloatType
from vkviz.debug.compare.witness import Witness
from vkviz.debug.draws import with_draws_of
from vkviz.debug.findings import Finding, located
from vkviz.debug.magnitudes import deviation, largest_size, masks_in, percent, typical_size
from vkviz.debug.progress import Progress
from vkviz.debug.quantisation.codes import has_codes
from vkviz.debug.quantisation.recognising import loss_against
from vkviz.debug.session import Session
from vkviz.debug.values import given_value
from vkviz_runtime.plan.plan import Precision
from vkviz_runtime.runner.run import Recording
from vkviz_runtime.tensor import Array, DType

_TOLERANCE = {FLOAT32: DEFAULT_TOLERANCE, FLOAT16: HALF_TOLERANCE, BFLOAT16: 8e-2}  # of an element and a typical one
_MOST_NOISE = {FLOAT32: np.inf, FLOAT16: 0.05, BFLOAT16: 0.25}  # of the largest value; a noisier output is lost
_LARGEST_REMAINDER = 0.1  # of terms that cancel


def judge_outputs(
    session: Session,
    outputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
) -> dict[str, Agreement]:
    """For each expected output. `atol` and `rtol` each replace their part of the tolerance."""
    graph, values = session.graph, session.graph.output_values
    by_value = {values[name]: each for name, each in expected.items()}
    run = Witness(session.runner, graph, with_draws_of(session.runner, graph, session.plan, {}), {})
    file = Witness.of(session, Recording("the file", by_value, follows_plan=False))
    file = dataclasses.replace(file, plan=run.plan)  # it is held against this run's random numbers
    own = _promised_type(session, run)
    coarser, coarsest = (
        (file, file.narrow_type) if file.narrow_type and file.narrow_type.unit >= own.unit else (run, own)
    )
    verdicts, gap_to = {}, _gaps_to_outputs(session, coarser, by_value)
    for name, right in (progress or Progress()).through(expected.items(), len(expected)):
        got = outputs[name]
        if got.shape != right.shape or got.dtype.kind != "f" or right.dtype.kind != "f":
            verdicts[name] = agreement(got, right, atol or 0, rtol or 0)
        elif atol is not None:
            verdicts[name] = agreement(got, right, atol, _TOLERANCE[coarsest] if rtol is None else rtol)
        else:
            verdicts[name] = _judged(partial(gap_to, values[name]), coarsest, got, right.astype(np.float64), rtol)
        if not verdicts[name].ok and atol is None and rtol is None and has_codes(graph):
            verdicts[name] = _allowing_for_ties(verdicts[name], gap_to(values[name]), got, right)
        if not verdicts[name].ok and coarser is file:
            doubt = f"; the expected numbers are {coarsest}'s, and may be the ones that are off"
            verdicts[name] = verdicts[name]._replace(complaint=verdicts[name].complaint + doubt)
    return verdicts


def _promised_type(session: Session, run: Witness) -> FloatType:
    """A float16 model is not asked for float32's digits, even if every node of it is kept in float32."""
    options = session.options
    is_half = options.precision is Precision.FP16 if options.precision else session.graph.precision is DType.FLOAT16
    return FLOAT16 if options.float32_nodes and is_half and run.coarsest_type is FLOAT32 else run.coarsest_type


def loss_by_quantisation(
    session: Session, title: str, expected: Mapping[str, Array], progress: Progress
) -> list[Finding]:
    """For outputs that are not as expected: the worst quantiser, if the expected ones are the float model's."""
    by_value = {session.graph.output_values[name]: each for name, each in expected.items()}
    finding = loss_against(session, title, by_value, {}, progress)
    return [located(finding, session.graph)] if finding else []


def _judged(
    find_gap: Callable[[], OutputGap | None], coarsest: FloatType, got: Array, expected: Array, rtol: float | None
) -> Agreement:
    """The reference is slow, so rounding is simulated only for an output that is neither plainly right nor wrong."""
    tolerance, largest = _TOLERANCE[coarsest], largest_size(expected)
    relative = tolerance if rtol is None else rtol
    # A device may flush what is below float16's normal range, which is harmless beside larger values.
    flushed = 0 if coarsest is FLOAT32 else min(FLOAT16.smallest_normal, FLOAT16.unit * largest)
    strict, widest = scaled_atol(got, expected, tolerance) + flushed, 2 * tolerance * max(typical_size(expected), 1)
    verdict = agreement(got, expected, strict, relative)
    if verdict.ok and (coarsest is FLOAT32 or rtol is not None or deviation(got, expected).rms <= coarsest.least_bias):
        return verdict
    if largest >= _LARGEST_REMAINDER and not agreement(got, expected, widest, relative).ok:
        return verdict
    gap = find_gap()
    if gap is None or (gap.rounds_to_codes and not verdict.ok) or (truth := gap.reference()) is None:
        return verdict
    with np.errstate(invalid="ignore"):
        difference = np.where(masks_in(expected), 0, got - expected)
    sizes = np.nan_to_num(np.abs(expected), posinf=0)
    envelope = Envelope(gap, truth + difference, truth, strict + relative * sizes, sizes * (rtol or 0))
    most = np.inf if cancels_to_nothing(gap, got, truth) else min(widest, strict + _MOST_NOISE[coarsest] * largest)
    envelope.explains(lambda allowed: ~(np.abs(difference) <= allowed))
    verdict = agreement(
        got, expected, np.clip(envelope.allowed - relative * sizes, strict, max(most, strict)), relative
    )
    if verdict.ok and envelope.bias:
        return verdict._replace(ok=False, complaint=envelope.bias.text[0].lower() + envelope.bias.text[1:].rstrip("."))
    return verdict


def _allowing_for_ties(verdict: Agreement, gap: OutputGap | None, got: Array, expected: Array) -> Agreement:
    """Two honest runs of a quantised model differ by whatever follows from a tie that rounds the other way."""
    if not (gap and gap.rounds_to_codes and got.shape == expected.shape) or (truth := gap.reference()) is None:
        return verdict
    with np.errstate(invalid="ignore"):
        difference = np.where(is_same(got, expected), 0, np.subtract(got, expected, dtype=np.float64))
    tolerance = _TOLERANCE[gap.coarsest] if truth.dtype.kind == "f" else 0
    plain = tolerance * (np.abs(truth, dtype=np.float64) + typical_size(truth))
    envelope = Envelope(gap, truth - difference, truth, plain, np.zeros(()))
    if not envelope.explains(lambda allowed: ~(np.abs(difference) <= allowed)):
        return verdict
    if gap.spreads_ties and not envelope.is_within_ties(deviation(truth - difference, truth)):
        doubt = "; ties in the quantisers may explain that, which `compare` with the tensors between would settle"
        return verdict._replace(complaint=verdict.complaint + doubt)
    if gap.spreads_ties and (off := deviation(truth - difference, truth).rms) > NOTICEABLE:
        doubt = f"ties that round the other way may explain its {percent(off)}, and a fault would look the same"
        return verdict._replace(ok=True, complaint=doubt, is_in_doubt=True)
    return verdict._replace(ok=True, complaint="but for ties that round the other way")


def _gaps_to_outputs(session: Session, witness: Witness, values: Iterable[str]) -> Callable[[str], OutputGap | None]:
    """There is none to an output that the reference cannot compute."""
    graph, operators = session.graph, session.plan.inference.operators
    lacking = [name for node in graph.nodes if node.name not in operators for name in node.outputs]
    beyond = {*lacking, *(name for node in graph.downstream(lacking) for name in node.outputs)}
    reached = [name for name in values if name in graph.producers and name not in beyond]
    taken: dict[object, dict[str, Array]] = {}

    @cache
    def whole() -> Gap:
        return Gap(witness, graph.upstream(reached), "", partial(given_value, session))

    return lambda value: OutputGap(whole(), value, taken) if value in reached else None
