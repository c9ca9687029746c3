"""Put nodes in an order in which they can run."""

from collections.abc import Sequence

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Node

_NAMED_IN_A_CYCLE = 8


def in_running_order(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Each node keeps its place, unless an earlier one reads it. A cycle is refused."""
    producers = {value: node for node in nodes for value in node.outputs}
    placed: dict[Node, None] = {}
    for node in nodes:
        path = {} if node in placed else {node: iter(node.reads)}  # each reads a result of the next
        while path:
            reader = next(reversed(path))
            for value in path[reader]:
                if (source := producers.get(value)) and source not in placed:
                    if source in path:
                        raise _cycle(list(path), source)
                    path[source] = iter(source.reads)
                    break
            else:
                placed[path.popitem()[0]] = None
    return tuple(placed)


def _cycle(path: list[Node], start: Node) -> InputError:
    names = [node.name for node in path[path.index(start) :]]
    shown = names if len(names) <= _NAMED_IN_A_CYCLE else [*names[:_NAMED_IN_A_CYCLE], "..."]
    return InputError(f"the nodes make a cycle: {start.name} reads {', which reads '.join([*shown[1:], start.name])}")
