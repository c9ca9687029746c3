"""ONNX's operators in the runtime's terms, from opset 11 on.

A row takes the node's inputs by position and its attributes by name. One whose meaning depends on more also takes
`opset`, `node`, which is its name, or `results`: the number of outputs that it has.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from vkviz.formats.draft import Call, Table, UnsupportedError, call, refuse_unless
from vkviz.formats.onnx.arguments import as_list, as_number, optional_type, pooling_of, window_of
from vkviz.formats.onnx.weights import element_type, type_refusal
from vkviz_runtime.graph import Ref
from vkviz_runtime.tensor import DType

_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Log Log1p MatMul Mish Mul Neg
    PRelu Reciprocal Relu Round Sigmoid Sign Sin Sinh Size Softsign Sqrt Sub Tan Tanh Where
"""
_OTHER_NAME = {
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "Not": "logical_not",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "BitwiseNot": "bitwise_not",
    "Div": "div_in_type",
    "Pow": "pow_in_type",
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "IsNaN": "is_nan",
    "Identity": "copy",
    "OptionalGetElement": "copy",
    "Det": "determinant",
    "GlobalAveragePool": "global_pool",
}
_REDUCTIONS = {
    "L1": "l1_norm",
    "L2": "l2_norm",
    "LogSum": "log_of_sum",
    "LogSumExp": "log_sum_exp",
    "Max": "max",
    "Mean": "mean",
    "Min": "min",
    "Prod": "prod",
    "Sum": "sum",
    "SumSquare": "sum_of_squares",
}
_COMBINES = {"none": None, "add": "add", "mul": "mul", "max": "max", "min": "min"}


