"""Faults in how a Vulkan delegate is put together, whatever its operators."""

from collections.abc import Iterator

from vkviz.debug.executorch_geometry import VERSION
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.formats.pte.delegate import BACKEND
from vkviz.formats.pte.stated import StatedDelegate, StatedSize, StatedTensor, tensors_in
from vkviz_runtime.graph import Graph

_UPLOAD = -1  # the moment before the first call


def delegate_findings(delegate: StatedDelegate, graph: Graph) -> Iterator[Finding]:
    if delegate.stand_in:
        reason = graph.nodes_by_name[delegate.stand_in].refusal
        advice = (
            "exporting again, with the operator that updates the buffer or repeats the output in operator_blocklist."
        )
        message = f"{reason[0].upper()}{reason[1:]}."
        yield Finding(Kind.MALFORMED, Severity.ERROR, delegate.stand_in, BACKEND, message, advice)
    yield from _sizes_that_leave(delegate)
    yield from _shared_while_alive(delegate)


def _sizes_that_leave(delegate: StatedDelegate) -> Iterator[Finding]:
    leaving = {each for each in delegate.outputs if isinstance(each, StatedSize)}
    for call in delegate.calls:
        if any(isinstance(each, StatedSize) and each in leaving for each in call.results):
            message = f"Its result, a size, is an output of {delegate.place}. {VERSION} throws at the first call."
            advice = "an export with fixed shapes, or with all that uses this size in one delegate."
            yield Finding(Kind.UNSUPPORTED, Severity.ERROR, call.node, call.op, message, advice)


def _shared_while_alive(delegate: StatedDelegate) -> Iterator[Finding]:
    calls = delegate.calls
    born: dict[StatedTensor, int] = dict.fromkeys(tensors_in(delegate.inputs), _UPLOAD)
    last_read: dict[StatedTensor, int] = {}
    for moment, call in enumerate(calls):
        last_read.update(dict.fromkeys(tensors_in(call.arguments), moment))
        for tensor in tensors_in(call.results):
            born.setdefault(tensor, moment)
    last_read.update(dict.fromkeys(tensors_in(delegate.outputs), len(calls)))

    longest_lived: dict[int, StatedTensor] = {}  # by memory object
    for tensor, moment in born.items():
        if tensor.memory_object is None or 0 in tensor.shape:
            continue
        holder = longest_lived.setdefault(tensor.memory_object, tensor)
        until = last_read.get(holder, _UPLOAD - 1)
        if holder != tensor and until >= moment:
            reader = calls[until].node if until < len(calls) else "the delegate's caller"
            message = (
                f"{tensor.name} is written to memory object {tensor.memory_object} of {delegate.place} "
                f"while {holder.name} is in it, which {reader} has yet to read."
            )
            advice = 'exporting with VulkanPartitioner({"skip_memory_planning": True}), so that nothing is shared.'
            blamed = calls[moment][:2] if moment > _UPLOAD else (delegate.stand_in or tensor.name, "input")
            yield Finding(Kind.RACE, Severity.ERROR, *blamed, message, advice, holder.name)
        if last_read.get(tensor, _UPLOAD - 1) > until:
            longest_lived[tensor.memory_object] = tensor
