"""Tensors as model files store them."""

import math
from collections.abc import Buffer, Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Weight
from vkviz_runtime.tensor import Array, DType, Shape, TensorSpec
from vkviz_runtime.tensor.types import check_spec, from_bytes


class Foreign(NamedTuple):
    """A type of PyTorch's that is no DType. So that its file opens, its parts lie along a further last dim."""

    name: str
    parts: int = 1
    part: DType = DType.UINT8  # a float for a complex number, and otherwise a byte
    is_known: bool = True

    def __str__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        if not self.is_known:
            raise InputError(f"it holds a tensor of {self.name}, whose size vkviz does not know")
        return self.parts * self.part.itemsize


FileType = DType | Foreign

_FOREIGN = [
    *(Foreign(f"complex{2 * part.bits}", 2, part) for part in (DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)),
    Foreign("bits16", 2),
    Foreign("qint32", 4),
]
_BY_NAME: dict[str, FileType] = {str(each): each for each in (*DType, *_FOREIGN)}


def numbered_type(names: Mapping[int, str], code: int) -> FileType:
    if (name := names.get(code)) is None:
        return Foreign(f"type number {code}", is_known=False)
    return _BY_NAME.get(name) or Foreign(name)


def is_complex(stored: FileType) -> bool:
    return isinstance(stored, Foreign) and stored.part.is_float


def part_type(stored: FileType) -> DType:
    """Of the numbers that a file has for it."""
    return stored.part if isinstance(stored, Foreign) else stored


def held_spec(stored: FileType, shape: Shape) -> TensorSpec:
    return TensorSpec((*shape, stored.parts) if isinstance(stored, Foreign) else shape, part_type(stored))


def stored_weight(
    source: Callable[[], Buffer],
    size: int | None,
    stored: FileType,
    shape: Shape,
    strides: Sequence[int] | None = None,
    offset: int = 0,
) -> Weight:
    """A tensor in the `size` bytes that `source` gives when it is read. Strides and offset count elements."""
    spec, dtype = held_spec(stored, shape), part_type(stored)
    check_spec("a weight", spec)
    steps = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))] if strides is None else strides
    if isinstance(stored, Foreign):
        steps, offset = [*(step * stored.parts for step in steps), 1], offset * stored.parts
    last = offset + sum((count - 1) * step for count, step in zip(spec.shape, steps, strict=True))
    if min((offset, *steps)) < 0 or (spec.numel and size is not None and dtype.bytes_for(last + 1) > size):
        raise ValueError(f"a weight of {spec} does not fit its bytes")

    def read() -> Array:
        if not spec.numel:
            return spec.zeros()
        flat, unit = from_bytes(source(), dtype, last + 1), dtype.itemsize
        byte_steps = [step * unit for step in steps]
        array: Array = np.ndarray(spec.shape, flat.dtype, flat.view(np.uint8).data, offset * unit, byte_steps)
        return array.astype(spec.dtype.widened, copy=False)

    return Weight(spec, read)
