"""The faults that `verdicts.py` plants. Each gives what a wrong kernel would write, or None where it cannot occur."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkviz.debug.compare.sums import first_terms, length_along
from vkviz.debug.magnitudes import masks_in, rms
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.ops import Operator
from vkviz_runtime.ops.coding import Coding
from vkviz_runtime.ops.operator import evaluate, listed, widened
from vkviz_runtime.tensor import LANES, Array, TensorSpec
from vkviz_runtime.tensor.quantisation import Quantisation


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

    @property
    def wide(self) -> list[Array | None]:
        return _wide(self.operands)

    @property
    def coding(self) -> Coding | None:
        return self.operator.coding(*self.wide)

    def recoded(self, change: Callable[[Quantisation], Quantisation]) -> Array | None:
        """The result, had the kernel misread how its result is coded, or else how its last coded operand is."""
        if not (coding := self.coding):
            return None
        if 0 in coding.results:
            coding = coding._replace(results={**coding.results, 0: change(coding.results[0])})
        else:
            last = max(coding.operands)
            coding = coding._replace(operands={**coding.operands, last: change(coding.operands[last])})
        return coding.coded_results(listed(coding.twin(*coding.real_operands(self.wide))))[0]

    def given(self, operands: list[Array | None]) -> Array | None:
        """The result for other operands, if they give one of the same shape."""
        try:
            result = evaluate(self.operator, _wide(operands), listed(self.operator.infer(*_specs(operands))))[0]
        except RejectedError:
            return None
        return result if result.shape == self.result.shape and (result.dtype.kind == "f") == self.is_float else None


def _specs(operands: list[Array | None]) -> list[TensorSpec | None]:
    return [None if each is None else TensorSpec.of(each) for each in operands]


def _wide(operands: list[Array | None]) -> list[Array | None]:
    return [None if each is None else widened(each, TensorSpec.of(each)) for each in operands]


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


def wrong_code(call: Call) -> Array | None:
    """One code is its neighbour, although it is nowhere near a tie."""
    if not (coding := call.coding) or 0 not in coding.results:
        return None
    exact = coding.results[0].unrounded(listed(coding.twin(*coding.real_operands(call.wide)))[0])
    places = np.flatnonzero((np.abs(exact - call.result) < 0.1) & (call.result < coding.results[0].high))
    result = call.result.copy()
    result.flat[call.random.permutation(places)[:1]] += 1
    return result


def wrong_scale(call: Call) -> Array | None:
    return call.recoded(lambda each: replace(each, scales=np.multiply(each.scales, 1.02)))


def wrong_zero_point(call: Call) -> Array | None:
    return call.recoded(lambda each: replace(each, zeros=np.add(each.zeros, 1.0)))


def truncated_codes(call: Call) -> Array | None:
    if not (coding := call.coding) or 0 not in coding.results:
        return None
    codes = coding.results[0]
    return np.floor(codes.unrounded(listed(coding.twin(*coding.real_operands(call.wide)))[0])).clip(
        codes.low, codes.high
    )


FAULTS: dict[str, Callable[[Call], Array | None]] = {
    each.__name__.replace("_", " "): each
    for each in (
        zeros,
        noise,
        factor,
        offset,
        dropped_bias,
        dropped_tail,
        stale_row,
        one_lane,
        swapped_operands,
        wrong_code,
        wrong_scale,
        wrong_zero_point,
        truncated_codes,
    )
}
