"""The tensors inside a fused node, such as the attention matrix. They are the results of its recipe's steps."""

import re
from collections.abc import Callable
from typing import Any

from vkviz.debug.session import Session
from vkviz.debug.values import operands_of
from vkviz_runtime.names import Derived
from vkviz_runtime.ops.composite import Composite
from vkviz_runtime.ops.operator import Operator, evaluate
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, TensorSpec
from vkviz_runtime.trace.trace import Role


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


def inner_reference(plan: Plan, name: Derived, value: Callable[[str], Array]) -> Array | None:
    """From the node's operands, which `value` gives. None unless it is plain which step of the recipe it is."""
    inference, values = plan.inference, plan.trace.values
    if not isinstance(operator := inference.operators.get(name.source), Composite):
        return None
    shape = values[name].tensor.shape
    steps: list[Array] = []

    def is_step(kind: str, each: str) -> bool:
        if not isinstance(each, Derived) or each.source != name.source or values[each].tensor.shape != shape:
            return False
        return bool(re.fullmatch(rf"{re.escape(kind)}\d*", each.label))

    def take_step(step: Operator, operands: list[Any], specs: list[TensorSpec]) -> list[Array]:
        results = step.follow(take_step, *operands) if isinstance(step, Composite) else evaluate(step, operands, specs)
        steps.extend(each for each in results if each.shape == shape and is_step(step.kind, name))
        return results

    node = inference.graph.nodes_by_name[name.source]
    results = operator.follow(take_step, *operands_of(inference, node, value))
    alike = [each for each in values if is_step(name.label.rstrip("0123456789"), each)]
    if len(steps) > len(alike):  # the last step may have written the node's own result
        steps = [each for each in steps if not any(each is result for result in results)]
    return steps[alike.index(name)] if name in alike and len(steps) == len(alike) else None
