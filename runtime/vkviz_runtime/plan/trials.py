"""Variants of a few dispatches, which read a plan's tensors and write private ones."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vkviz_runtime.kernel.source import Kernel, assemble
from vkviz_runtime.names import Derived
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, DType, Layout, Tensor
from vkviz_runtime.tensor.tensor import as_stored
from vkviz_runtime.trace.commands import Access, Binding, Dispatch, Phase
from vkviz_runtime.trace.replay import Replay, Variant
from vkviz_runtime.trace.trace import Resource

OWNERS = Derived("", "owners")


class KernelTrial(NamedTuple):
    variant: Variant
    written: Mapping[str, Tensor]  # by resource: what to read back

    def run(self, replay: Replay, runs: int = 0) -> tuple[float, dict[str, Array]]:
        """The median milliseconds, and the tensors that it wrote."""
        regions = {name: Resource.holding(tensor) for name, tensor in self.written.items()}
        milliseconds, raw = replay.try_out(self.variant, regions, runs)
        return milliseconds, {tensor.name: tensor.unpacked(raw[name]) for name, tensor in self.written.items()}


def node_trial(plan: Plan, variant: Plan, node: str) -> KernelTrial:
    """One node as another plan of the same graph runs it."""
    dispatches = [variant.dispatches[index] for index in variant.spans[node]]
    # What only the variant prepacks is uploaded for it. What it derives at load is derived again, though not timed.
    setup = [each for each in variant.dispatches[: variant.start_of(Phase.RECALL)] if each.node == node]
    setup = [each for each in setup if each not in dispatches]
    read = {binding.value for each in (*setup, *dispatches) for binding in each.bindings}
    places = {name: variant.trace.values[name] for name in read}
    missing = (
        place for name, place in places.items() if name not in plan.trace.values or not plan.trace.values[name].resource
    )
    given = {_private(each.tensor.name): (each.tensor, each.upload.read()) for each in missing if each.upload}
    position = plan.spans[node].start
    trial = _trial(plan, position, [*setup, *dispatches], {name: each.tensor for name, each in places.items()}, given)
    return trial._replace(variant=trial.variant._replace(untimed=len(setup)))


def traced_operand(plan: Plan, index: int) -> tuple[str, Tensor]:
    """The tensor that a dispatch's invocations share out: its result, or the input of a reduction."""
    kernel = plan.kernels[index]
    assert kernel
    walked = kernel.walks if isinstance(kernel, Kernel) else None
    return next((name, tensor) for name, tensor, _ in kernel.operands() if walked in (None, name))


def tracing_trial(plan: Plan, index: int) -> KernelTrial:
    """The dispatch's own shader, changed so that `OWNERS` shows which invocation has each element, or -1."""
    kernel, dispatch = plan.kernels[index], plan.dispatches[index]
    assert isinstance(kernel, Kernel)
    name, traced = traced_operand(plan, index)
    owners = Tensor(OWNERS, (traced.numel,), DType.INT32, Layout(), DType.INT32)
    defines = {key: text for key, text in kernel.defines.items() if key not in kernel.untraceable}
    kernel = dataclasses.replace(kernel, writes={**kernel.writes, "owners": owners}, traced=name, defines=defines)
    mirror = dispatch.parameters["mirror"]
    assert isinstance(mirror, tuple)
    assembled = assemble(kernel, (mirror[0], mirror[1], mirror[2]))
    bound = {
        each.name: each for each in (*dispatch.bindings, Binding(OWNERS, Access.WRITE, name="owners", value=OWNERS))
    }
    bindings = tuple(bound[operand]._replace(number=number) for number, (operand, _, _) in enumerate(kernel.operands()))
    variant = dataclasses.replace(dispatch, bindings=bindings, **assembled._asdict())
    tensors = {each.value: plan.trace.values[each.value].tensor for each in dispatch.bindings} | {OWNERS: owners}
    private = _private(OWNERS)
    trial = _trial(
        plan,
        index,
        [variant],
        tensors,
        {private: (owners, np.full(owners.shape, -1, np.int32))},
    )
    return trial._replace(written={private: owners})


def _private(name: str) -> str:
    return Derived(name, "trial")


def _trial(
    plan: Plan,
    position: int,
    dispatches: Sequence[Dispatch],
    tensors: Mapping[str, Tensor],
    given: Mapping[str, tuple[Tensor, Array]],
) -> KernelTrial:
    private: dict[str, str] = {}  # the variant's resource -> its stand-in
    written: dict[str, Tensor] = {}
    resources = {name: Resource.holding(tensor) for name, (tensor, _) in given.items()}

    def rebound(binding: Binding) -> Binding:
        if binding.writes:
            name = private[binding.resource] = _private(binding.value)
            written[name] = tensors[binding.value]
            resources[name] = Resource.holding(written[name])
        if _private(binding.value) in given:
            return binding._replace(resource=_private(binding.value))
        return binding._replace(resource=private.get(binding.resource) or plan.trace.values[binding.value].resource)

    variants = tuple(dataclasses.replace(each, bindings=tuple(map(rebound, each.bindings))) for each in dispatches)
    raw = {name: tensor.layout.pack(as_stored(array, tensor)) for name, (tensor, array) in given.items()}
    return KernelTrial(Variant(position, variants, resources, raw), written)
