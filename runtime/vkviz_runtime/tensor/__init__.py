"""Element types, shapes and layouts: what a tensor is, whichever graph or program it belongs to."""

from vkviz_runtime.tensor.layout import LANES, Block, Extents, Layout, Packing, Storage
from vkviz_runtime.tensor.tensor import Tensor
from vkviz_runtime.tensor.types import Array, DType, Shape, TensorSpec, ceil_div

__all__ = [
    "LANES",
    "Array",
    "Block",
    "DType",
    "Extents",
    "Layout",
    "Packing",
    "Shape",
    "Storage",
    "Tensor",
    "TensorSpec",
    "ceil_div",
]
