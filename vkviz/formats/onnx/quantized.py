"""The operators on codes: those of the standard domain, and those that onnxruntime's quantisers add."""

from functools import partial
from typing import Any

from onnx import TensorProto

from vkviz.formats.draft import Call, Table, call, refuse_unless
from vkviz.formats.onnx.microsoft import around, experts, heads_of
from vkviz.formats.onnx.signals import SIGNALS
from vkviz.formats.onnx.table import ONNX
from vkviz.formats.onnx.weights import element_type
from vkviz_runtime.graph import Ref

_INT8_ACCURACY = 4
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_CODEBOOKS = (  # bitsandbytes' FP4 and NF4
    (*_FP4, *(-each for each in _FP4)),
    (
        *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ),
)


def _blocks(axis: int, block_size: int) -> dict[str, Any]:
    return {"per": "block", "dim": axis, "block": [block_size]} if block_size else {"per": "channel", "dim": axis}


def _quantize(
    *operands: Ref, axis: int = 1, block_size: int = 0, output_dtype: int = 0, saturate: int = 1, precision: int = 0
) -> Call:
    refuse_unless(precision in (0, TensorProto.FLOAT), "it asks to divide in another precision than float32")
    dtype = element_type(output_dtype) if output_dtype else None
    return call("quantize", *operands, **_blocks(axis, block_size), dtype=dtype, divides=True, saturate=saturate)


def _dequantize(*operands: Ref, axis: int = 1, block_size: int = 0, output_dtype: int = 0) -> Call:
    dtype = element_type(output_dtype) if output_dtype else None
    return call("dequantize_blocks", *operands, **_blocks(axis, block_size), dtype=dtype)


def _window(**attributes: Any) -> dict[str, Any]:
    return ONNX["Conv"](None, None, **attributes).attributes


def _scaled_convolution(*operands: Ref | None, channels_last: int = 0, **window: Any) -> Call:
    return call("scaled_convolution", *operands, how=_window(**window), channels_last=channels_last)


def _on_codes(inner: Call, scale: Ref | None, zero: Ref | None, *triples: Ref | None) -> Call:
    return around("on_codes", inner._replace(operands=(scale, zero, *triples)))


def _of_one(op: str, x: Ref, x_scale: Ref, x_zero: Ref | None, scale: Ref, zero: Ref | None = None, **how: Any) -> Call:
    return _on_codes(ONNX[op](x, **how), scale, zero, x, x_scale, x_zero)


def _of_two(kind: str, *operands: Any) -> Call:
    scale, zero = (*operands, None)[6:8]
    return _on_codes(call(kind), scale, zero, *operands[:6])


