"""Constant tensors, which stay in their files until they are needed."""

import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph.types import Array, TensorSpec


@dataclass(frozen=True, eq=False)
class Weight:
    spec: TensorSpec
    read: Callable[[], Array]

    @classmethod
    def of(cls, array: Array) -> "Weight":
        return cls(TensorSpec.of(array), lambda: array)

    @classmethod
    def zeros(cls, spec: TensorSpec) -> "Weight":
        return cls(spec, lambda: np.zeros(spec.shape, spec.dtype))


class MappedFile:
    """A file's bytes, paged in on demand."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        weakref.finalize(self, self._file.close)
        self._opened_as = self._stamp()
        if self._opened_as[0] == 0:
            raise InputError(f"{path} is empty")
        self._bytes = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))

    @property
    def bytes(self) -> memoryview:
        # A new export over the same file would mix two models, or end the process with a bus error.
        if self._stamp() != self._opened_as:
            raise InputError(f"{self.path} changed after it was opened; open it again")
        return self._bytes

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns
