"""Put what the sanitiser finds in a session's shaders before what follows from it."""

from vkviz.debug.findings import Kind, Severity, errors_in
from vkviz.debug.progress import Progress
from vkviz.debug.sanitiser import Sanitising, sanitise
from vkviz.debug.session import Session
from vkviz.debug.verdict import Report

_CHANCE = (Kind.RACE, Kind.UNINITIALIZED)
_BY_CHANCE = (Kind.UNSTABLE, Kind.WRONG_VALUES)
_STEPS_AFTER_A_LOSS = 100_000  # enough to find a cause; a shader that hung may never end here either


def with_sanitiser(session: Session, report: Report, how: Sanitising, progress: Progress) -> Report:
    """For the users' shaders that have run, and one that the device did not survive."""
    if (replay := session.runner.replay) is None:
        return report
    lost = {each.node for each in report if each.kind in (Kind.HANG, Kind.CRASH)}
    spoilt = session.program.capture.affected if session.has_capture else {}  # their data is not the program's
    users = [each for each in replay.trace.users_dispatches if each not in spoilt]
    indices = [each for each in users if each < session.cursor or replay.trace.commands[each].node in lost]
    how = how._replace(step_limit=min(how.step_limit, _STEPS_AFTER_A_LOSS)) if lost else how
    found = sanitise(replay, indices, how, progress, has_model=session.has_model)
    explained = {each.node for each in errors_in(found) if each.kind in _CHANCE}
    rest = [each for each in report if each.node not in explained or each.kind not in _BY_CHANCE]
    warnings = [each for each in found if each.severity is Severity.WARNING]
    findings = [*errors_in(found), *rest, *warnings]
    coverage = [*report.coverage[:1], *found.coverage, *report.coverage[1:]]
    return Report(findings, [*report.unjudged, *found.unjudged], coverage)
