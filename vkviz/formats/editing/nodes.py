"""Add, wire, change, rename and remove nodes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from vkviz.formats.draft import result_name
from vkviz.formats.editing.tidying import (
    check_free,
    check_values,
    fresh_name,
    node_named,
    rewired,
    settled,
    taken_names,
    tidied,
    with_node,
)
from vkviz.formats.graph_json.attributes import plain_attributes
from vkviz.formats.graph_json.contents import number_name, number_weight
from vkviz.formats.graph_json.conventions import usual_results
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Graph, Node, UserShader

Operand = str | bool | int | float | None  # a value's name, a number, or nothing yet


def add_node(
    graph: Graph,
    kind: str,
    operands: Sequence[Operand] = (),
    attributes: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Graph:
    """The new node is the last of the result."""
    name = fresh_name(graph, kind) if name is None else name
    check_free(name, taken_names(graph))
    graph, inputs = _with_operands(graph, operands)
    node = Node(name, kind, kind, inputs, (name,) * usual_results(kind), plain_attributes(kind, attributes or {}))
    check_values(graph, node.reads)
    return settled(replace(graph, nodes=(*graph.nodes, node)))


def connect(graph: Graph, node: str, index: int, operand: Operand) -> Graph:
    """Make `operand` the node's operand number `index`. Any before it that the node lacks are left unconnected."""
    old = node_named(graph, node)
    if index < 0:
        raise InputError(f"operands count from 0, so {node} has no operand {index}")
    graph, (name,) = _with_operands(graph, [operand])
    inputs = [*old.inputs, *[None] * (index + 1 - len(old.inputs))]
    inputs[index] = name
    return settled(with_node(graph, replace(old, inputs=tuple(inputs))), node)


def disconnect(graph: Graph, node: str, index: int, *, close_gap: bool = False) -> Graph:
    """With `close_gap`, the later operands move up, as suits a list of them."""
    old = node_named(graph, node)
    if not 0 <= index < len(old.inputs):
        raise InputError(f"{node} has no operand {index}")
    inputs = (*old.inputs[:index], *(() if close_gap else (None,)), *old.inputs[index + 1 :])
    return settled(with_node(graph, replace(old, inputs=inputs)), node)


def set_attributes(graph: Graph, node: str, attributes: Mapping[str, Any], unset: Collection[str] = ()) -> Graph:
    """The others stay, and those in `unset` go back to their defaults."""
    old = node_named(graph, node)
    if old.kind is None:
        raise InputError(f"vkviz cannot run {node} ({old.op}), so it has no attributes to set")
    kept = {key: value for key, value in old.attributes.items() if key not in unset}
    new = replace(old, attributes=kept | plain_attributes(old.kind, attributes))
    check_values(graph, new.refs)
    if new.attributes.get("dtype") != old.attributes.get("dtype"):  # or the type that a model's file stated would win
        freed = {name: graph.formats[name]._replace(dtype=None) for name in old.outputs if name in graph.formats}
        graph = replace(graph, formats={**graph.formats, **freed})
    return settled(with_node(graph, new), node)


def set_shaders(graph: Graph, shaders: Mapping[str, UserShader | None]) -> Graph:
    """By node. One whose shader changes loses its local sizes, which were chosen for other kernels."""
    nodes = {node.name: node for node in graph.all_nodes}
    changed = {
        name for name, shader in shaders.items() if shader != (nodes.get(name) or node_named(graph, name)).shader
    }

    def shaded(node: Node) -> Node:
        if node.regions:
            return replace(
                node, regions=tuple(replace(each, nodes=tuple(map(shaded, each.nodes))) for each in node.regions)
            )
        return replace(node, shader=shaders[node.name]) if node.name in shaders else node

    local_sizes = {(node, number): size for (node, number), size in graph.local_sizes.items() if node not in changed}
    return replace(graph, nodes=tuple(map(shaded, graph.nodes)), local_sizes=local_sizes)


def remove(graph: Graph, names: Iterable[str]) -> Graph:
    """Nodes, inputs, constants or states. What read them is left unconnected."""
    names = set(names)
    for name in names:
        _check_exists(graph, name)
    gone = {value for name in names for value in _values_of(graph, name)}
    states = [each for each in graph.states if each.name not in gone]
    constants = {name: weight for name, weight in graph.constants.items() if name not in gone}
    nodes = (node for node in graph.nodes if node.name not in names)
    return tidied(
        replace(
            graph,
            inputs=tuple(each for each in graph.inputs if each.name not in gone),
            nodes=tuple(rewired(node, lambda name: None if name in gone else name) for node in nodes),
            constants=constants | {each.name: each.initial for each in states if each.update in gone},
            states=tuple(each for each in states if each.update not in gone),
        )
    )


def rename(graph: Graph, old: str, new: str) -> Graph:
    """A node with its results, an input, a constant or a state."""
    _check_exists(graph, old)
    if new == old:
        return graph
    taken = taken_names(graph)
    check_free(new, taken)
    names = {value: result_name(new, number) for number, value in enumerate(_values_of(graph, old))}
    if clash := taken.intersection(names.values()):
        raise InputError(f"the name {min(clash)} is taken")

    def now(name: str) -> str:
        return names.get(name, name)

    nodes = (rewired(node, now) for node in graph.nodes)
    return replace(
        graph,
        inputs=tuple(replace(each, name=new) if each.name == old else each for each in graph.inputs),
        nodes=tuple(
            replace(each, name=new, outputs=(*names.values(),)) if each.name == old else each for each in nodes
        ),
        outputs=tuple(each._replace(value=now(each.value)) for each in graph.outputs),
        constants={now(name): weight for name, weight in graph.constants.items()},
        states=tuple(each._replace(name=now(each.name), update=now(each.update)) for each in graph.states),
        formats={now(name): each for name, each in graph.formats.items()},
        local_sizes={(new if node == old else node, at): size for (node, at), size in graph.local_sizes.items()},
        symbolic=frozenset(map(now, graph.symbolic)),
        static_values=frozenset(map(now, graph.static_values)),
        aliases={alias: now(name) for alias, name in graph.aliases.items()},
    )


def _values_of(graph: Graph, name: str) -> tuple[str, ...]:
    return graph.nodes_by_name[name].outputs if name in graph.nodes_by_name else (name,)


def _check_exists(graph: Graph, name: str) -> None:
    if name not in graph.nodes_by_name and (name in graph.producers or name not in graph.values):
        given = (value for value in graph.values if value not in graph.producers)
        raise unknown_name("node, input or constant", name, [*graph.nodes_by_name, *given])


def _with_operands(graph: Graph, operands: Sequence[Operand]) -> tuple[Graph, tuple[str | None, ...]]:
    """The graph with a constant for each number, and the operands as names."""
    check_values(graph, (each for each in operands if isinstance(each, str)))
    numbers = {number_name(each): number_weight(each) for each in operands if isinstance(each, int | float)}
    names = tuple(number_name(each) if isinstance(each, int | float) else each for each in operands)
    return replace(graph, constants={**graph.constants, **numbers}), names
