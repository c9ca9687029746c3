"""Element types and shapes."""

import math
import re
from collections.abc import Buffer
from enum import StrEnum
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkviz_runtime.errors import InputError, RejectedError
from vkviz_runtime.limits import MAX_ELEMENTS, MAX_RANK, check_limit

Array = NDArray[Any]
Shape = tuple[int, ...]


class DType(StrEnum):
    """In order of promotion. The values are the names that NumPy and ml_dtypes have for them."""

    BOOL = "bool"
    UINT2 = "uint2"
    INT2 = "int2"
    UINT4 = "uint4"
    INT4 = "int4"
    UINT8 = "uint8"
    INT8 = "int8"
    UINT16 = "uint16"
    INT16 = "int16"
    UINT32 = "uint32"
    INT32 = "int32"
    UINT64 = "uint64"
    INT64 = "int64"
    FLOAT4_E2M1FN = "float4_e2m1fn"
    FLOAT6_E2M3FN = "float6_e2m3fn"
    FLOAT6_E3M2FN = "float6_e3m2fn"
    FLOAT8_E8M0FNU = "float8_e8m0fnu"
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz"
    FLOAT8_E5M2 = "float8_e5m2"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @classmethod
    def of(cls, array: Array) -> "DType":
        try:
            return cls(array.dtype.name)
        except ValueError:
            raise InputError(f"arrays of {array.dtype.name} are not supported; use bools, integers or floats") from None

    @cached_property
    def is_float(self) -> bool:
        return "float" in self

    @cached_property
    def bits(self) -> int:
        return 8 if self is DType.BOOL else int(re.findall(r"\d+", self)[0])

    @cached_property
    def itemsize(self) -> int:
        """The bytes of one element by itself, as in an array."""
        return self.bytes_for(1)

    @cached_property
    def widened(self) -> "DType":
        """The type of its arrays on the host: the narrowest of NumPy's own that is safe to compute its values in."""
        if self.is_float:
            return DType.FLOAT32 if self.bits < 16 or self is DType.BFLOAT16 else self
        return self if self.bits >= 8 else DType.INT8 if self.startswith("int") else DType.UINT8

    @cached_property
    def is_host_only(self) -> bool:
        """Whether shaders, with their signed integers and floats of 32 bits, cannot compute in it."""
        return self in (DType.UINT32, DType.UINT64, DType.FLOAT64)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """With its very bits, as a file or the device has them."""
        if self.widened is not self:
            import_module("ml_dtypes")  # it tells NumPy of these names, and would add 25 ms to every start
        return np.dtype(self.value)

    @cached_property
    def finfo(self) -> Any:
        return (np if self.widened is self else import_module("ml_dtypes")).finfo(self.numpy)

    def bytes_for(self, count: int) -> int:
        return (count * self.bits + 7) // 8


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

    def zeros(self) -> Array:
        return np.zeros(self.shape, self.dtype.widened)

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


def value_range(dtype: DType) -> tuple[float, float]:
    if dtype.is_float:
        return -math.inf, math.inf
    count = 2 if dtype is DType.BOOL else 2**dtype.bits
    return (-count // 2, count // 2 - 1) if dtype.startswith("int") else (0, count - 1)


def check_spec(what: str, spec: TensorSpec) -> None:
    check_shape(what, spec.shape)


def check_shape(what: str, shape: Shape) -> None:
    check_limit(len(shape), MAX_RANK, "dims", what)
    if min(shape, default=0) < 0:
        raise RejectedError(f"{what} has a negative size: {list(shape)}")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:  # an empty tensor has strides too
        raise RejectedError(f"{what} has shape {list(shape)}; the limit is {MAX_ELEMENTS:,} elements")


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def holds_numbers(array: Array) -> bool:
    return array.dtype.kind in "biuf" or array.dtype.name in DType


def rounded(array: Array, dtype: DType) -> Array:
    """The values that a cast to `dtype` gives, as the host holds them. Floats round, and integers wrap."""
    if array.dtype == dtype.numpy and dtype.widened is dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(dtype.numpy, copy=False).astype(dtype.widened, copy=False)


def convert(array: Array, dtype: DType, name: str) -> Array:
    """`array` as the host holds `dtype`. Floats round; a whole number that would change is an error."""
    if array.dtype != dtype.widened.numpy and array.dtype.name in DType:  # NumPy takes long to spell a name
        array = array.astype(DType.of(array).widened, copy=False)
    converted = rounded(array, dtype)
    if converted is not array and not dtype.is_float and (changed := converted != array).any():
        raise InputError(f"{name} holds {array[changed].flat[0]}, which does not fit {dtype}")
    return converted


def to_bytes(array: Array) -> bytes:
    """In row-major order, little-endian. Within a byte the low bits come first, as in ONNX and in a shader."""
    if (bits := DType.of(array).bits) < 8:
        digits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
        return np.packbits(digits, bitorder="little").tobytes()
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def from_bytes(data: Buffer, dtype: DType, count: int) -> Array:
    """The inverse of `to_bytes`, flat. With whole bytes to an element it is a view."""
    if dtype.bits >= 8:
        return np.frombuffer(data, dtype.numpy.newbyteorder("<"), count)
    octets = np.frombuffer(data, np.uint8, dtype.bytes_for(count))
    if 8 % dtype.bits:
        digits = np.unpackbits(octets, count=count * dtype.bits, bitorder="little").reshape(count, dtype.bits)
        return np.packbits(digits, axis=1, bitorder="little").reshape(count).view(dtype.numpy)
    codes = [octets >> shift & 2**dtype.bits - 1 for shift in range(0, 8, dtype.bits)]
    return np.stack(codes, axis=1).reshape(-1)[:count].view(dtype.numpy)
