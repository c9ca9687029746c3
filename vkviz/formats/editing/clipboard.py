"""Copy nodes and inputs, and paste them into the same graph or another."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from vkviz.formats.draft import result_name
from vkviz.formats.editing.tidying import node_named, rewired, settled, taken_names
from vkviz.formats.editing.values import following
from vkviz.formats.graph_json.contents import as_number
from vkviz_runtime.graph import Format, Graph, Input, Node


class Clipping(NamedTuple):
    source: Graph
    nodes: tuple[Node, ...]
    inputs: tuple[Input, ...]


def copy_nodes(graph: Graph, names: Iterable[str]) -> Clipping:
    """An input's name copies that input."""
    wanted = set(names)
    inputs = tuple(each for each in graph.inputs if each.name in wanted)
    chosen = {node_named(graph, name) for name in wanted.difference(each.name for each in inputs)}
    return Clipping(graph, tuple(node for node in graph.nodes if node in chosen), inputs)


def paste(graph: Graph, clipping: Clipping) -> Graph:
    """The copies are the last nodes and inputs of the result, wired to each other as the originals were.

    Constants and dims come along. Any other operand is the graph's value of the same name, or else unconnected.
    """
    source, taken = clipping.source, taken_names(graph)
    existing = set(graph.values)
    moved: dict[str, str] = {}  # each copied value's new name

    counts = defaultdict[str, Iterator[int]](itertools.count)

    def claimed(name: str, results: int = 1) -> str:
        stem = re.sub(r"_\d+$", "", name)
        while not taken.isdisjoint(names := {name, *(result_name(name, number) for number in range(results))}):
            name = f"{stem}_{next(counts[stem])}"
        taken.update(names)
        return name

    moved.update((each.name, claimed(each.name)) for each in clipping.inputs)
    sized = {size.dim for each in clipping.inputs for size in each.sizes.values()} - {dim.name for dim in graph.dims}
    dims = {dim.name: dim for dim in (*graph.dims, *(dim for dim in source.dims if dim.name in sized))}
    inputs = [following(replace(each, name=moved[each.name]), dims) for each in clipping.inputs]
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
            inputs=(*graph.inputs, *inputs),
            dims=tuple(dims.values()),
            nodes=(*graph.nodes, *copies),
            constants=constants,
            formats={**graph.formats, **formats},
            symbolic=graph.symbolic | {new for old, new in moved.items() if old in source.symbolic},
        )
    )
