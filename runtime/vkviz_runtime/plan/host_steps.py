"""The device has no float64, so the host computes the nodes that need it, each between two of the device's dispatches.

Such a node copies to the host those operands that only the device has, and copies its results back. The host keeps
every float64 result for the nodes that follow. The device has it as float32, for those that need no more.
The same goes for uint32 and uint64, of which the device has the low 32 bits.
"""

from collections.abc import Mapping
from typing import NamedTuple

from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.ops import Operator
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.tensor import Tensor, TensorSpec


class HostStep(NamedTuple):
    """An operator's reference, evaluated just before a dispatch."""

    node: str
    op: str
    operator: Operator
    operands: tuple[str | Tensor | None, ...]  # a value that the host has, or the buffer that brings one
    inferred: list[TensorSpec]
    results: Mapping[str, Tensor | None]  # in order, each with the buffer that takes it to the device


def needs_host(graph: Graph, inference: Inference, node: Node) -> bool:
    """For a node that reads or writes a type of 64 bits."""
    specs = inference.specs
    # A size is a Python number in the file, and has no say in the type that a node computes in.
    given = [name for name in node.inputs if name]
    operands = [specs[name] for name in [name for name in given if name not in graph.symbolic] or given]
    results = [specs[name] for name in node.outputs]
    return any(each.numel for each in results) and inference.operators[node.name].needs_64_bits(operands, results)
