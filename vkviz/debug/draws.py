"""Runtimes differ in their random numbers. Two runs can be compared once one has been given the other's."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from vkviz.debug.session import Session
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.ops.sampling import Drawn, Sampling
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner.run import Run
from vkviz_runtime.tensor import Array


def random_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.outputs and declaration(node.kind).is_random]


def supply_draws(session: Session, tensors: Mapping[str, Array]) -> None:
    """Give each random node the result that `tensors` has for it. The shape of one may follow from those before."""
    if not (nodes := random_nodes(session.graph)):
        return
    keys = {session.graph.aliases.get(key, key): key for key in tensors}
    for node in nodes:
        name = node.outputs[0]
        if name not in keys:
            continue
        numbers, spec = tensors[keys[name]], session.plan.inference.specs.get(name)
        is_new = name not in session.options.edits or not np.array_equal(session.options.edits[name], numbers)
        if spec and spec.shape == numbers.shape and is_new:
            session.edit(name, numbers)


def with_draws_of(run: Run, graph: Graph, plan: Plan, tensors: Mapping[str, Array]) -> Plan:
    """For the judge: each random node gives what it gave in that run, and no longer counts as edited."""
    operators, edits = plan.inference.operators, plan.options.edits
    drawn = {}
    for node in random_nodes(graph):
        name, sampling = node.outputs[0], operators.get(node.name)
        if not isinstance(sampling, Sampling):
            continue
        if run.follows_plan and name in edits:
            drawn[node] = Drawn(sampling, edits[name], is_trusted=True)
        elif run.is_recorded or not run.follows_plan:
            drawn[node] = Drawn(sampling, tensors.get(name), is_trusted=False)
    if not drawn:
        return plan
    inference = dataclasses.replace(plan.inference, operators=operators | {node.name: drawn[node] for node in drawn})
    others = {name: array for name, array in edits.items() if graph.producers.get(name) not in drawn}
    return dataclasses.replace(plan, inference=inference, options=plan.options._replace(edits=others))
