"""A whole probe: a hunt at each size, and what they found between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vkviz.debug.check import check
from vkviz.debug.compare.rounding import NO_SLACK, Slack
from vkviz.debug.findings import Finding, Kind, errors_in
from vkviz.debug.probe.account import Account
from vkviz.debug.probe.bench import Bench
from vkviz.debug.probe.blame import with_cause
from vkviz.debug.probe.courier import NotRunYetError
from vkviz.debug.probe.expecting import Expect, read_expected
from vkviz.debug.probe.experiments import DEFAULT_BUDGET, Experiments
from vkviz.debug.probe.hunt import Hunt
from vkviz.debug.probe.jobs import Job
from vkviz.debug.probe.runners import Runner
from vkviz.debug.probe.sizes import Reference, Sizes, spelled, usual_sizes
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.debug.tensor_source import Given
from vkviz.debug.verdict import Report, Verdict
from vkviz.formats.dumps import write_dump
from vkviz.formats.origin import Origin
from vkviz.formats.pte.wiring import Wiring
from vkviz.wording import counted
from vkviz_runtime.errors import InputError, NodeError
from vkviz_runtime.graph import Graph
from vkviz_runtime.tensor import Array

_SIZES_TAPPED_WHEN_RIGHT = 2  # the given size, and one below the bounds
_OUT_OF_REACH = (
    "Each run was a fresh process, so a fault that needs an earlier call, "
    "such as one after a resize or in a filled cache, is out of reach."
)


@dataclass(frozen=True, eq=False)
class Probed:
    graph: Graph
    runner: str
    findings: Report
    tried: list[str]  # sentences on what was tried, and what is out of reach
    runs: int
    inputs: Mapping[str, Array]  # of the first run that was wrong, or else of the first
    tensors: Mapping[str, Array]  # what the runner gave for them; one of the wrong length may be flat
    made_up_inputs: Sequence[str] = ()
    awaited: Sequence[Job] = field(default=(), repr=False)  # by a courier

    @property
    def verdict(self) -> Verdict:
        return self.findings.verdict

    def dump(self, path: Path, progress: Progress | None = None) -> list[str]:
        """Save the runner's tensors with the graph, for the app and `compare`. Returns their names."""
        keys = {name: name for name in self.tensors}
        keys |= {port.name: port.value for port in self.graph.outputs if port.value in self.tensors}

        def tensors() -> Iterator[tuple[str, Array]]:
            yield from self.inputs.items()
            yield from ((name, self.tensors[value]) for name, value in keys.items() if name not in self.inputs)

        model = self.graph.path.name if self.graph.path else None
        facts = {"model": model, "method": self.graph.method, "device": self.runner}
        saved = (progress or Progress()).through(tensors(), len(keys))
        return write_dump(path, self.graph, saved, facts, origin=Origin(made_up_inputs=tuple(self.made_up_inputs)))


def probe(
    session: Session,
    runner: Runner,
    progress: Progress | None = None,
    *,
    expect: Expect | None = None,
    sizes: Sequence[Sizes] | None = None,
    repeat: int = 1,
    memory_budget: int = DEFAULT_BUDGET,
    slack: Slack = NO_SLACK,
) -> Probed:
    """Find what the runner gets wrong, on the session's inputs and then at other sizes. The session is left as it is.

    `expect` gives the right outputs for the session's inputs, for when the reference cannot.
    Each of `sizes` is tried. By default they are an odd one and the smallest, until one is wrong.
    `memory_budget` is the bytes of tensors to tap in one run.
    """
    bench = Bench(runner, progress or Progress(), repeat)
    first = experiments_for(session, runner, memory_budget, bench.aside)
    return hunt_through(first, bench, sizes, slack, expected_of(expect, first))


def hunt_through(
    first: Experiments, bench: Bench, sizes: Sequence[Sizes] | None, slack: Slack, expected: Given
) -> Probed:
    others = usual_sizes(first.reference) if sizes is None else sizes
    account = Account(first, bench.runner.title)
    awaited: Sequence[Job] = ()
    for number, (chosen, experiments) in enumerate(at_each_size(first, others, bench)):
        bench.begin_part(number, len(others) + 1)
        hunt = Hunt(experiments, bench, slack, {} if number else expected.arrays)
        try:
            hunt.run(always_tap=number < _SIZES_TAPPED_WHEN_RIGHT, earlier=account.hunts)
        except NotRunYetError as error:
            awaited = error.jobs
        account.add(hunt, chosen)
        experiments.reference.close()
        if awaited or (sizes is None and account.is_faulty):
            break
    report = account.report(others)
    if awaited:
        report.unjudged.insert(0, f"what needs {counted(len(awaited), 'more file')} to be run.")
    elif first.is_beyond_reference and not expected.arrays and not account.is_faulty:
        report.coverage.append("To have the outputs judged all the same, give the right ones with --expect.")
    report.coverage += [f"Of the expected outputs: {note}." for note in expected.notes]
    _add_known_faults(report, first.graph, is_finished=not awaited)
    bench.note(_OUT_OF_REACH)
    shown = account.shown
    inputs, made_up, title = shown.experiments.inputs, shown.experiments.reference.made_up_inputs, bench.runner.title
    return Probed(first.graph, title, report, bench.tried, bench.runs, inputs, shown.tensors, made_up, awaited)


def expected_of(expect: Expect | None, first: Experiments) -> Given:
    if expect is None:
        return Given({}, [])
    if first.reference.made_up_inputs:
        raise InputError("the expected outputs need the inputs that give them; add --inputs")
    return read_expected(expect, first)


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
    reference = Reference(session.graph, session.inputs, session.made_up_inputs)
    if notes := reference.model.notes():
        raise InputError(f"{notes[0]}, and ExecuTorch takes no other size")
    return Experiments(wiring, reference, runner.command, memory_budget, progress)


def at_each_size(first: Experiments, others: Sequence[Sizes], bench: Bench) -> Iterator[tuple[Sizes, Experiments]]:
    """The inputs are cropped or repeated. A size that they do not suit is left out, with a note."""
    _ = first.right_outputs  # the inputs may be at fault
    yield {}, first
    for number, sizes in enumerate(others, 1):
        if first.leeway.is_blind_guess(sizes):
            continue
        try:
            experiments = first.resized(sizes, number)
            if experiments.shapes == first.shapes:
                continue
            _ = experiments.right_outputs
        except NodeError as error:
            bench.note(f"Left out {spelled(sizes)}, which does not suit {error.node}.")
        else:
            yield sizes, experiments


def _add_known_faults(report: Report, graph: Graph, *, is_finished: bool) -> None:
    known = check(graph)  # a warning may be a fault that only some releases have
    report[:] = [with_cause(each, known) for each in report]
    if not is_finished or errors_in(report):
        return
    is_dynamic = any(port.bounded for port in graph.inputs)
    for fault in _first_of_each_kind(errors_in(known)):
        # Another release may have mended it. But wrong values that follow a resize would go unseen here in any.
        if is_dynamic and fault.kind is Kind.WRONG_VALUES:
            report.unjudged.append(f"{fault.node} after a call of another size. `vkviz check` says: {fault.message}")
        else:
            report.coverage.append(
                f"`vkviz check` knows of a fault at {fault.node} that these runs did not show: {fault.message}"
            )


def _first_of_each_kind(findings: list[Finding]) -> list[Finding]:
    return list({each.kind: each for each in reversed(findings)}.values())
