"""While a graph is unrolled, a sequence is a list of names, so most operations on one leave no node."""

from collections.abc import Sequence

from vkviz_runtime.errors import BeyondLimitError, RejectedError
from vkviz_runtime.graph import Node
from vkviz_runtime.limits import MAX_ROUNDS
from vkviz_runtime.ops import control
from vkviz_runtime.ops.rules import require, wrap_dim
from vkviz_runtime.plan.unrolled import Place, Unrolled


def apply_to_sequences(to: Unrolled, node: Node, place: Place, operation: control.Control) -> None:
    (result,), operands = node.outputs, list(map(str, node.inputs))
    match operation:
        case control.MakeSequence():
            to.bound[result] = tuple(map(to.tensor, operands))
        case control.SequenceInsert(position):
            tensors = to.sequence(operands[0])
            at = len(tensors) if position in (None, len(tensors)) else _position(position, tensors)
            to.bound[result] = (*tensors[:at], to.tensor(operands[1]), *tensors[at:])
        case control.SequenceErase(position):
            tensors = to.sequence(operands[0])
            at = _position(position, tensors)
            to.bound[result] = tensors[:at] + tensors[at + 1 :]
        case control.SequenceAt(position):
            tensors = to.sequence(operands[0])
            to.make(node, place, result, "copy", tensors[_position(position, tensors)])
        case control.SequenceLength():
            to.make(node, place, result, "item", values=(len(to.sequence(operands[0])),))
        case control.SequenceJoin(dim, new_dim):
            to.make(node, place, result, "stack" if new_dim else "cat", *to.sequence(operands[0]), dim=dim)
        case control.SequenceSplit():
            _split(to, node, place, operation)


def _split(to: Unrolled, node: Node, place: Place, split: control.SequenceSplit) -> None:
    (result,), whole = node.outputs, to.tensor(str(node.inputs[0]))
    shape = to.spec(whole).shape
    require(shape, "a scalar cannot be split")
    length, size = shape[wrap_dim(split.dim, len(shape))], 1 if split.sizes is None else split.sizes
    require(isinstance(size, tuple) or size > 0, f"a piece cannot have the size {size}")
    if (len(size) if isinstance(size, tuple) else length // size) > MAX_ROUNDS:
        raise BeyondLimitError(f"it makes more than {MAX_ROUNDS:,} pieces")
    sizes = size if isinstance(size, tuple) else tuple(min(size, length - at) for at in range(0, length, size))
    pieces = tuple(to.free(f"{result}{place.suffix}[{number}]") for number in range(len(sizes)))
    to.inferrer.sources.update(dict.fromkeys(pieces, result))
    attributes = {"dim": split.dim, "sizes": sizes, "squeeze": split.sizes is None and not split.keep}
    if pieces or length:
        to.add(to.node_like(node, place, "split", (whole,), pieces, attributes))
    to.bound[result] = pieces


def _position(position: int | None, tensors: Sequence[str]) -> int:
    if position is None or not -len(tensors) <= position < len(tensors):
        raise RejectedError(f"a sequence of {len(tensors)} has no position {position}")
    return position % len(tensors)
