"""Between floats and codes, and rows of a quantised table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.coding import Coding, unchanged
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.functions import BitAnd, Dequantize, Div, ShiftRight, Sub
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import (
    FLOATS,
    Case,
    Demand,
    Operator,
    codes,
    has_attributes,
    indices,
    operator,
    scales_of,
)
from vkviz_runtime.ops.rearranging import RepeatEach, Stack
from vkviz_runtime.ops.reductions import MAX, MIN, Min, Terms, fold_rows
from vkviz_runtime.ops.reshaping import reshape
from vkviz_runtime.ops.rounding import exact
from vkviz_runtime.ops.rows import rows_of
from vkviz_runtime.ops.rules import require, wrap_dim
from vkviz_runtime.ops.strided import Slice
from vkviz_runtime.tensor import LANES, Array, DType, Shape, Tensor, TensorSpec, ceil_div
from vkviz_runtime.tensor.quantisation import BitFields, Quantisation
from vkviz_runtime.tensor.types import value_range
from vkviz_runtime.trace.commands import Parameter

Granularity = Literal["tensor", "channel", "token", "block"]
_LOOK_UP = Index(wraps=False)


@has_attributes
class InBlocks(Composite):
    """Each block of elements has its own scale and zero point."""

    per: Granularity = "tensor"
    dim: int = 0  # of the channels; or, if `block` has one number, of the blocks
    block: tuple[int, ...] = ()  # its size along each dim

    def needs_64_bits(self, operands: Sequence[TensorSpec], results: Sequence[TensorSpec]) -> bool:
        return False  # PyTorch types scales as float64, and computes with them in float32

    def _block(self, shape: Shape) -> Shape:
        dim = wrap_dim(self.dim, len(shape)) if self.per in ("channel", "block") else len(shape) - 1
        if self.per == "block":
            block = (
                self.block
                if len(self.block) != 1
                else tuple(self.block[0] if each == dim else 1 for each in range(len(shape)))
            )
            require(
                len(block) == len(shape) and min(block, default=1) > 0,
                f"blocks of {list(block)} do not fit {list(shape)}",
            )
            return block
        if self.per == "tensor":
            return tuple(max(size, 1) for size in shape)
        return tuple(max(size, 1) if (each == dim) == (self.per == "token") else 1 for each, size in enumerate(shape))

    def spread(self, do: Steps, numbers: Shaped | None, shape: Shape) -> Shaped:
        """One number for each block, made to broadcast against the elements."""
        if numbers is None or math.prod(numbers.shape) <= 1:
            return do.reshape(numbers) if numbers and math.prod(numbers.shape) else do.number(0)
        block = self._block(shape)
        numbers = do.reshape(numbers, *map(ceil_div, shape, block))
        for dim, (size, length) in enumerate(zip(shape, block, strict=True)):
            if 1 < length < size:
                numbers = do(Slice((0,), (size,), (dim,)), do(RepeatEach(length, dim), numbers))
        return numbers

    def quantisation(self, shape: Shape, scales: Array, zeros: Array | None, low: float, high: float) -> Quantisation:
        def in_blocks(numbers: Array | None) -> Array:
            if numbers is None or not numbers.size:
                return np.zeros(())
            return numbers if numbers.size == 1 else numbers.reshape(*map(ceil_div, shape, self._block(shape)))

        scales, zeros = in_blocks(scales), in_blocks(zeros)
        has_blocks = self.per == "block" and max(scales.size, zeros.size) > 1
        return Quantisation(scales, zeros, low, high, self._block(shape) if has_blocks else ())


@operator(
    "quantize",
    FLOATS,
    Case((5, 8), scales_of(5, 2), indices((5, 2), -3, 3), per="block", block=(1, 4), low=-8, high=7),
    Case((2, 5, 7), scales_of(5), per="channel", dim=1, dtype=DType.UINT8),
)
class Quantize(InBlocks):
    """round(x / scale) + zero point, within [low, high]. The type is `dtype`, or the zero point's."""

    dtype: DType | None = None
    low: int | None = None
    high: int | None = None
    divides: bool = False  # PyTorch multiplies by the reciprocal, which can round the other way
    saturate: bool = True  # as for `cast`, to a float of 8 bits

    def for_types(self, x: TensorSpec, scales: TensorSpec, zeros: TensorSpec | None = None) -> Self:
        return replace(self, dtype=zeros.dtype) if zeros and not self.dtype else self

    def compose(self, do: Steps, x: Shaped, scales: Shaped, zeros: Shaped | None = None) -> Shaped:
        dtype = self.dtype or (zeros.dtype if zeros else DType.UINT8)
        require(not dtype.is_float or dtype.bits <= 8, f"it cannot quantise to {dtype}")
        scale, zero = self.spread(do, scales, x.shape), self.spread(do, zeros, x.shape)
        if dtype.is_float:
            shifted = Formula("divide(a, b) + c", lambda a, b, c: a / b + c, DType.FLOAT32)
            return do(Cast(dtype, saturate=self.saturate), do(shifted, x, scale, zero))
        with do.at_load(scale):
            factor = scale if self.divides else do(Div(), do.number(1.0), scale)
        scaled = "divide(a, b)" if self.divides else "a * b"
        rounded = f"roundEven({scaled} + c)" if self.per == "token" else f"roundEven({scaled}) + c"
        low, high = map(float, _limits(dtype, self.low, self.high))
        codes = Formula(f"minimum(maximum({rounded}, low), high)", self._codes, dtype, {"low": low, "high": high})
        return do(codes, x, factor, zero)

    def coding(self, x: Array, scales: Array, zeros: Array | None = None) -> Coding | None:
        dtype = self.dtype or (DType.UINT8 if zeros is None else DType.of(zeros))
        if dtype.is_float:  # float8 has no even steps
            return None
        limits = _limits(dtype, self.low, self.high)
        return Coding(unchanged, results={0: self.quantisation(x.shape, scales, zeros, *limits)})

    def _codes(self, x: Array, factor: Array, zero: Array, low: float, high: float) -> Array:
        scaled = x / factor if self.divides else x * factor
        codes: Array = np.round(scaled + zero) if self.per == "token" else np.round(scaled) + zero
        return codes.clip(low, high)


