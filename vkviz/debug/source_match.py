"""Lend a .pte the module paths and source lines of the .pt2 that it came from."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from vkviz.debug.session import Session
from vkviz_runtime.errors import InputError, NodeError
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.tensor import Array, DType

_SAMPLES = 64
_Prints = dict[int, list[tuple[Node, Array]]]  # by number of elements


def with_source(graph: Graph, source: Graph) -> Graph:
    """Both run on the same inputs. Two nodes match only if they give a result that no other node does."""
    if len(graph.inputs) != len(source.inputs):
        raise InputError("the source model does not fit this one: it has another number of inputs")
    try:
        with Session(source, device="reference") as original, Session(graph, device="reference") as exported:
            theirs = _fingerprints(original)
            exported.set_inputs(dict(zip(exported.shapes, original.inputs.values(), strict=True)))
            ours = _fingerprints(exported)
    except InputError as error:
        raise InputError(f"the source model does not fit this one: {error}") from error
    has_half = any(each.dtype is DType.FLOAT16 for each in graph.formats.values())
    matches = dict(_unique_matches(ours, theirs, 3e-2 if has_half else 1e-4))
    if not matches:
        raise InputError(
            "the source model gives none of this one's tensors; are they the same export, with the same weights?"
        )
    nodes = (
        dataclasses.replace(node, module=match.module, source_line=match.source_line)
        if (match := matches.get(node))
        else node
        for node in graph.nodes
    )
    input_names = {theirs.name: ours.name for theirs, ours in zip(source.inputs, graph.inputs, strict=True)}
    aliases = {alias: name for alias, name in input_names.items() if alias not in graph.values}
    return dataclasses.replace(graph, nodes=tuple(nodes), aliases={**aliases, **graph.aliases})


def _fingerprints(session: Session) -> _Prints:
    """A few elements of each computed result. Views are left out: they only repeat what came before."""
    session.seek(len(session.plan.dispatches))
    prints: _Prints = defaultdict(list)
    for node in session.graph.nodes:
        repeats = node.kind is None or declaration(node.kind).is_identity or declaration(node.kind).is_view
        if not repeats and node.outputs and session.is_written(node.outputs[0]):
            with suppress(NodeError):
                values = session.tensor(node.outputs[0]).ravel()
                sample = np.random.default_rng(0).choice(values, _SAMPLES) if len(values) else values
                if len(np.unique(sample)) > 1:  # a constant could be anybody's
                    prints[len(values)].append((node, np.nan_to_num(sample.astype(np.float64))))
    return prints


def _unique_matches(ours: _Prints, theirs: _Prints, tolerance: float) -> Iterator[tuple[Node, Node]]:
    for size in ours.keys() & theirs.keys():
        samples = np.stack([sample for _, sample in theirs[size]])
        with np.errstate(over="ignore"):
            alike = np.array([np.abs(samples - own).max(1) <= tolerance * np.abs(own).max() for _, own in ours[size]])
        for row, column in np.argwhere(alike & (alike.sum(0) == 1) & (alike.sum(1, keepdims=True) == 1)):
            yield ours[size][row][0], theirs[size][column][0]
