"""The tensors inside a fused node, such as the attention matrix. They are the results of its recipe's steps."""

import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vkviz.debug.session import Session
from vkviz.debug.values import operands_of
from vkviz_runtime.names import Derived
from vkviz_runtime.ops.composite import Composite, TakeStep
from vkviz_runtime.ops.operator import Operator, evaluate
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, Shape, TensorSpec
from vkviz_runtime.trace.trace import Role

_Sort = tuple[str, Shape]  # a step's operator, and the shape of its result


def inner_names(plan: Plan, node: str) -> list[Derived]:
    """Those that its dispatches write, in running order."""
    if not isinstance(plan.inference.operators.get(node), Composite):
        return []
    bindings = (each for at in plan.spans.get(node, ()) for each in plan.dispatches[at].bindings if each.writes)
    names = dict.fromkeys(each.value for each in bindings if plan.trace.resources[each.resource].role is Role.DEVICE)
    return [name for name in names if isinstance(name, Derived) and name.source == node]


def held_inner_names(session: Session) -> list[Derived]:
    """All that can be read now. The reference has none, and the model's own names win over any that read alike."""
    if session.runner.is_reference:
        return []
    plan = session.plan
    names = (name for node in plan.spans for name in inner_names(plan, node) if str(name) not in plan.inference.specs)
    return [name for name in names if session.is_written(name) and session.runner.holds(name)]


def inner_references(
    plan: Plan, node: str, operands: Sequence[Array | None], compute: TakeStep = evaluate
) -> dict[Derived, Array]:
    """Of those for which it is plain which step of the recipe they are. `compute` takes a step that is not fused."""
    if not isinstance(operator := plan.inference.operators.get(node), Composite):
        return {}
    names, steps = defaultdict[_Sort, list[Derived]](list), defaultdict[_Sort, list[Array]](list)
    for name, value in plan.trace.values.items():
        if isinstance(name, Derived) and name.source == node:
            names[name.label.rstrip(string.digits), value.tensor.shape].append(name)

    def take_step(step: Operator, inputs: list[Any], specs: list[TensorSpec]) -> list[Array]:
        results = step.follow(take_step, *inputs) if isinstance(step, Composite) else compute(step, inputs, specs)
        for each in results:
            if (sort := (step.kind.rstrip(string.digits), each.shape)) in names:
                steps[sort].append(each)
        return results

    with np.errstate(all="ignore"):
        results = operator.follow(take_step, *operands)
    found: dict[Derived, Array] = {}
    for sort, arrays in steps.items():
        if len(arrays) > len(names[sort]):  # the last step may have written the node's own result
            arrays = [each for each in arrays if not any(each is result for result in results)]
        if len(arrays) == len(names[sort]):
            found.update(zip(names[sort], arrays, strict=True))
    return found


def inner_reference(plan: Plan, name: Derived, value: Callable[[str], Array]) -> Array | None:
    """From the node's operands, which `value` gives."""
    if not (node := plan.inference.graph.nodes_by_name.get(name.source)):
        return None
    return inner_references(plan, node.name, operands_of(plan.inference, node, value)).get(name)
