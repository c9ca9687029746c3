"""A model, or a bare trace, as a networkx graph of the boxes to draw. Weights are folded into their consumers."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import networkx as nx

from vkviz.drawing.blocks import NodeBlock
from vkviz_runtime.graph import Graph, Node, Turn
from vkviz_runtime.host import collector_paused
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


@collector_paused()
def structure(subject: Graph | Trace, root: NodeBlock, folded: Collection[str] = ()) -> "nx.DiGraph[Box]":
    """Boxes in running order. An edge has the `value` that it carries, and `is_size` if it is a size or a condition.

    In a trace, an edge `is_possible` if none of the reads that it stands for is certain.
    """
    if isinstance(subject, Graph):
        given = [Box(BoxKind.INPUT, each.name, each.name, each.name) for each in subject.inputs]
        given += [Box(BoxKind.STATE, each.name, each.name, each.name) for each in subject.states]
        visible = [*given, *_visible(root, (), folded, BoxKind.NODE)]
        outputs, sizes = subject.outputs, subject.symbolic
    else:
        visible = list(_with_resources(subject, _visible(root, (), folded, BoxKind.COMMAND)))
        outputs, sizes = (), frozenset()
    boxes: nx.DiGraph[Box] = nx.DiGraph()
    boxes.add_nodes_from(visible)
    sources = {box.name: box for box in visible if not box.nodes}
    sources |= {value: box for box in visible for node in box.nodes for value in node.outputs}
    edges: dict[tuple[Box, Box], dict[str, object]] = {}
    possible = _only_possible(subject) if isinstance(subject, Trace) else set()
    begun: set[Turn] = set()
    for box in visible:
        for node in box.nodes:
            reads = node.reads
            if node.within:
                reads += tuple(turn.condition for turn in node.within if turn not in begun)
                begun.update(node.within)
            for value in reads:
                source = sources.get(value, box)
                known = edges.get((source, box))
                if source is not box and (known is None or known["is_size"] or known["is_possible"]):
                    is_size, is_possible = value not in node.inputs or value in sizes, (node.name, value) in possible
                    edges[source, box] = {"value": value, "is_size": is_size, "is_possible": is_possible}
    for port in outputs:
        box = Box(BoxKind.OUTPUT, port.name, port.name, port.value)
        boxes.add_node(box)
        if port.value in sources:
            edges[sources[port.value], box] = {"value": port.value, "is_size": False, "is_possible": False}
    boxes.add_edges_from((*ends, facts) for ends, facts in edges.items())
    return boxes


def _only_possible(trace: Trace) -> set[tuple[str, str]]:
    """Nodes, each with a value that it may not read."""
    return {(trace.commands[at].node, value) for at, values in enumerate(trace.only_possible) for value in values}


def _with_resources(trace: Trace, boxes: Iterable[Box]) -> Iterator[Box]:
    """What a resource starts with stands beside the first command on view that reads it. Most of them are weights."""
    shown: set[str] = set()
    for box in boxes:
        for name in () if box.block else box.nodes[0].inputs:
            if name and name not in shown and not trace.values[name].ready:
                shown.add(name)
                yield Box(BoxKind.RESOURCE, name, name, name, within=box.within)
        yield box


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
