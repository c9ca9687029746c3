"""PyTorch's element types. A tensor of one that the runtime lacks still has a spec, so that its file opens."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from vkviz.formats.stored import StoredType, stored_weight
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Weight
from vkviz_runtime.tensor import DType, Shape, TensorSpec

_COMPLEX_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_OPAQUE_SIZES = {"uint16": 2, "uint32": 4, "uint64": 8, "bits16": 2, "qint32": 4}  # those of more than a byte
_ONE_BYTE = ("float8", "qint8", "quint")


class ElementType(NamedTuple):
    """The elements of a foreign type lie along a further last dim: a complex one as two floats, any other as bytes."""

    name: str
    stored: StoredType
    parts: Shape = ()
    is_known: bool = True

    @classmethod
    def numbered(cls, names: Mapping[int, str], code: int) -> "ElementType":
        if (name := names.get(code)) is None:
            return cls(f"type number {code}", StoredType("uint8"), (1,), is_known=False)
        if name in _COMPLEX_PARTS:
            return cls(name, StoredType(_COMPLEX_PARTS[name]), (2,))
        if name in _OPAQUE_SIZES or name.startswith(_ONE_BYTE):
            return cls(name, StoredType("uint8"), (_OPAQUE_SIZES.get(name, 1),))
        return cls(name, StoredType(name))

    @property
    def is_foreign(self) -> bool:
        return bool(self.parts)

    @property
    def is_complex(self) -> bool:
        return self.name in _COMPLEX_PARTS

    @property
    def dtype(self) -> DType:
        return self.stored.dtype

    @property
    def itemsize(self) -> int:
        if not self.is_known:
            raise InputError(f"it holds a tensor of {self.name}, whose size vkviz does not know")
        return self.stored.itemsize * self._count

    @property
    def _count(self) -> int:
        return self.parts[0] if self.parts else 1

    def spec(self, shape: Shape) -> TensorSpec:
        return TensorSpec((*shape, *self.parts), self.dtype)

    def weight(
        self, source: Callable[[], memoryview], size: int | None, shape: Shape, strides: Sequence[int], offset: int = 0
    ) -> Weight:
        steps = [stride * self._count for stride in strides] + [1 for _ in self.parts]
        return stored_weight(source, size, self.stored, self.spec(shape).shape, steps, offset * self._count)
