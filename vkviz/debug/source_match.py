"""Lend a .pte the module paths, source lines and weights' names of the .pt2 that it came from."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from vkviz.debug.fingerprints import Fingerprint, distances, fingerprint
from vkviz.debug.session import Session
from vkviz_runtime.errors import InputError, NodeError
from vkviz_runtime.graph import Graph
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.tensor import DType


def with_source(graph: Graph, source: Graph) -> Graph:
    """Both run on the same inputs. Two nodes match only if they give a result that no other node does."""
    if len(graph.inputs) != len(source.inputs):
        raise InputError("the source model does not fit this one: it has another number of inputs")
    try:
        with Session(source, device="reference") as original, Session(graph, device="reference") as exported:
            theirs = list(_fingerprints(original))
            exported.set_inputs(dict(zip(exported.shapes, original.inputs.values(), strict=True)))
            ours = list(_fingerprints(exported))
    except InputError as error:
        raise InputError(f"the source model does not fit this one: {error}") from error
    has_half = any(each.dtype is DType.FLOAT16 for each in graph.formats.values())
    tolerance = 3e-2 if has_half else 1e-4
    matches = _unique_matches(ours, theirs, tolerance)
    if not matches:
        raise InputError(
            "the source model gives none of this one's tensors; are they the same export, with the same weights?"
        )
    nodes = (
        dataclasses.replace(node, module=match.module, source_line=match.source_line, stack=match.stack)
        if (match := source.nodes_by_name.get(matches.get(node.name, "")))
        else node
        for node in graph.nodes
    )
    input_names = {theirs.name: ours.name for theirs, ours in zip(source.inputs, graph.inputs, strict=True)}
    names = input_names | dict(_same_weights(graph, source, matches, tolerance))
    taken = set(graph.values)
    aliases = {alias: name for alias, name in names.items() if alias not in taken}
    return dataclasses.replace(graph, nodes=tuple(nodes), aliases={**aliases, **graph.aliases})


def _same_weights(graph: Graph, source: Graph, matches: dict[str, str], tolerance: float) -> Iterator[tuple[str, str]]:
    """Theirs and ours, where two nodes that match read weights with the same shape and values."""
    for our_node, their_node in matches.items():
        ours, theirs = _weights_read(graph, our_node), _weights_read(source, their_node)
        if ours and theirs:
            yield from ((alias, name) for name, alias in _unique_matches(ours, theirs, tolerance).items())


def _weights_read(graph: Graph, node: str) -> list[Fingerprint]:
    """Also those that reach it through one other node, as prepacked ones do."""
    reads = graph.nodes_by_name[node].reads
    prepared = (graph.producers[name] for name in reads if name in graph.fixed_values and name in graph.producers)
    names = dict.fromkeys([*reads, *(name for each in prepared for name in each.reads)])
    weights = ((name, graph.constants[name].read()) for name in names if name in graph.constants)
    return [fingerprint(name, array) for name, array in weights if array.size > 1]


def _fingerprints(session: Session) -> Iterator[Fingerprint]:
    """Of each node's result, flat. Views are left out: they only repeat what came before."""
    session.seek(len(session.plan.dispatches))
    for node in session.graph.nodes:
        repeats = node.kind is None or declaration(node.kind).is_identity or declaration(node.kind).is_view
        if not repeats and node.outputs and session.is_written(node.outputs[0]):
            with suppress(NodeError):
                values = session.tensor(node.outputs[0]).ravel()
                if values.size and np.ptp((taken := fingerprint(node.name, values)).sample):  # a constant is anybody's
                    yield taken


def _unique_matches(ours: list[Fingerprint], theirs: list[Fingerprint], tolerance: float) -> dict[str, str]:
    alike = distances(ours, theirs)[0] <= tolerance
    pairs = np.argwhere(alike & (alike.sum(0) == 1) & (alike.sum(1, keepdims=True) == 1))
    return {ours[row].name: theirs[column].name for row, column in pairs}
