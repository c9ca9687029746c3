"""Say what a check looked at, under which assumptions, and what it never looks at."""

from collections.abc import Iterator
from contextlib import suppress

from vkviz.debug.check.subject import Stored
from vkviz.debug.check.targets import Target
from vkviz.executorch.geometry import GpuCall, dispatches
from vkviz.executorch.weights import UNKNOWN_PACKING
from vkviz.formats.pte.method import CPU
from vkviz.wording import counted
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.plan.plan import Options

_MOST_NAMED = 4


def sentences(stored: Stored, target: Target | None) -> Iterator[str]:
    yield f"Checked {'; '.join(_checked(stored, target))}."
    yield from _sizes(stored)
    if overrides := [*_overrides(stored.options)]:
        yield f"In place of the file's choices: {', '.join(overrides)}."
    yield f"Not checked: {'; '.join(_standing_limits(stored, target))}."


def _checked(stored: Stored, target: Target | None) -> Iterator[str]:
    yield f"the shapes of {len(stored.inference.operators):,} of {counted(len(stored.graph.nodes), 'node')}"
    if target:
        on_gpu = list(stored.calls())
        nodes, with_groups = counted(len(on_gpu), "node"), sum(map(_has_work_groups, on_gpu))
        yield f"the tensors of {nodes} and the work groups of {with_groups:,} against {target.name}"


def _sizes(stored: Stored) -> Iterator[str]:
    graph = stored.subject.graph
    if stored.shapes is not None:
        given = ", ".join(f"{name} {list(shape)}" for name, shape in stored.shapes.items())
        yield f"That is at the given sizes only: {given}."
    elif unbounded := ", ".join(f"{dim.name}={dim.default}" for dim in graph.dims if dim.highest is None):
        whose = ", and which vkviz made up" if stored.subject.made_up_dims else ""
        yield f"That is at {unbounded}, for which the file has no bound{whose}."
    elif graph.dims or any(each.bounded for each in graph.inputs):
        yield "That is at the largest sizes that the file allows."


def _overrides(options: Options) -> Iterator[str]:
    chosen = {"precision": options.precision, "storage": options.storage, "packing": options.packing}
    yield from (f"{name} {value}" for name, value in chosen.items() if value)
    yield from (f"{name} as ({layout})" for name, layout in options.layouts.items())


def _standing_limits(stored: Stored, target: Target | None) -> Iterator[str]:
    subject = stored.subject
    if not subject.export:
        yield "ExecuTorch's known faults, which take a .pte as it was exported"
    elif any(node.place == CPU for node in subject.graph.nodes):
        yield "what CPU kernels do with their arguments"
    if target is None:
        yield "any device's limits, as no target is named"
    else:
        calls = list(stored.calls())
        if unknown := list(dict.fromkeys(call.node.op for call in calls if not _has_work_groups(call))):
            more = f" and {len(unknown) - _MOST_NAMED} more" if len(unknown) > _MOST_NAMED else ""
            yield f"some work groups of {', '.join(unknown[:_MOST_NAMED])}{more}"
        if any(call.node.kind in UNKNOWN_PACKING for call in calls):
            yield "quantised weights"
    yield "any values, as nothing was run"


def _has_work_groups(call: GpuCall) -> bool:
    with suppress(RejectedError):
        return call.node.shader is not None or dispatches(call) is not None
    return False