def _limits(dtype: DType, low: int | None, high: int | None) -> tuple[float, float]:
    lowest, highest = value_range(dtype)
    return lowest if low is None else low, highest if high is None else high


@operator(
    "dequantize_blocks",
    FLOATS,
    Case(codes(5, 7), scales_of(5, 2), codes(5, 2), per="block", block=(4,), dim=1),
    Case(codes(2, 5, 7), scales_of(2, 5, 1), per="token"),
)
class DequantizeBlocks(InBlocks):
    """(x - zero point) * scale, as a `dtype` if one is given."""

    dtype: DType | None = None
    code_type: DType | None = None  # that of x, if it has fewer than 8 bits

    def for_types(self, x: TensorSpec, scales: TensorSpec, zeros: TensorSpec | None = None) -> Self:
        dtype = self.dtype or (scales.dtype if x.dtype.is_float and x.dtype.bits <= 8 else None)
        return replace(self, dtype=dtype, code_type=x.dtype if x.dtype.bits < 8 else None)

    def compose(self, do: Steps, x: Shaped, scales: Shaped, zeros: Shaped | None = None) -> Shaped:
        real = Formula(Dequantize().formula, Dequantize().reference, self.dtype) if self.dtype else Dequantize()
        result = do(real, x, self.spread(do, scales, x.shape), self.spread(do, zeros, x.shape))
        return do(Cast(DType.FLOAT32), result) if result.dtype is DType.FLOAT64 else result

    def coding(self, x: Array, scales: Array, zeros: Array | None = None) -> Coding | None:
        if x.dtype.kind == "f":  # float8 has no even steps
            return None
        limits = value_range(self.code_type or DType.of(x))
        return Coding(unchanged, {0: self.quantisation(x.shape, scales, zeros, *limits)})


@has_attributes
class Bounds(Operator):
    """The least and the greatest of 0 and the elements along `dims`, in one pass."""

    kind = "bounds"

    dims: tuple[int, ...]

    round_off = exact

    def infer(self, x: TensorSpec) -> list[TensorSpec]:
        spec = Min(self.dims, empty_is_none=True).infer(x)
        return [spec if spec.dtype.is_float else spec._replace(dtype=DType.FLOAT32)] * 2

    def reference(self, x: Array) -> list[Array]:
        return [x.min(self.dims, initial=0), x.max(self.dims, initial=0)]

    def lower(self, to: Lowering, x: Tensor, *, out: list[Tensor]) -> None:
        rows = rows_of(to, x, [x.axis(dim) for dim in self.dims])
        parts = {label: to.scratch(label, (out[0].numel * rows.chunks,)) for label in ("least", "most")}
        to.run(rows.kernel("bounds", parts, {"x": x}))
        for part, fold, result in zip(parts.values(), (MIN, MAX), out, strict=True):
            if rows.chunks == 1:
                reshape(to, part, result)
            else:
                fold_rows(to, fold, Terms.of(part.viewed((result.numel, rows.chunks))), [1], result, in_floats=True)


