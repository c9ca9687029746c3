"""Tensors as model files store them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Weight
from vkviz_runtime.tensor import Array, DType, Shape, TensorSpec
from vkviz_runtime.tensor.types import check_size

BFLOAT16 = "bfloat16"  # widened to float32 on reading: neither NumPy nor Vulkan 1.1 has it


class StoredType(NamedTuple):
    name: str

    @property
    def dtype(self) -> DType:
        return DType.FLOAT32 if self.name == BFLOAT16 else DType(self.name)

    @property
    def itemsize(self) -> int:
        return 2 if self.name == BFLOAT16 else self.dtype.itemsize


def stored_type(names: dict[int, str], code: int) -> StoredType:
    if code not in names:
        raise InputError(f"it holds a tensor of an unsupported element type (number {code})")
    return StoredType(names[code])


def from_bfloat16(bits: Array) -> Array:
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


def stored_weight(
    source: Callable[[], memoryview],
    size: int | None,
    stored: StoredType,
    shape: Shape,
    strides: Sequence[int] | None = None,
    offset: int = 0,
) -> Weight:
    """A tensor in the `size` bytes that `source` gives when it is read. Strides and offset count elements."""
    spec = TensorSpec(shape, stored.dtype)
    check_size("a weight", spec)
    steps = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))] if strides is None else strides
    span = sum((count - 1) * step for count, step in zip(shape, steps, strict=True)) + offset + 1 if spec.numel else 0
    if min((offset, *steps)) < 0 or (size is not None and span * stored.itemsize > size):
        raise ValueError(f"a weight of {spec} does not fit its bytes")

    def read() -> Array:
        if not spec.numel:
            return np.empty(shape, spec.dtype)
        unit, is_bfloat = stored.itemsize, stored.name == BFLOAT16
        element = np.dtype(np.uint16 if is_bfloat else spec.dtype).newbyteorder("<")
        array: Array = np.ndarray(shape, element, source(), offset * unit, [step * unit for step in steps])
        return from_bfloat16(array) if is_bfloat else array

    return Weight(spec, read)
