"""Quantisation, as ExecuTorch and torchao spell it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from vkviz.formats.draft import RESULT_TYPE, Call, Table, call, refuse_unless
from vkviz_runtime.tensor import DType
from vkviz_runtime.tensor.types import value_range

_RULES = {"ASYMMETRIC": "asymmetric", "SYMMETRIC": "symmetric", "SYMMETRIC_NO_CLIPPING_ERR": "symmetric_unclipped"}


def _quantize(x: Any, scales: Any, zeros: Any, low: Any, high: Any, **blocks: Any) -> Call:
    return call("quantize", x, scales, zeros, low=low, high=high, dtype=RESULT_TYPE, **blocks)


def _choose_affine(
    x: Any,
    mapping: str,
    block: Any,
    dtype: Any,
    low: Any = None,
    high: Any = None,
    eps: Any = None,
    *types: Any,
    keepdim: bool = False,
) -> Call:
    refuse_unless(isinstance(dtype, DType) or None not in (low, high), "the file does not give its range")
    low, high = value_range(dtype) if None in (low, high) else (low, high)
    how = {"rule": _RULES[mapping], "low": low, "high": high, "eps": 2**-126 if eps is None else eps}
    return call("choose_quantization", x, per="block", block=block, keep=types[2] if len(types) > 2 else keepdim, **how)


def _embedding(
    bits: int, table: Any, scales: Any, zeros: Any, low: int, high: int, indices: Any, dtype: Any = None
) -> Call:
    return call("quantized_embedding", table, scales, zeros, indices, bits=bits, low_first=bits == 2)


def _int8(kind: str, operands: Sequence[Any], of_x: Sequence[Any], of_out: Sequence[Any], **how: Any) -> Call:
    """`of_x` and `of_out` are a scale and a zero point."""
    how |= {"relu": {"none": False, "relu": True}[how.pop("activation", "none")]}
    return call(kind, *operands, x_scale=of_x[0], x_zero=of_x[1], out_scale=of_out[0], out_zero=of_out[1], **how)


def _int8_layer(kind: str, arguments: Sequence[Any], **how: Any) -> Call:
    """The sums of the weight, like those of a dynamic linear, only spare ExecuTorch's shaders some work."""
    x, x_scale, x_zero, weight, _sums, scales, out_scale, out_zero, bias = arguments
    return _int8(kind, (x, weight, scales, bias), (x_scale, x_zero), (out_scale, out_zero), **how)


def _int8_linear(*arguments: Any) -> Call:
    with_bias = (*arguments, None)[:9]
    return _int8_layer("int8_linear", with_bias, **dict(zip(["activation"], arguments[9:], strict=False)))


def _int8_convolution(*arguments: Any) -> Call:
    names = ("kernel", "stride", "pads", "dilation", "groups", "activation")
    return _int8_layer("int8_convolution", arguments[:9], **dict(zip(names, arguments[9:], strict=True)))


def _int8_transposed(*arguments: Any) -> Call:
    plain = _int8_convolution(*arguments[:12], *arguments[13:])
    return plain._replace(attributes=plain.attributes | {"transposed": True, "output_padding": arguments[12]})


QUANTIZED: Table = {
    **dict.fromkeys(("q8ta_conv2d", "q8ta_conv2d_pw", "q8ta_conv2d_dw"), _int8_convolution),
    "q8ta_conv2d_transposed": _int8_transposed,
    **dict.fromkeys(("q8ta_linear", "q8ta_linear_gemv"), _int8_linear),
    "linear_q8ta_q8csw": lambda x, scale, zero, weight, sums, scales, bias=None: _int8(
        "int8_linear", (x, weight, scales, bias), (scale, zero), (None, 0)
    ),
    "q8ta_add": lambda x, y, x_scale, x_zero, y_scale, y_zero, scale, zero, alpha: _int8(
        "int8_add", (x, y), (x_scale, x_zero), (scale, zero), y_scale=y_scale, y_zero=y_zero, alpha=alpha
    ),
    "q8ta_relu": lambda x, x_scale, x_zero, scale, zero: _int8(
        "int8_requantize", (x,), (x_scale, x_zero), (scale, zero), activation="relu"
    ),
    "q8ta_pixel_shuffle": lambda x, x_scale, x_zero, inverse_scale, zero, block, activation="none": _int8(
        "int8_shuffle_pixels", (x,), (x_scale, x_zero), (1 / inverse_scale, zero), block=block, activation=activation
    ),
    "linear_dq8ca_q4gsw": lambda x, x_scales, x_zeros, weight, sums, scales, group, bias=None: call(
        "dynamic_linear", x, weight, scales, bias, x_scales, x_zeros, group=group
    ),
    "_weight_int8pack_mm": lambda x, weight, scales: call("quantized_linear", x, weight, scales, whole=True),
    "linear_qcs4w": lambda x, weight, scales: call("quantized_linear", x, weight, scales, bits=4, whole=True),
    "linear_q4gsw": lambda x, weight, scales, group, bias=None: call(
        "quantized_linear", x, weight, scales, bias, bits=4, group=group, low_first=True, whole=True
    ),
    "embedding_q4gsw": lambda table, scales, group, indices, is_linear_weight=False: call(
        "quantized_embedding", table, scales, None, indices, bits=4, low_first=is_linear_weight
    ),
    "embedding_2bit": partial(_embedding, 2),
    "embedding_4bit": partial(_embedding, 4),
    "embedding_byte": partial(_embedding, 8),
    "quantize_per_tensor": lambda x, scale, zero, low, high, dtype: _quantize(x, scale, zero, low, high),
    "quantize_per_channel": lambda x, scales, zeros, dim, low, high, dtype: _quantize(
        x, scales, zeros, low, high, per="channel", dim=dim
    ),
    "quantize_per_token": lambda x, scales, zeros, low, high, dtype: _quantize(
        x, scales, zeros, low, high, per="token"
    ),
    "quantize_affine": lambda x, block, scales, zeros, dtype, low=None, high=None: _quantize(
        x, scales, zeros, low, high, per="block", block=block
    ),
    "dequantize_per_tensor": lambda x, scale, zero, *_, **__: call("dequantize_blocks", x, scale, zero),
    "dequantize_per_channel": lambda x, scales, zeros, dim, *_, **__: call(
        "dequantize_blocks", x, scales, zeros, per="channel", dim=dim
    ),
    "dequantize_per_token": lambda x, scales, zeros, *_: call("dequantize_blocks", x, scales, zeros, per="token"),
    "dequantize_per_channel_group": lambda x, scales, zeros, low, high, dtype, group, *_: call(
        "dequantize_blocks", x, scales, zeros, per="block", dim=-1, block=[group]
    ),
    "dequantize_affine": lambda x, block, scales, zeros, *_, **__: call(
        "dequantize_blocks", x, scales, zeros, per="block", block=block
    ),
    "choose_qparams": lambda x, low, high, eps, dtype: call("choose_quantization", x, low=low, high=high, eps=eps),
    "choose_qparams_per_token_asymmetric": lambda x, dtype: call(
        "choose_quantization", x, per="token", rule="nearest_end", keep=True
    ),
    "choose_qparams_affine": _choose_affine,
}
