"""Constant tensors, which stay in their files until they are needed."""

import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array, TensorSpec


@dataclass(frozen=True, eq=False)
class Weight:
    spec: TensorSpec
    read: Callable[[], Array]

    @classmethod
    def of(cls, array: Array) -> "Weight":
        spec = TensorSpec.of(array)
        return cls(spec, lambda: array.astype(spec.dtype.widened, copy=False))

    @classmethod
    def zeros(cls, spec: TensorSpec) -> "Weight":
        return cls(spec, spec.zeros)


class LazyArrays(Mapping[str, Array]):
    """Each is read when it is asked for, and not kept, so together they may be larger than memory."""

    def __init__(self, readers: Mapping[str, Callable[[], Array]]) -> None:
        self._readers = readers

    def __getitem__(self, name: str) -> Array:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


class HeldFile:
    """A file that is kept open, so that it can be read after another has taken its name. Opening raises OSError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.Lock()  # for the stream's position: weights are read from several threads
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise InputError(f"{path.name} is not a plain file")
        self.stream = path.open("rb")
        weakref.finalize(self, self.stream.close)
        self._opened_as = self._stamp()
        self.size = self._opened_as[0]
        if self.size == 0:
            raise InputError(f"{path.name} is empty")

    def check_unchanged(self) -> None:
        # A new export over the same file would mix two models, or end the process with a bus error.
        if self._stamp() != self._opened_as:
            raise InputError(f"{self.path} changed after it was opened; open it again")

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self.stream.fileno())
        return status.st_size, status.st_mtime_ns


class MappedFile(HeldFile):
    """A file's bytes, paged in on demand."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._bytes = memoryview(mmap.mmap(self.stream.fileno(), 0, access=mmap.ACCESS_READ))

    @property
    def bytes(self) -> memoryview:
        self.check_unchanged()
        return self._bytes
