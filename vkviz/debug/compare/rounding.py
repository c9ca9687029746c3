"""How much error rounding explains, for an operator, a stored type and the length of its sums."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.graph import Array, DType, TensorSpec
from vkviz_runtime.ops import Operator
from vkviz_runtime.ops.elementwise import Elementwise
from vkviz_runtime.ops.write_view import is_view

_SINGLE_UNIT, _HALF_UNIT = 2.0**-24, 2.0**-11
_SAMPLES = 4096
_PART_ELEMENTS = 8192

# These only move, choose or compare elements, so a result that is off at all is wrong.
_EXACT = """
    abs all any arange cast cat ceil clamp copy eq eye floor full gather gather_nd ge gt index is_finite is_inf is_nan
    le lt max max_pool maximum min minimum ne neg one_hot pad relu repeat roll sign stack triangle trunc where
"""
_CORRECTLY_ROUNDED = {"add", "sub", "rsub", "mul", "div", "square", "reciprocal", "sqrt", "rsqrt", "exp", "exp2"}
# Vulkan promises only an absolute error for these, and for whatever is built on a logarithm or a tanh.
_ANGLES = {"sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
_ANGLE_ERROR, _FUNCTION_ERROR = 2.0**-11, 2.0**-20

_Summands = Callable[[Any, Sequence[TensorSpec]], float]
_SUMMANDS: dict[str, _Summands] = {
    "matmul": lambda matmul, x: x[0].shape[-2 if matmul.transpose_a and x[0].rank > 1 else -1],
    "convolution": lambda convolution, x: x[1].numel / max(x[1].shape[convolution.transposed], 1),
    "softmax": lambda softmax, x: x[0].shape[softmax.dim] if x[0].rank else 1,
    "scan": lambda scan, x: x[0].shape[scan.dim] if x[0].rank else 1,
    "rms_norm": lambda norm, x: math.prod(x[0].shape[norm.first_dim :]),
    "batch_norm": lambda _norm, _x: 1,
}
_INTERPOLATING = {"resize", "resample", "grid_sample"}
_REDUCING = {"layer_norm", "group_norm", "sum", "mean", "prod", "l1_norm", "l2_norm", "variance", "global_pool"}


class Slack(NamedTuple):
    """What the user allows beyond rounding."""

    atol: float = 0
    rtol: float = 0


NO_SLACK = Slack()


class Rounding(NamedTuple):
    stored: DType
    relative: float  # of a result's own size
    of_typical: float  # of the size of the terms that were summed, for which the other results stand in
    absolute: float
    backward: float  # rounding within the operator acts like a change of its inputs by this share

    @property
    def step(self) -> float:
        """A whole step of the stored type, as a texture truncates."""
        return float(np.finfo(self.stored).eps) if self.stored.is_float else 0

    def allowance(self, expected: Array, typical: float) -> Array:
        """For each element of a well-conditioned result."""
        if not self.stored.is_float:
            return np.zeros(())
        smallest = np.finfo(self.stored).smallest_subnormal if self.stored is DType.FLOAT16 else 2.0**-120
        floor = self.of_typical * typical + self.absolute + float(smallest)
        return np.asarray(np.abs(expected) * (self.step + self.relative) + floor)


def is_exact(operator: Operator) -> bool:
    return operator.kind in _EXACT.split() or is_view(type(operator))


def rounding_of(
    operator: Operator, inputs: Sequence[TensorSpec], results: Sequence[TensorSpec], stored: DType, half_sums: bool
) -> Rounding:
    """`half_sums` is for shaders that may compute in float16, and not only store it."""
    if is_exact(operator):
        return Rounding(stored, 0, 0, 0, _HALF_UNIT if half_sums else 0)
    growth = math.sqrt(_summands(operator, inputs, results))  # the errors of a long sum walk at random
    relative = _HALF_UNIT * (2 + 2 * growth) if half_sums else _SINGLE_UNIT * (32 + 16 * growth)
    backward = 2 * _HALF_UNIT if half_sums else _SINGLE_UNIT * (4 + growth)
    if operator.kind in _INTERPOLATING:  # the coordinates are rounded too, and the more the larger they are
        return Rounding(stored, relative, relative + 32 * _SINGLE_UNIT * max(inputs[0].shape, default=1), 0, backward)
    if not isinstance(operator, Elementwise):
        return Rounding(stored, relative, relative, 0, backward)
    absolute = _ANGLE_ERROR if operator.kind in _ANGLES else 4 * _HALF_UNIT if half_sums else _FUNCTION_ERROR
    return Rounding(stored, relative, 0, 0 if operator.kind in _CORRECTLY_ROUNDED else absolute, backward)


def _summands(operator: Operator, inputs: Sequence[TensorSpec], results: Sequence[TensorSpec]) -> float:
    if isinstance(operator, Elementwise) or not inputs:
        return 1
    if operator.kind in _SUMMANDS:
        return _SUMMANDS[operator.kind](operator, inputs)
    folded = inputs[0].numel / min((each.numel for each in results if each.numel), default=1)
    return (
        folded if operator.kind in _REDUCING else max(folded, *(size for each in inputs for size in (1, *each.shape)))
    )


def typical_size(array: Array, quantile: float = 0.5) -> float:
    """The median magnitude without the zeros. Unlike a mean, it is not carried off by a mask of -3.4e38."""
    stride = array.size // _SAMPLES | 1  # odd, or it would stay in one column of many tensors
    sizes = np.abs(np.asarray(array.flat[::stride], np.float64))
    sizes = np.sort(sizes[(sizes > 0) & (sizes < 1e30)])
    return float(sizes[int(quantile * len(sizes))]) if len(sizes) else 0


def relative_error(got: Array, expected: Array, typical: float) -> float:
    """The largest |got - expected| / (|expected| + typical). Infinite if only one of two elements is finite."""
    with np.errstate(all="ignore"):
        return max((_relative_error(a, b, typical or 1) for a, b in _in_parts(got, expected)), default=0)


def _relative_error(got: Array, expected: Array, typical: float) -> float:
    if (got == expected).all():
        return 0
    errors = np.abs(got - expected) / (np.abs(expected) + typical)
    if not math.isnan(worst := float(errors.max())):
        return worst
    errors = np.where((got == expected) | (np.isnan(got) & np.isnan(expected)), 0, errors)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def _in_parts(*arrays: Array) -> Iterable[tuple[Array, ...]]:
    """Side by side, as float64. Arithmetic on parts that fit a core's cache is several times as fast."""
    return np.nditer(
        arrays,
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[np.float64] * len(arrays),
        casting="unsafe",
        buffersize=_PART_ELEMENTS,
    )