def _reduce(
    kind: str, x: Ref, dims: Ref | None = None, *, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Call:
    return call(kind, x, dims=as_list(dims, axes), keep=keepdims, empty_is_none=noop_with_empty_axes)


def _position(smallest: bool, x: Ref, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Call:
    return call("extreme", x, dim=axis, keep=keepdims, smallest=smallest, last=select_last_index, gives="position")


def _softmax(log: bool, x: Ref, *, opset: int, axis: int | None = None) -> Call:
    if opset < 13 and axis != -1:
        return call("flat_softmax", x, dim=1 if axis is None else axis, log=log)
    return call("softmax", x, dim=-1 if axis is None else axis, log=log)


def _unreadable_constant(*, value: Any = None, **_: Any) -> NoReturn:
    """One of numbers is a weight, and no node."""
    raise UnsupportedError(type_refusal(value.data_type) or "" if value else "it is no dense tensor of numbers")


def _cast(x: Ref, like: Ref | None, dtype: DType | None, *, saturate: int = 1, round_mode: str = "up") -> Call:
    if dtype and not (dtype.is_float and dtype.bits == 8):
        return call("cast", x, dtype=dtype)
    return call("cast", x, like, dtype=dtype, saturate=saturate, direction=round_mode)


def _clip(x: Ref, low: Ref | None = None, high: Ref | None = None) -> Call:
    if low and high:
        return call("clamp", x, low, high)
    return call("maximum", x, low) if low else call("minimum", x, high) if high else call("copy", x)


def _convolution(
    x: Ref, weight: Ref, bias: Ref | None = None, *, group: int = 1, kernel_shape: Any = None, **window: Any
) -> Call:
    return call("convolution", x, weight, bias, groups=group, **window_of(**window))


def _transposed(*operands: Ref, output_padding: Any = (0,), output_shape: Any = None, **rest: Any) -> Call:
    plain = _convolution(*operands, **rest)
    more = {"transposed": True, "output_padding": output_padding, "output_image": output_shape}
    return plain._replace(attributes=plain.attributes | more)


def _max_pool(x: Ref, *, results: int, storage_order: int = 0, **window: Any) -> Call:
    if results == 1:
        return call("max_pool", x, **pooling_of(**window))
    return call("max_pool_numbered", x, how=pooling_of(**window), column_major=storage_order)


def _batch_norm(
    *operands: Ref, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, results: int
) -> Call:
    if training_mode:
        return call("batch_norm_of_batch", *operands, eps=epsilon, momentum=momentum)
    refuse_unless(results == 1, "it has the outputs of training; export the model in eval mode")
    return call("batch_norm", *operands, eps=epsilon)


def _group_norm(*operands: Ref, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int) -> Call:
    return call("group_norm" if opset >= 21 else "group_norm_per_group", *operands, groups=num_groups, eps=epsilon)


def _dropout(
    x: Ref,
    given: Ref | None = None,
    training: Ref | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
    results: int,
) -> Call:
    return call(
        "dropout",
        x,
        ratio=as_number(given, ratio),
        training=as_number(training, False),
        with_mask=results > 1,
        seed=seed,
    )


def _split(
    x: Ref, sizes: Ref | None = None, *, axis: int = 0, split: Any = None, num_outputs: int = 0, results: int
) -> Call:
    return call("split", x, dim=axis, sizes=as_list(sizes, split), count=num_outputs or results)


def _resize(
    x: Ref,
    region: Ref | None = None,
    scales: Ref | None = None,
    sizes: Ref | None = None,
    *,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "round_prefer_floor",
    **same_names: Any,
) -> Call:
    refuse_unless(
        same_names.keys() <= {"mode", "antialias", "exclude_outside"}, f"it has attributes {list(same_names)}"
    )
    targets = {"region": as_list(region), "scales": as_list(scales), "sizes": as_list(sizes), "dims": axes}
    how = {"coordinates": coordinate_transformation_mode, "rounding": nearest_mode, "aspect": keep_aspect_ratio_policy}
    return call("resize", x, **targets, **how, **same_names, cubic_a=cubic_coeff_a, outside=extrapolation_value)


def _shuffle(inverse: bool, x: Ref, *, blocksize: int, mode: str = "DCR") -> Call:
    return call("shuffle_pixels", x, block=blocksize, inverse=inverse, channels_first={"DCR": False, "CRD": True}[mode])


def _constant_of_shape(shape: Ref, *, value: Any = None) -> Call:
    number, dtype = (0, "float32") if value is None else (value.read().item(), value.spec.dtype)
    return call("full", shape=shape.listed(), value=number, dtype=dtype)


def _scatter(x: Ref, positions: Ref, values: Ref, *, axis: int = 0, reduction: str = "none") -> Call:
    if reduction == "mean":
        return call("scatter_mean", x, values, positions, dim=axis)
    return call("scatter", x, values, positions, dim=axis, wraps=True, combine=_COMBINES[reduction])


def _scatter_nd(x: Ref, tuples: Ref, values: Ref, *, reduction: str = "none") -> Call:
    if reduction == "mean":
        return call("scatter_mean", x, values, tuples)
    return call("scatter_nd", x, tuples, values, combine=_COMBINES[reduction])


def _hardmax(x: Ref, *, opset: int, axis: int | None = None) -> Call:
    is_flat = opset < 13
    return call("hardmax", x, dim=(1 if is_flat else -1) if axis is None else axis, flat=is_flat)


def _plain(kind: str) -> Callable[..., Call]:
    return lambda *operands: call(kind, *operands)


def _folding(by: str, pairwise: str | None) -> Callable[..., Call]:
    return lambda *operands: (
        call(pairwise, *operands) if pairwise and len(operands) == 2 else call("fold", *operands, by=by)
    )


ONNX: Table = {
    **{name: _plain(name.lower()) for name in _SAME_NAME.split()},
    **{name: _plain(kind) for name, kind in _OTHER_NAME.items()},
    **{f"Reduce{name}": partial(_reduce, kind) for name, kind in _REDUCTIONS.items()},
    "Sum": _folding("sum", "add"),
    "Mean": _folding("mean", None),
    "Max": _folding("max", "maximum"),
    "Min": _folding("min", "minimum"),
    "Mod": lambda a, b, *, fmod=0: call("fmod" if fmod else "remainder", a, b),
    "Clip": _clip,
    "Constant": _unreadable_constant,
    "IsInf": lambda x, *, detect_negative=1, detect_positive=1: call(
        "is_inf", x, positive=detect_positive, negative=detect_negative
    ),
    "Cast": lambda x, *, to, **how: _cast(x, None, element_type(to), **how),
    "CastLike": lambda x, like, **how: _cast(x, like, None, **how),
    "BitCast": lambda x, *, to: call("bit_cast", x, dtype=element_type(to)),
    "BitShift": lambda a, b, *, direction: call({"LEFT": "shift_left", "RIGHT": "shift_right"}[direction], a, b),
    "Swish": lambda x, *, alpha=1.0: call("swish", x, alpha=alpha),
    "Shrink": lambda x, *, lambd=0.5, bias=0.0: call("shrink", x, limit=lambd, bias=bias),
    "LeakyRelu": lambda x, *, alpha=0.01: call("leaky_relu", x, slope=alpha),
    "ThresholdedRelu": lambda x, *, alpha=1.0: call("threshold", x, limit=alpha),
    "Elu": lambda x, *, alpha=1.0: call("elu", x, alpha=alpha),
    "Celu": lambda x, *, alpha=1.0: call("elu", x, alpha=alpha, input_scale=1 / alpha),
    "Selu": lambda x, *, alpha=1.67326319217681884765625, gamma=1.05070102214813232421875: call(
        "elu", x, alpha=alpha, scale=gamma
    ),
    "Gelu": lambda x, *, approximate="none": call({"none": "gelu", "tanh": "gelu_tanh"}[approximate], x),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: call("hardsigmoid", x, alpha=alpha, beta=beta),
    "Softplus": lambda x: call("softplus", x, limit=math.inf),
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    "Hardmax": _hardmax,
    "ArgMax": partial(_position, False),
    "ArgMin": partial(_position, True),
    "CumSum": lambda x, dim, *, exclusive=0, reverse=0: call(
        "scan", x, dim=as_number(dim), exclusive=exclusive, reverse=reverse
    ),
    "CumProd": lambda x, dim, *, exclusive=0, reverse=0: call(
        "scan", x, dim=as_number(dim), exclusive=exclusive, reverse=reverse, product=True
    ),
    "TopK": lambda x, k, *, axis=-1, largest=1, sorted=1: call("top_k", x, k=as_number(k), dim=axis, largest=largest),
    "Gemm": lambda a, b, c=None, *, alpha=1.0, beta=1.0, transA=0, transB=0: call(  # noqa: N803
        "matmul", a, b, c, alpha=alpha, beta=beta, transpose_a=transA, transpose_b=transB
    ),
    "Einsum": lambda *operands, equation: call("einsum", *operands, equation=equation),
    "Conv": _convolution,
    "ConvTranspose": _transposed,
    "MaxPool": _max_pool,
    "AveragePool": lambda x, *, count_include_pad=0, **window: call(
        "average_pool", x, counts_padding=count_include_pad, **pooling_of(**window)
    ),
    "GlobalMaxPool": lambda x: call("global_pool", x, largest=True),
    "Resize": _resize,
    "GridSample": lambda x, grid, *, align_corners=0, mode="linear", padding_mode="zeros": call(
        "grid_sample", x, grid, mode=mode.removeprefix("bi"), padding=padding_mode, align_corners=align_corners
    ),
    "AffineGrid": lambda maps, size, *, align_corners=0: call(
        "affine_grid", maps, shape=size.listed(), align_corners=align_corners
    ),
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda *operands, epsilon=1e-5: call("group_norm", *operands, groups=None, eps=epsilon),
    "LayerNormalization": lambda *operands, axis=-1, epsilon=1e-5, stash_type=1: call(
        "layer_norm", *operands, first_dim=axis, eps=epsilon
    ),
    "RMSNormalization": lambda *operands, axis=-1, epsilon=1e-5, stash_type=1: call(
        "rms_norm", *operands, first_dim=axis, eps=epsilon
    ),
    "LpNormalization": lambda x, *, axis=-1, p=2: call("lp_normalize", x, p=p, dim=axis),
    "Dropout": _dropout,
    "Shape": lambda x, *, start=0, end=None: call("shape", x, start=start, end=end),
    "EyeLike": lambda x, *, k=0, dtype=0: call("eye", x, diagonal=k, dtype=optional_type(dtype)),
    "ConstantOfShape": _constant_of_shape,
    "Range": lambda start, end, step, *, stash_type=1: call(
        "arange", start, start=as_number(start), end=as_number(end), step=as_number(step)
    ),
    "Reshape": lambda x, shape, *, allowzero=0: call("reshape", x, shape=shape.listed(), zero_copies=not allowzero),
    "Flatten": lambda x, *, axis=1: call("to_matrix", x, dim=axis),
    "Squeeze": lambda x, dims=None, *, axes=None: call("squeeze", x, dims=as_list(dims, axes)),
    "Unsqueeze": lambda x, dims=None, *, axes=None: call("unsqueeze", x, dims=as_list(dims, axes)),
    "Transpose": lambda x, *, perm=None: call("permute", x, dims=perm),
    "Expand": lambda x, shape: call("expand", x, shape=shape.listed()),
    "Tile": lambda x, repeats: call("repeat", x, repeats=repeats.listed()),
    "Concat": lambda *parts, axis: call("cat", *parts, dim=axis),
    "Split": _split,
    "Slice": lambda x, starts, ends, dims=None, steps=None: call(
        "slice", x, starts=as_list(starts), ends=as_list(ends), dims=as_list(dims), steps=as_list(steps)
    ),
    "Pad": lambda x, pads, filler=None, dims=None, *, mode="constant": call(
        "pad", x, filler, pads=as_list(pads), dims=as_list(dims), mode=mode, crops_first=True
    ),
    "DepthToSpace": partial(_shuffle, False),
    "SpaceToDepth": partial(_shuffle, True),
    "Trilu": lambda x, k=None, *, upper=1: call("triangle", x, diagonal=as_number(k, 0), upper=upper),
    "Gather": lambda x, positions, *, axis=0: call("index", x, positions, dims=[axis]),
    "GatherElements": lambda x, positions, *, axis=0: call("gather", x, positions, dim=axis, wraps=True),
    "NonZero": lambda x: call("nonzero", x, count=call("count_nonzero", x), transposed=True),
    "GatherND": lambda x, tuples, *, batch_dims=0: call("gather_nd", x, tuples, batch_dims=batch_dims),
    "ScatterElements": _scatter,
    "ScatterND": _scatter_nd,
    "TensorScatter": lambda *operands, axis=-2, mode="linear": call(
        "write_from", *operands, dim=axis, circular={"linear": False, "circular": True}[mode]
    ),
    "Compress": lambda x, picks, *, axis=None: call("compress", x, picks, count=call("count_nonzero", picks), dim=axis),
    "Unique": lambda x, *, axis=None, sorted=1: call(
        "unique", x, count=call("unique", x, dim=axis), dim=axis, ordered=sorted
    ),
    "OneHot": lambda positions, depth, values, *, axis=-1: call(
        "mark_positions", positions, values, depth=as_number(depth), dim=axis
    ),
    "ReverseSequence": lambda x, lengths, *, batch_axis=1, time_axis=0: call(
        "reverse_sequences", x, lengths, batch_dim=batch_axis, time_dim=time_axis
    ),
    "OptionalHasElement": lambda x=None: call("full", value=x is not None, dtype="bool"),
}
