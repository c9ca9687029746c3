"""Small recipes that move, pick or join elements."""

import math
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.factories import Arange
from vkviz_runtime.ops.functions import GreaterOrEqual, LessOrEqual, Where
from vkviz_runtime.ops.indexing import Combine, Index, IndexPut
from vkviz_runtime.ops.joining import Cat
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, NUMBERS, Case, Demand, Operator, indices, mask, operator
from vkviz_runtime.ops.reshaping import Flatten, Unsqueeze
from vkviz_runtime.ops.rounding import exact
from vkviz_runtime.ops.rules import broadcast, require, with_size, wrap_dim
from vkviz_runtime.ops.strided import Expand, Split
from vkviz_runtime.tensor import Array, DType, Tensor, TensorSpec


@operator("stack", ANY_TYPE, Case((5, 7), (5, 7), dim=-1))
class Stack(Composite):
    """Join tensors along a new dim."""

    dim: int = 0

    def compose(self, do: Steps, *parts: Shaped) -> Shaped:
        return do(Cat(self.dim), *(do(Unsqueeze((self.dim,)), part) for part in parts))


@operator("like", ANY_TYPE, Case((5, 1), (2, 5, 7), how="assign"), Case((5, 6), (3, 10), how="reshape"))
class Like(Composite):
    """x with the shape of another tensor: reshaped, expanded, or assigned to it, which also takes its type."""

    how: Literal["reshape", "expand", "assign"]
    through_bfloat16: bool = False  # as for `cast`

    def for_types(self, x: TensorSpec, other: TensorSpec) -> Self:
        return replace(self, through_bfloat16=True) if DType.BFLOAT16 in (x.dtype, other.dtype) else self

    def compose(self, do: Steps, x: Shaped, other: Shaped) -> Shaped:
        if self.how == "reshape":
            return do.reshape(x, *other.shape)
        x = do.reshape(x, *x.shape[-len(other.shape) :]) if len(x.shape) > len(other.shape) > 0 else x
        require(broadcast(x.shape, other.shape) == other.shape, f"{list(x.shape)} does not fit {list(other.shape)}")
        return do(Expand(other.shape), do(Cast(other.dtype, self.through_bfloat16), x) if self.how == "assign" else x)


@operator("broadcast_together", ANY_TYPE, Case((5,), (7,), grid="ij"), Case((5, 1), (7,)))
class BroadcastTogether(Composite):
    """Each operand at their common shape. As a `grid`, each is a vector that gets a dim of its own."""

    grid: Literal["ij", "xy"] | None = None

    def compose(self, do: Steps, *parts: Shaped) -> list[Shaped]:
        if self.grid:
            dims = [1, 0, *range(2, len(parts))] if self.grid == "xy" and len(parts) > 1 else range(len(parts))
            parts = tuple(do.reshape(x, -1, *(1,) * (len(parts) - 1 - dim)) for x, dim in zip(parts, dims, strict=True))
        return [do(Expand(broadcast(*(each.shape for each in parts))), part) for part in parts]


