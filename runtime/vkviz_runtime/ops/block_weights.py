"""Layers whose weights have a scale for each block of a few bits' codes, as onnxruntime packs them."""

import math
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.coding import Coding
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.fused import applied
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, Demand, Operand, codes, indices, operator, scales_of
from vkviz_runtime.ops.padding import Pad
from vkviz_runtime.ops.quantized import Bounds, DequantizeBlocks
from vkviz_runtime.ops.quantized_linear import QuantizedLinear
from vkviz_runtime.ops.rounding import WHOLE_QUOTIENT
from vkviz_runtime.ops.rules import require, with_size, wrap_dim
from vkviz_runtime.ops.strided import Slice
from vkviz_runtime.tensor import Array, DType, TensorSpec, ceil_div
from vkviz_runtime.tensor.quantisation import BitFields, Quantisation
from vkviz_runtime.tensor.types import value_range

_OCTETS = np.arange(256, dtype=np.uint8).reshape(-1, 1)
_PEAK_CODE = 127


def _bytes(*shape: int) -> Operand:
    return codes(*shape, dtype=DType.UINT8)


def _first(do: Steps, x: Shaped, count: int) -> Shaped:
    require(x.shape[-1] >= count, f"it needs {count} codes where it has {x.shape[-1]}")
    return x if x.shape[-1] == count else do(Slice((0,), (count,), (-1,)), x)


def _looked_up(do: Steps, packed: Shaped, meanings: Array, dtype: DType) -> Shaped:
    """Each byte of the last dim becomes its row of `meanings`."""
    require(packed.shape and packed.dtype is DType.UINT8, f"packed codes are uint8, not {packed.dtype}")
    rows = do(Index(wraps=False), do.table(meanings.shape, dtype, lambda: meanings), packed)
    return do.reshape(rows, *packed.shape[:-1], packed.shape[-1] * meanings.shape[1])


def _rounded_to_peak(x: Array, least: Array, most: Array, top: float) -> Array:
    scale = np.maximum(-least, most) / top
    nearest = np.round(x / scale) * scale
    return np.asarray(np.where(scale == 0, 0, nearest))


@operator(
    "block_linear",
    FLOATS[:1],
    Case((5, 24), _bytes(3, 2, 8), scales_of(3, 2), _bytes(3, 1), (3,), size=(3, 24), block=16, rounds_input=True),
)
class BlockLinear(Composite):
    """`quantized_linear` of a weight whose `size` is [outputs, inputs]. Zero points of bytes are packed as it is.

    With `rounds_input`, each block of x is first rounded to the int8 codes that span its largest magnitude.
    """

    size: tuple[int, int]
    block: int
    bits: Literal[2, 4, 8] = 4
    rounds_input: bool = False

    def _linear(self, zeros: DType | None) -> QuantizedLinear:
        is_packed = self.bits < 8 and zeros is DType.UINT8
        return QuantizedLinear(self.bits, self.block, low_first=True, by_row=True, packed_zeros=is_packed)

    def compose(
        self,
        do: Steps,
        x: Shaped,
        weight: Shaped,
        scales: Shaped,
        zeros: Shaped | None = None,
        bias: Shaped | None = None,
    ) -> Shaped:
        fits = (*weight.shape[:1], *x.shape[-1:]) == self.size and self.block > 0
        require(fits, f"a weight of size {list(self.size)} does not fit {list(x.shape)} and {list(weight.shape)}")
        if self.bits == 8 and not zeros:
            zeros = do.number(128)
        rounded = self._rounded(do, x) if self.rounds_input else x
        return do(self._linear(zeros.dtype if zeros else None), rounded, weight, scales, bias, zeros)

    def _rounded(self, do: Steps, x: Shaped) -> Shaped:
        padded = do(Pad((0, -x.shape[-1] % self.block), (-1,)), x) if x.shape[-1] % self.block else x
        blocks = do.reshape(padded, -1, self.block)
        bounds = (do.reshape(each, -1, 1) for each in do.all(Bounds((1,)), blocks))
        glsl = "b == c ? 0.0 : roundEven(a * divide(top, max(-b, c))) * divide(max(-b, c), top)"
        nearest = Formula(glsl, _rounded_to_peak, x.dtype, {"top": float(_PEAK_CODE)}, WHOLE_QUOTIENT)
        return do.reshape(do(nearest, blocks, *bounds), *padded.shape)

    def coding(
        self, x: Array, weight: Array, scales: Array, zeros: Array | None = None, bias: Array | None = None
    ) -> Coding | None:
        zeros = np.asarray(128) if self.bits == 8 and zeros is None else zeros
        plain = self._linear(None if zeros is None else DType.of(zeros)).coding(x, weight, scales, bias, zeros)
        if not plain:
            return None
        operands = dict(plain.operands)
        if self.rounds_input and x.size:
            peaks = np.maximum.reduceat(np.abs(x), range(0, x.shape[-1], self.block), axis=-1)
            steps = np.where(peaks == 0, 1, peaks / _PEAK_CODE)
            operands[0] = Quantisation(steps, 0, -_PEAK_CODE, _PEAK_CODE, (self.block,))
        return Coding(lambda x, weight, scales, *others: plain.twin(x, weight, scales, *others[1:]), operands)


@operator(
    "codebook_linear",
    FLOATS[:1],
    Case((2, 5), _bytes(8), scales_of(4), size=(3, 5), block=4, values=tuple(np.linspace(-1, 1, 16).tolist())),
)
class CodebookLinear(Composite):
    """x @ weight', for a flattened weight of that `size` whose nibbles, high one first, pick from 16 `values`.

    Each `block` of them has a scale.
    """

    size: tuple[int, int]
    block: int
    values: tuple[float, ...]

    def compose(self, do: Steps, x: Shaped, packed: Shaped, scales: Shaped) -> Shaped:
        require(len(self.values) == 16 and min(self.block, *self.size) > 0, "it needs 16 values, a size and blocks")
        meanings = np.asarray(self.values)[BitFields(4, low_first=False).unpack(_OCTETS)]
        unscaled = _first(do, _looked_up(do, do.reshape(packed, -1), meanings, DType.FLOAT32), math.prod(self.size))
        weight = do(DequantizeBlocks("block", 0, (self.block,)), unscaled, scales)
        return do(Cast(x.dtype), do(MatMul(transpose_b=True), x, do.reshape(weight, *self.size)))


@operator(
    "block_gather", FLOATS[:1], Case(_bytes(9, 6), indices((2, 5), -9, 9), scales_of(9, 3), _bytes(9, 2), block=4)
)
class BlockGather(Composite):
    """`index` along `dim`, of codes in blocks along `block_dim`. Bytes are packed along the last dim, low bits first.

    The zero point of bytes is by default in the middle.
    """

    block: int
    bits: Literal[2, 4, 8] = 4
    dim: int = 0
    block_dim: int = 1
    code_type: DType | None = None  # that of the table, which may have fewer than 8 bits

    def for_types(self, table: TensorSpec, *_: TensorSpec | None) -> Self:
        return replace(self, code_type=table.dtype)

    def _fields(self, dtype: DType) -> BitFields | None:
        return BitFields(self.bits) if dtype is DType.UINT8 and self.bits < 8 else None

    def _middle(self, dtype: DType) -> int:
        return 2 ** (self.bits - 1) if dtype is DType.UINT8 else 0

    def compose(
        self, do: Steps, table: Shaped, positions: Shaped, scales: Shaped, zeros: Shaped | None = None
    ) -> Shaped:
        dtype = self.code_type or table.dtype
        rank, fields = len(table.shape), self._fields(dtype)
        require(
            rank and len(scales.shape) == rank and self.block > 0, "it needs blocks, and scales of its table's rank"
        )
        dim, block_dim = wrap_dim(self.dim, rank), wrap_dim(self.block_dim, rank)
        require(not fields or dim not in (rank - 1, block_dim), "it cannot pick along the dim that is packed")
        shape = with_size(table.shape, rank - 1, table.shape[-1] * (fields.per_byte if fields else 1))
        wanted = with_size(shape, block_dim, ceil_div(shape[block_dim], self.block))
        require(scales.shape == wanted, f"its scales are {list(scales.shape)}, and its blocks {list(wanted)}")
        require(not zeros or fields or zeros.shape == wanted, "it needs a zero point for each scale")

        pick, blocks = Index((dim,)), positions
        if dim == block_dim:
            from_start = applied(do, "remainder", {}, positions, do.number(max(shape[dim], 1)))
            blocks = applied(do, "div_floor", {}, from_start, do.number(self.block))
        picked, scales, zeros = do(pick, table, positions), do(pick, scales, blocks), zeros and do(pick, zeros, blocks)
        if fields:
            meanings = fields.unpack(_OCTETS)
            picked = _looked_up(do, picked, meanings, DType.UINT8)
            zeros = zeros and _first(do, _looked_up(do, zeros, meanings, DType.UINT8), scales.shape[-1])
        along = block_dim + (len(positions.shape) - 1) * (block_dim > dim)
        along, block = (0, 1) if dim == block_dim else (along, self.block)
        real = DequantizeBlocks("block", along, (block,), scales.dtype)
        return do(real, picked, scales, zeros or do.number(self._middle(dtype)))

    def coding(self, table: Array, positions: Array, scales: Array, zeros: Array | None = None) -> Coding | None:
        dtype = self.code_type or DType.of(table)
        if dtype.is_float:
            return None
        fields, block = self._fields(dtype), with_size((1,) * table.ndim, self.block_dim % table.ndim, self.block)
        if zeros is None:
            zeros = np.asarray(self._middle(dtype))
        elif fields:
            zeros = fields.unpack(zeros)[..., : scales.shape[-1]]
        low, high = (0, 2**self.bits - 1) if fields else value_range(dtype)
        quantisation = Quantisation(scales, zeros, low, high, block, fields)
        return Coding(lambda table, positions, *_: table.take(positions, self.dim), {0: quantisation})

    def demand(self, operand: int) -> Demand:
        """The scales are a constant even where the table is a view of a tied weight."""
        return Demand(reads_along=self.dim, table=2) if operand == 1 else Demand()
