"""The float operators that ExecuTorch adds to ATen's."""

import math
from functools import partial
from typing import Any

import numpy as np

from vkviz.formats.aten.layers import convolution
from vkviz.formats.draft import Call, Table, call, refuse_unless

_ARITHMETIC = ("add", "sub", "mul", "div")
_CONVOLUTION_ARGUMENTS = 9


def _limits(low: float | None, high: float | None) -> dict[str, float]:
    """The exporter writes "no limit" as None, as an infinity, or as the largest float64."""
    largest = float(np.finfo(np.float32).max)
    return {
        "low": -math.inf if low is None or low < -largest else low,
        "high": math.inf if high is None or high > largest else high,
    }


def _convolution_then(arguments: tuple[Any, ...], *operands: Any, **epilogue: Any) -> Call:
    """It stays a plain `convolution` where that can do it all."""
    plain = convolution(*arguments)
    kind = "convolution" if epilogue.keys() <= {"low", "high"} else "convolution_with_epilogue"
    return call(kind, *plain.operands, *operands, **plain.attributes, **epilogue)


def _with_clamp(*arguments: Any) -> Call:
    return _convolution_then(arguments[:_CONVOLUTION_ARGUMENTS], **_limits(*arguments[_CONVOLUTION_ARGUMENTS:]))


def _with_binary(by: str, *arguments: Any) -> Call:
    return _convolution_then(arguments[:_CONVOLUTION_ARGUMENTS], arguments[_CONVOLUTION_ARGUMENTS], by=by)


def _with_epilogue(*arguments: Any) -> Call:
    return _epilogue(arguments[:_CONVOLUTION_ARGUMENTS], *arguments[_CONVOLUTION_ARGUMENTS:])


def _epilogue(
    arguments: tuple[Any, ...], residual: Any, scale: Any, by: str, alpha: float, activation: str, a: float, b: float
) -> Call:
    activations = {"none": {}, "relu": _limits(0, None), "clamp": _limits(a, b), "leaky_relu": {"slope": a}}
    if residual is None:
        return _convolution_then(arguments, **activations[activation])
    scaling = {"add": {"alpha": alpha}, "sub": {"alpha": alpha}, "mul": {}}[by]
    return _convolution_then(arguments, residual, scale, by=by, **scaling, **activations[activation])


def _clamp_after(by: str, a: Any, b: Any, low: Any, high: Any) -> Call:
    return call("clamped_arithmetic", a, b, by=by, **_limits(low, high))


def _clamp_before(by: str, a: Any, low: Any, high: Any, b: Any) -> Call:
    return call("clamped_arithmetic", a, b, by=by, **_limits(low, high), clamps_first=True)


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


def _adamw_step(
    parameter: Any,
    mean: Any,
    squares: Any,
    gradient: Any,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
    *corrections: float,
) -> Call:
    how = {"rate": rate, "betas": (beta1, beta2), "eps": eps, "decay": decay, "corrections": corrections}
    return call("adamw_step", parameter, mean, squares, gradient, **how)._replace(updates=(parameter, mean, squares))


EXECUTORCH: Table = {
    "conv_with_clamp": _with_clamp,
    "et_vk.conv2d.with_epilogue": _with_epilogue,
    **{f"conv_with_binary_{by}": partial(_with_binary, by) for by in _ARITHMETIC},
    **{f"binary_{by}_with_clamp": partial(_clamp_after, by) for by in _ARITHMETIC},
    **{f"clamp_with_binary_{by}": partial(_clamp_before, by) for by in _ARITHMETIC},
    "swiglu": lambda gate, up: call("swiglu", gate, up),
    "et_vk.rms_norm": lambda x, weight, eps: call("rms_norm", x, weight, eps=eps),
    **dict.fromkeys(
        ("grid_priors", "grid_priors_out"),
        lambda x, stride, offset: call("grid_priors", x, stride=stride, offset=offset),
    ),
    "warp": lambda image, flow: call("warp", image, flow),
    "warp_blend": lambda first, second, flow, mask: call("warp_blend", first, second, flow, mask),
    "sdpa": lambda q, k, v, attn_mask=None, scale=None: call("attention", q, k, v, attn_mask, scale=scale),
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
    "fused_ce": lambda logits, labels, count: call("cross_entropy", logits, labels, count=count),
    "linear_dW": lambda gradient, x: call("weight_gradient", gradient, x),
    "adamw_step": _adamw_step,
}
