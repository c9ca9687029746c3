"""Faults in how a Vulkan delegate is put together, whatever its operators."""

import math
from collections.abc import Iterator
from itertools import islice

from vkviz.executorch.advice import FIXED_SHAPES, FOLDED_PROGRAM, OWN_MEMORY
from vkviz.executorch.releases import EVERY, Evidence, holds
from vkviz.executorch.rules import Outcome, Prediction, Sighting, declare
from vkviz.formats.pte.delegate import BACKEND
from vkviz.formats.pte.method import CPU
from vkviz.formats.pte.stated import StatedDelegate, StatedTensor, sizes_in, tensors_in
from vkviz_runtime.graph import Graph
from vkviz_runtime.tensor import LANES

_UPLOAD = -1  # the moment before the first call


_UNFIT_CALL = declare("Delegate whose call has too few or too many arguments", Outcome.MALFORMED, Evidence(EVERY))
_SHARED_MEMORY = declare("Tensors that share a memory object while both are alive", Outcome.OVERWRITES, Evidence(EVERY))


def faults_of_file(delegate: StatedDelegate, graph: Graph) -> Iterator[Prediction]:
    """No release could run these right."""
    if delegate.stand_in:
        reason = graph.nodes_by_name[delegate.stand_in].refusal
        advice = (
            "exporting again, with the operator that updates the buffer in operator_blocklist, or for a repeated "
            "output exir_ops.edge.dim_order_ops._clone_dim_order.default."
        )
        message = f"{reason[0].upper()}{reason[1:]}."
        yield Prediction(_UNFIT_CALL.outcome, delegate.stand_in, BACKEND, message, advice)
    yield from _shared_while_alive(delegate)


def faults_at_borders(delegate: StatedDelegate, graph: Graph) -> Iterator[Sighting]:
    yield from _sizes_that_cross(delegate, graph)
    yield from _constants_that_leave(delegate, graph)
    yield from _codes_that_cross(delegate)


_CROSSING_SIZE = declare("Dynamic size that enters or leaves a delegate", Outcome.ABORTS_IN_A_CALL, holds("1.0"))


def _sizes_that_cross(delegate: StatedDelegate, graph: Graph) -> Iterator[Sighting]:
    """The runtime takes and gives only tensors. A size that comes from another delegate is reported there."""
    leaving = {each.name for each in sizes_in(delegate.outputs)}
    entering = {
        each.name
        for each in sizes_in(delegate.inputs)
        if each.name in graph.symbolic and (each.name not in graph.producers or graph.producers[each.name].place == CPU)
    }
    for call in delegate.calls:
        taken = entering & {each.name for each in sizes_in(call.arguments)}
        entering -= taken
        for name in (*sorted(taken), *(each.name for each in sizes_in(call.results) if each.name in leaving)):
            reason = f"the size {name} {'enters' if name in taken else 'leaves'} {delegate.place} as a plain number"
            advice = f"{FIXED_SHAPES}, or with everything that uses this size in one delegate."
            yield Sighting(_CROSSING_SIZE(reason, advice), call.node, call.op)


_LEAVING_CONSTANT = declare("Constant as a delegate's output", Outcome.WRONG, holds("1.0"))


def _constants_that_leave(delegate: StatedDelegate, graph: Graph) -> Iterator[Sighting]:
    for name in (each.name for each in tensors_in(delegate.outputs) if each.is_constant):
        readers = [(node.name, node.op) for node in graph.consumers.get(name, ()) if node.place != delegate.place]
        readers += [(each.name, "output") for each in graph.outputs if each.value == name]
        reason = f"it reads {name}, a constant that {delegate.place} lists as an output and never copies out"
        advice = f"folding constants first: lower {FOLDED_PROGRAM}."
        yield from (Sighting(_LEAVING_CONSTANT(reason, advice), *reader) for reader in readers)


_CROSSING_CODES = declare(
    "Static int8 tensor that enters or leaves a delegate",
    Outcome.ABORTS_IN_A_CALL,
    holds("1.2", "1.5", mended="1.6"),
)


def _codes_that_cross(delegate: StatedDelegate) -> Iterator[Sighting]:
    """The staging buffer has a byte for each int32 of such a tensor, which suffices only if most of it is padding."""
    for tensor in tensors_in([delegate.inputs, delegate.outputs]):
        if tensor.layout.stated_block and tensor.layout.stored_count(tensor.shape) // LANES < math.prod(tensor.shape):
            users = (call for call in delegate.calls if tensor in tensors_in([call.arguments, call.results]))
            reason = f"the int8 {tensor.name} is too large for the buffer that carries it to or from {delegate.place}"
            advice = "ExecuTorch 1.6 or later, or floats at this border: quantise and dequantise inside the delegate."
            yield from (Sighting(_CROSSING_CODES(reason, advice), call.node, call.op) for call in islice(users, 1))


def _shared_while_alive(delegate: StatedDelegate) -> Iterator[Prediction]:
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
            blamed = calls[moment][:2] if moment > _UPLOAD else (delegate.stand_in or tensor.name, "input")
            yield Prediction(_SHARED_MEMORY.outcome, *blamed, message, OWN_MEMORY, tensor=holder.name)
        if last_read.get(tensor, _UPLOAD - 1) > until:
            longest_lived[tensor.memory_object] = tensor
