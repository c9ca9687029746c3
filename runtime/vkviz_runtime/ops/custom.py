"""A node that only its own shader gives a meaning."""

from collections.abc import Sequence

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import FLOATS, Operator, operator
from vkviz_runtime.ops.rounding import ARITHMETIC, Rounding
from vkviz_runtime.ops.rules import require
from vkviz_runtime.tensor import Array, DType, Tensor, TensorSpec


@operator("custom", FLOATS)
class Custom(Operator):
    """Your shader. A result has the shape and type of the first input, unless `shapes` and `types` give its own."""

    shapes: tuple[tuple[int, ...], ...] = ()  # -1 is the first input's size along that dim
    types: tuple[DType, ...] = ()

    has_reference = False

    def infer(self, *inputs: TensorSpec) -> list[TensorSpec]:
        require(inputs or self.shapes, "with no input, it needs `shapes`")
        first = inputs[0] if inputs else TensorSpec((), DType.FLOAT32)
        count = max(len(self.shapes), len(self.types), 1)
        shapes, dtypes = self.shapes or (first.shape,) * count, self.types or (first.dtype,) * count
        require(len(shapes) == len(dtypes), f"it has {len(shapes)} shapes and {len(dtypes)} types")
        for shape in shapes:
            require(-1 not in shape[first.rank :], f"its first input has no size for each -1 in {list(shape)}")
        return [
            TensorSpec(tuple(first.shape[dim] if size == -1 else size for dim, size in enumerate(shape)), dtype)
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]

    def reference(self, *inputs: Array) -> list[Array]:
        raise RejectedError("only its shader knows what it computes; choose a Vulkan device")

    def round_off(self, *inputs: TensorSpec) -> Rounding:
        return ARITHMETIC  # it has no reference, so this only says that it computes

    def needs_64_bits(self, operands: Sequence[TensorSpec], results: Sequence[TensorSpec]) -> bool:
        return False  # the host cannot stand in for it

    def lower(self, to: Lowering, *inputs: Tensor, out: list[Tensor]) -> None:
        raise RejectedError("it has no shader yet")
