"""Follow a graph in NumPy, keeping each value only while a later node reads it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Array, Node
from vkviz_runtime.ops import Operator
from vkviz_runtime.ops.operator import evaluate, listed, widened
from vkviz_runtime.plan.inference import Inference


def reference_results(
    inference: Inference, node: Node, value: Callable[[str], Array], operator: Operator | None = None
) -> dict[str, Array] | None:
    """None if the node refuses this data, or has no reference."""
    inputs = [None if name is None else widened(value(name), inference.specs[name]) for name in node.inputs]
    try:
        results = evaluate(operator or inference.operators[node.name], inputs, listed(inference.results[node.name]))
    except RejectedError:
        return None
    return {name: widened(array, inference.specs[name]) for name, array in zip(node.outputs, results, strict=False)}


def last_reads(nodes: Sequence[Node]) -> Mapping[str, list[str]]:
    """For each node, the values that are not needed after it."""
    readers = Counter(name for node in nodes for name in set(node.reads))
    released: dict[str, list[str]] = {}
    for node in nodes:
        readers.subtract(set(node.reads))
        released[node.name] = [name for name in {*node.reads, *node.outputs} if readers[name] == 0]
    return released
