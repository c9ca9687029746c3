"""Where wires meet a box: a port for each operand, and one for each result."""

from typing import NamedTuple

from vkviz.drawing.structure import Box, BoxKind
from vkviz.formats.building.arguments import operand_names, optional_operands
from vkviz_runtime.graph import Node
from vkviz_runtime.ops import REGISTRY

_WIDEST_PITCH = 0.3  # of a box's side


class Port(NamedTuple):
    box: str
    number: int  # among the operands, or the results
    name: str
    value: str | None
    is_result: bool
    is_required: bool
    offset: float  # from the middle of its side, as a share of the side


def operand_ports(node: Node) -> list[Port]:
    """An operator that takes any number of operands has one to spare."""
    kind = node.kind if node.kind in REGISTRY else None
    names, takes_more = operand_names(kind) if kind else ([], False)
    optional = optional_operands(kind) if kind else ()
    labels = [*names, *map(str, range(len(names), len(node.inputs))), *(["+"] if takes_more else [])]
    values = [*node.inputs, *[None] * (len(labels) - len(node.inputs))]
    required = set(labels).difference(optional, ["+"]) if kind else set()
    return [
        Port(node.name, at, name, value, False, name in required, _offset(at, len(labels)))
        for at, (name, value) in enumerate(zip(labels, values, strict=True))
    ]


def inlets(box: Box) -> list[Port]:
    return operand_ports(box.nodes[0]) if box.kind is BoxKind.NODE else []


def outlets(box: Box) -> list[Port]:
    given = (box.value,) if box.value and box.kind in (BoxKind.INPUT, BoxKind.STATE, BoxKind.BLOCK) else ()
    values = box.nodes[0].outputs if box.kind is BoxKind.NODE else given
    return [
        Port(box.name, at, str(at), value, True, False, _offset(at, len(values))) for at, value in enumerate(values)
    ]


def _offset(number: int, count: int) -> float:
    return (number - (count - 1) / 2) * min(_WIDEST_PITCH, 0.95 / count)
