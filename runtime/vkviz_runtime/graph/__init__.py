"""What a model is, before any device is involved."""

from vkviz_runtime.graph.graph import Dim, Format, Graph, Input, Node, Output, Ref, Size, State, UserShader
from vkviz_runtime.graph.packing import Layout, Packing, Storage
from vkviz_runtime.graph.types import Array, DType, Shape, TensorSpec
from vkviz_runtime.graph.weights import Weight

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Format",
    "Graph",
    "Input",
    "Layout",
    "Node",
    "Output",
    "Packing",
    "Ref",
    "Shape",
    "Size",
    "State",
    "Storage",
    "TensorSpec",
    "UserShader",
    "Weight",
]