@operator(
    "shuffle_pixels",
    ANY_TYPE,
    Case((2, 8, 3, 5), block=2),
    Case((3, 4, 6), block=2, inverse=True, channels_first=False),
)
class ShufflePixels(Operator):
    """Move channels into blocks of pixels, or back. PyTorch counts the `channels_first`; ONNX by default does not."""

    block: int
    inverse: bool = False
    channels_first: bool = True

    round_off = exact

    def infer(self, x: TensorSpec) -> TensorSpec:
        block, complaint = self.block, f"it cannot move blocks of {self.block} in {list(x.shape)}"
        require(x.rank >= 3 and block > 0, complaint)
        *batch, channels, height, width = x.shape
        if self.inverse:
            require(height % block == width % block == 0, complaint)
            return x._replace(shape=(*batch, channels * block**2, height // block, width // block))
        require(channels % block**2 == 0, complaint)
        return x._replace(shape=(*batch, channels // block**2, height * block, width * block))

    def reference(self, x: Array) -> Array:
        shape, block = self.infer(TensorSpec.of(x)).shape, self.block
        count, channels = math.prod(shape[:-3]), min(shape[-3], x.shape[-3])
        if self.inverse:
            pieces = x.reshape(count, channels, shape[-2], block, shape[-1], block)
            return pieces.transpose((0, 1, 3, 5, 2, 4) if self.channels_first else (0, 3, 5, 1, 2, 4)).reshape(shape)
        if self.channels_first:
            return x.reshape(count, channels, block, block, *x.shape[-2:]).transpose(0, 1, 4, 2, 5, 3).reshape(shape)
        return x.reshape(count, block, block, channels, *x.shape[-2:]).transpose(0, 3, 4, 1, 5, 2).reshape(shape)

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        constants = {"BLOCK": self.block, "INVERSE": self.inverse, "CHANNELS_FIRST": self.channels_first}
        to.run(Kernel("shuffle_pixels", {"out": out}, {"x": x}, constants=constants, flops=0))


@operator("shuffle_channels", ANY_TYPE, Case((2, 6, 5), groups=2))
class ShuffleChannels(Composite):
    """Interleave groups of channels."""

    groups: int

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(len(x.shape) >= 2, "it needs a batch and a channel dim")
        channels, groups = x.shape[1], self.groups
        require(groups > 0 and channels % groups == 0, f"{channels} channels do not divide into {groups} groups")
        order = do.table((channels,), DType.INT32, lambda: np.arange(channels).reshape(groups, channels // groups).T)
        return do(Index((1,)), x, order)


@operator("triangle", ANY_TYPE, Case((2, 5, 7), diagonal=1), Case((7, 5), diagonal=-2, upper=False))
class Triangle(Composite):
    """Keep the elements on and above, or below, a diagonal."""

    diagonal: int = 0
    upper: bool = True
    filler: bool | float = False

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(len(x.shape) >= 2, f"it takes matrices, unlike {list(x.shape)}")
        rows, columns = x.shape[-2:]
        first = min(max(self.diagonal, -rows), columns)
        edge = do.reshape(do(Arange(first + rows, first)), rows, 1)
        kept = do((GreaterOrEqual if self.upper else LessOrEqual)(), do(Arange(columns)), edge)
        return do(Where(), kept, x, do.number(self.filler))


@operator("unfold", ANY_TYPE, Case((3, 11), dim=1, size=4, step=3))
class Unfold(Operator):
    """Windows along a dim, as a new last dim."""

    dim: int
    size: int
    step: int

    round_off = exact

    def infer(self, x: TensorSpec) -> TensorSpec:
        dim = wrap_dim(self.dim, x.rank)
        require(x.shape and 0 <= self.size <= x.shape[dim] and self.step > 0, "its window does not fit")
        return x._replace(shape=(*with_size(x.shape, dim, (x.shape[dim] - self.size) // self.step + 1), self.size))

    def reference(self, x: Array) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(x, self.size, self.dim)
        return windows.take(range(0, windows.shape[self.dim % x.ndim], self.step), self.dim % x.ndim)

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        constants, step = {"AXIS": x.axis(self.dim)}, min(self.step, x.shape[self.dim])
        to.run(Kernel("unfold", {"out": out}, {"x": x}, None, constants, {"step": step}, flops=0))


@operator("as_strided", ANY_TYPE, Case((5, 7), shape=(3, 4), strides=(2, 7), offset=1))
class AsStrided(Composite):
    """The elements at `offset + strides · index` of the flattened tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(len(self.shape) == len(self.strides), "its shape and strides differ in length")
        places = do.table(
            self.shape, DType.INT64, lambda: self.offset + np.tensordot(self.strides, np.indices(self.shape), 1)
        )
        return do(Index(wraps=False), do(Flatten(), x), places)


@operator("repeat_each", ANY_TYPE, Case((3, 5, 2), repeats=3, dim=1), Case((3, 2), repeats=2))
class RepeatEach(Composite):
    """Repeat each position along a dim, or each element of the flattened tensor."""

    repeats: int
    dim: int | None = None

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        x = do(Flatten(), x) if self.dim is None or not x.shape else x
        size = x.shape[wrap_dim(self.dim or 0, len(x.shape))]
        return do(
            Index((self.dim or 0,)),
            x,
            do.table((size * self.repeats,), DType.INT32, lambda: np.arange(size).repeat(self.repeats)),
        )


def _components(do: Steps, x: Shaped, tuples: Shaped, batch_dims: int) -> list[Shaped]:
    """An index tensor for each leading dim of x."""
    require(
        len(tuples.shape) > batch_dims and x.shape[:batch_dims] == tuples.shape[:batch_dims], "its indices do not fit"
    )
    rank = len(tuples.shape) - 1
    batches = [do.reshape(do(Arange(x.shape[dim])), -1, *(1,) * (rank - 1 - dim)) for dim in range(batch_dims)]
    return batches + do.all(Split(-1, size=1, squeeze=True), tuples)


@operator("gather_nd", ANY_TYPE, Case((2, 5, 3, 7), indices((2, 3, 2), -3, 3), batch_dims=1))
class GatherNd(Composite):
    """The parts of x that tuples of indices name, within each batch."""

    batch_dims: int = 0

    def compose(self, do: Steps, x: Shaped, tuples: Shaped) -> Shaped:
        positions = _components(do, x, tuples, self.batch_dims)
        return do(Index(tuple(range(len(positions)))), x, *positions)


@operator("scatter_nd", NUMBERS, Case((5, 3, 7), indices((6, 2), 0, 3), (6, 7), combine="add"))
class ScatterNd(Composite):
    """x, with values put or combined at the parts that tuples of indices name."""

    combine: Combine | None = None

    def combining(self, combine: Combine) -> Operator | None:
        return None if self.combine else ScatterNd(combine)

    def compose(self, do: Steps, x: Shaped, tuples: Shaped, values: Shaped) -> Shaped:
        positions = _components(do, x, tuples, 0)
        return do(IndexPut(tuple(range(len(positions))), combine=self.combine), x, values, *positions)


@operator("put", NUMBERS, Case((5, 7), (), mask(5), dims=(0,)), Case((5, 7), (7,), indices((1,), 0, 5), dims=(0,)))
class Put(Composite):
    """PyTorch's `x[indices] = values`: `index_put`, or with one mask for index a `where`."""

    dims: tuple[int, ...]
    accumulate: bool = False

    def demand(self, operand: int) -> Demand:
        return IndexPut(self.dims).demand(operand)

    def combining(self, combine: Combine) -> Operator | None:
        return None if self.accumulate else IndexPut(self.dims, combine=combine)

    def compose(self, do: Steps, x: Shaped, values: Shaped, *positions: Shaped) -> Shaped:
        require(self.dims, "it needs a dim to index")
        if len(positions) != 1 or positions[0].dtype is not DType.BOOL or self.accumulate:
            return do(IndexPut(self.dims, combine="add" if self.accumulate else None), x, values, *positions)
        trailing = len(x.shape) - wrap_dim(self.dims[0], len(x.shape)) - len(positions[0].shape)
        fits = trailing >= 0 and math.prod(values.shape[: max(len(values.shape) - trailing, 0)]) == 1
        require(fits, "a value for each place that a mask picks gives a size that depends on the data")
        return do(
            Where(), do.reshape(positions[0], *positions[0].shape, *(1,) * trailing), do(Cast(x.dtype), values), x
        )
