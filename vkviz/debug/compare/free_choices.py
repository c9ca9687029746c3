"""Results that a runtime may choose freely: the last of several writes to one place, and the scale of zeros."""

from collections.abc import Sequence

import numpy as np

from vkviz_runtime.ops import Operator
from vkviz_runtime.ops.operator import evaluate, listed
from vkviz_runtime.ops.quantized import ChooseQuantization
from vkviz_runtime.tensor import Array, TensorSpec

_SMALLEST_SCALE = 2.0**-14  # runtimes raise a smaller one to about this, so that float16 can hold it
_FAINT = 8  # times below the largest scale


def won_by_another(operator: Operator, inputs: Sequence[Array], got: Array) -> Array:
    """The elements to which unlike values are written, and that lie between the least and the greatest of those."""
    to_least, to_greatest = operator.combining("min"), operator.combining("max")
    if not (to_least and to_greatest) or any(each.dtype == bool for each in inputs[2:]):
        return np.zeros(got.shape, bool)

    def extreme(combining: Operator, start: float) -> Array:
        operands = [np.full(got.shape, start), *inputs[1:]]
        return evaluate(combining, operands, [TensorSpec.of(operands[0])])[0]

    least, greatest = extreme(to_least, np.inf), extreme(to_greatest, -np.inf)
    return np.asarray((least < greatest) & (least <= got) & (got <= greatest))


def blank_blocks(operator: Operator, inputs: Sequence[Array], scales: Array) -> Array:
    """The blocks of zeros, or all but zeros, such as a row of padding. Any positive scale and zero point suit them."""
    if not isinstance(operator, ChooseQuantization):
        return np.zeros((), bool)

    def scales_for(x: Array) -> Array:
        return evaluate(operator, [x.astype(np.float64)], listed(operator.infer(TensorSpec.of(inputs[0]))))[0]

    right = scales_for(inputs[0])
    is_blank = scales_for(inputs[0] != 0) == scales_for(np.zeros_like(inputs[0]))
    # Where every block is that faint, the raised scale does lose the signal.
    is_faint = np.maximum(right, scales) <= min(_SMALLEST_SCALE, right.max(initial=0) / _FAINT)
    return np.asarray((is_blank | is_faint) & (scales > 0))
