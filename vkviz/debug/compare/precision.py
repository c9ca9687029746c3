"""Judge outputs end to end, where every node is right on its own inputs and they are off all the same."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vkviz.debug.compare.audit import Audit
from vkviz.debug.compare.envelope import Envelope, cancels_to_nothing
from vkviz.debug.compare.gaps import Gap, ancestry
from vkviz.debug.compare.losses import Cause, Loss, LossTracer
from vkviz.debug.compare.rounding import FLOAT16, FLOAT32, FloatType
from vkviz.debug.findings import Finding, Kind, Severity, errors_in
from vkviz.debug.magnitudes import Deviation, percent
from vkviz.debug.progress import Progress
from vkviz.wording import listing
from vkviz_runtime.graph import Output
from vkviz_runtime.tensor import Array

# For float16. Deep networks that are right gather a percent or two, and never much of it in one node.
NOTICEABLE, _SPOILT, RUINED = 0.01, 0.02, 0.1
_SUDDEN = 30  # times the error that a node's inputs had


class EndToEnd(NamedTuple):
    findings: list[Finding]
    must_stay_float32: list[str]
    unexplained: list[str]  # outputs that are far off, for no reason that the run shows
    noughts: list[str]  # outputs that are zero but for rounding, so that no share of them means anything


def leeway(coarsest: FloatType) -> float:
    """How many times further than float16 a run in this type may stray."""
    return max(coarsest.unit / FLOAT16.unit, 1)


def judge_end_to_end(audit: Audit, ports: Sequence[Output], progress: Progress) -> EndToEnd:
    witness, producers, result = audit.witness, audit.witness.graph.producers, EndToEnd([], [], [], [])
    gaps = {
        port: Gap(witness, ancestry(witness, producers[port.value], producers), port.value, audit.shown)
        for port in ports
    }
    gaps = {port: gap for port, gap in gaps.items() if not _is_down_to_ties(gap)}
    ports = list(gaps)
    nodes = sorted({node for gap in gaps.values() for node in gap.nodes}, key=lambda node: witness.order[node.name])
    tracer, found = LossTracer(audit, nodes, {port.value for port in ports}, progress), []
    for port in sorted(ports, key=lambda port: -audit.outputs[port.name].worst):
        gap, got, right = gaps[port], tracer.own[port.value], tracer.truth[port.value]
        off, (traced, loss, _) = audit.outputs[port.name], tracer.carried[port.value]
        if cancels_to_nothing(gap, got, right):
            result.noughts.append(port.name)
        elif loss is None or traced.worst < off.worst / 4:  # it arose among nodes that the run does not show
            if off.rms > RUINED * leeway(gap.coarsest):
                result.unexplained.append(port.name)
        elif gap.coarsest is not FLOAT32:
            is_spoilt = _is_spoilt(min(off, traced), loss, leeway(gap.coarsest))
            found.append(_finding(gap, port, off, loss, is_error=is_spoilt))
            result.must_stay_float32.extend(loss.to_keep if is_spoilt else ())
        elif loss.cause is not Cause.TIE:
            found.append(_finding(gap, port, off, loss, is_error=not _is_ill_conditioned(gap, got, right)))
    first_of_each = {each.node: each for each in reversed([*errors_in(found), *found])}
    result.findings.extend(first_of_each.values())
    return result


def _is_down_to_ties(gap: Gap) -> bool:
    """Nodes that are right to float32's digits can move an output so far only through the ties of quantisers."""
    return gap.rounds_to_codes and gap.coarsest is FLOAT32


def _is_spoilt(off: Deviation, loss: Loss, scale: float) -> bool:
    if loss.cause is Cause.TIE:
        return False
    is_sudden = loss.gain > _SUDDEN and loss.cause is not Cause.OWN_ARITHMETIC
    return off.rms > RUINED * scale or (is_sudden and (off.rms > _SPOILT * scale or off.peak > 2 * RUINED * scale))


def _is_ill_conditioned(gap: Gap, got: Array, right: Array) -> bool:
    """Then no float32 runtime does better, and the model is what it is."""
    envelope = Envelope(gap, got, right, np.nan_to_num(np.abs(right)) * NOTICEABLE, np.zeros(()))
    with np.errstate(invalid="ignore"):
        differences = np.abs(np.subtract(got, right, dtype=np.float64))
    return envelope.explains(lambda allowed: differences > allowed)


def _finding(gap: Gap, port: Output, off: Deviation, loss: Loss, is_error: bool) -> Finding:
    kind = Kind.OVERFLOW if loss.cause is Cause.OVERFLOW else Kind.PRECISION
    message = f"In {gap.witness.run.title}, each node is right on its own inputs, "
    message += f"but {port.name} is off by {percent(off.worst)}."
    advice = ""
    if not is_error and loss.gain <= _SUDDEN:
        message += f" The roundings to {gap.coarsest} add up, and {loss.node} magnifies them the most."
    elif gap.coarsest is not FLOAT32:
        message += f" The accuracy is lost at {loss.node}. {loss.text}"
        advice = f"keep {listing(loss.to_keep)} in float32"
        advice += ", or scale the values towards 1 before." if loss.cause in (Cause.UNDERFLOW, Cause.OVERFLOW) else "."
    elif is_error:
        kind = Kind.WRONG_VALUES
        message += f" Rounding to float32 does not explain that. The error grows the most at {loss.node}."
    else:
        message += f" Even float32 loses the accuracy at {loss.node}. {loss.text}"
        advice = "write that part in a way that is less sensitive to rounding."
    severity = Severity.ERROR if is_error else Severity.WARNING
    return Finding(kind, severity, loss.node, loss.op, message, advice, loss.tensor, loss.element)
