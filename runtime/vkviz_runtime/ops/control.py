"""Branches, loops and sequences. Their fields are their attributes, most of which are Refs.

They have no kernel and no reference, as `plan.unrolling` puts ordinary nodes in their place.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from vkviz_runtime.graph import Node
from vkviz_runtime.ops.rules import require

Flows = list[tuple[str, str | None]]  # a value, and one whose content it may take

CONTROL: dict[str, type["Control"]] = {}


class Control:
    __match_args__: ClassVar[tuple[str, ...]]
    operands: ClassVar[range] = range(1, 2)  # how many it may have

    @classmethod
    def check(cls, node: Node) -> None:
        """That its operands, regions and results fit each other in number."""
        require(len(node.inputs) in cls.operands and None not in node.inputs, "its operands are wrong in number")
        require(len(node.outputs) == 1 and not node.regions, "it must have one result, and no region")

    @classmethod
    def flows(cls, node: Node) -> Flows:
        return [(result, operand) for result in node.outputs for operand in node.inputs]


@dataclass_transform(frozen_default=True)
def _control(kind: str) -> Any:
    return lambda declared: CONTROL.setdefault(kind, dataclass(frozen=True)(declared))


@_control("if")
class If(Control):
    """The outputs of its first region if `condition` holds, and else those of its second."""

    condition: bool

    @classmethod
    def check(cls, node: Node) -> None:
        require(len(node.regions) == 2 and not node.inputs, "it must have two regions, and no operand")
        for branch in node.regions:
            require(not branch.inputs, "a branch takes no inputs")
            given, wanted = len(branch.outputs), len(node.outputs)
            require(given >= wanted, f"it has {wanted} results, and a branch gives {given}")

    @classmethod
    def flows(cls, node: Node) -> Flows:
        return [pair for branch in node.regions for pair in zip(node.outputs, branch.outputs, strict=False)]


@_control("loop")
class Loop(Control):
    """Run its region while a condition holds, at most `rounds` times. `condition` is for the first round.

    The region takes the round's number, the condition and the carried values, which start as the operands. It gives
    the next condition, the next carried values, and any further ones, which are stacked along a new first dim.
    """

    rounds: int | None = None
    condition: bool = True

    @classmethod
    def check(cls, node: Node) -> None:
        _check_body(node, inputs=len(node.inputs) + 2, results=1)
        require(len(node.regions[0].outputs) > len(node.inputs), "its body gives fewer values than it carries")

    @classmethod
    def flows(cls, node: Node) -> Flows:
        (body,) = node.regions
        first, following = node.inputs, body.outputs[1:]
        takers = body.inputs[2:], node.outputs
        return [pair for taker in takers for given in (first, following) for pair in zip(taker, given, strict=False)]


@_control("scan_loop")
class ScanLoop(Control):
    """Run its region on each slice of its last operands, one for each of `dims`. The operands before are carried.

    The region gives the next carried values, and any further ones, which are stacked along `stacked_dims`.
    """

    dims: tuple[int, ...]
    backwards: tuple[bool, ...] = ()
    stacked_dims: tuple[int, ...] = ()
    stacked_backwards: tuple[bool, ...] = ()

    @classmethod
    def check(cls, node: Node) -> None:
        _check_body(node, inputs=len(node.inputs), results=0)

    @classmethod
    def flows(cls, node: Node) -> Flows:
        (body,) = node.regions
        carried = len(node.inputs) - len(node.attributes.get("dims", ()))
        return [
            *zip(body.inputs, node.inputs, strict=True),
            *zip(body.inputs[:carried], body.outputs, strict=False),
            *zip(node.outputs[:carried], node.inputs, strict=False),
            *zip(node.outputs, body.outputs, strict=False),
        ]


def _check_body(node: Node, inputs: int, results: int) -> None:
    """`results` are those that the body gives beyond the node's."""
    require(len(node.regions) == 1 and None not in node.inputs, "it must have one region, and every operand")
    (body,) = node.regions
    require(len(body.inputs) == inputs, f"its body takes {len(body.inputs)} values, and is given {inputs}")
    given, wanted = len(body.outputs), len(node.outputs) + results
    require(given >= wanted, f"its body gives {given} values, and {wanted} are needed")


@_control("sequence")
class MakeSequence(Control):
    """A sequence of its operands, which may be none."""

    operands = range(2**31)


@_control("sequence_insert")
class SequenceInsert(Control):
    """A sequence with one more tensor, by default at its end."""

    position: int | None = None

    operands = range(2, 3)


@_control("sequence_erase")
class SequenceErase(Control):
    """A sequence without one of its tensors."""

    position: int = -1


@_control("sequence_at")
class SequenceAt(Control):
    """One tensor of a sequence."""

    position: int


@_control("sequence_length")
class SequenceLength(Control):
    """How many tensors a sequence has."""

    @classmethod
    def flows(cls, node: Node) -> Flows:
        return []


@_control("sequence_join")
class SequenceJoin(Control):
    """A sequence's tensors joined along a dim, which may be a new one."""

    dim: int
    new_dim: bool = False


@_control("sequence_split")
class SequenceSplit(Control):
    """A tensor as a sequence: in pieces of these `sizes`, of one size and a remainder, or by default of size 1."""

    dim: int = 0
    sizes: int | tuple[int, ...] | None = None
    keep: bool = True  # the dim, if there are no `sizes`
