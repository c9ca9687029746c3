"""Element types and shapes."""

import math
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkviz_runtime.errors import InputError, RejectedError
from vkviz_runtime.limits import MAX_ELEMENTS, MAX_RANK, check_limit

Array = NDArray[Any]
Shape = tuple[int, ...]


class DType(StrEnum):
    """In order of promotion. The values are NumPy's names."""

    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @classmethod
    def of(cls, array: Array) -> "DType":
        try:
            return cls(array.dtype.name)
        except ValueError:
            raise InputError(f"arrays of {array.dtype.name} are not supported; use one of {', '.join(cls)}") from None

    @cached_property
    def is_float(self) -> bool:
        return self.startswith("float")

    @cached_property
    def itemsize(self) -> int:
        return np.dtype(self).itemsize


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
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


def value_range(dtype: DType) -> tuple[float, float]:
    if dtype.is_float:
        return -math.inf, math.inf
    return (0, 1) if dtype is DType.BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def check_size(what: str, spec: TensorSpec) -> None:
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
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype)
    if not dtype.is_float and (changed := converted != array).any():
        raise InputError(f"{name} holds {array[changed].flat[0]}, which does not fit {dtype}")
    return converted
