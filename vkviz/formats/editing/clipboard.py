"""Copy nodes, and paste them into the same graph or another."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from vkviz.formats.draft import result_name
from vkviz.formats.editing.tidying import first_free, node_named, rewired, settled, taken_names
from vkviz.formats.graph_json.contents import as_number
from vkviz_runtime.graph import Format, Graph, Node


class Clipping(NamedTuple):
    source: Graph
    nodes: tuple[Node, ...]


def copy_nodes(graph: Graph, names: Iterable[str]) -> Clipping:
    chosen = {node_named(graph, name) for name in names}
    return Clipping(graph, tuple(node for node in graph.nodes if node in chosen))


def paste(graph: Graph, clipping: Clipping) -> Graph:
    """The copies are the last nodes of the result, wired to each other as the originals were.

    Constants come along. Any other operand is the graph's value of the same name, or else unconnected.
    """
    source, taken = clipping.source, taken_names(graph)
    existing = set(graph.values)
    moved: dict[str, str] = {}  # each copied value's new name

    def claimed(name: str, results: int = 1) -> str:
        stem = re.sub(r"_\d+$", "", name)
        while not taken.isdisjoint(names := {name, *(result_name(name, number) for number in range(results))}):
            taken.add(name)
            name = first_free(stem, taken)
        taken.update(names)
        return name

    constants = dict(graph.constants)
    for name in dict.fromkeys(name for node in clipping.nodes for name in node.reads if name in source.constants):
        weight = source.constants[name]
        if name not in constants or (constants[name] is not weight and as_number(name, weight) is None):
            moved[name] = claimed(name)
            constants[moved[name]] = weight
    copies = []
    for node in clipping.nodes:
        name = claimed(node.name, len(node.outputs))
        outputs = tuple(result_name(name, number) for number in range(len(node.outputs)))
        wired = rewired(node, lambda value: moved.get(value, value if value in existing else None))
        copies.append(replace(wired, name=name, outputs=outputs, position=()))
        moved.update(zip(node.outputs, outputs, strict=True))
    # A copy is in no memory object of the model's own runtime.
    formats = {new: Format(*source.formats[old][:2]) for old, new in moved.items() if old in source.formats}
    return settled(
        replace(
            graph,
            nodes=(*graph.nodes, *copies),
            constants=constants,
            formats={**graph.formats, **formats},
            symbolic=graph.symbolic | {new for old, new in moved.items() if old in source.symbolic},
        )
    )
