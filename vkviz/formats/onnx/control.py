"""ONNX's branches, loops and sequences. The reader has taken their graphs out, as the node's regions."""

from typing import Any

from onnx import GraphProto, NodeProto, helper

from vkviz.formats.draft import Call, Table, call, refuse_unless
from vkviz_runtime.graph import Ref


def _numbers(**given: Ref | None) -> dict[str, Ref]:
    return {name: Ref(ref.value, as_list=False) for name, ref in given.items() if ref}


def _loop(rounds: Ref | None = None, condition: Ref | None = None, *carried: Ref) -> Call:
    """With no first condition, the body's still ends the loop, as in onnxruntime. The specification ignores it."""
    return call("loop", *carried, **_numbers(rounds=rounds, condition=condition))


def _scan(
    *operands: Ref,
    num_scan_inputs: int,
    scan_input_axes: Any = None,
    scan_input_directions: Any = (),
    scan_output_axes: Any = (),
    scan_output_directions: Any = (),
) -> Call:
    refuse_unless(0 < num_scan_inputs <= len(operands), f"it cannot scan {num_scan_inputs} of its inputs")
    dims = scan_input_axes or [0] * num_scan_inputs
    refuse_unless(len(dims) == num_scan_inputs, "it must have an axis for each input that it scans")
    stacks = {"stacked_dims": scan_output_axes, "stacked_backwards": scan_output_directions}
    return call("scan_loop", *operands, dims=dims, backwards=scan_input_directions, **stacks)


def without_batch(scan: NodeProto) -> None:
    """Make a Scan of opset 8, whose tensors all have a batch dim, a later Scan over the batch around one within."""
    _, *given = scan.input
    inputs, outputs = ([f"{name}.item{at}" for at, name in enumerate(names)] for names in (given, scan.output))
    inner = NodeProto(op_type="Scan", input=inputs, output=outputs, attribute=scan.attribute)
    for attribute in inner.attribute:
        attribute.name = "scan_input_directions" if attribute.name == "directions" else attribute.name
    body = GraphProto(
        node=[inner], input=[{"name": name} for name in inputs], output=[{"name": name} for name in outputs]
    )
    del scan.input[0], scan.attribute[:]
    scan.attribute.extend([helper.make_attribute("body", body), helper.make_attribute("num_scan_inputs", len(given))])


CONTROL_ROWS: Table = {
    "If": lambda condition: call("if", **_numbers(condition=condition)),
    "Loop": _loop,
    "Scan": _scan,
    "SequenceEmpty": lambda *, dtype=1: call("sequence"),  # it takes the type of what is put in it
    "SequenceConstruct": lambda *tensors: call("sequence", *tensors),
    "SequenceInsert": lambda tensors, x, at=None: call("sequence_insert", tensors, x, **_numbers(position=at)),
    "SequenceErase": lambda tensors, at=None: call("sequence_erase", tensors, **_numbers(position=at)),
    "SequenceAt": lambda tensors, at: call("sequence_at", tensors, **_numbers(position=at)),
    "SequenceLength": lambda tensors: call("sequence_length", tensors),
    "ConcatFromSequence": lambda tensors, *, axis, new_axis=0: call(
        "sequence_join", tensors, dim=axis, new_dim=new_axis
    ),
    "SplitToSequence": lambda x, sizes=None, *, axis=0, keepdims=1: call(
        "sequence_split", x, dim=axis, sizes=sizes, keep=keepdims
    ),
}
