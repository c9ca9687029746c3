"""ATen's neural-network layers."""

from functools import partial
from typing import Any

from vkviz.formats.draft import Call, OfResultType, Table, call, refuse_unless
from vkviz_runtime.tensor import DType

_INTERPOLATIONS = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
_SMALLEST_STEP = OfResultType(lambda dtype: 2**-52 if dtype is DType.FLOAT64 else 2**-23)  # halves compute in float32


def convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = (1,),
    padding: Any = (0,),
    dilation: Any = (1,),
    transposed: bool = False,
    output_padding: Any = (0,),
    groups: int = 1,
) -> Call:
    pads = {"same": {"same": "upper"}, "valid": {}}[padding] if isinstance(padding, str) else {"pads": padding}
    how = {"stride": stride, "dilation": dilation, "groups": groups, "transposed": transposed}
    return call("convolution", x, weight, bias, **how, **pads, output_padding=output_padding or (0,))


def _plain_convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = (1,),
    padding: Any = (0,),
    dilation: Any = (1,),
    groups: int = 1,
) -> Call:
    return convolution(x, weight, bias, stride, padding, dilation, groups=groups)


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
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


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
    return call("rms_norm", x, weight, first_dim=-len(shape), eps=_SMALLEST_STEP if eps is None else eps)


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


def _embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Call:
    refuse_unless(mode in (0, 1), "it takes each bag's maximum")
    how = {"by": ("sum", "mean")[mode], "ends_with_end": include_last_offset, "skipped": padding_idx}
    return call("embedding_bag", table, indices, offsets, per_sample_weights, **how)


def _padded_embedding_bag(*arguments: Any) -> Call:
    """In this overload None means no padding, and -1 the last row."""
    *others, padding = arguments
    refuse_unless((padding or 0) >= 0, "it counts its padding index from the end")
    return _embedding_bag(*others, *([] if padding is None else [padding]))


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
    "convolution": convolution,
    **{f"conv{count}d": _plain_convolution for count in _SPATIAL},
    **{f"conv_transpose{count}d": _transposed_convolution for count in _SPATIAL},
    **{f"max_pool{count}d": partial(_max_pool, count, False) for count in _SPATIAL},
    **{f"max_pool{count}d_with_indices": partial(_max_pool, count, True) for count in _SPATIAL},
    **{f"avg_pool{count}d": partial(_average_pool, count) for count in _SPATIAL},
    **dict.fromkeys(
        (*(f"adaptive_avg_pool{count}d" for count in _SPATIAL), "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
        lambda x, size: call("average_pool", x, image=size),
    ),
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
    "rms_norm": _rms_norm,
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
    **dict.fromkeys(("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"), _embedding_bag),
    "embedding_bag.padding_idx": _padded_embedding_bag,
    "lstm.input": partial(_recurrent, "lstm"),
    "gru.input": partial(_recurrent, "gru"),
    "scaled_dot_product_attention": _attention,
}
