"""Where several values are written to one place, any of them may be the last, on a GPU as in PyTorch."""

from collections.abc import Sequence

import numpy as np

from vkviz_runtime.graph import Array, TensorSpec
from vkviz_runtime.ops import REGISTRY, Operator
from vkviz_runtime.ops.operator import evaluate

_OVERWRITING = {"index_put": "index_put", "put": "index_put", "scatter": "scatter", "scatter_nd": "scatter_nd"}


def won_by_another(operator: Operator, inputs: Sequence[Array], got: Array) -> Array:
    """The elements to which unlike values are written, and that lie between the least and the greatest of those."""
    attributes = operator.attributes
    is_combined = attributes.pop("combine", None) or attributes.pop("accumulate", False)
    if operator.kind not in _OVERWRITING or is_combined or any(each.dtype == bool for each in inputs[2:]):
        return np.zeros(got.shape, bool)
    combining = REGISTRY[_OVERWRITING[operator.kind]]

    def extreme(combine: str, start: float) -> Array:
        operands = [np.full(got.shape, start), *inputs[1:]]
        return evaluate(combining(**attributes | {"combine": combine}), operands, [TensorSpec.of(operands[0])])[0]

    least, greatest = extreme("min", np.inf), extreme("max", -np.inf)
    return np.asarray((least < greatest) & (least <= got) & (got <= greatest))
