"""Rotary position embeddings."""

import math

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.factories import Arange
from vkviz_runtime.ops.functions import Add
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.joining import Cat
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import FLOATS, Case, Operator, has_attributes, indices, operator
from vkviz_runtime.ops.rounding import ARITHMETIC, Rounding
from vkviz_runtime.ops.rules import broadcast, promote, require, require_float
from vkviz_runtime.ops.strided import Permute, Slice, Split
from vkviz_runtime.tensor import Array, DType, Tensor, TensorSpec


@has_attributes
class _Turn(Operator):
    """The tables have a column for each pair of neighbours or, with `halves`, for each column that is turned."""

    kind = "turn"

    halves: bool = False

    def infer(self, x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> TensorSpec:
        require_float(x, cos, sin)
        width, columns = x.shape[-1], cos.shape[-1]
        fits = columns % 2 == 0 and columns <= width if self.halves else 2 * columns == width
        fits = fits and cos.shape == sin.shape and broadcast(x.shape[:-1], cos.shape[:-1]) == x.shape[:-1]
        require(fits, f"tables of shape {list(cos.shape)} and {list(sin.shape)} do not fit {list(x.shape)}")
        return x._replace(dtype=promote(x, cos, sin))

    def reference(self, x: Array, cos: Array, sin: Array) -> Array:
        if not self.halves:
            first, second = x[..., ::2], x[..., 1::2]
            real, imaginary = first * cos - second * sin, first * sin + second * cos
            return np.stack([real, imaginary], -1).reshape(x.shape)
        first, second, rest = np.split(x, [cos.shape[-1] // 2, cos.shape[-1]], -1)
        turned = np.concatenate([first, second], -1) * cos + np.concatenate([-second, first], -1) * sin
        return np.concatenate([turned, rest], -1)

    def round_off(self, *operands: TensorSpec) -> Rounding:
        return ARITHMETIC

    def lower(self, to: Lowering, x: Tensor, cos: Tensor, sin: Tensor, *, out: Tensor) -> None:
        reads, turned = {"x": x, "cosines": cos, "sines": sin}, (cos if self.halves else x).shape[-1]
        to.run(Kernel("rotary", {"out": out}, reads, None, {"HALVES": self.halves}, {"turned": turned}))


@operator(
    "rotary",
    FLOATS,
    Case((2, 5, 3, 6), (2, 5, 1, 6), (5, 3), (5, 3)),
    Case((1, 3, 2, 6), (1, 3, 2, 6), (9, 4), (9, 4), halves=True, start=2),
)
class Rotary(Composite):
    """Turn queries and keys [batch, length, heads, width] by each position's angles: in pairs, or by `halves`."""

    halves: bool = False
    start: int = 0

    def compose(self, do: Steps, q: Shaped, k: Shaped, cos: Shaped, sin: Shaped) -> list[Shaped]:
        require(len(q.shape) == len(k.shape) == 4, "queries and keys need four dims")
        require(cos.shape and sin.shape, "a scalar is no table")
        length = q.shape[1]
        tables = (do.reshape(each, -1, 1, each.shape[-1]) for each in (cos, sin))
        cos, sin = (do(Slice((self.start,), (self.start + length,)), each) for each in tables)
        require(cos.shape[0] == length, f"its tables lack the positions {self.start} to {self.start + length - 1}")
        return [do(_Turn(self.halves), x, cos, sin) for x in (q, k)]


@operator(
    "rotary_at",
    FLOATS,
    Case((2, 5, 12), (9, 2), (9, 2), indices((2, 5), 0, 9), heads=2, halves=True),
    Case((2, 3, 5, 6), (9, 2), (9, 2), indices((1,), 0, 4)),
)
class RotaryAt(Composite):
    """Turn [batch, heads, length, width] or [batch, length, heads * width] by the tables' rows at given positions.

    One position alone is the first of a run. Columns beyond twice the tables' stay as they are.
    """

    heads: int = 0  # of a tensor of three dims; by default each is as wide as what is turned
    halves: bool = False
    turned: int = 0  # columns of each head, which the tables must bear out
    streams: tuple[int, ...] = ()  # if positions are [streams, batch, length]: the one that each column follows

    def compose(self, do: Steps, x: Shaped, cos: Shaped, sin: Shaped, positions: Shaped) -> Shaped:
        require(len(x.shape) in (3, 4), f"it takes three or four dims, unlike {list(x.shape)}")
        require(len(cos.shape) == 2 and cos.shape[1], f"its tables must be matrices, unlike {list(cos.shape)}")
        batch, length, turned = x.shape[0], x.shape[-2], 2 * cos.shape[1]
        require(self.turned in (0, turned), f"its tables turn {turned} columns, not {self.turned}")
        if math.prod(positions.shape) == 1 and len(positions.shape) < 2:
            positions = do(Add(), positions, do(Arange(length)))
        by_head = x if len(x.shape) == 4 else do.reshape(x, batch, length, self.heads or x.shape[2] // turned, -1)
        by_token = (1, length) if len(x.shape) == 4 else (length, 1)
        cos, sin = (do.reshape(rows, -1, *by_token, turned // 2) for rows in self._rows(do, (cos, sin), positions))
        return do.reshape(self._turned(do, by_head, cos, sin, turned), *x.shape)

    def _rows(self, do: Steps, tables: tuple[Shaped, Shaped], positions: Shaped) -> list[Shaped]:
        if not self.streams:
            return [do(Index(wraps=False), table, positions) for table in tables]
        columns = tables[0].shape[1]
        require(len(self.streams) == columns, f"its sections cover {len(self.streams)} columns, not {columns}")
        streams = do.table((columns,), DType.INT64, lambda: self.streams)
        by_column = do(Permute((0,), (-1,)), do(Index(wraps=False), positions, streams))
        return [do(Index((0, 1), wraps=False), table, by_column, do(Arange(columns))) for table in tables]

    def _turned(self, do: Steps, x: Shaped, cos: Shaped, sin: Shaped, turned: int) -> Shaped:
        if self.halves:
            return do(_Turn(halves=True), x, do(Cat(-1), cos, cos), do(Cat(-1), sin, sin))
        if turned >= x.shape[-1]:
            return do(_Turn(), x, cos, sin)
        first, rest = do.all(Split(-1, (turned, x.shape[-1] - turned)), x)
        return do(Cat(-1), do(_Turn(), first, cos, sin), rest)


@operator("rotary_interleaved", FLOATS, Case((2, 5, 6), (5, 3, 2)))
class RotaryInterleaved(Composite):
    """Turn the pairs of [batch, length, width] by a table of (cos, sin) pairs."""

    def compose(self, do: Steps, x: Shaped, angles: Shaped) -> Shaped:
        require(len(x.shape) == 3, f"it takes three dims, unlike {list(x.shape)}")
        cos, sin = do.all(Split(-1, size=1, squeeze=True), do.reshape(angles, x.shape[1], -1, 2))
        return do(_Turn(), x, cos, sin)
