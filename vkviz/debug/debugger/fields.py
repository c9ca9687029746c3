"""A variable as arrays of numbers: a struct has a *field* for each member, and any other type is one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.spirv.module import Module
from vkviz_runtime.spirv.types import SpirvType
from vkviz_runtime.spirv.values import Scalar, Tainted, Value
from vkviz_runtime.tensor import Array

Masked = np.ma.MaskedArray[Any, np.dtype[Any]]  # what was never set is masked
Path = tuple[int | None, ...]  # a struct's member, or None for all elements

_GLSL = {"float32": ("float", ""), "float64": ("double", "d"), "int32": ("int", "i"), "uint32": ("uint", "u")}
_GLSL["bool"] = "bool", "b"


class Field(NamedTuple):
    suffix: str  # after the variable's name, such as `.row` or `[].at`
    path: Path
    offsets: Array  # of its numbers in memory, in its own shape
    dtype: np.dtype[Any]
    spelling: str  # of its type, in GLSL

    def unset(self, count: int) -> Masked:
        return np.ma.MaskedArray(np.zeros((count, *self.offsets.shape), self.dtype), True)

    def copy(self, value: Value, lanes: Array, target: Masked) -> None:
        """From what some invocations hold, to their rows of the target."""
        numbers = np.ma.getdata(target).reshape(len(target), -1)
        is_unset = np.ma.getmaskarray(target).reshape(len(target), -1)
        for column, scalar in enumerate(_scalars(value, self.path)):
            plain, marks = (scalar.value, scalar.marks) if type(scalar) is Tainted else (scalar, np.False_)
            numbers[lanes, column], is_unset[lanes, column] = (_of_lanes(each, lanes) for each in (plain, marks))

    def read(self, content: Array, is_unset: Array) -> Masked:
        """From bytes, with a flag for each."""
        is_beyond = self.offsets + self.dtype.itemsize > len(content)
        places = np.add.outer(self.offsets, np.arange(self.dtype.itemsize))
        numbers = content.take(places, mode="clip").view(self.dtype)[..., 0]
        return np.ma.MaskedArray(numbers, is_beyond | is_unset.take(self.offsets, mode="clip"))


def fields_of(module: Module, declared: SpirvType) -> Iterator[Field]:
    """Images, pointers and arrays of unknown length have none."""
    if declared.dtype is not None:
        yield Field("", (), np.zeros((), np.int64), declared.dtype, _spelled(declared.dtype)[0])
    elif declared.element and declared.count:
        starts = np.arange(declared.count) * declared.stride
        for each in fields_of(module, declared.element):
            offsets, spelling = np.add.outer(starts, each.offsets), _repeated(declared, each)
            yield Field(each.suffix and f"[]{each.suffix}", (None, *each.path), offsets, each.dtype, spelling)
    for number, (start, member) in enumerate(zip(declared.offsets, declared.members, strict=True)):
        name = module.names.get((declared.declaration["result"], number)) or f"_m{number}"
        for each in fields_of(module, member):
            offsets = np.asarray(each.offsets + start)
            yield each._replace(suffix=f".{name}{each.suffix}", path=(number, *each.path), offsets=offsets)


def _spelled(dtype: np.dtype[Any]) -> tuple[str, str]:
    """A scalar's name, and the prefix of its vectors."""
    return _GLSL.get(dtype.name, (f"{dtype.name}_t", f"{dtype.name[0]}{8 * dtype.itemsize}"))


def _repeated(declared: SpirvType, element: Field) -> str:
    prefix = _spelled(element.dtype)[1]
    if declared.op == "OpTypeVector":
        return f"{prefix}vec{declared.count}"
    if declared.op == "OpTypeMatrix":
        return f"{prefix}mat{declared.count}x{element.offsets.size}"
    name, bracket, inner = element.spelling.partition("[")
    return f"{name}[{declared.count}]{bracket}{inner}"


def _scalars(value: Value, path: Path) -> Iterator[Value]:
    if not path:
        yield value
        return
    for part in value if path[0] is None else [value[path[0]]]:
        yield from _scalars(part, path[1:])


def _of_lanes(scalar: Scalar, lanes: Array) -> Scalar:
    return scalar.reshape(-1)[lanes if scalar.size > 1 else 0]
