"""What depends on what, in a graph."""

from collections.abc import Iterable

from vkviz_runtime.graph import Graph, Node


def nodes_behind(graph: Graph, names: Iterable[str]) -> list[Node]:
    """The nodes on which any of these values depends, in running order."""
    wanted, nodes = set(names), []
    for node in reversed(graph.nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.reads)
            nodes.append(node)
    return nodes[::-1]


def nodes_after(graph: Graph, names: Iterable[str]) -> set[str]:
    """The nodes that depend on any of these values."""
    reached, nodes = set(names), set()
    for node in graph.nodes:
        if not reached.isdisjoint(node.reads):
            reached.update(node.outputs)
            nodes.add(node.name)
    return nodes
