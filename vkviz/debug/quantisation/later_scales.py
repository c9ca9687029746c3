"""A product of codes may leave its scales to the nodes after it, as ONNX's MatMulInteger does."""

from dataclasses import replace

import numpy as np

from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.functions import Mul
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.tensor import Shape
from vkviz_runtime.tensor.quantisation import Quantisation


def with_later_scales(
    graph: Graph, inference: Inference, node: Node, shape: Shape, quantisation: Quantisation
) -> Quantisation:
    """Of a node's weight: with the constant by which its sums are then multiplied, if it declares no scale itself."""
    if inference.specs[node.outputs[0]].dtype.is_float or np.any(np.not_equal(quantisation.scales, 1)):
        return quantisation
    factors = _factors_of(graph, inference, node.outputs[0])
    if len(constants := [graph.constants[name] for name in factors if name in graph.constants]) != 1:
        return quantisation
    scales = constants[0].read()
    fits = scales.size == 1 or (len(shape) == 2 and scales.shape == shape[1:])
    return replace(quantisation, scales=scales) if fits and (scales > 0).all() else quantisation


def _factors_of(graph: Graph, inference: Inference, sums: str) -> list[str]:
    readers = graph.consumers.get(sums, [])
    if len(readers) != 1 or not (operator := inference.operators.get(readers[0].name)):
        return []
    if operator.is_identity:
        return _factors_of(graph, inference, readers[0].outputs[0])
    factors = [name for name in readers[0].reads if name != sums] if _multiplies(readers[0]) else []
    product = graph.producers.get(factors[0]) if factors else None
    return list(product.reads) if product and _multiplies(product) else factors


def _multiplies(node: Node) -> bool:
    return REGISTRY.get(node.kind or "") is Mul
