"""Hold a .pte, as it was exported, against every rule."""

from collections.abc import Iterator

from vkviz.debug.check.executorch import arguments, lookups, operators, quantized, resizing, shaders, windows
from vkviz.debug.check.executorch.cpu import missing_kernels
from vkviz.debug.check.executorch.delegates import faults_at_borders, faults_of_file
from vkviz.debug.check.executorch.exporters import possible_exporters
from vkviz.debug.check.executorch.faults import MALFORMED, Fault, Sighting, aborts
from vkviz.debug.check.executorch.releases import RELEASES, RUN, Releases, holds, named
from vkviz.debug.check.executorch.weighing import weighed
from vkviz.debug.check.subject import Stored, Subject
from vkviz.debug.executorch_geometry import LayoutError, dispatches
from vkviz.debug.verdict import Report
from vkviz.formats.loading import refusing_damage
from vkviz.formats.pte.container import Container
from vkviz.formats.pte.stated import StatedCall
from vkviz.wording import counted
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.plan.plan import Options

_TABLES = (arguments.RULES, lookups.RULES, quantized.RULES, windows.RULES, resizing.RULES)


def known_faults(subject: Subject, release: str | None) -> Report:
    """In this release, or by default in those that could have written the file."""
    graph = subject.graph
    if subject.stated is None or graph.path is None:
        return Report([])
    with refusing_damage("check", graph.path):
        exporters = possible_exporters(subject.stated, Container(MappedFile(graph.path)))
    releases = frozenset({release}) if release else exporters
    calls = [call for delegate in subject.delegates for call in delegate.calls]
    # An operator that no release is known to have may be a newer one's.
    may_be_newer = release is None and RELEASES[-1] in exporters
    unheard_of = dict.fromkeys(call.op for call in calls if may_be_newer and not operators.is_known(call.op))
    judged = [call for call in calls if call.op not in unheard_of]
    sightings = [
        *missing_kernels(graph),
        *(each for delegate in subject.delegates for each in faults_at_borders(delegate, graph)),
        *(Sighting(fault, call.node, call.op) for call in judged for fault in _faults(call, subject, releases)),
        *_refusals(subject, releases),
    ]
    report = weighed(sightings, releases, graph)
    report[:0] = (finding for delegate in subject.delegates for finding in faults_of_file(delegate, graph))
    report.unjudged += (f"{op}, which is in no Vulkan runtime that vkviz knows." for op in unheard_of)
    report.coverage += _scope(subject, len(judged), releases, exporters)
    return report


def _faults(call: StatedCall, subject: Subject, releases: Releases) -> list[Fault]:
    """A call for which none of the releases is known to have the operator, or a shader, gets no other faults."""
    faults: list[Fault] = []
    by_rules = (fault for table in _TABLES for fault in table.faults(call, subject))
    try:
        for stage in (operators.missing(call), shaders.faults(call), by_rules):
            faults += stage
            if any(each.evidence and releases.isdisjoint(each.evidence.unaffected) for each in faults):
                break
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError):  # rules unpack by the schema
        faults.append(MALFORMED)
    return faults


def _refusals(subject: Subject, releases: Releases) -> Iterator[Sighting]:
    for call in Stored(subject, Options()).calls():
        try:
            dispatches(call)
        except LayoutError as error:
            if RUN in releases:  # another release's exporter chooses the layouts that its own runtime takes
                yield Sighting(aborts(str(error)).known(holds(RUN)), call.node.name, call.node.op)
        except RejectedError as error:
            yield Sighting(aborts(str(error)).known(holds("1.0")), call.node.name, call.node.op)


def _scope(subject: Subject, calls: int, releases: Releases, exporters: Releases) -> Iterator[str]:
    what = f"{counted(calls, 'call')} in {counted(len(subject.delegates), 'Vulkan delegate')}"
    whose = ", which could have written the file" if releases == exporters else ""
    yield f"Checked {what} for known faults of ExecuTorch {named(releases)}{whose}."
    if releases.isdisjoint(exporters):
        yield f"The file is from the exporter of {named(exporters)}."
    if RUN not in releases:
        yield f"The rules were tried on {RUN}, so faults that only other releases have are not known."
