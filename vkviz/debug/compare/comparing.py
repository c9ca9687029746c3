"""The whole comparison of a session's call: values, uploads, users' shaders, and what stopped the run."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike

from vkviz.debug.compare.accesses import access_findings
from vkviz.debug.compare.audit import FindGroups
from vkviz.debug.compare.constants import damaged_uploads
from vkviz.debug.compare.explaining import listing
from vkviz.debug.compare.groups import groups_of_foreign, groups_on_device
from vkviz.debug.compare.judging import Comparison, walk
from vkviz.debug.compare.patterns import Pattern
from vkviz.debug.compare.rounding import NO_SLACK, Slack
from vkviz.debug.compare.runs import Run, StoredRun, open_run
from vkviz.debug.compare.witness import Witness
from vkviz.debug.findings import Finding, Kind, Severity, errors_in, in_running_order
from vkviz.debug.problems import unsupported_nodes
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.debug.shaders.bench import ShaderBench
from vkviz.debug.shaders.freshness import shaders_not_run
from vkviz.debug.verdict import Report
from vkviz_runtime.errors import DispatchLostError, NodeError
from vkviz_runtime.runner import DeviceRunner, RecordedRunner

_EXPLAINS_VALUES = (Kind.UNWRITTEN, Kind.RACE, Kind.UNSTABLE)


def compare(
    session: Session,
    against: str | PathLike[str] | Run | None = None,
    progress: Progress | None = None,
    slack: Slack = NO_SLACK,
) -> Comparison:
    """Runs the current call as far as it goes."""
    progress = progress or Progress()
    with ExitStack() as stack:
        other = (
            stack.enter_context(closing(open_run(against))) if isinstance(against, str | PathLike | None) else against
        )
        has_inputs = other.lend_inputs(session) if isinstance(other, StoredRun) else True
        stops = list(_run_to_end(session, progress))
        comparison = judge_so_far(session, other, progress, slack)
        coverage = list(_coverage(session, other, comparison, has_inputs))
    not_run = shaders_not_run(session)
    findings = in_running_order([*not_run, *comparison.findings, *stops], session.graph)
    unjudged = [*not_run.unjudged, *comparison.findings.unjudged]
    return dataclasses.replace(comparison, findings=Report(findings, unjudged, coverage))


def judge_so_far(session: Session, other: Run | None, progress: Progress, slack: Slack = NO_SLACK) -> Comparison:
    runner = session.runner
    own = Witness.of(session, runner.title if isinstance(runner, RecordedRunner) else "this run")
    witnesses: list[tuple[Witness, FindGroups]] = [(own, partial(groups_on_device, session))]
    if theirs := other and other.witness(session):
        witnesses.append((theirs, partial(groups_of_foreign, session)))
    comparison = walk(session, witnesses, progress, slack)
    if not isinstance(runner, DeviceRunner):
        return comparison
    uploads = list(damaged_uploads(own, runner))
    misled = {node.name for each in uploads for node in session.graph.consumers.get(each.node, ())}
    accesses = [
        finding
        for index in session.plan.program.users_dispatches
        if index < session.cursor
        for finding in access_findings(ShaderBench(session, index))
    ]
    misled |= {each.node for each in accesses if each.kind in _EXPLAINS_VALUES}
    values = [each for each in comparison.findings if each.node not in misled]
    causes = [_with_victims(session, each, values) for each in accesses]
    errors_first = sorted([*uploads, *causes, *values], key=lambda each: each.severity is Severity.WARNING)
    return dataclasses.replace(comparison, findings=Report(in_running_order(errors_first, session.graph)))


def _with_victims(session: Session, finding: Finding, wrong: list[Finding]) -> Finding:
    """Dirty padding is an error once a user's shader that reads it goes wrong."""
    readers = {node.name for node in session.graph.consumers.get(finding.tensor or "", ()) if node.shader}
    victims = [each.node for each in errors_in(wrong) if each.node in readers]
    if finding.pattern != Pattern.DIRTY_PADDING or not victims:
        return finding
    message = f"{finding.message} Its reader {listing(victims)} is wrong."
    return dataclasses.replace(finding, severity=Severity.ERROR, message=message)


def _run_to_end(session: Session, progress: Progress) -> Iterator[Finding]:
    """Whatever ends it early is a finding, and what came before can still be judged."""
    graph, plan = session.graph, session.plan
    if plan.problem and graph.nodes_by_name[plan.problem.node].kind:
        raise plan.problem.with_traceback(None)
    try:
        session.seek(len(plan.dispatches), progress)
    except NodeError as error:
        yield Finding(Kind.OUT_OF_BOUNDS, Severity.ERROR, error.node, error.op, f"It refuses its data: {error.reason}.")
    except DispatchLostError as error:
        message = str(error)[0].upper() + f"{error}."[1:]
        yield Finding(Kind.HANG if error.is_hang else Kind.CRASH, Severity.ERROR, error.node, error.op, message)
    for (op, refusal), nodes in unsupported_nodes(graph).items():
        reason = refusal or "vkviz has no such operator"
        message = f"{listing([each.name for each in nodes])} cannot be run: {reason}. Its readers were left out."
        yield Finding(Kind.UNSUPPORTED, Severity.ERROR, nodes[0].name, op, message)


def _coverage(session: Session, other: Run, comparison: Comparison, has_inputs: bool) -> Iterator[str]:
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in session.shapes.items())
    count = f"{len(comparison.errors):,} of {len(session.graph.nodes):,} nodes"
    yield f"Judged {count} on {session.device.name}, against {other.title}{', at ' * bool(shapes)}{shapes}."
    if edits := list(session.options.edits):
        yield f"{listing(edits)}: edited, and so not judged."
    if isinstance(other, StoredRun) and (unmatched := other.unmatched(session)):
        yield f"In {other.title}, nothing was found to match {listing(unmatched)}."
    if not has_inputs:
        yield f"{other.title} does not hold the inputs, so it was taken to be from these."
    if isinstance(session.runner, DeviceRunner):
        kernels = "vkviz's own kernels" + (" and your shaders" if session.options.modules else "")
        yield f"This ran {kernels} on this machine. ExecuTorch's own shaders and the phone were not tested."
