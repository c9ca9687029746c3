"""The operators. Importing a family registers its members."""

from vkviz_runtime.ops import elementwise, joining, norms, sizes, softmax, strided
from vkviz_runtime.ops.operator import REGISTRY, Operator

__all__ = ["REGISTRY", "Operator", "elementwise", "joining", "norms", "sizes", "softmax", "strided"]
