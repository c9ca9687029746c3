"""Recipes over the windows of an image: putting them back together, and moving their taps."""

import math
from dataclasses import dataclass

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.functions import Add, Mul
from vkviz_runtime.ops.grid_sample import GridSample
from vkviz_runtime.ops.indexing import IndexPut
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, indices, operator
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.strided import Flip, Narrow, Transpose
from vkviz_runtime.tensor import Array, DType, Shape


@dataclass(frozen=True)
class _Blocks:
    """Windows over an image, as ONNX gives them. An attribute that is empty has its default."""

    kernel: Array
    stride: Array
    dilation: Array
    before: Array
    after: Array

    @classmethod
    def of(cls, rank: int, kernel: Shape, stride: Shape, pads: Shape, dilation: Shape = ()) -> "_Blocks":
        stride, dilation, pads = stride or (1,) * rank, dilation or (1,) * rank, pads or (0,) * (2 * rank)
        fits = len(kernel) == len(stride) == len(dilation) == len(pads) / 2 == rank > 0
        require(fits and min(kernel + stride + dilation) > 0, f"its window does not suit an image of {rank} dims")
        return cls(*map(np.array, (kernel, stride, dilation, pads[:rank], pads[rank:])))

    @property
    def reach(self) -> Array:
        return np.asarray((self.kernel - 1) * self.dilation + 1)

    def counts(self, image: Shape) -> Shape:
        counts = tuple(((self.before + image + self.after - self.reach) // self.stride + 1).tolist())
        require(min(counts) > 0, f"its window is larger than the image {list(image)}")
        return counts

    def taps(self, image: Shape) -> Array:
        """As [dims, taps of a window, windows]: each one's place in the padded image."""
        within = np.indices(self.kernel.tolist()).reshape(len(image), -1, 1) * self.dilation[:, None, None]
        corners = np.indices(self.counts(image)).reshape(len(image), 1, -1) * self.stride[:, None, None]
        return np.asarray(within + corners)


@operator("max_unpool", FLOATS[:1], Case((1, 1, 1), indices((1, 1, 1), 0, 3), kernel=(3,)))
class MaxUnpool(Composite):
    """Zeros, but for the peaks of `max_pool_numbered` at their positions."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    shape: tuple[int, ...] | None = None

    def compose(self, do: Steps, x: Shaped, positions: Shaped) -> Shaped:
        require(positions.shape == x.shape, "it takes a position for each peak")
        window = _Blocks.of(len(x.shape) - 2, self.kernel, self.stride, self.pads)
        steps: Array = np.array(x.shape[2:]) - 1
        padded: Array = steps * window.stride + window.reach
        image: Array = padded - window.before - window.after
        shape = (*x.shape[:2], *image.tolist()) if self.shape is None else self.shape
        zeros = do(Full(0, (math.prod(shape),), x.dtype))
        return do.reshape(do(IndexPut(wraps=False), zeros, x, positions), *shape)


@operator("sum_blocks", FLOATS[:1], Case((2, 8, 6), image=(3, 4), kernel=(2, 2)))
class SumBlocks(Composite):
    """The inverse of cutting an image into columns, with what overlaps summed: col2im."""

    image: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        window = _Blocks.of(len(self.image), self.kernel, self.stride, self.pads, self.dilation)
        taps, blocks, area = math.prod(self.kernel), math.prod(window.counts(self.image)), math.prod(self.image)
        fits = len(x.shape) == 3 and x.shape[1] % taps == 0 and x.shape[2] == blocks
        require(fits, f"{list(x.shape)} does not hold {blocks} blocks of {taps}")
        planes = x.shape[0], x.shape[1] // taps

        def places() -> Array:
            """What falls on the padding goes to one place past the end."""
            numbers = np.arange(area).reshape(self.image)
            padded = np.pad(numbers, np.stack([window.before, window.after], 1), constant_values=area)
            return np.asarray(padded[tuple(window.taps(self.image))])

        zeros, table = do(Full(0, (*planes, area + 1), x.dtype)), do.table((taps, blocks), DType.INT32, places)
        sums = do(IndexPut((2,), combine="add"), zeros, do.reshape(x, *planes, taps, blocks), table)
        return do.reshape(do(Narrow(2, 0, area), sums), *planes, *self.image)


@operator("deformable_convolution", FLOATS[:1], Case((1, 2, 3, 4), (3, 2, 2, 2), Operand((1, 8, 2, 3), -1, 1), (3,)))
class DeformableConvolution(Composite):
    """A convolution whose taps are each moved by an offset, read between the pixels, and scaled by a mask."""

    stride: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    groups: int = 1
    offset_groups: int = 1

    def compose(
        self,
        do: Steps,
        x: Shaped,
        weight: Shaped,
        offsets: Shaped,
        bias: Shaped | None = None,
        mask: Shaped | None = None,
    ) -> Shaped:
        image, rank = x.shape[2:], len(x.shape) - 2
        window = _Blocks.of(rank, weight.shape[2:], self.stride, self.pads, self.dilation)
        require(min(self.groups, self.offset_groups, *image) > 0, "it needs groups and an image")
        counts, taps, planes = window.counts(image), math.prod(weight.shape[2:]), x.shape[0] * self.offset_groups
        places = math.prod(counts)
        # From -1 to 1, with the last dim first, as `grid_sample` takes its points.
        usual = do.table(
            (taps, places, rank), DType.FLOAT32, lambda: window.taps(image).transpose(1, 2, 0) - window.before
        )
        moved = do(Add(), do(Transpose(), do.reshape(offsets, planes, taps, rank, places)), usual)
        scaled = Formula("(2.0 * a + 1.0) / b - 1.0", lambda a, b: (2 * a + 1) / b - 1, x.dtype)
        grid = do(Flip((-1,)), do(scaled, moved, do.table((rank,), DType.FLOAT32, lambda: image)))
        grid = do.reshape(grid, planes, *(1,) * (rank - 2), taps, places, rank)
        columns = do.reshape(do(GridSample(), do.reshape(x, planes, -1, *image), grid), planes, -1, taps, places)
        if mask:
            columns = do(Mul(), columns, do.reshape(mask, planes, 1, taps, places))
        depth = weight.shape[1] * taps
        rows = do.reshape(weight, self.groups, -1, depth)
        y = do(MatMul(), rows, do.reshape(columns, x.shape[0], self.groups, depth, places))
        y = do(Add(), y, do.reshape(bias, self.groups, -1, 1)) if bias else y
        return do.reshape(y, x.shape[0], weight.shape[0], *counts)
