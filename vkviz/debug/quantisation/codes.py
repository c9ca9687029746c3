"""What the codes in one of a session's tensors stand for."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vkviz.debug.quantisation.later_scales import with_later_scales
from vkviz.debug.quantisation.twin import dropped_activation
from vkviz.debug.session import Session
from vkviz.debug.values import operands_of, placeholder
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.graph.graph import once_per_graph
from vkviz_runtime.ops.coding import Coding
from vkviz_runtime.ops.operator import declaration, listed
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.quantisation import Quantisation


class Codes(NamedTuple):
    array: Array  # one for each element, also where several share a byte
    quantisation: Quantisation
    clipped: float | None  # the share that lay beyond the range, if the values before rounding are known
    rounded_by: str = ""  # if the tensor holds floats: the node that makes these codes of it


@once_per_graph
def has_codes(graph: Graph) -> bool:
    return any(declaration(node.kind).is_quantised() for node in graph.all_nodes)


def codes_of(session: Session, name: str) -> Codes | None:
    """None unless an operator declares the tensor's codes, and their scales have been computed."""
    if not (session.has_model and has_codes(session.graph) and session.is_written(name)):
        return None
    graph, inference = session.graph, session.plan.inference
    node = graph.producers.get(name)
    if node and (known := _coding(session, node)) and (number := node.outputs.index(name)) in known.coding.results:
        quantisation, clipped = known.coding.results[number], None
        if known.operands:
            real = listed(known.coding.twin(*known.coding.real_operands(known.operands)))[number]
            clipped = _share_clipped(
                np.clip(real, *dropped_activation(real, quantisation) or (-np.inf, np.inf)), quantisation
            )
        return Codes(session.tensor(name), quantisation, clipped)
    for reader, number in _readers(session, name):
        if (known := _coding(session, reader)) and number in known.coding.operands:
            quantisation, array = known.coding.operands[number], session.tensor(name)
            if not inference.specs[name].dtype.is_float:
                if name in graph.fixed_values:
                    quantisation = with_later_scales(graph, inference, reader, array.shape, quantisation)
                return Codes(quantisation.codes(array), quantisation, None)
            codes = np.nan_to_num(quantisation.rounded(array)).astype(np.int32)
            return Codes(codes, quantisation, _share_clipped(array, quantisation), reader.name)
    return None


def _share_clipped(real: Array, quantisation: Quantisation) -> float:
    exact = quantisation.unrounded(real)
    return float(((exact < quantisation.low - 0.5) | (exact > quantisation.high + 0.5)).mean()) if real.size else 0


def _readers(session: Session, name: str) -> Iterator[tuple[Node, int]]:
    """With the number of the operand, and through any copies."""
    inference = session.plan.inference
    for node in session.graph.consumers.get(name, ()):
        if name in node.inputs and (operator := inference.operators.get(node.name)):
            if operator.is_identity and inference.specs[node.outputs[0]] == inference.specs[name]:
                yield from _readers(session, node.outputs[0])
            yield node, node.inputs.index(name)


class _Declared(NamedTuple):
    coding: Coding
    operands: list[Array | None]  # empty, unless the run has them all


def _coding(session: Session, node: Node) -> _Declared | None:
    """An operand that is not there yet may have any values, if the scales do not follow from it."""
    inference = session.plan.inference
    if not (operator := inference.operators.get(node.name)) or not operator.is_quantised():
        return None
    held = {}
    for name in filter(None, node.inputs):
        with suppress(InputError):
            held[name] = session.tensor(name)

    def operands(filler: int) -> list[Array | None]:
        return operands_of(
            inference, node, lambda name: held[name] if name in held else placeholder(inference.specs[name], filler)
        )

    if not (coding := operator.coding(*(given := operands(1)))):
        return None
    if all(name in held for name in node.inputs if name):
        return _Declared(coding, given)
    other = operator.coding(*operands(2)) or coding

    def settled(ours: Mapping[int, Quantisation], theirs: Mapping[int, Quantisation]) -> dict[int, Quantisation]:
        return {
            number: each
            for number, each in ours.items()
            if np.array_equal(each.scales, theirs[number].scales) and np.array_equal(each.zeros, theirs[number].zeros)
        }

    return _Declared(
        Coding(coding.twin, settled(coding.operands, other.operands), settled(coding.results, other.results)), []
    )
