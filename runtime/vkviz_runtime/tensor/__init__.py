"""Element types, shapes and layouts: what a tensor is, whichever graph or program it belongs to."""

from vkviz_runtime.tensor.layout import LANES, Block, Extents, Layout, Packing, Storage
from vkviz_runtime.tensor.tensor import Tensor
from vkviz_runtime.tensor.types import COMPUTED_TYPES, Array, DType, Shape, TensorSpec, ceil_div

__all__ = [
    "COMPUTED_TYPES",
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
