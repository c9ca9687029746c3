"""ATen's neural-network layers, and those that ExecuTorch and torchao add."""

import math
from functools import partial
from typing import Any

from vkviz.formats.draft import RESULT_TYPE, Call, Table, call, refuse_unless
from vkviz_runtime.graph import DType
from vkviz_runtime.graph.types import value_range

_INTERPOLATIONS = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
_RULES = {"ASYMMETRIC": "asymmetric", "SYMMETRIC": "symmetric", "SYMMETRIC_NO_CLIPPING_ERR": "symmetric_unclipped"}


def _convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = (1,),
    padding: Any = (0,),
    dilation: Any = (1,),
    transposed: bool = False,
    output_padding: Any = (0,),
    groups: int = 1,
    low: float | None = None,
    high: float | None = None,
) -> Call:
    pads = {"same": {"same": "upper"}, "valid": {}}[padding] if isinstance(padding, str) else {"pads": padding}
    limits = {"low": -math.inf if low is None else low, "high": math.inf if high is None else high}
    how = {"stride": stride, "dilation": dilation, "groups": groups, "transposed": transposed}
    return call("convolution", x, weight, bias, **how, **pads, **limits, output_padding=output_padding or (0,))


def _plain_convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = (1,),
    padding: Any = (0,),
    dilation: Any = (1,),
    groups: int = 1,
) -> Call:
    return _convolution(x, weight, bias, stride, padding, dilation, groups=groups)