def _pooled(
    op: str,
    x: Ref,
    x_scale: Ref,
    x_zero: Ref | None,
    scale: Ref,
    zero: Ref | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Call:
    pool = ONNX[op](x, **window)
    return _on_codes(around("channels_last", pool) if channels_last else pool, scale, zero, x, x_scale, x_zero)


def _gemm(
    a: Ref,
    a_scale: Ref,
    a_zero: Ref,
    b: Ref,
    b_scale: Ref,
    b_zero: Ref,
    bias: Ref | None = None,
    scale: Ref | None = None,
    zero: Ref | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Call:
    operands = a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, bias
    return call("scaled_matmul", *operands, alpha=alpha, transpose_a=transA, transpose_b=transB)


def _attention(
    x: Ref,
    weight: Ref,
    bias: Ref,
    x_scale: Ref,
    weight_scale: Ref,
    mask: Ref | None = None,
    x_zero: Ref | None = None,
    weight_zero: Ref | None = None,
    past: Ref | None = None,
    *,
    results: int,
    **heads: Any,
) -> Call:
    operands = x, x_scale, x_zero, weight, weight_scale, weight_zero, bias, mask, past
    return call("scaled_self_attention", *operands, **heads_of(results, **heads))


def _embedding_norm(word_ids: Ref, segment_ids: Ref | None, *others: Ref | None, epsilon: float = 1e-12) -> Call:
    """Five tensors of codes, a mask, their five scales and their five zero points."""
    refuse_unless(len(others) == 16, "it takes 18 inputs")
    words, positions, segments, weight, shift = zip(others[:5], others[6:11], others[11:], strict=True)
    operands = *words, word_ids, *positions, *segments, segment_ids, *weight, *shift, others[5]
    return call("scaled_embedding_norm", *operands, eps=epsilon)


def _dynamic_lstm(*operands: Ref | None, **how: Any) -> Call:
    refuse_unless(len(operands) == 12, "it takes 12 inputs")
    layer = SIGNALS["LSTM"](*operands[:8], **how)
    return layer._replace(operands=(*layer.operands, *operands[8:]))


def _block_linear(
    x: Ref,
    weight: Ref,
    scales: Ref,
    zeros: Ref | None = None,
    blocks: Ref | None = None,
    bias: Ref | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the others allow less than the input's own type, which a CPU does not take up
    weight_prepacked: int = 0,
) -> Call:
    refuse_unless(not blocks, "its blocks are shuffled by g_idx")
    refuse_unless(not weight_prepacked, "its weight is packed for one kind of GPU")
    how = {"size": (N, K), "block": block_size, "bits": bits, "rounds_input": accuracy_level == _INT8_ACCURACY}
    return call("block_linear", x, weight, scales, zeros, bias, **how)


def _experts(
    *operands: Ref | None,
    expert_weight_bits: int = 4,
    block_size: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **how: Any,
) -> Call:
    """Each of three layers has a weight, scales and a bias. Their zero points follow."""
    refuse_unless(quant_type == "int", f"its weights are {quant_type}")
    refuse_unless(weights_prepacked < 1, "its weights are packed for one kind of GPU")
    given = dict(enumerate(operands))
    refuse_unless(not any(operands[13:]), "it has further weights or scales")
    plain = experts(*map(given.get, (0, 1, 2, 4, 5, 7, 8)), **how)
    refuse_unless(plain.attributes["normalises"], "its shares are not to be normalised, which onnxruntime does anyway")
    coding = map(given.get, (3, 11, 6, 12))
    packing = {"bits": expert_weight_bits, "block": block_size or None, "may_be_prepacked": weights_prepacked < 0}
    return call("experts", *plain.operands, *coding, **plain.attributes, **packing)


def _codebook_linear(
    *operands: Ref,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    quant_type: int,
    transB: int = 1,  # noqa: N803
    training_mode: int = 0,  # only keeps the weight from being prepared ahead
) -> Call:
    refuse_unless(transB, "its weight is not transposed, as in a backward pass")
    return call(
        "codebook_linear", *operands, size=(N, K), block=block_size, values=dict(enumerate(_CODEBOOKS))[quant_type]
    )


QUANTIZED: Table = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DequantizePacked": lambda x, *, format, shape, output_dtype=TensorProto.FLOAT: call(
        "dequantize_ggml", x, format=format.removeprefix("gguf:"), shape=shape, dtype=element_type(output_dtype)
    ),
    "DynamicQuantizeLinear": lambda x: call("dynamic_quantize", x),
    "MatMulInteger": lambda *operands: call("integer_matmul", *operands),
    "ConvInteger": lambda *operands, **window: call("integer_convolution", *operands, **_window(**window)),
    "QLinearMatMul": lambda *operands: call("scaled_matmul", *operands),
    "QLinearConv": _scaled_convolution,
}

MICROSOFT_QUANTIZED: Table = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeMatMul": lambda *operands: call("dynamic_matmul", *operands),
    "MatMulIntegerToFloat": lambda a, b, a_scale, b_scale, a_zero=None, b_zero=None, bias=None: call(
        "scaled_matmul", a, a_scale, a_zero, b, b_scale, b_zero, None, None, bias
    ),
    "DynamicQuantizeLSTM": _dynamic_lstm,
    "QGemm": _gemm,
    "QLinearConv": _scaled_convolution,
    "QLinearAdd": partial(_of_two, "add"),
    "QLinearMul": partial(_of_two, "mul"),
    "QLinearSigmoid": partial(_of_one, "Sigmoid"),
    "QLinearLeakyRelu": partial(_of_one, "LeakyRelu"),
    # Its `opset` is an attribute. A parameter of that name would be given the model's.
    "QLinearSoftmax": lambda *operands, axis=-1, **version: _of_one("Softmax", *operands, axis=axis, **version),
    "QLinearAveragePool": partial(_pooled, "AveragePool"),
    "QLinearGlobalAveragePool": partial(_pooled, "GlobalAveragePool"),
    "QLinearConcat": lambda *operands, axis: _on_codes(call("cat", dim=axis), *operands),
    "QLinearWhere": lambda picks, *operands: _on_codes(call("where"), *operands[6:], picks, None, None, *operands[:6]),
    "QAttention": _attention,
    "QEmbedLayerNormalization": _embedding_norm,
    "MatMulNBits": _block_linear,
    "QMoE": _experts,
    "MatMulBnb4": _codebook_linear,
    "GatherBlockQuantized": lambda *operands, bits=4, block_size=128, gather_axis=0, quantize_axis=1: call(
        "block_gather", *operands, bits=bits, block=block_size, dim=gather_axis, block_dim=quantize_axis
    ),
}