def _symmetric_scale(least: Array, most: Array, low: float, high: float, eps: float) -> Array:
    reach: Array = np.maximum(-least, most)
    return (reach / ((high - low) / 2)).clip(eps)


def _unclipped_scale(least: Array, most: Array, low: float, high: float, eps: float) -> Array:
    below, above = least / low, most / high
    scale: Array = np.maximum(below, above)
    return scale.clip(eps)


def _nearest_end(least: Array, most: Array, scale: Array, low: float, high: float) -> Array:
    bottom, top = least / scale, most / scale
    zero_point = np.where(bottom + top <= -low - high, high - top, low - bottom)
    return zero_point.clip(low, high).round()


# In GLSL and in NumPy, from a block's least a and its greatest b.
_OVER_THE_RANGE = (
    "maximum(divide(b - a, high - low), eps)",
    lambda a, b, low, high, eps: np.maximum((b - a) / (high - low), eps),
)
_SCALES: dict[str, tuple[str, Callable[..., Array]]] = {
    "asymmetric": _OVER_THE_RANGE,
    "nearest_end": _OVER_THE_RANGE,
    "symmetric": ("maximum(divide(maximum(-a, b), (high - low) / 2.0), eps)", _symmetric_scale),
    "symmetric_unclipped": ("maximum(maximum(divide(a, low), divide(b, high)), eps)", _unclipped_scale),
}
_ZEROS: dict[str, tuple[str, Callable[..., Array]]] = {  # c is the scale
    "asymmetric": (
        "clamp(low - roundEven(divide(a, c)), low, high)",
        lambda a, b, c, low, high: (low - np.round(a / c)).clip(low, high),
    ),
    "nearest_end": (
        "roundEven(clamp(divide(a, c) + divide(b, c) <= -low - high"
        " ? high - divide(b, c) : low - divide(a, c), low, high))",
        _nearest_end,
    ),
}


@operator(
    "choose_quantization",
    (DType.FLOAT32,),
    Case((5, 7), low=0, high=255),
    Case((2, 5, 7), per="token", rule="nearest_end", keep=True),
    Case((5, 8), per="block", block=(1, 4), rule="symmetric", low=-8, high=7),
)
class ChooseQuantization(InBlocks):
    """The scale and zero point that fit each block's range, and 0, into [low, high]."""

    rule: Literal["asymmetric", "nearest_end", "symmetric", "symmetric_unclipped"] = "asymmetric"
    low: int = -128
    high: int = 127
    eps: float = 2**-23
    keep: bool = False

    def compose(self, do: Steps, x: Shaped) -> list[Shaped]:
        least, most = self._bounds(do, x)
        scale = do(self._scale(least.dtype), least, most)
        if self.rule in _ZEROS:
            return [scale, do(Formula(*_ZEROS[self.rule], DType.INT64, self._ends), least, most, scale)]
        return [scale, do(Full(int((self.high + self.low + 1) / 2), least.shape, DType.INT64))]

    @property
    def _ends(self) -> dict[str, Parameter]:
        return {"low": float(self.low), "high": float(self.high)}

    def _scale(self, dtype: DType) -> Formula:
        return Formula(*_SCALES[self.rule], dtype, self._ends | {"eps": float(self.eps)})

    def _bounds(self, do: Steps, x: Shaped) -> list[Shaped]:
        """Of each block, in the shape of the results."""
        require(-(2**31) <= self.low < self.high < 2**31, f"it cannot fit codes into [{self.low}, {self.high}]")
        block = self._block(x.shape)
        counts = tuple(map(ceil_div, x.shape, block))
        if all(1 in pair for pair in zip(counts, block, strict=True)):  # whole dims, which need no new ones
            blocks, within = x, tuple(dim for dim, count in enumerate(counts) if count == 1)
        else:
            blocks = do.reshape(x, *(size for pair in zip(counts, block, strict=True) for size in pair))
            within = tuple(range(1, 2 * len(block), 2))
        shape = counts if self.keep else (1,) if self.per == "tensor" else _unreduced(counts, x.shape, block)
        return [do.reshape(each, *shape) for each in do.all(Bounds(within), blocks)]


def _unreduced(counts: Shape, shape: Shape, block: Shape) -> Shape:
    return tuple(
        count for count, size, length in zip(counts, shape, block, strict=True) if length == 1 or length < size
    )


