"""Concatenation."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operator, operator
from vkviz_runtime.ops.rounding import exact
from vkviz_runtime.ops.rules import promote, require, with_size, wrap_dim
from vkviz_runtime.tensor import Array, Layout, Shape, Storage, Tensor, TensorSpec

PARTS_AT_ONCE = 7  # with the result, the eight bindings of one kind that every desktop driver allows


@operator(
    "cat",
    ANY_TYPE,
    Case((2, 5, 3, 7), (2, 1, 3, 7), (2, 0, 3, 7), (2, 6, 3, 7), dim=1),
    Case(*[(5, 1 + part % 3) for part in range(9)], dim=-1),
    Case((3, 6), (0,), (2, 6), dim=0),
)
class Cat(Operator):
    """Join tensors along a dim."""

    dim: int = 0

    round_off = exact

    def infer(self, *parts: TensorSpec) -> TensorSpec:
        require(parts, "it has nothing to join")
        shapes = [part.shape for part in parts if _counts(part.shape)] or [(0,)]
        require(all(shapes), "scalars cannot be joined")
        dim = wrap_dim(self.dim, len(shapes[0]))
        for shape in shapes:
            fits = len(shape) == len(shapes[0]) and with_size(shape, dim, 0) == with_size(shapes[0], dim, 0)
            require(fits, f"the shapes {list(shapes[0])} and {list(shape)} differ in more than dim {self.dim}")
        return TensorSpec(with_size(shapes[0], dim, sum(shape[dim] for shape in shapes)), promote(*parts))

    def reference(self, *parts: Array) -> Array:
        return np.concatenate([part for part in parts if _counts(part.shape)] or parts, self.dim)

    def lower(self, to: Lowering, *parts: Tensor, out: Tensor) -> None:
        filled = [part for part in parts if part.numel]
        while len(filled) > PARTS_AT_ONCE:
            batches = (filled[start : start + PARTS_AT_ONCE] for start in range(0, len(filled), PARTS_AT_ONCE))
            filled = [self._joined(to, batch, out) for batch in batches]
        reads = {f"part{number}": part for number, part in enumerate(filled)}
        kernel = in_parts("concat", reads, out.axis(self.dim))
        kernel.writes, kernel.reads = {"out": out}, reads
        to.run(kernel)

    def _joined(self, to: Lowering, batch: Sequence[Tensor], out: Tensor) -> Tensor:
        shape = self.infer(*(part.spec for part in batch)).shape
        joined = to.scratch("joined", shape, out.stored, Layout(Storage.BUFFER, out.layout.packing))
        self.lower(to, *batch, out=joined)
        return joined


def in_parts(shader: str, parts: Mapping[str, Tensor], axis: int) -> Kernel:
    """A kernel, as yet without tensors, whose EACH_PART applies a macro to the name and the start of each part."""
    starts = accumulate((part.sizes[axis] for part in parts.values()), initial=0)
    parameters = {f"{name}_start": start for name, start in zip(parts, starts, strict=False)}
    defines = {"EACH_PART(DO)": " ".join(f"DO({name}, {name}_start)" for name in parts)}
    return Kernel(shader, {}, {}, None, {"AXIS": axis}, parameters, defines, flops=0)


def _counts(shape: Shape) -> bool:
    """PyTorch passes over a part of shape [0], whatever the others are."""
    return shape != (0,)
