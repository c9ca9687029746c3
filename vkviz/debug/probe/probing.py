"""A whole probe: a hunt at each size, and what they found between them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vkviz.debug.check import check
from vkviz.debug.compare.rounding import NO_SLACK, Slack
from vkviz.debug.findings import Finding, errors_in, in_running_order
from vkviz.debug.probe.bench import Bench
from vkviz.debug.probe.blame import with_cause
from vkviz.debug.probe.courier import NotRunYetError
from vkviz.debug.probe.experiments import DEFAULT_BUDGET, Experiments
from vkviz.debug.probe.hunt import Hunt
from vkviz.debug.probe.jobs import Job
from vkviz.debug.probe.runners import Runner
from vkviz.debug.probe.sizes import Sizes, reference_for, spelled, usual_sizes
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.formats.dumps import write_dump
from vkviz.formats.pte.wiring import Wiring
from vkviz_runtime.errors import InputError, NodeError
from vkviz_runtime.graph import Array, Graph

_SIZES_TAPPED_WHEN_RIGHT = 2  # the given size, and one below the bounds
_SIZES_ARE_GUESSED = "A .pte does not say which dims vary, or how far down; --shape tries only the sizes that you use."
_OUT_OF_REACH = (
    "Each run was a fresh process, so a fault that needs an earlier call, "
    "such as one after a resize or in a filled cache, is out of reach."
)


@dataclass(frozen=True, eq=False)
class Probed:
    graph: Graph
    runner: str
    findings: list[Finding]  # in running order
    tried: list[str]  # sentences on what was tried, and what is out of reach
    runs: int
    inputs: Mapping[str, Array]  # of the first run that was wrong, or else of the first
    tensors: Mapping[str, Array]  # what the runner gave for them; one of the wrong length may be flat
    awaited: Sequence[Job] = field(default=(), repr=False)  # by a courier

    def dump(self, path: Path, progress: Progress | None = None) -> list[str]:
        """Save the runner's tensors with the graph, for the app and `compare`. Returns their names."""
        keys = {name: name for name in self.tensors}
        keys |= {port.name: port.value for port in self.graph.outputs if port.value in self.tensors}

        def tensors() -> Iterator[tuple[str, Array]]:
            yield from self.inputs.items()
            yield from ((name, self.tensors[value]) for name, value in keys.items() if name not in self.inputs)

        model = self.graph.path.name if self.graph.path else None
        facts = {"model": model, "method": self.graph.method, "device": self.runner}
        return write_dump(path, self.graph, (progress or Progress()).through(tensors(), len(keys)), facts)


def probe(
    session: Session,
    runner: Runner,
    progress: Progress | None = None,
    *,
    sizes: Sequence[Sizes] | None = None,
    repeat: int = 1,
    memory_budget: int = DEFAULT_BUDGET,
    slack: Slack = NO_SLACK,
) -> Probed:
    """Find what the runner gets wrong, on the session's inputs and then at other sizes. The session is left as it is.

    Each of `sizes` is tried. By default they are an odd one and the smallest, until one is wrong.
    `memory_budget` is the bytes of tensors to tap in one run.
    """
    bench = Bench(runner, progress or Progress(), repeat)
    first = experiments_for(session, runner, memory_budget, bench.aside)
    others = usual_sizes(first.reference) if sizes is None else sizes
    hunts: list[Hunt] = []
    awaited: Sequence[Job] = ()
    for number, experiments in enumerate(at_each_size(first, others, bench)):
        bench.begin_part(number, len(others) + 1)
        explained = [each.failure for each in hunts if each.failure]
        hunts.append(hunt := Hunt(experiments, bench, slack))
        try:
            hunt.run(always_tap=number < _SIZES_TAPPED_WHEN_RIGHT, explained=explained)
        except NotRunYetError as error:
            awaited = error.jobs
        experiments.reference.close()
        if hunt is not _shown(hunts):
            hunt.tensors = {}  # their files would pile up in a sweep
        if awaited or (sizes is None and errors_in(hunt.findings)):
            break
    shown = _shown(hunts)
    if sizes is None and shown is not hunts[0]:
        bench.note(_SIZES_ARE_GUESSED)
    if first.problem:
        bench.note(
            f"vkviz cannot compute {first.problem.node} ({first.problem.op}), and judges no value that depends on it."
        )
    bench.note(_OUT_OF_REACH)
    known_faults = errors_in(check(session.graph))
    findings = in_running_order((with_cause(each, known_faults) for each in _merged(hunts)), session.graph)
    if known_faults and not errors_in(findings) and not awaited:
        fault = known_faults[0]
        bench.note(f"`vkviz check` knows of a fault at {fault.node} that these runs did not show: {fault.message}")
    inputs = shown.experiments.inputs
    return Probed(session.graph, runner.title, findings, bench.tried, bench.runs, inputs, shown.tensors, awaited)


def tap(
    session: Session, runner: Runner, progress: Progress | None = None, *, memory_budget: int = DEFAULT_BUDGET
) -> Mapping[str, Array]:
    """Every tensor that the runner will give for the session's inputs. One of the wrong length may be flat."""
    bench = Bench(runner, progress or Progress())
    experiments = experiments_for(session, runner, memory_budget, bench.aside)
    with experiments.reference:
        tensors, _, failure = bench.tap(experiments, len(experiments.steps))
    if failure and not tensors:
        raise InputError(f"the runner {failure.manner}; a probe finds the node.{failure.quoted}")
    return tensors


def experiments_for(session: Session, runner: Runner, memory_budget: int, progress: Progress) -> Experiments:
    wiring = Wiring(session.graph)
    reference = reference_for(session.graph, session.inputs)
    if notes := reference.notes():
        raise InputError(f"{notes[0]}, and ExecuTorch takes no other size")
    return Experiments(wiring, reference, runner.command, memory_budget, progress)


def at_each_size(first: Experiments, others: Sequence[Sizes], bench: Bench) -> Iterator[Experiments]:
    """The inputs are cropped or repeated. A size that they do not suit is left out, with a note."""
    _ = first.right_outputs  # the inputs may be at fault
    yield first
    for number, sizes in enumerate(others, 1):
        try:
            experiments = first.resized(sizes, number)
            if experiments.shapes == first.shapes:
                continue
            _ = experiments.right_outputs
        except NodeError as error:
            bench.note(f"Left out {spelled(sizes)}, which does not suit {error.node}.")
        else:
            yield experiments


def _shown(hunts: Sequence[Hunt]) -> Hunt:
    return next((each for each in hunts if errors_in(each.findings)), hunts[0])


def _merged(hunts: Sequence[Hunt]) -> list[Finding]:
    """One for each node and kind: from the first size at which it is an error, or else is seen."""
    merged: dict[tuple[str, str], Finding] = {}
    for hunt in hunts:
        for finding in hunt.findings:
            if hunt is not hunts[0]:
                finding = dataclasses.replace(finding, message=f"At {hunt.experiments.title}: {finding.message}")
            known = merged.get((finding.node, finding.kind))
            if known is None or (errors_in([finding]) and not errors_in([known])):
                merged[finding.node, finding.kind] = finding
    return list(merged.values())