def _transposed_convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = (1,),
    padding: Any = (0,),
    output_padding: Any = (0,),
    groups: int = 1,
    dilation: Any = (1,),
) -> Call:
    return _convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _window(count: int, kernel: Any, stride: Any, padding: Any, ceil_mode: bool) -> dict[str, Any]:
    return {"kernel": list(kernel) * (count // len(kernel)), "stride": stride, "pads": padding, "ceil": ceil_mode}


def _max_pool(
    count: int,
    positions: bool,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Call:
    return call(
        "max_pool", x, **_window(count, kernel, stride, padding, ceil_mode), dilation=dilation, with_positions=positions
    )


def _average_pool(
    count: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Call:
    window = _window(count, kernel, stride, padding, ceil_mode)
    return call("average_pool", x, **window, counts_padding=count_include_pad, divisor=divisor_override)


def _upsample(count: int, name: str, x: Any, size: Any, *rest: Any) -> Call:
    """After the size come align_corners, except for nearest, and then a list of scales or one for each dim."""
    mode = _INTERPOLATIONS[name.strip("_").removeprefix("upsample_").partition(f"{count}d")[0].removesuffix("_exact")]
    align_corners, scales = (False, rest) if mode == "nearest" else (rest[0], rest[1:])
    scales = tuple(scales[0]) if scales and isinstance(scales[0], list | tuple) else scales
    how: dict[str, Any] = {"coordinates": "align_corners" if align_corners else "half_pixel"}
    if mode == "nearest":
        is_exact = "exact" in name
        how = {"coordinates": "half_pixel" if is_exact else "asymmetric", "single_precision": True}
        how["rounding"] = "round_prefer_ceil" if is_exact else "floor"
    elif name.endswith("_aa"):
        refuse_unless(not align_corners, "it antialiases with align_corners")
        how |= {"antialias": True, "exclude_outside": True, "cubic_a": -0.5}
    has_scales = len(scales) == count and all(scales)
    return call(
        "resize", x, sizes=size, scales=scales if has_scales else None, dims=list(range(-count, 0)), mode=mode, **how
    )


def _grid_sample(x: Any, grid: Any, interpolation: int, padding: int, align_corners: bool) -> Call:
    mode, edge = ("linear", "nearest", "cubic")[interpolation], ("zeros", "border", "reflection")[padding]
    return call("grid_sample", x, grid, mode=mode, padding=edge, align_corners=align_corners)


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float, *_: Any
) -> Call:
    if mean is None:
        return call("batch_norm_of_batch", x, weight, bias, eps=eps)
    refuse_unless(not training, "it updates running statistics; export the model in eval mode")
    return call("batch_norm", x, weight, bias, mean, variance, eps=eps)


def _instance_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, own: bool, momentum: float, eps: float, *_: Any
) -> Call:
    if own and mean is None:
        return call("group_norm", x, weight, bias, groups=None, eps=eps)
    return _batch_norm(x, weight, bias, mean, variance, own, momentum, eps)


def _layer_norm(x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any) -> Call:
    return call("layer_norm", x, weight, bias, shape=shape, eps=eps)


def _rms_norm(x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Call:
    return call("rms_norm", x, weight, first_dim=-len(shape), eps=2**-23 if eps is None else eps)


def _attention(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Call:
    refuse_unless(not dropout_p, "it drops weights at random; export the model in eval mode")
    return call("attention", q, k, v, attn_mask, causal=is_causal, scale=scale)


def _with_cache(
    kind: str,
    tensors: tuple[Any, ...],
    start: Any,
    attn_mask: Any = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: Any = None,
) -> Call:
    refuse_unless(not dropout, "it drops weights at random; export the model in eval mode")
    return call(kind, *tensors, attn_mask, start=start, causal=is_causal, scale=scale)._replace(updates=tensors[3:])


def _recurrent(
    cell: str,
    x: Any,
    first: Any,
    weights: Any,
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Call:
    refuse_unless(not (train and dropout), "it drops elements at random; export the model in eval mode")
    how = {"layers": layers, "directions": 1 + bidirectional, "has_biases": has_biases, "batch_first": batch_first}
    return call("recurrent", x, *(first if cell == "lstm" else [first]), *weights, cell=cell, **how)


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
    return call("quantized_embedding", table, scales, zeros, indices, bits=bits)


_SPATIAL = (1, 2, 3)
_UPSAMPLERS = {
    **{f"{name}{count}d": count for name in ("upsample_nearest", "_upsample_nearest_exact") for count in _SPATIAL},
    "upsample_linear1d": 1,
    "upsample_bilinear2d": 2,
    "upsample_bicubic2d": 2,
    "upsample_trilinear3d": 3,
    "_upsample_bilinear2d_aa": 2,
    "_upsample_bicubic2d_aa": 2,
}

LAYERS: Table = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), lambda a, b: call("matmul", a, b)),
    "linear": lambda x, weight, bias=None: call("matmul", x, weight, bias, transpose_b=True),
    **dict.fromkeys(
        ("addmm", "baddbmm"), lambda bias, a, b, beta=1, alpha=1: call("matmul", a, b, bias, alpha=alpha, beta=beta)
    ),
    "outer": lambda a, b: call("outer", a, b),
    "einsum": lambda equation, operands, path=None: call("einsum", *operands, equation=equation),
    **dict.fromkeys(("convolution", "conv_with_clamp"), _convolution),
    **{f"conv{count}d": _plain_convolution for count in _SPATIAL},
    **{f"conv_transpose{count}d": _transposed_convolution for count in _SPATIAL},
    **{f"max_pool{count}d": partial(_max_pool, count, False) for count in _SPATIAL},
    **{f"max_pool{count}d_with_indices": partial(_max_pool, count, True) for count in _SPATIAL},
    **{f"avg_pool{count}d": partial(_average_pool, count) for count in _SPATIAL},
    **{
        f"{prefix}adaptive_avg_pool{count}d": lambda x, size: call("average_pool", x, image=size)
        for count in _SPATIAL
        for prefix in ("", "_")
    },
    **{
        f"adaptive_max_pool{count}d": lambda x, size: call("max_pool", x, image=size, with_positions=True)
        for count in _SPATIAL
    },
    **{name: partial(_upsample, count, name) for name, count in _UPSAMPLERS.items()},
    **dict.fromkeys(("grid_sampler", "grid_sampler_2d"), _grid_sample),
    "affine_grid_generator": lambda maps, size, align_corners: call(
        "affine_grid", maps, shape=size, align_corners=align_corners
    ),
    **dict.fromkeys(("softmax", "_softmax"), lambda x, dim, dtype=None: call("softmax", x, dim=dim)),
    **dict.fromkeys(("log_softmax", "_log_softmax"), lambda x, dim, dtype=None: call("softmax", x, dim=dim, log=True)),
    "_safe_softmax": lambda x, dim, dtype=None: call("softmax", x, dim=dim, safe=True),
    **dict.fromkeys(("layer_norm", "native_layer_norm"), _layer_norm),
    "rms_norm": lambda x, shape, *rest: (
        _rms_norm(x, shape, *rest) if isinstance(shape, list | tuple) else _rms_norm(x, [0], shape, *rest)
    ),
    "group_norm": lambda x, groups, weight=None, bias=None, eps=1e-5, *_: call(
        "group_norm", x, weight, bias, groups=groups, eps=eps
    ),
    "native_group_norm": lambda x, weight, bias, n, c, hw, groups, eps: call(
        "group_norm", x, weight, bias, groups=groups, eps=eps
    ),
    "instance_norm": _instance_norm,
    **dict.fromkeys(("batch_norm", "_native_batch_norm_legit"), _batch_norm),
    "_native_batch_norm_legit_no_training": lambda x, w, b, mean, var, momentum, eps: call(
        "batch_norm", x, w, b, mean, var, eps=eps
    ),
    **dict.fromkeys(
        ("_native_batch_norm_legit.no_stats", "_native_batch_norm_legit.no_stats_out"),
        lambda x, weight, bias, training, momentum, eps: call("batch_norm_of_batch", x, weight, bias, eps=eps),
    ),
    **dict.fromkeys(("_weight_norm", "_weight_norm_interface"), lambda v, g, dim=0: call("weight_norm", v, g, dim=dim)),
    **dict.fromkeys(
        ("dropout", "feature_dropout", "alpha_dropout"), lambda x, p, train: call("dropout", x, ratio=p, training=train)
    ),
    "native_dropout": lambda x, p, train: call("dropout", x, ratio=p, training=train is not False, with_mask=True),
    "lstm.input": partial(_recurrent, "lstm"),
    "gru.input": partial(_recurrent, "gru"),
    "scaled_dot_product_attention": _attention,
    "sdpa": lambda q, k, v, attn_mask=None, scale=None: _attention(q, k, v, attn_mask, scale=scale),
    "custom_sdpa": lambda q, keys, values, *rest: _with_cache("cached_attention", (q, keys, values), *rest),
    "sdpa_with_kv_cache": lambda q, k, v, keys, values, start, length, *rest: _with_cache(
        "attention_with_cache", (q, k, v, keys, values), start, *rest
    ),
    "update_cache": lambda entries, cache, start: call("update_cache", entries, cache, start=start)._replace(
        updates=(cache,)
    ),
    "apply_rotary_emb": lambda q, k, cos, sin: call("rotary", q, k, cos, sin),
    "apply_rotary_emb_hf": lambda q, k, cos, sin, start: call("rotary", q, k, cos, sin, halves=True, start=start),
    "apply_rotary_emb_interleaved": lambda x, angles: call("rotary_interleaved", x, angles),
    "_weight_int8pack_mm": lambda x, weight, scales: call("quantized_linear", x, weight, scales),
    "linear_qcs4w": lambda x, weight, scales: call("quantized_linear", x, weight, scales, bits=4),
    "linear_q4gsw": lambda x, weight, scales, group, bias=None: call(
        "quantized_linear", x, weight, scales, bias, bits=4, group=group, low_first=True
    ),
    "embedding_q4gsw": lambda table, scales, group, indices, is_linear_weight=False: call(
        "quantized_embedding", table, scales, None, indices, bits=4, low_first=is_linear_weight
    ),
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
