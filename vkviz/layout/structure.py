"""A model as a networkx graph of the boxes to draw. Weights are folded into their consumers."""

from enum import Enum, auto
from typing import NamedTuple

import networkx as nx

from vkviz_runtime.graph import Graph


class BoxKind(Enum):
    INPUT = auto()
    STATE = auto()
    NODE = auto()
    OUTPUT = auto()


class Box(NamedTuple):
    kind: BoxKind
    name: str
    value: str | None  # the tensor that stands for it


def structure(graph: Graph) -> "nx.DiGraph[Box]":
    """Boxes in running order. An edge has `is_size` if it carries only a number that shapes depend on."""
    boxes: nx.DiGraph[Box] = nx.DiGraph()
    sources = {each.name: Box(BoxKind.INPUT, each.name, each.name) for each in graph.inputs}
    sources |= {each.name: Box(BoxKind.STATE, each.name, each.name) for each in graph.states}
    boxes.add_nodes_from(sources.values())
    for node in graph.nodes:
        box = Box(BoxKind.NODE, node.name, next(iter(node.outputs), None))
        boxes.add_node(box)
        for value in reversed(node.reads):  # attributes first, so that an operand from the same box wins
            if value in sources:
                boxes.add_edge(sources[value], box, is_size=value not in node.inputs or value in graph.symbolic)
        sources.update(dict.fromkeys(node.outputs, box))
    for port in graph.outputs:
        box = Box(BoxKind.OUTPUT, port.name, port.value)
        boxes.add_node(box)
        if port.value in sources:
            boxes.add_edge(sources[port.value], box, is_size=False)
    return boxes
