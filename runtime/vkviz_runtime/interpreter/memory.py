"""Bytes that invocations share: a buffer's range, an image, or a variable of which each group has its own."""

from typing import Any

import numpy as np

from vkviz_runtime.spirv.values import SOUND, Lanes, Marks, Scalar, Value, cast, marks_of, plain, tainted
from vkviz_runtime.tensor import Array

NEVER_SET = np.int32(-1)  # a mark that only memory and variables hold: a load asks the observer for another


class Memory:
    def __init__(self, content: Array, name: str = "", resource: str = "", start: int = 0) -> None:
        """`content` has a row of bytes for each group if it is shared memory, and otherwise one."""
        self.bytes = content
        self.size: int = content.shape[1]
        self.name = name  # in the shader
        self.resource, self.start = resource, start  # and where in it these bytes begin
        self.storage_class = ""
        self.marks: Array | None = None  # for each `grain` bytes, if any can be tainted; one row while all are alike
        self.grain = 1
        self._views: dict[np.dtype[Any], Array] = {}

    @property
    def is_shared(self) -> bool:
        return self.storage_class == "Workgroup"

    @property
    def is_common(self) -> bool:
        """Whether it is part of a resource, which all groups reach."""
        return bool(self.resource)

    def track(self, grain: int, mark: Marks) -> None:
        """From now on it keeps the taint of what is stored. `grain` is the size of its smallest scalar."""
        self.grain, self.marks = grain, np.full((1, self.size // grain), mark, np.int32)

    def view(self, dtype: np.dtype[Any]) -> Array:
        if dtype not in self._views:
            self._views[dtype] = self.bytes[:, : self.size - self.size % dtype.itemsize].view(dtype)
        return self._views[dtype]

    def load(self, offset: Scalar, leaves: list[tuple[int, np.dtype[Any]]]) -> list[Value]:
        """Every offset must be inside."""
        scalars, indices = [], _Indices(offset)
        for distance, dtype in leaves:
            scalar = gathered(self.view(dtype), indices.of(distance, dtype.itemsize))
            if self.marks is not None:
                scalar = tainted(scalar, gathered(self.marks, indices.of(distance, self.grain)))
            scalars.append(scalar)
        return scalars

    def store(
        self, offset: Scalar, leaves: list[tuple[int, np.dtype[Any]]], scalars: list[Value], lanes: Lanes
    ) -> None:
        """Of several invocations that store to one place, the last wins."""
        indices = _Indices(offset)
        for (distance, dtype), scalar in zip(leaves, scalars, strict=True):
            self._scatter(self.view(dtype), indices.of(distance, dtype.itemsize), cast(plain(scalar), dtype), lanes)
            self.mark(offset, (distance, dtype), marks_of(scalar), lanes)

    def mark(self, offset: Scalar, leaf: tuple[int, np.dtype[Any]], marks: Marks | None, lanes: Lanes) -> None:
        """Note the taint of a scalar that was stored."""
        if self.marks is None and marks is not None:
            self.track(self.grain, SOUND)
        if self.marks is None:
            return
        marks, (distance, dtype) = SOUND if marks is None else marks, leaf
        if len(self.marks) < len(self.bytes) and any(map(_differs_by_group, (offset, marks, lanes))):
            self.marks = self.marks.repeat(len(self.bytes), axis=0)
        for unit in range(distance, distance + dtype.itemsize, self.grain):
            self._scatter(self.marks, (offset + unit) // self.grain, marks, lanes)

    @staticmethod
    def _scatter(cells: Array, index: Scalar, scalar: Scalar, lanes: Lanes) -> None:
        rows, length = cells.shape
        if rows > 1 and not (_differs_by_group(index) or _differs_by_group(lanes)):
            width = np.broadcast_shapes(index.shape, scalar.shape, lanes.shape, (1, 1))[1]
            chosen = np.flatnonzero(np.broadcast_to(lanes, (1, width)))
            places = np.broadcast_to(index, (1, width))[0, chosen]
            cells[:, places] = np.broadcast_to(scalar, (rows, width))[:, chosen]
            return
        if rows > 1:
            index = index + np.arange(0, rows * length, length).reshape(-1, 1)
        index, scalar, spread = np.broadcast_arrays(index, scalar, lanes)
        if lanes.all():
            cells.reshape(-1)[index] = scalar
        else:
            cells.reshape(-1)[index[spread]] = scalar[spread]


class _Indices:
    """Offsets in bytes as indices of scalars. Those of one vector share the division."""

    def __init__(self, offset: Scalar) -> None:
        self._firsts = {1: offset}

    def of(self, distance: int, size: int) -> Scalar:
        if distance % size:
            return (self._firsts[1] + distance) // size
        if size not in self._firsts:
            self._firsts[size] = self._firsts[1] >> size.bit_length() - 1
        return self._firsts[size] + distance // size if distance else self._firsts[size]


def _differs_by_group(scalar: Scalar) -> bool:
    return bool(scalar.ndim and len(scalar) > 1)


def gathered(cells: Array, index: Scalar) -> Scalar:
    """From the one row of `cells`, or for each group from its own."""
    rows, length = cells.shape
    if rows == 1:
        return cells[0].take(index, mode="wrap") if index.ndim else cells[0, index]
    if _differs_by_group(index):
        return cells.take(index + np.arange(0, rows * length, length).reshape(-1, 1), mode="wrap")
    return cells.take(index.reshape(-1), axis=1, mode="wrap")
