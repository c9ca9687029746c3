"""Gather every finding, and say what was looked at."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from vkviz.debug.check.advice import blocklist_advice
from vkviz.debug.check.delegates import delegate_findings
from vkviz.debug.check.device import device_findings
from vkviz.debug.check.executorch import call_findings
from vkviz.debug.check.executorch.cpu import missing_kernels
from vkviz.debug.check.subject import Stored, Subject, subject_of
from vkviz.debug.check.targets import Target
from vkviz.debug.check.weights import UNKNOWN_PACKING
from vkviz.debug.executorch_geometry import VERSION, Call, LayoutError, dispatches
from vkviz.debug.findings import Finding, Kind, Severity, in_running_order
from vkviz.formats.pte.method import CPU
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Graph, Shape
from vkviz_runtime.plan.plan import Options

_AS_THE_FILE_HAS_IT = Options()


def check(
    graph: Graph,
    target: Target | None = None,
    options: Options = _AS_THE_FILE_HAS_IT,
    shapes: Mapping[str, Shape] | None = None,
) -> list[Finding]:
    """The findings, in running order.

    `options` and the inputs' `shapes` change what is held against the target, which by default is the file's own
    layouts at its upper bounds. What ExecuTorch does with a .pte is always judged on the file as it is, at all sizes.
    """
    subject = subject_of(graph)
    stored = Stored(subject, options, shapes)
    found = [*_in_executorch(subject), *_refused_layouts(subject, stored), *_in_vkviz(subject, stored)]
    if target:
        found += device_findings(stored, target)
    return in_running_order(found, graph)


def _in_executorch(subject: Subject) -> Iterator[Finding]:
    if subject.stated is None:
        return
    yield from missing_kernels(subject.graph)
    for delegate in subject.delegates:
        yield from delegate_findings(delegate, subject.graph)
        for stated in delegate.calls:
            yield from call_findings(stated, subject)
    for call in Stored(subject, _AS_THE_FILE_HAS_IT).calls():
        if reason := _refusal(call):
            message, node = f"{VERSION} cannot run it: {reason}.", call.node
            yield Finding(Kind.UNSUPPORTED, Severity.ERROR, node.name, node.op, message, blocklist_advice(node.op))


def _refusal(call: Call) -> str | None:
    try:
        dispatches(call)
    except RejectedError as error:
        return str(error)
    return None


def _refused_layouts(subject: Subject, stored: Stored) -> Iterator[Finding]:
    """Layouts that the user chose. The exporter would choose others, so these are warnings."""
    for call in stored.calls():
        try:
            dispatches(call)
        except LayoutError as error:
            if stored.is_chosen(error.tensor):
                message, node = f"{VERSION} could not run it so: {error}.", call.node
                advice = f"storing {error.tensor} in a layout that it takes."
                yield Finding(Kind.UNSUPPORTED, Severity.WARNING, node.name, node.op, message, advice, error.tensor)
        except RejectedError:
            continue


def _in_vkviz(subject: Subject, stored: Stored) -> Iterator[Finding]:
    faulty = {delegate.stand_in for delegate in subject.delegates}
    for node in subject.graph.nodes:
        if node.kind is None and node.name not in faulty:
            message = f"vkviz cannot run it, and checks less of it: {node.refusal or 'it has no such operator'}."
            yield Finding(Kind.UNSUPPORTED, Severity.WARNING, node.name, node.op, message)
        elif node.kind and (problem := stored.inference.problems.get(node.name)):
            # The exporter has shown that a .pte's own shapes work.
            severity = Severity.WARNING if subject.stated and stored.inference is subject.largest else Severity.ERROR
            message = f"It does not take these inputs: {problem.reason}."
            yield Finding(Kind.WRONG_SHAPE, severity, node.name, node.op, message)


def coverage(
    graph: Graph,
    target: Target | None,
    options: Options = _AS_THE_FILE_HAS_IT,
    shapes: Mapping[str, Shape] | None = None,
) -> str:
    """What `check` looks at with these arguments, and what a clean result therefore does not show."""
    subject = subject_of(graph)
    covered, left_out = [], []
    if subject.delegates:
        calls = sum(len(each.calls) for each in subject.delegates)
        covered.append(f"{calls} call(s) in {len(subject.delegates)} Vulkan delegate(s) for known faults of {VERSION}")
    elif not subject.stated:
        left_out.append("ExecuTorch's known faults, which take a .pte as it was exported")
    if subject.stated and any(node.place == CPU for node in graph.nodes):
        left_out.append("what CPU kernels do with their arguments")
    if target:
        covered.append(f"tensors and ExecuTorch's work groups against {target.name}, {_sizes(graph, shapes)}")
        left_out += _not_held_against(target, Stored(subject, options, shapes))
    else:
        left_out.append("any device's limits, as no target is named")
    return (
        f"Checked {', and '.join(covered) or 'the shapes of the graph'}. Not checked: {'; '.join(left_out)}"
        f"{'; ' if left_out else ''}any values, as nothing was run."
    )


def _sizes(graph: Graph, shapes: Mapping[str, Shape] | None) -> str:
    if shapes is not None:
        return "at the given sizes only"
    unbounded = [f"{dim.name}={dim.default}" for dim in graph.dims if dim.highest is None]
    return f"at {', '.join(unbounded)}, for which the file has no bound" if unbounded else "at the largest sizes"


def _not_held_against(target: Target, stored: Stored) -> Iterator[str]:
    if unstated := [name for name, value in target.facts.items() if value is None]:
        yield f"{', '.join(unstated)}, which the target does not state"
    calls = list(stored.calls())
    unknown = dict.fromkeys(call.node.op for call in calls if not _has_geometry(call))
    if unknown:
        listing = ", ".join(list(unknown)[:4]) + (f" and {len(unknown) - 4} more" if len(unknown) > 4 else "")
        yield f"some work groups of {listing}"
    if any(call.node.kind in UNKNOWN_PACKING for call in calls):
        yield "quantised weights"
    if unsized := sum(node.name not in stored.inference.operators for node in stored.subject.graph.nodes):
        yield f"{unsized} node(s) whose shapes vkviz cannot work out"


def _has_geometry(call: Call) -> bool:
    with suppress(RejectedError):
        return dispatches(call) is not None
    return False
