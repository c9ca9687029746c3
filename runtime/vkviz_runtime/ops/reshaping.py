"""Operators that keep the elements in row-major order and change only the shape."""

import math
from abc import abstractmethod

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operator, operator
from vkviz_runtime.ops.rounding import exact
from vkviz_runtime.ops.rules import require, wrap_dim, wrap_dims
from vkviz_runtime.ops.starters import Starter, in_same_order
from vkviz_runtime.tensor import LANES, Array, Packing, Shape, Tensor, TensorSpec
from vkviz_runtime.tensor.tensor import axis_mask


class Reshaping(Operator):
    is_view = True
    round_off = exact

    @abstractmethod
    def reshaped(self, shape: Shape) -> Shape: ...

    def infer(self, x: TensorSpec) -> TensorSpec:
        return x._replace(shape=self.reshaped(x.shape))

    def reference(self, x: Array) -> Array:
        return x.reshape(self.reshaped(x.shape))

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        reshape(to, x, out)

    def starter(self, x: Tensor, *, out: Tensor) -> Starter:
        return in_same_order(out)


def reshape(to: Lowering, x: Tensor, out: Tensor) -> None:
    if x.stored == out.stored and _lie_alike(x, out):
        to.alias(out, x)
    elif x.sizes == out.sizes:
        to.copy(x._replace(shape=out.shape), out)
    elif x.is_row_major:
        to.copy(x.viewed(out.shape), out)
    elif out.is_row_major:
        to.copy(x, out.viewed(x.shape))
    else:
        widths = x.sizes[0], out.sizes[0]
        keeps_rows = widths[0] == widths[1] or widths[0] % LANES == widths[1] % LANES == 0
        constants = {"SOURCE_AXES": axis_mask(range(x.rank)), "WHOLE_QUADS": out.vector_axis == 0 and keeps_rows}
        to.run(Kernel("reshape", {"out": out}, {"x": x}, constants=constants, flops=0, layout_change="reshape"))


def _lie_alike(x: Tensor, out: Tensor) -> bool:
    if x.layout != out.layout or not x.layout.is_texture:
        return x.is_row_major and out.is_row_major
    # Unless channels are packed, batches and channels share the depth in any proportion.
    return x.sizes == out.sizes if x.layout.packing is Packing.CHANNELS else x.sizes[:2] == out.sizes[:2]


def _filled_in(wanted: Shape, total: int) -> Shape:
    """With its -1, if it has one, replaced by the size that gives `total` elements."""
    known = math.prod(size for size in wanted if size != -1)
    shape = tuple(total // known if size == -1 and known else size for size in wanted)
    fits = wanted.count(-1) <= 1 and min(shape, default=0) >= 0 and math.prod(shape) == total
    require(fits, f"{total:,} elements cannot take the shape {list(wanted)}")
    return shape


@operator(
    "reshape",
    ANY_TYPE,
    Case((2, 5, 3, 7), shape=(7, -1, 5)),
    Case((6, 8), shape=(3, 4, 4)),
    Case((3, 2, 7), shape=(6, 7)),
)
class Reshape(Reshaping):
    """To a shape in which one -1 stands for the rest, and with `zero_copies` a 0 for the input's size."""

    shape: tuple[int, ...]
    zero_copies: bool = False

    def reshaped(self, shape: Shape) -> Shape:
        copied = shape if self.zero_copies else ()
        wanted = tuple(copied[dim] if size == 0 and dim < len(copied) else size for dim, size in enumerate(self.shape))
        return _filled_in(wanted, math.prod(shape))


@operator("flatten", ANY_TYPE, Case((2, 5, 3, 7), first=1, last=2))
class Flatten(Reshaping):
    """Merge the dims from `first` to `last`."""

    first: int = 0
    last: int = -1

    def reshaped(self, shape: Shape) -> Shape:
        first, last = wrap_dim(self.first, len(shape)), wrap_dim(self.last, len(shape))
        require(first <= last, f"dim {self.first} comes after dim {self.last}")
        return (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


@operator("to_matrix", ANY_TYPE, Case((2, 5, 3), dim=-1))
class ToMatrix(Reshaping):
    """Merge the dims before `dim` into rows, and the rest into columns."""

    dim: int = 1

    def reshaped(self, shape: Shape) -> Shape:
        require(abs(self.dim) <= len(shape), f"dim {self.dim} is out of range for a tensor of rank {len(shape)}")
        return math.prod(shape[: self.dim]), math.prod(shape[self.dim :])


@operator("unflatten", ANY_TYPE, Case((2, 6, 7), dim=1, sizes=(-1, 3)))
class Unflatten(Reshaping):
    """Divide one dim into several."""

    dim: int
    sizes: tuple[int, ...]

    def reshaped(self, shape: Shape) -> Shape:
        require(shape, "a scalar has no dim to divide")
        dim = wrap_dim(self.dim, len(shape))
        return shape[:dim] + _filled_in(self.sizes, shape[dim]) + shape[dim + 1 :]


@operator("squeeze", ANY_TYPE, Case((2, 1, 3, 1)), Case((1, 5, 7), dims=(0, 1)))
class Squeeze(Reshaping):
    """Drop those of `dims`, or of all dims, that have size 1."""

    dims: tuple[int, ...] | None = None

    def reshaped(self, shape: Shape) -> Shape:
        dims = range(len(shape)) if self.dims is None else wrap_dims(self.dims, len(shape))
        return tuple(size for dim, size in enumerate(shape) if size != 1 or dim not in dims)


@operator("unsqueeze", ANY_TYPE, Case((5, 7), dims=(0, -2)))
class Unsqueeze(Reshaping):
    """Add dims of size 1, at these places in the result."""

    dims: tuple[int, ...]

    def reshaped(self, shape: Shape) -> Shape:
        rank, sizes = len(shape) + len(self.dims), iter(shape)
        added = wrap_dims(self.dims, rank)
        return tuple(1 if dim in added else next(sizes) for dim in range(rank))
