"""The faults that `verdicts.py` plants. Each gives what a wrong kernel would write, or None where it cannot occur."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vkviz.debug.compare.sums import first_terms, length_along
from vkviz.debug.magnitudes import masks_in, rms
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.ops import Operator
from vkviz_runtime.ops.operator import evaluate, listed, widened
from vkviz_runtime.tensor import LANES, Array, TensorSpec


class Call(NamedTuple):
    """One node of a right run."""

    operator: Operator
    operands: list[Array | None]
    result: Array  # the first
    random: np.random.Generator

    @property
    def is_float(self) -> bool:
        return self.result.dtype.kind == "f"

    @property
    def size(self) -> float:
        values = self.result.astype(np.float64)
        return rms(values[~masks_in(values)])

    def given(self, operands: list[Array | None]) -> Array | None:
        """The result for other operands, if they give one of the same shape."""
        specs = _specs(operands)
        wide = [None if each is None else widened(each, TensorSpec.of(each)) for each in operands]
        try:
            result = evaluate(self.operator, wide, listed(self.operator.infer(*specs)))[0]
        except RejectedError:
            return None
        return result if result.shape == self.result.shape and (result.dtype.kind == "f") == self.is_float else None


def _specs(operands: list[Array | None]) -> list[TensorSpec | None]:
    return [None if each is None else TensorSpec.of(each) for each in operands]


def zeros(call: Call) -> Array:
    return np.zeros_like(call.result)


def noise(call: Call) -> Array | None:
    return call.result + 0.05 * call.size * call.random.standard_normal(call.result.shape) if call.is_float else None


def factor(call: Call) -> Array | None:
    return call.result.astype(np.float64) * call.random.choice([0.99, 1.01]) if call.is_float else None


def offset(call: Call) -> Array | None:
    return call.result.astype(np.float64) + call.size * call.random.choice([-0.01, 0.01]) if call.is_float else None


def dropped_bias(call: Call) -> Array | None:
    total = call.operator.round_off(*_specs(call.operands)).total
    at = total.bias if total and total.bias else {"add": 1, "batch_norm": 2}.get(call.operator.kind)
    if at is None or (bias := call.operands[at]) is None:
        return None
    return call.given([np.zeros_like(bias) if number == at else each for number, each in enumerate(call.operands)])


def dropped_tail(call: Call) -> Array | None:
    total = call.operator.round_off(*_specs(call.operands)).total
    if (
        not total
        or total.power <= 0
        or (first := call.operands[0]) is None
        or (length := length_along(total, first)) < 2
    ):
        return None
    return call.given([first_terms(total, first, length - (length % LANES or 1)), *call.operands[1:]])


def stale_row(call: Call) -> Array | None:
    """One row holds what was written to the one before."""
    if call.result.ndim < 2 or len(rows := call.result.reshape(-1, call.result.shape[-1]).copy()) < 2:
        return None
    row = call.random.integers(1, len(rows))
    rows[row] = rows[row - 1]
    return rows.reshape(call.result.shape)


def one_lane(call: Call) -> Array | None:
    """Every fourth element along the width or the channels is left at zero."""
    if not call.result.ndim:
        return None
    result = call.result.copy()
    lanes = np.moveaxis(result, 1 if result.ndim == LANES else -1, 0)
    lanes[call.random.integers(min(len(lanes), LANES)) :: LANES] = 0
    return result


def swapped_operands(call: Call) -> Array | None:
    if len(call.operands) < 2 or any(each is None for each in call.operands[:2]):
        return None
    return call.given([call.operands[1], call.operands[0], *call.operands[2:]])


FAULTS: dict[str, Callable[[Call], Array | None]] = {
    each.__name__.replace("_", " "): each
    for each in (zeros, noise, factor, offset, dropped_bias, dropped_tail, stale_row, one_lane, swapped_operands)
}
