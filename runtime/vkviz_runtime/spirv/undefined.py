"""Where the specification leaves the result of an integer operation open."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vkviz_runtime.spirv.values import Lanes, Scalar, unsigned


class OpenCase(NamedTuple):
    reason: str
    holds: Callable[..., Lanes]  # of the operands, signed as the operation reads them


def _overflows(a: Scalar, b: Scalar) -> Lanes:
    return (b == -1) & (a == np.iinfo(a.dtype).min)


_BY_ZERO = OpenCase("a division by 0", lambda _, b: b == 0)
_NEGATIVE = OpenCase("a remainder with a negative operand", lambda a, b: (a < 0) | (b < 0))  # this is Vulkan's rule
_TOO_FAR = OpenCase("a shift by the whole width or more", lambda x, by: unsigned(by) >= 8 * x.itemsize)

OPEN_CASES = {
    "OpUDiv": [_BY_ZERO],
    "OpUMod": [_BY_ZERO],
    "OpSDiv": [_BY_ZERO, OpenCase("a division of the lowest integer by -1", _overflows)],
    "OpSRem": [_BY_ZERO, _NEGATIVE],
    "OpSMod": [_BY_ZERO, _NEGATIVE],
    "OpShiftRightLogical": [_TOO_FAR],
    "OpShiftRightArithmetic": [_TOO_FAR],
    "OpShiftLeftLogical": [_TOO_FAR],
}
