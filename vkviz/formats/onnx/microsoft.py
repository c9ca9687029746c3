"""onnxruntime's own operators on floats, which its optimisers and its language-model builder write."""

import math
from typing import Any, NoReturn

from vkviz.formats.draft import Call, Table, UnsupportedError, call, refuse_unless
from vkviz.formats.onnx.table import ONNX
from vkviz_runtime.graph import Ref

_MOST_COLUMNS = 4096  # of a rotary table
_SILU = {"silu": True, "swish": True}
_PARAMETERS = {  # of the activations that may be fused, in the order in which FusedConv lists them
    **dict.fromkeys(("Identity", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def around(kind: str, inner: Call, **attributes: Any) -> Call:
    """An operator that applies another, which its attributes name."""
    return call(kind, *inner.operands, operator=inner.kind, how=inner.attributes, **attributes)


def _activated(inner: Call, activation: Call, **limits: float) -> Call:
    return around("activated", inner, activation=activation.kind, activation_how=activation.attributes, **limits)


def _activation(name: str, **parameters: float) -> Call:
    refuse_unless(name in _PARAMETERS, f"vkviz does not know the activation {name}")
    return ONNX[name](None, **parameters)


def _fused_convolution(
    x: Ref,
    weight: Ref,
    bias: Ref | None = None,
    residual: Ref | None = None,
    *,
    activation: str = "Identity",
    activation_params: Any = (),
    **window: Any,
) -> Call:
    convolution = ONNX["Conv"](x, weight, bias, **window)._replace(operands=(x, weight, bias, residual))
    if activation == "Clip":
        return _activated(convolution, call("copy"), low=activation_params[0], high=activation_params[1])
    names = _PARAMETERS.get(activation, ())
    refuse_unless(len(names) == len(activation_params), f"{activation} cannot take {list(activation_params)}")
    return _activated(convolution, _activation(activation, **dict(zip(names, activation_params, strict=True))))


def _fused_gemm(*operands: Ref, activation: str = "Identity", **attributes: Any) -> Call:
    parameters = {
        name: attributes.pop(f"activation_{name}")
        for name in ("alpha", "beta", "gamma")
        if f"activation_{name}" in attributes
    }
    return _activated(ONNX["Gemm"](*operands, **attributes), _activation(activation, **parameters))


def _fused_matmul(
    a: Ref,
    b: Ref,
    *,
    alpha: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Call:
    how = {"alpha": alpha, "transpose_a": transA, "transpose_b": transB}
    if transBatchA or transBatchB:
        return call("matmul_batch_second", a, b, moved=(transBatchA, transBatchB), **how)
    return call("matmul", a, b, **how)


def _biased(activation: str, x: Ref, bias: Ref | None = None) -> Call:
    return _activated(call("add", x, bias), call(activation)) if bias else call(activation, x)


def _group_norm(*operands: Ref, groups: int, activation: int, epsilon: float = 1e-5, channels_last: int = 1) -> Call:
    silu = {0: False, 1: True}[activation]
    return call("skip_group_norm", *operands, groups=groups, eps=epsilon, silu=silu, channels_last=channels_last)


def _embedding_norm(
    word_ids: Ref,
    segment_ids: Ref | None,
    words: Ref,
    positions: Ref,
    segments: Ref | None,
    weight: Ref,
    shift: Ref,
    mask: Ref | None = None,
    position_ids: Ref | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # only says whether the file uses the second result
) -> Call:
    tables = words, word_ids, positions, position_ids, segments, segment_ids
    return call("embedding_norm", *tables, weight, shift, mask, eps=epsilon)


def _rotary(
    x: Ref,
    positions: Ref,
    cos: Ref,
    sin: Ref,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Call:
    refuse_unless(scale == 1 and not is_packed_batching, "it has a scale, or a ragged batch")
    heads = num_heads if rotary_embedding_dim else 0
    return call("rotary_at", x, cos, sin, positions, heads=heads, halves=not interleaved, turned=rotary_embedding_dim)


def _rotary_in_sections(*operands: Ref, mrope_section: list[int], mrope_layout: int = 0, **how: Any) -> Call:
    """Each column of the tables follows the positions in time, height or width."""
    refuse_unless(len(mrope_section) == 3 and 0 < sum(mrope_section) <= _MOST_COLUMNS, "it needs three sections")
    in_runs = [stream for stream, count in enumerate(mrope_section) for _ in range(count)]
    in_turn = [at % 3 if at < 3 * mrope_section[at % 3] else 0 for at in range(len(in_runs))]
    plain = _rotary(*operands, **how)
    return plain._replace(attributes=plain.attributes | {"streams": {0: in_runs, 1: in_turn}[mrope_layout]})


def _causal_convolution(
    *operands: Ref | None,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
    channels_last: int = 0,
) -> Call:
    refuse_unless(ndim == 1 and not channels_last, "its input is not [batch, channels, length]")
    refuse_unless(not state_window, "it keeps several states")
    return call("causal_convolution", *operands, dilation=dilation, silu={"none": False, **_SILU}[activation])


def _linear_attention(
    q: Ref,
    k: Ref,
    v: Ref,
    state: Ref | None = None,
    decay: Ref | None = None,
    rate: Ref | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0,
    state_window: int = 0,
    chunk_size: int = 64,  # a hint for kernels
) -> Call:
    rules = {"linear": (), "gated": (decay,), "delta": (None, rate), "gated_delta": (decay, rate)}
    refuse_unless((decay or "gated" not in update_rule) and (rate or "delta" not in update_rule), "a gate is missing")
    refuse_unless(not state_window, "it keeps several states")
    how = {"heads": (q_num_heads, kv_num_heads), "scale": scale or None}
    return call("linear_attention", q, k, v, state, *rules[update_rule], **how)


def experts(
    *operands: Ref | None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
) -> Call:
    refuse_unless(not use_sparse_mixer, "it routes with a sparse mixer")
    is_interleaved = not any(operands[6:]) and (activation_type != "swiglu" or swiglu_fusion == 1)
    refuse_unless(is_interleaved, "its gates are not interleaved with their values")
    names = {"identity": "copy", "gelu": "gelu_tanh", "relu": "relu", "silu": "silu", "swiglu": "swiglu"}
    gating = {"alpha": activation_alpha, "beta": activation_beta, "limit": swiglu_limit}
    return call(
        "experts", *operands[:6], k=k, normalises=normalize_routing_weights, activation=names[activation_type], **gating
    )


def heads_of(
    results: int,
    *,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
) -> dict[str, Any]:
    refuse_unless(not past_present_share_buffer, "its past and its present share a buffer")
    refuse_unless(not do_rotary, "it has rotary embeddings without tables")
    how = {"heads": num_heads, "scale": scale or None, "causal": unidirectional, "masked": mask_filter_value}
    return how | {"with_present": results > 1}


def _multi_head_attention(*operands: Ref | None, results: int, **heads: Any) -> Call:
    refuse_unless(not any(operands[8:]), "its past and its present share a buffer")
    refuse_unless(results <= 3, "it gives its scores")
    return call("multi_head_attention", *operands[:6], *filter(None, operands[6:]), **heads_of(results, **heads))


def _grouped_attention(
    *operands: Ref | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    softcap: float = 0,
    smooth_softmax: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> Call:
    given = dict(enumerate(operands))
    total, cos, sin, positions, added, sinks, k_scale, v_scale, q_weight, k_weight = map(given.get, range(6, 16))
    refuse_unless(k_quant_type == v_quant_type == "NONE" and not (k_scale or v_scale), "its cache is quantised")
    refuse_unless(not qk_output, "it gives its scores")
    refuse_unless(not any(operands[16:]), "its queries are padded chunks")
    refuse_unless(local_window_size, "its window is empty")
    refuse_unless(cos or not do_rotary, "it has rotary embeddings without tables")
    refuse_unless(total, "it has no total length")
    return call(
        "grouped_attention",
        *operands[:6],
        *((cos, sin, positions) if do_rotary else (None, None, None)),
        *(added, sinks, q_weight, k_weight),
        heads=num_heads,
        shared_heads=kv_num_heads,
        total=total and Ref(total.value, as_list=False),
        scale=scale or None,
        causal=causal,
        window=local_window_size if local_window_size > 0 else None,
        slides=sliding_window_cache,
        softcap=softcap,
        smooth=smooth_softmax == 1,
        halves=not rotary_interleaved,
        eps=(q_norm_epsilon or qk_norm_epsilon, k_norm_epsilon or qk_norm_epsilon),
    )


MICROSOFT: Table = {
    "Gelu": lambda x: call("gelu", x),
    "BiasGelu": lambda x, bias: _biased("gelu", x, bias),
    "FastGelu": lambda x, bias=None: _biased("gelu_tanh", x, bias),
    "QuickGelu": lambda x, *, alpha=1.702: call("quick_gelu", x, alpha=alpha),
    "BiasSplitGelu": lambda x, bias: call("geglu", x, bias),
    "BiasAdd": lambda x, bias, skip: call("fold", x, bias, skip, by="sum"),
    "GemmFastGelu": lambda x, weight, bias=None: _activated(call("matmul", x, weight, bias), call("gelu_tanh")),
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_matmul,
    "TransposeMatMul": _fused_matmul,
    "FusedConv": _fused_convolution,
    "NhwcConv": lambda *operands, **window: around("channels_last", ONNX["Conv"](*operands, **window), weight_too=True),
    "NhwcMaxPool": lambda x, **window: around("channels_last", ONNX["MaxPool"](x, results=1, **window)),
    "GroupNorm": _group_norm,
    "SkipGroupNorm": _group_norm,
    "SkipLayerNormalization": lambda *operands, results, epsilon=1e-12: call(
        "skip_norm", *operands, eps=epsilon, with_more=results > 1
    ),
    "SkipSimplifiedLayerNormalization": lambda x, skip, weight, bias=None, *, results, epsilon=1e-12: call(
        "skip_norm", x, skip, weight, None, bias, eps=epsilon, centres=False, with_more=results > 1
    ),
    "EmbedLayerNormalization": _embedding_norm,
    "RotaryEmbedding": _rotary,
    "Attention": lambda *operands, results, qkv_hidden_sizes=None, **heads: call(
        "self_attention", *operands, widths=qkv_hidden_sizes, **heads_of(results, **heads)
    ),
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _grouped_attention,
    "MoE": experts,
    "MRotaryEmbedding": _rotary_in_sections,
    "CausalConvWithState": _causal_convolution,
    "LinearAttention": _linear_attention,
    "LinearAttentionGate": lambda *operands: call("decay_and_rate", *operands),
    "GatedRMSNorm": lambda *operands, activation="silu", epsilon=1e-5: call(
        "gated_rms_norm", *operands, eps=epsilon, silu={"sigmoid": False, **_SILU}[activation]
    ),
}


def _in_cpu_blocks(*_: Ref | None, **__: Any) -> NoReturn:
    raise UnsupportedError(
        "its channels lie in blocks that suit one CPU, whose size the file does not state; "
        "optimise the model with ORT_ENABLE_EXTENDED"
    )


_IN_CPU_BLOCKS = "ReorderInput ReorderOutput Conv MaxPool AveragePool GlobalMaxPool GlobalAveragePool Upsample"
NCHWC: Table = dict.fromkeys(_IN_CPU_BLOCKS.split(), _in_cpu_blocks)
