"""Element types and shapes."""

import math
from collections.abc import Buffer
from enum import StrEnum
from functools import cached_property
from importlib import import_module
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkviz_runtime.errors import BeyondLimitError, InputError, RejectedError
from vkviz_runtime.limits import MAX_ELEMENTS, MAX_RANK, check_limit

Array = NDArray[Any]
Shape = tuple[int, ...]


class DType(StrEnum):
    """In order of promotion. The values are the names that NumPy and ml_dtypes have for them."""

    BOOL = "bool"
    UINT4 = "uint4"
    INT4 = "int4"
    UINT8 = "uint8"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @classmethod
    def of(cls, array: Array) -> "DType":
        try:
            return cls(array.dtype.name)
        except ValueError:
            usable = ", ".join(COMPUTED_TYPES)
            raise InputError(f"arrays of {array.dtype.name} are not supported; use one of {usable}") from None

    @cached_property
    def is_float(self) -> bool:
        return "float" in self

    @cached_property
    def bits(self) -> int:
        return 8 if self is DType.BOOL else int(self.lstrip(ascii_lowercase))

    @cached_property
    def itemsize(self) -> int:
        """The bytes of one element by itself, as in an array."""
        return self.bytes_for(1)

    @cached_property
    def widened(self) -> "DType":
        """The narrowest type that vkviz computes in and that holds each of its values."""
        return {DType.UINT4: DType.UINT8, DType.INT4: DType.INT8, DType.BFLOAT16: DType.FLOAT32}.get(self, self)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.widened is not self:
            import_module("ml_dtypes")  # it tells NumPy of these names, and would add 25 ms to every start
        return np.dtype(self.value)

    def bytes_for(self, count: int) -> int:
        return ceil_div(count * self.bits, 8)


COMPUTED_TYPES = tuple(dtype for dtype in DType if dtype.widened is dtype)


class TensorSpec(NamedTuple):
    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> "TensorSpec":
        return cls(array.shape, DType.of(array))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.bytes_for(math.prod(self.shape))

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


def value_range(dtype: DType) -> tuple[float, float]:
    if dtype.is_float:
        return -math.inf, math.inf
    count = 2 if dtype is DType.BOOL else 2**dtype.bits
    return (-count // 2, count // 2 - 1) if dtype.startswith("int") else (0, count - 1)


def check_type(what: str, dtype: DType | None) -> None:
    if dtype and dtype.widened is not dtype:
        raise BeyondLimitError(f"{what} is {dtype}, in which vkviz does not compute; {dtype.widened} holds its values")


def check_spec(what: str, spec: TensorSpec) -> None:
    check_type(what, spec.dtype)
    check_shape(what, spec.shape)


def check_shape(what: str, shape: Shape) -> None:
    check_limit(len(shape), MAX_RANK, "dims", what)
    if min(shape, default=0) < 0:
        raise RejectedError(f"{what} has a negative size: {list(shape)}")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:  # an empty tensor has strides too
        raise RejectedError(f"{what} has shape {list(shape)}; the limit is {MAX_ELEMENTS:,} elements")


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def convert(array: Array, dtype: DType, name: str) -> Array:
    """`array` as `dtype`. Floats round; a whole number that would change is an error."""
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype.numpy)
    if not dtype.is_float and (changed := converted != array).any():
        raise InputError(f"{name} holds {array[changed].flat[0]}, which does not fit {dtype}")
    return converted


def to_bytes(array: Array) -> bytes:
    """In row-major order, little-endian. Of two nibbles the first is the low one, as in ONNX and in a shader."""
    if DType.of(array).bits == 4:
        nibbles = np.pad(array.reshape(-1).view(np.uint8) & 15, (0, array.size % 2))
        return bytes(nibbles[::2] | nibbles[1::2] << 4)
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def from_bytes(data: Buffer, dtype: DType, count: int) -> Array:
    """The inverse of `to_bytes`, flat. With whole bytes to an element it is a view."""
    if dtype.bits == 4:
        octets = np.frombuffer(data, np.uint8, dtype.bytes_for(count))
        return np.stack([octets & 15, octets >> 4], axis=1).reshape(-1)[:count].view(dtype.numpy)
    return np.frombuffer(data, dtype.numpy.newbyteorder("<"), count)
