"""What every edit has in common: names, and the order and consistency of what it leaves."""

import itertools
import re
from collections.abc import Callable, Container, Iterable
from dataclasses import replace

from vkviz.formats.draft import result_name
from vkviz.formats.graph_json.contents import as_number
from vkviz.formats.ordering import in_running_order
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Graph, Node, Output
from vkviz_runtime.graph.graph import refs_within, with_refs
from vkviz_runtime.ops.operator import listed
from vkviz_runtime.plan.inference import infer

EMPTY = Graph((), (), ())

_BY_POSITION = re.compile(r"output_\d+")


def taken_names(graph: Graph) -> set[str]:
    return {*graph.values, *(node.name for node in graph.all_nodes), *graph.output_values}


def fresh_name(graph: Graph, stem: str) -> str:
    """`stem_0`, or the first after it that is free."""
    taken = taken_names(graph)
    return next(name for number in itertools.count() if (name := f"{stem}_{number}") not in taken)


def check_free(name: str, taken: Container[str]) -> None:
    if name in taken:
        raise InputError(f"the name {name} is taken")
    # Further results are named node:1.
    if not name.strip() or not name.isprintable() or re.search(r":\d+$", name):
        raise InputError(f'{name!r} cannot be a name: a name is printable, and does not end like ":1"')
    if _BY_POSITION.fullmatch(name):
        raise InputError(f"the name {name} is kept for an output")


def node_named(graph: Graph, name: str) -> Node:
    if name not in graph.nodes_by_name:
        raise unknown_name("node", name, graph.nodes_by_name)
    return graph.nodes_by_name[name]


def check_values(graph: Graph, names: Iterable[str]) -> None:
    if unknown := set(names).difference(graph.values):
        raise unknown_name("value", min(unknown), graph.values)


def with_node(graph: Graph, node: Node) -> Graph:
    """In place of the one with its name, whose local sizes were chosen for other kernels."""
    nodes = tuple(node if each.name == node.name else each for each in graph.nodes)
    local_sizes = {key: size for key, size in graph.local_sizes.items() if key[0] != node.name}
    return replace(graph, nodes=nodes, local_sizes=local_sizes)


def rewired(node: Node, source: Callable[[str], str | None]) -> Node:
    """Reading `source(name)` for each value. None unconnects an operand, and unsets an attribute that reads it."""
    if all(source(name) == name for name in node.reads):
        return node

    def needed(name: str) -> str:
        if (now := source(name)) is None:
            raise InputError(f"{name} cannot go, as {node.name} gives it as a result")
        return now

    regions = tuple(
        replace(
            each, nodes=tuple(rewired(inner, source) for inner in each.nodes), outputs=tuple(map(needed, each.outputs))
        )
        for each in node.regions
    )
    attributes = {
        key: with_refs(value, needed)
        for key, value in node.attributes.items()
        if all(source(ref.value) for ref in refs_within(value))
    }
    return replace(
        node, inputs=tuple(name and source(name) for name in node.inputs), attributes=attributes, regions=regions
    )


def tidied(graph: Graph) -> Graph:
    """In running order, and with no word left about a value that is gone."""
    used = _used(graph)
    constants = {name: each for name, each in graph.constants.items() if name in used or as_number(name, each) is None}
    graph = replace(graph, nodes=in_running_order(graph.nodes), constants=constants)
    values = set(graph.values)
    return replace(
        graph,
        outputs=numbered(each for each in graph.outputs if each.value in values),
        formats={name: each for name, each in graph.formats.items() if name in values},
        local_sizes={key: size for key, size in graph.local_sizes.items() if key[0] in graph.nodes_by_name},
        symbolic=graph.symbolic & values,
        static_values=graph.static_values & values,
        aliases={alias: name for alias, name in graph.aliases.items() if name in values},
    )


def without_leftovers(before: Graph, after: Graph) -> Graph:
    """Less the constants and dims that an edit has left unused."""
    unread = (_used(before) & after.constants.keys()) - _used(after)
    unsized = _dims_used(before) - _dims_used(after)
    if not (unread or unsized):
        return after
    constants = {name: weight for name, weight in after.constants.items() if name not in unread}
    return tidied(replace(after, constants=constants, dims=tuple(dim for dim in after.dims if dim.name not in unsized)))


def numbered(outputs: Iterable[Output]) -> tuple[Output, ...]:
    return tuple(
        each._replace(name=f"output_{number}") if _BY_POSITION.fullmatch(each.name) else each
        for number, each in enumerate(outputs)
    )


def settled(graph: Graph, edited: str = "") -> Graph:
    """Tidied, with as many results for each node as it has now. A model's own nodes keep theirs, unless `edited`.

    A result that is in use stays, and its node is then invalid.
    """
    graph = tidied(graph)
    used = _used(graph)

    def trimmed(node: Node) -> Node:
        if node.op != node.kind and node.name != edited:
            return node
        kept = max((number + 1 for number, name in enumerate(node.outputs) if name in used), default=0)
        return replace(node, outputs=node.outputs[:kept])

    least = [trimmed(node) for node in graph.nodes]
    shapes = {each.name: (each.example or each).spec.shape for each in graph.inputs}
    results = infer(replace(graph, nodes=tuple(least)), shapes).results
    taken = taken_names(graph)

    def recounted(node: Node, tried: Node) -> Node:
        if tried is node or node.name not in results or (count := len(listed(results[node.name]))) == len(node.outputs):
            return node
        names = (result_name(node.name, number) for number in range(len(node.outputs), count))
        more = itertools.takewhile(lambda name: name == node.name or name not in taken, names)
        return replace(node, outputs=(*node.outputs[:count], *more))

    nodes = tuple(map(recounted, graph.nodes, least))
    return graph if nodes == graph.nodes else tidied(replace(graph, nodes=nodes))


def _dims_used(graph: Graph) -> set[str]:
    return {size.dim for each in graph.inputs for size in each.sizes.values()}


def _used(graph: Graph) -> set[str]:
    return {*graph.consumers, *(each.value for each in graph.outputs), *(each.update for each in graph.states)}
