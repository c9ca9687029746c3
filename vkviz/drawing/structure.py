"""A model, or a bare trace, as a networkx graph of the boxes to draw. Weights are folded into their consumers."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import networkx as nx

from vkviz.drawing.blocks import NodeBlock
from vkviz.drawing.outline import initial_values
from vkviz_runtime.graph import Graph, Node, Turn
from vkviz_runtime.trace.trace import Trace


class BoxKind(Enum):
    INPUT = auto()
    STATE = auto()
    NODE = auto()
    BLOCK = auto()
    OUTPUT = auto()
    RESOURCE = auto()  # of a bare trace, as it starts
    COMMAND = auto()


@dataclass(frozen=True, eq=False, slots=True)
class Box:
    kind: BoxKind
    name: str
    title: str
    value: str | None  # the tensor that stands for it
    nodes: tuple[Node, ...] = ()
    place: str = ""  # the delegate that holds all of it
    within: tuple[NodeBlock, ...] = ()  # the unfolded blocks around it, outermost first
    block: NodeBlock | None = None  # the folded one that it stands for


def structure(subject: Graph | Trace, root: NodeBlock, folded: Collection[str] = ()) -> "nx.DiGraph[Box]":
    """Boxes in running order. An edge has the `value` that it carries, and `is_size` if it is a size or a condition."""
    if isinstance(subject, Graph):
        given = {each.name: BoxKind.INPUT for each in subject.inputs}
        given |= {each.name: BoxKind.STATE for each in subject.states}
        kind, outputs, sizes = BoxKind.NODE, subject.outputs, subject.symbolic
    else:
        given = dict.fromkeys(initial_values(subject), BoxKind.RESOURCE)
        kind, outputs, sizes = BoxKind.COMMAND, (), frozenset()
    boxes: nx.DiGraph[Box] = nx.DiGraph()
    sources = {name: Box(its_kind, name, name, name) for name, its_kind in given.items()}
    boxes.add_nodes_from(sources.values())
    edges: dict[tuple[Box, Box], dict[str, object]] = {}
    visible = list(_visible(root, (), folded, kind))
    sources |= {value: box for box in visible for node in box.nodes for value in node.outputs}
    begun: set[Turn] = set()
    for box in visible:
        boxes.add_node(box)
        for node in box.nodes:
            turns = [turn for turn in node.within if turn not in begun]
            begun.update(turns)
            for value in (*node.reads, *(turn.condition for turn in turns)):
                source, is_size = sources.get(value, box), value not in node.inputs or value in sizes
                if source is not box and edges.get((source, box), {"is_size": True})["is_size"]:
                    edges[source, box] = {"value": value, "is_size": is_size}
    for port in outputs:
        box = Box(BoxKind.OUTPUT, port.name, port.name, port.value)
        boxes.add_node(box)
        if port.value in sources:
            edges[sources[port.value], box] = {"value": port.value, "is_size": False}
    boxes.add_edges_from((*ends, facts) for ends, facts in edges.items())
    return boxes


def _visible(root: NodeBlock, within: tuple[NodeBlock, ...], folded: Collection[str], kind: BoxKind) -> Iterator[Box]:
    for part in (within[-1] if within else root).parts:
        if isinstance(part, Node):
            title = root.title_of(part) if part.module else part.name
            yield Box(kind, part.name, title, next(iter(part.outputs), None), (part,), part.place, within)
        elif part.name not in folded:
            yield from _visible(root, (*within, part), folded, kind)
        else:
            places = {node.place for node in part.nodes}
            result = next((node.outputs[0] for node in reversed(part.nodes) if node.outputs), None)
            place = places.pop() if len(places) == 1 else ""
            yield Box(BoxKind.BLOCK, part.name, part.title, result, part.nodes, place, within, part)