def _unpacked(do: Steps, packed: Shaped, bits: int, low_first: bool) -> Shaped:
    """Signed codes. Narrower ones come several to a byte, each with half their range added."""
    if bits == 8:
        return packed
    octets = do(Cast(DType.INT32), do(Cast(DType.UINT8), packed))
    shifts = BitFields(bits, low_first).shifts
    shifted = do(Stack(-1), *(do(ShiftRight(), octets, do.number(shift)) for shift in shifts))
    fields = do(
        BitAnd(), do.reshape(shifted, *packed.shape[:-1], len(shifts) * packed.shape[-1]), do.number(2**bits - 1)
    )
    return do(Sub(), fields, do.number(2 ** (bits - 1)))


def _group_size(codes: Shape, scales: Shape) -> int:
    """How many columns share a scale."""
    groups = scales[-1] if len(scales) == len(codes) else 1
    return ceil_div(codes[-1], max(groups, 1))


def _in_groups(do: Steps, codes: Shaped, scales: Shaped, zeros: Shaped | None, group: int | None) -> Shaped:
    """Rows of floats, from a scale for each row or for each group of its columns."""
    group = group or _group_size(codes.shape, scales.shape)
    return do(DequantizeBlocks("block", -1, (max(group, 1),)), codes, scales, zeros)


def _of_rows(packed: Array, scales: Array, zeros: Array | int, group: int, bits: int, low_first: bool) -> Quantisation:
    """Of a matrix whose scales are [rows, groups]."""
    if bits == 8:
        return Quantisation(scales, zeros, *value_range(DType.of(packed)), (1, group))
    middle = 2 ** (bits - 1)
    return Quantisation(scales, zeros, -middle, middle - 1, (1, group), BitFields(bits, low_first, middle))


@operator(
    "quantized_embedding",
    FLOATS,
    Case(codes(9, 6, dtype=DType.UINT8), scales_of(9, 3), None, indices((2, 5), 0, 9), bits=4),
    Case(codes(9, 6), scales_of(9), codes(9), indices((5,), 0, 9)),
    Case(codes(9, 3, dtype=DType.UINT8), scales_of(9, 2), None, indices((5,), 0, 9), bits=2, low_first=True),
)
class QuantizedEmbedding(Composite):
    """Rows of a table of 8, 4 or 2 bits, which stays packed."""

    bits: Literal[2, 4, 8] = 8
    low_first: bool = False

    def compose(self, do: Steps, packed: Shaped, scales: Shaped, zeros: Shaped | None, positions: Shaped) -> Shaped:
        require(len(packed.shape) == 2, f"its table must be a matrix, unlike {list(packed.shape)}")
        require(math.prod(scales.shape) or not math.prod(packed.shape), "it has no scales")

        def rows(table: Shaped) -> Shaped:
            if table.shape[:1] == packed.shape[:1]:
                return do(_LOOK_UP, table, positions)
            require(math.prod(table.shape) <= 1, f"{list(table.shape)} numbers do not fit {packed.shape[0]} rows")
            return table

        return _in_groups(
            do, _unpacked(do, rows(packed), self.bits, self.low_first), rows(scales), zeros and rows(zeros), None
        )

    def coding(self, packed: Array, scales: Array, zeros: Array | None, positions: Array) -> Coding:
        def by_row(numbers: Array) -> Array:
            return numbers if numbers.ndim == 2 else numbers.reshape(-1, 1)

        group = _group_size((len(packed), packed.shape[1] * 8 // self.bits), scales.shape)
        points = by_row(zeros) if zeros is not None and zeros.size else 0
        table = _of_rows(packed, by_row(scales), points, group, self.bits, self.low_first)
        return Coding(lambda table, scales, zeros, positions: table[positions], {0: table})

    def demand(self, operand: int) -> Demand:
        return Demand(reads_along=0 if operand == 3 else None)

    def lower(self, to: Lowering, *operands: Any, out: Any) -> None:
        """In one dispatch, which gives what the recipe does."""
        packed, scales, zeros, positions = operands
        if not out.numel:
            return
        group = _group_size((packed.shape[0], out.shape[-1]), scales.shape)
        groups = ceil_div(out.shape[-1], group)
        tables = {"scales": scales, "zeros": zeros if zeros and zeros.numel else None}
        constants = {
            "BITS": self.bits,
            "LOW_FIRST": self.low_first,
            "QUAD_IN_ONE_GROUP": out.vector_axis == 0 and (groups == 1 or group % LANES == 0),
            **{f"{name.upper()}_ROW_AXIS": max(each.rank - 1, 0) for name, each in tables.items() if each},
        }
        partly = {"x": positions.numel * packed.shape[1], **dict.fromkeys(tables, positions.numel * groups)}
        kernel, _ = _LOOK_UP.locating(to, packed, [positions], partly)
        kernel.parameters, kernel.flops = {"group": group}, None
        to.run(kernel.extended("quantized_embedding", {"out": out}, {"x": packed, **tables}, **constants))
