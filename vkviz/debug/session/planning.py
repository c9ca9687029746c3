"""Plan a call whose shapes, branches or rounds rest on its own results: plan up to there, run, and plan on."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vkviz_runtime.errors import BeyondLimitError, NodeError
from vkviz_runtime.limits import MAX_REPLANNED_NODES
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.plan.plans import Plans
from vkviz_runtime.runner import Runner
from vkviz_runtime.tensor import Array


def whole_plan(plans: Plans, runner: Runner, inputs: Mapping[str, Array], known: dict[str, Array]) -> Plan:
    """A node that refuses its data on the way ends the plan, so that what led up to it can still be looked at."""
    shapes = {name: array.shape for name, array in inputs.items()}
    guessing, planned = True, 0
    while (plan := plans.get(shapes, known, guessing)).waits_for or plan.inference.guesses:
        planned += len(plan.inference.graph.nodes)
        if planned > MAX_REPLANNED_NODES and not guessing:
            return replace(plan, stopped_by=_too_many_pauses(plan))
        if planned > MAX_REPLANNED_NODES or not plan.is_planned(plan.inference.guesses):
            guessing = False
            continue
        runner.follow(plan, inputs)
        try:
            _learn(plan, runner, known)
        except NodeError as error:
            if not plan.inference.guesses:
                return replace(plan, stopped_by=error)
            guessing = False  # the fault may lie in a round that will never run
    return plan


def _learn(plan: Plan, runner: Runner, known: dict[str, Array]) -> None:
    for name, guess in plan.inference.guesses.items():
        known |= runner.read([name])
        if not np.array_equal(known[name], guess):
            return
    if plan.waits_for:
        known |= runner.read([plan.waits_for])


def _too_many_pauses(plan: Plan) -> NodeError:
    node = plan.inference.graph.nodes_by_name[next(iter(plan.inference.waiting))]
    reason = f"the run has paused too often for a result that shapes or branches rest on, last for {plan.waits_for}"
    return BeyondLimitError(reason).at(node.name, node.op)
