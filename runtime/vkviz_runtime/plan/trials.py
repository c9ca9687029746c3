"""Variants of a few dispatches, which read a plan's tensors and write private ones."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vkviz_runtime.kernel.source import Kernel, assemble
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, DType, Layout, Tensor
from vkviz_runtime.trace.commands import Binding, Dispatch, Phase, Program, Resource

OWNERS = "owners"


class Trial(NamedTuple):
    position: int  # how many of the plan's dispatches must have run
    program: Program
    given: Mapping[str, tuple[Tensor, Array]]  # by resource: what to put there first
    written: Mapping[str, Tensor]  # by resource: what to read back
    untimed: int = 0  # so many dispatches come first and only prepare


def node_trial(plan: Plan, variant: Plan, node: str) -> Trial:
    """One node as another plan of the same graph runs it."""
    dispatches = [variant.dispatches[index] for index in variant.spans[node]]
    # What only the variant prepacks is uploaded for it. What it derives at load is derived again, though not timed.
    setup = [each for each in variant.dispatches[: variant.start_of(Phase.RECALL)] if each.node == node]
    setup = [each for each in setup if each not in dispatches]
    read = {binding.tensor for each in (*setup, *dispatches) for binding in each.bindings}
    places = {name: variant.places[name] for name in read}
    missing = (place for name, place in places.items() if name not in plan.places or not plan.places[name].resource)
    given = {_private(each.tensor.name): (each.tensor, each.upload.read()) for each in missing if each.upload}
    position = max(plan.spans[node].start, plan.start_of(Phase.INPUT))
    trial = _trial(plan, position, [*setup, *dispatches], {name: each.tensor for name, each in places.items()}, given)
    return trial._replace(untimed=len(setup))


def traced_operand(plan: Plan, index: int) -> tuple[str, Tensor]:
    """The tensor that a dispatch's invocations share out: its result, or the input of a reduction."""
    kernel = plan.kernels[index]
    walked = kernel.walks if isinstance(kernel, Kernel) else None
    return next((name, tensor) for name, tensor, _ in kernel.operands() if walked in (None, name))


def tracing_trial(plan: Plan, index: int) -> Trial:
    """The dispatch's own shader, changed so that `OWNERS` shows which invocation has each element, or -1."""
    kernel, dispatch = plan.kernels[index], plan.dispatches[index]
    assert isinstance(kernel, Kernel)
    name, traced = traced_operand(plan, index)
    owners = Tensor(OWNERS, (traced.numel,), DType.INT32, Layout(), DType.INT32)
    defines = {key: text for key, text in kernel.defines.items() if (kernel.shader, key) != ("scatter", "COMBINE")}
    kernel = dataclasses.replace(kernel, writes={**kernel.writes, OWNERS: owners}, traced=name, defines=defines)
    mirror = dispatch.parameters["mirror"]
    assert isinstance(mirror, tuple)
    assembled = assemble(kernel, (mirror[0], mirror[1], mirror[2]))
    bound = {each.name: each for each in (*dispatch.bindings, Binding(OWNERS, OWNERS, True, OWNERS, 0))}
    bindings = tuple(bound[operand]._replace(number=number) for number, (operand, _, _) in enumerate(kernel.operands()))
    variant = dataclasses.replace(dispatch, bindings=bindings, **assembled._asdict())
    tensors = {each.tensor: plan.places[each.tensor].tensor for each in dispatch.bindings} | {OWNERS: owners}
    private = _private(OWNERS)
    trial = _trial(
        plan,
        max(index, plan.start_of(Phase.INPUT)),
        [variant],
        tensors,
        {private: (owners, np.full(owners.shape, -1, np.int32))},
    )
    return trial._replace(written={private: owners})


def _private(name: str) -> str:
    return f"{name}#trial"


def _trial(
    plan: Plan,
    position: int,
    dispatches: Sequence[Dispatch],
    tensors: Mapping[str, Tensor],
    given: Mapping[str, tuple[Tensor, Array]],
) -> Trial:
    private: dict[str, str] = {}  # the variant's resource -> its stand-in
    written: dict[str, Tensor] = {}
    resources = {**plan.program.resources, **{name: Resource.holding(tensor) for name, (tensor, _) in given.items()}}

    def rebound(binding: Binding) -> Binding:
        if binding.writes:
            name = private[binding.resource] = _private(binding.tensor)
            written[name] = tensors[binding.tensor]
            resources[name] = Resource.holding(written[name])
        if _private(binding.tensor) in given:
            return binding._replace(resource=_private(binding.tensor))
        return binding._replace(resource=private.get(binding.resource) or str(plan.places[binding.tensor].resource))

    variants = tuple(dataclasses.replace(each, bindings=tuple(map(rebound, each.bindings))) for each in dispatches)
    return Trial(position, Program(resources, variants), given, written)
