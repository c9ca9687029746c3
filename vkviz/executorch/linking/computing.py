"""The reference's results, from whichever tensors of a call are known."""

from collections.abc import Iterable, Mapping

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Node
from vkviz_runtime.ops.operator import evaluate, listed, widened
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.tensor import Array


def computed(inference: Inference, names: Iterable[str], known: Mapping[str, Array]) -> dict[str, Array]:
    """Without those that need an unknown input or state, or a node that vkviz cannot compute."""
    graph, wanted = inference.graph, list(names)
    values: dict[str, Array] = {}

    def is_given(name: str) -> bool:
        return name in known or name in inference.host_values or name in graph.constants

    def value(name: str) -> Array:
        if name not in values:
            given = known.get(name, inference.host_values.get(name))
            values[name] = widened(graph.constants[name].read() if given is None else given, inference.specs[name])
        return values[name]

    needed, nodes = {name for name in wanted if not is_given(name)}, list[Node]()
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(name for name in node.reads if not is_given(name))
            nodes.append(node)
    for node in reversed(nodes):
        if node.name not in inference.operators or not all(name in values or is_given(name) for name in node.reads):
            continue
        operands = [None if name is None else value(name) for name in node.inputs]
        if all(
            each is None or each.shape == inference.specs[str(name)].shape
            for name, each in zip(node.inputs, operands, strict=True)
        ):
            try:
                results = evaluate(inference.operators[node.name], operands, listed(inference.results[node.name]))
            except RejectedError:
                continue
            values.update((name, each) for name, each in zip(node.outputs, results, strict=False) if name not in known)
    return {name: value(name) for name in wanted if name in inference.specs and (name in values or is_given(name))}
