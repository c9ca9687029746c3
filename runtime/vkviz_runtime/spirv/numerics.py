"""The scalar functions of SPIR-V that NumPy lacks."""

from typing import Any

import numpy as np

from vkviz_runtime.spirv.values import Scalar, cast, unsigned

_LEAST_NORMAL_HALF = 2.0**-14


def truncated(dtype: np.dtype[Any], x: Scalar) -> Scalar:
    """It saturates and takes NaN to 0, as GPUs do. NumPy's own conversion depends on the processor."""
    limits, wide = np.iinfo(dtype), cast(x, np.float64)
    inside = np.clip(wide, limits.min, np.nextafter(float(limits.max + 1), 0))
    return np.where(np.isnan(wide), 0, inside).astype(dtype)


def quantised_to_half(x: Scalar) -> Scalar:
    half = x.astype(np.float16)
    return np.where(np.abs(half) < _LEAST_NORMAL_HALF, np.copysign(np.float16(0), half), half)


def truncated_quotient(a: Scalar, b: Scalar) -> Scalar:
    if a.min() >= 0 and b.min() > 0:
        return a // b
    return (a - np.fmod(a, b)) // b


def modulo(a: Scalar, b: Scalar) -> Scalar:
    """NumPy divides an array by one number many times faster than it takes the remainder."""
    return a % b if b.ndim or not b else a - a // b * b


def fused(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """A product of narrower floats is exact in float64."""
    return cast(a, np.float64) * b + c


def smooth_step(low: Scalar, high: Scalar, x: Scalar) -> Scalar:
    share = np.clip((x - low) / (high - low), 0, 1)
    return share * share * (3 - 2 * share)


def shift_within(x: Scalar, by: Scalar) -> Scalar:
    """GPUs look only at the low bits of a shift."""
    return cast(by & (8 * x.itemsize - 1), x.dtype)


def field(x: Scalar, offset: Scalar, count: Scalar) -> Scalar:
    offset, count = cast(offset, x.dtype), cast(count, x.dtype)
    spare = 8 * x.itemsize - count
    return np.where(count == 0, 0, x << (spare - offset) >> spare)


def with_field(x: Scalar, bits: Scalar, offset: Scalar, count: Scalar) -> Scalar:
    offset, one = cast(offset, x.dtype), x.dtype.type(1)
    mask = ((one << cast(count, x.dtype)) - one) << offset
    return x & ~mask | bits << offset & mask


def reversed_bits(x: Scalar) -> Scalar:
    every, span = 2 ** (8 * x.itemsize) - 1, 4 * x.itemsize
    while span:
        lower = every // (2**span + 1)
        x = (x & lower) << span | x >> span & lower
        span //= 2
    return x


def highest_bit(x: Scalar) -> Scalar:
    """Its place, or -1 for 0."""
    bits = unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return np.bitwise_count(bits).astype(np.int8) - 1


def high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of the full product, from products of halves."""
    half = 4 * a.itemsize
    a_high, b_high = a >> half, b >> half
    a_low, b_low = a & (2**half - 1), b & (2**half - 1)
    middle = a_high * b_low + cast(unsigned(a_low * b_low) >> half, a.dtype)
    other = a_low * b_high + (middle & (2**half - 1))
    return a_high * b_high + (middle >> half) + (other >> half)
