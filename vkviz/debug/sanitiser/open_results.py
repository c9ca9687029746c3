"""Where the specification leaves a result open, and where it lets drivers differ by more than rounding."""

import numpy as np

from vkviz_runtime.spirv.undefined import OPEN_CASES, OpenCase
from vkviz_runtime.spirv.values import Lanes, Scalar, cast

_LARGE_ANGLE = 2**15  # Vulkan promises digits only from -π to π, and by here a fast reduction has lost most


def _field_is_outside(base: Scalar, *rest: Scalar) -> Lanes:
    offset, count = (cast(each, np.int64) for each in rest[-2:])
    return (offset < 0) | (count < 0) | (offset + count > 8 * base.itemsize)


def does_not_fit(x: Scalar, integer: np.dtype[np.integer]) -> Lanes:
    limits, whole = np.iinfo(integer), np.trunc(cast(x, np.float64))
    return ~((whole >= limits.min) & (whole < float(limits.max + 1)))


def _overflows_exp(x: Scalar) -> Lanes:
    """A driver may build tanh from exp(2x), and in float16 the specification's own exp(x) overflows early enough."""
    return np.abs(x) > (11 if x.itemsize == 2 else 44)


_CROSSED = OpenCase("a clamp whose lower bound is above its upper", lambda _, low, high: low > high)
_FIELD = OpenCase("a bit field that lies outside its integer", _field_is_outside)
_NEGATIVE_LOG = OpenCase("the logarithm of a negative number", lambda x: x < 0)
_LOG_OF_0 = OpenCase("the logarithm of 0", lambda x: x == 0)
_NEGATIVE_ROOT = OpenCase("the root of a negative number", lambda x: x < 0)
_MODULO_0 = OpenCase("a remainder of a division by 0", lambda _, y: y == 0)

UNDEFINED: dict[str, list[OpenCase]] = OPEN_CASES | {
    "Pow": [
        OpenCase("a power of a negative base", lambda x, _: x < 0),
        OpenCase("a power of 0 whose exponent is not positive", lambda x, y: (x == 0) & (y <= 0)),
    ],
    "Log": [_NEGATIVE_LOG, _LOG_OF_0],
    "Log2": [_NEGATIVE_LOG, _LOG_OF_0],
    "Sqrt": [_NEGATIVE_ROOT],
    "InverseSqrt": [_NEGATIVE_ROOT, OpenCase("the inverse root of 0", lambda x: x == 0)],
    "Asin": [OpenCase("an arc sine beyond ±1", lambda x: np.abs(x) > 1)],
    "Acos": [OpenCase("an arc cosine beyond ±1", lambda x: np.abs(x) > 1)],
    "Acosh": [OpenCase("an acosh below 1", lambda x: x < 1)],
    "Atanh": [OpenCase("an atanh at or beyond ±1", lambda x: np.abs(x) >= 1)],
    "Atan2": [OpenCase("the angle of the point (0, 0)", lambda y, x: (y == 0) & (x == 0))],
    "SmoothStep": [OpenCase("a smoothstep whose edges are not in rising order", lambda low, high, _: low >= high)],
    "Ldexp": [OpenCase("an ldexp beyond the largest exponent", lambda x, power: power > np.finfo(x.dtype).maxexp)],
    **{name: [_CROSSED] for name in ("FClamp", "NClamp", "SClamp", "UClamp")},
    **{name: [_FIELD] for name in ("OpBitFieldInsert", "OpBitFieldSExtract", "OpBitFieldUExtract")},
    **{name: [_MODULO_0] for name in ("OpFMod", "OpFRem")},
}

_OF_NAN = OpenCase("a minimum or maximum of a NaN, which may give either operand", lambda x, y: (x != x) | (y != y))
_ANGLE = OpenCase("a large angle, of whose result few digits may be right", lambda x: np.abs(x) > _LARGE_ANGLE)

DRIVER_DEPENDENT: dict[str, list[OpenCase]] = {
    "Tanh": [OpenCase("the tanh of a large argument, which is NaN where it is made of exponentials", _overflows_exp)],
    "Round": [OpenCase("a round() of a half, which may go either way", lambda x: x - np.floor(x) == 0.5)],
    **{name: [_OF_NAN] for name in ("FMin", "FMax")},
    **{name: [_ANGLE] for name in ("Sin", "Cos", "Tan")},
}

ADVICE = {
    "Pow": "multiply, or take the power of abs(x).",
    "Tanh": "clamp its argument, to ±10 for one.",
    "Round": "roundEven(), or floor(x + 0.5).",
    "OpSMod": "add the divisor first, or use unsigned integers.",
    "OpSRem": "add the divisor first, or use unsigned integers.",
    **dict.fromkeys(("Sin", "Cos", "Tan"), "bring the angle near zero first."),
}
