"""GGML's blocks of quantised weights, each of which holds its codes and its scales."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Elementwise, Formula
from vkviz_runtime.ops.functions import Add, Mul
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, operator
from vkviz_runtime.ops.rounding import EXACT
from vkviz_runtime.ops.rules import require
from vkviz_runtime.tensor import Array, DType

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FLOAT4 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)


class _Field(NamedTuple):
    """Some bits of each of a row of numbers, none of which cross a byte."""

    starts: Array  # in bits, from the start of the block
    bits: int


class _Numbers(NamedTuple):
    """They divide a block's elements evenly among them. Their fields come lowest first."""

    fields: tuple[_Field, ...]
    meaning: Callable[[Array], Array]  # of the unsigned integers that the fields make up


class _Block(NamedTuple):
    """An element is the product of its `factors`, plus that of its `offset`."""

    size: int  # in bytes
    factors: list[_Numbers]  # the last are the codes
    offset: list[_Numbers] | None = None


def _planes(first: int, count: int, bits: int, run: int) -> _Field:
    """From byte `first`, each `run` of bytes gives its lowest bits to that many numbers, then its next, and so on."""
    runs, within = np.divmod(np.arange(count), run * 8 // bits)
    return _Field(8 * (first + runs * run + within % run) + within // run * bits, bits)


def _whole(*fields: _Field, less: int = 0) -> _Numbers:
    return _Numbers(fields, lambda numbers: numbers - less)


def _among(values: tuple[float, ...], field: _Field) -> _Numbers:
    return _Numbers((field,), partial(np.take, values))


def _signed_bytes(first: int, count: int) -> _Numbers:
    return _Numbers((_planes(first, count, 8, 1),), lambda numbers: numbers.astype(np.int8))


def _half(first: int, sign: int = 1) -> _Numbers:
    octets = _planes(first, 1, 8, 1), _planes(first + 1, 1, 8, 1)
    return _Numbers(octets, lambda numbers: sign * numbers.astype(np.uint16).view(np.float16))


def _k_block(size: int, *codes: _Field) -> _Block:
    """Eight scales and eight minima of six bits share 12 bytes. The last four of each are in two pieces."""

    def six_bits(first: int, nibble: int) -> _Numbers:
        own, shared = 8 * np.arange(first, first + 4), 8 * np.arange(12, 16) + 4 * nibble
        return _whole(_Field(np.concatenate([own, shared]), 4), _Field(np.concatenate([own + 4, own + 6]), 2))

    return _Block(size, [_half(0), six_bits(4, 0), _whole(*codes)], [_half(2, sign=-1), six_bits(8, 1)])


_BLOCKS = {
    "q1_0": _Block(18, [_half(0), _among((-1, 1), _planes(2, 128, 1, 1))]),
    "q2_0": _Block(18, [_half(0), _whole(_planes(2, 64, 2, 1), less=1)]),
    "q4_0": _Block(18, [_half(0), _whole(_planes(2, 32, 4, 16), less=8)]),
    "q4_1": _Block(20, [_half(0), _whole(_planes(4, 32, 4, 16))], [_half(2)]),
    "q5_0": _Block(22, [_half(0), _whole(_planes(6, 32, 4, 16), _planes(2, 32, 1, 1), less=16)]),
    "q5_1": _Block(24, [_half(0), _whole(_planes(8, 32, 4, 16), _planes(4, 32, 1, 1))], [_half(2)]),
    "q8_0": _Block(34, [_half(0), _signed_bytes(2, 32)]),
    "q8_1": _Block(36, [_half(0), _signed_bytes(4, 32)]),
    "q2_k": _Block(
        84,
        [_half(80), _whole(_Field(8 * np.arange(16), 4)), _whole(_planes(16, 256, 2, 32))],
        [_half(82, sign=-1), _whole(_Field(8 * np.arange(16) + 4, 4))],
    ),
    "q3_k": _Block(
        110,
        [
            _half(108),
            _whole(_planes(96, 16, 4, 8), _planes(104, 16, 2, 4), less=32),
            _whole(_planes(32, 256, 2, 32), _planes(0, 256, 1, 32), less=4),
        ],
    ),
    "q4_k": _k_block(144, _planes(16, 256, 4, 32)),
    "q5_k": _k_block(176, _planes(48, 256, 4, 32), _planes(16, 256, 1, 32)),
    "q6_k": _Block(
        210, [_half(208), _signed_bytes(192, 16), _whole(_planes(0, 256, 4, 64), _planes(128, 256, 2, 32), less=32)]
    ),
    "iq4_nl": _Block(18, [_half(0), _among(_NONLINEAR, _planes(2, 32, 4, 16))]),
    "iq4_xs": _Block(
        136,
        [
            _half(0),
            _whole(_planes(4, 8, 4, 1), _planes(2, 8, 2, 1), less=32),
            _among(_NONLINEAR, _planes(8, 256, 4, 16)),
        ],
    ),
    "tq2_0": _Block(66, [_half(64), _whole(_planes(0, 256, 2, 32), less=1)]),
    "mxfp4": _Block(
        17,
        [
            _Numbers((_planes(0, 1, 8, 1),), lambda exponents: 2.0 ** (exponents - 128)),  # 2 ** 128 is no float32
            _among(tuple(2 * each for each in _FLOAT4), _planes(1, 32, 4, 16)),
        ],
    ),
}


def _with_field(octets: Array, shifts: Array, higher: Array, bits: int) -> Array:
    field = (octets >> shifts) & (2**bits - 1)
    return np.asarray(higher << bits | field)


def _read(do: Steps, blocks: Shaped, numbers: _Numbers) -> Shaped:
    """[blocks, numbers]"""
    unsigned = do.number(0)
    for starts, bits in reversed(numbers.fields):
        places, shifts = (do.table(each.shape, DType.INT32, each.copy) for each in np.divmod(starts, 8))
        joined = Formula(
            "(c << bits) | ((a >> b) & ((1 << bits) - 1))", _with_field, DType.INT32, {"bits": bits}, EXACT
        )
        unsigned = do(joined, do(Index((1,)), blocks, places), shifts, unsigned)
    count = 2 ** sum(field.bits for field in numbers.fields)
    return do(Index(), do.table((count,), DType.FLOAT32, lambda: numbers.meaning(np.arange(count))), unsigned)


def _combined(do: Steps, by: Callable[[], Elementwise], fine: Shaped, coarse: Shaped) -> Shaped:
    """Both are [blocks, numbers], and each number of `coarse` serves a run of `fine`."""
    blocks, runs = coarse.shape
    result = do(by(), do.reshape(fine, blocks, runs, fine.shape[1] // runs), do.reshape(coarse, blocks, runs, 1))
    return do.reshape(result, *fine.shape)


@operator("dequantize_ggml", FLOATS[:1], Case(Operand((40,), 0, 64, DType.UINT8), format="q4_1", shape=(2, 32)))
class DequantizeGgml(Composite):
    """The floats in a row of GGML's blocks, in a `format` such as q4_0 or q6_k."""

    format: str
    shape: tuple[int, ...]
    dtype: DType = DType.FLOAT32

    def compose(self, do: Steps, packed: Shaped) -> Shaped:
        require(self.format in _BLOCKS, f"vkviz does not read {self.format}, but only {', '.join(_BLOCKS)}")
        block = _BLOCKS[self.format]
        elements = len(block.factors[-1].fields[0].starts)
        require(self.shape and self.shape[-1] % elements == 0, f"rows of {list(self.shape)} are not whole blocks")
        count = math.prod(self.shape) // elements
        fits = packed.shape == (count * block.size,) and packed.dtype is DType.UINT8
        require(fits, f"{count} blocks take {count * block.size} bytes, not {packed.dtype} {list(packed.shape)}")
        blocks = do.reshape(packed, count, block.size)

        def product(factors: list[_Numbers]) -> Shaped:
            return reduce(
                lambda coarse, fine: _combined(do, Mul, fine, coarse), (_read(do, blocks, each) for each in factors)
            )

        values = product(block.factors)
        values = _combined(do, Add, values, product(block.offset)) if block.offset else values
        return do(Cast(self.dtype), do.reshape(values, *self.shape))
