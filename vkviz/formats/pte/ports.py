"""A method's inputs and outputs as the stock runner's raw files hold them: bare elements, with no shape or type."""

import math
from typing import NamedTuple

import numpy as np

from vkviz.formats.pte import schema
from vkviz.formats.pte.container import scalar_type
from vkviz.formats.stored import held_spec, part_type
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array, Shape

_NUMBER_TYPES = {schema.Integer: "<i8", schema.Real: "<f8", schema.Boolean: "?"}


class RawPort(NamedTuple):
    name: str | None  # the graph's value, if it has one
    stated: object  # the content of the method's value
    holds_codes: bool = False  # int8, carried as floats

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.stated, schema.Tensor)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        if not isinstance(self.stated, schema.Tensor):
            return np.dtype(_NUMBER_TYPES.get(type(self.stated), "?"))
        stored = part_type(scalar_type(self.stated.scalar_type))
        if stored.widened is not stored:
            raise InputError(f"{self.name} is {stored}, which vkviz cannot pass to a runner or judge")
        return stored.numpy.newbyteorder("<")

    def blank(self) -> Array:
        """For an input that the graph has no value for."""
        return np.zeros(self._bound if self.is_tensor else 0, self.dtype)

    def typed(self, array: Array) -> Array:
        with np.errstate(over="ignore"):
            return array.astype(self.dtype)

    def to_bytes(self, array: Array) -> bytes:
        return self.typed(array).transpose(self._order(array.ndim)).tobytes()

    def from_bytes(self, data: bytes, expected: Shape | None) -> Array:
        """Only the length tells the shape: the expected one, or else the upper bound, or else none."""
        flat = np.frombuffer(data, self.dtype, len(data) // self.dtype.itemsize)
        flat = flat.view(np.uint8) != 0 if flat.dtype == bool else flat
        flat = flat.astype(np.int8) if self.holds_codes else flat
        for shape in (expected, self._bound):
            if shape is not None and math.prod(shape) == flat.size:
                order = self._order(len(shape))
                return flat.reshape([shape[dim] for dim in order]).transpose(np.argsort(order).tolist())
        return flat

    @property
    def _bound(self) -> Shape:
        assert isinstance(self.stated, schema.Tensor)
        return held_spec(scalar_type(self.stated.scalar_type), self.stated.sizes).shape

    def _order(self, rank: int) -> tuple[int, ...]:
        stated = self.stated.dim_order if isinstance(self.stated, schema.Tensor) else ()
        return stated if len(stated) == rank else tuple(range(rank))
