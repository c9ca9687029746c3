"""ATen's elementwise operators and reductions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from vkviz.formats.draft import RESULT_TYPE, Call, OfResultType, Table, call, refuse_unless
from vkviz_runtime.tensor import DType

_SAME_NAME = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil cos cosh eq erf erfc
    exp exp2 expm1 floor fmod ge gt hardswish le lerp log log10 log1p log2 log_sigmoid logical_and logical_not
    logical_or logical_xor lt maximum minimum mish mul ne neg pow reciprocal relu remainder rsqrt sigmoid sign silu
    sin sinh sqrt square tan tanh trunc where
"""
_OTHER_NAME = {
    "__and__": "bitwise_and",
    "__iand__": "bitwise_and",
    "__or__": "bitwise_or",
    "__ior__": "bitwise_or",
    "__xor__": "bitwise_xor",
    "__lshift__": "shift_left",
    "__rshift__": "shift_right",
    "bitwise_left_shift": "shift_left",
    "bitwise_right_shift": "shift_right",
    "_prelu_kernel": "prelu",
    "clamp_max": "minimum",
    "clamp_min": "maximum",
    "floor_divide": "div_floor",
    "hardsigmoid": "hardsigmoid",
    "isfinite": "is_finite",
    "isinf": "is_inf",
    "isnan": "is_nan",
    "multiply": "mul",
    "prelu": "channel_prelu",
    "special_erf": "erf",
    "true_divide": "div",
    "prims.div": "div_in_type",
    # Python's own operators, on sizes
    "and_": "bitwise_and",
    "or_": "bitwise_or",
    "lshift": "shift_left",
    "rshift": "shift_right",
    "pos": "copy",
    "_sym_sqrt": "sqrt",
    "floordiv": "div_floor",
    "mod": "remainder",
    "sym_max": "maximum",
    "sym_min": "minimum",
    "sym_not": "logical_not",
    "sym_ite": "where",
    "truediv": "div",
}
_SELU = {"alpha": 1.6732632423543772, "scale": 1.0507009873554805}
_LARGEST = OfResultType(lambda dtype: float((dtype if dtype and dtype.is_float else DType.FLOAT32).finfo.max))
_LOWEST = OfResultType(lambda dtype: -_LARGEST.choose(dtype))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Call:
    refuse_unless(rounding_mode in (None, "floor", "trunc"), f"the rounding mode {rounding_mode!r} is unknown")
    return call(f"div_{rounding_mode}" if rounding_mode else "div", a, b)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Call:
    if min is None or max is None:
        return call("minimum", x, max) if min is None else call("maximum", x, min)
    return call("clamp", x, min, max)


def _round(x: Any, decimals: int = 0) -> Call:
    refuse_unless(not decimals, "it rounds to decimals")
    return call("round", x)


def _nan_to_num(x: Any, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Call:
    high, low = _LARGEST if posinf is None else posinf, _LOWEST if neginf is None else neginf
    return call("nan_to_num", x, nan=nan or 0, high=high, low=low)


def _dims(dim: Any) -> Any:
    return dim if dim is None or isinstance(dim, list | tuple) else [dim]


def _reducing(kind: str) -> Callable[..., Call]:
    return lambda x, dim=None, keepdim=False, dtype=None: call(kind, x, dims=_dims(dim), keep=bool(keepdim))


def _of_all(kind: str) -> Callable[..., Call]:
    """The overload without dims, in which a dtype comes second."""
    return lambda x, dtype=None: call(kind, x)


def _extremes(kind: str) -> Table:
    """Of all elements, of two tensors, or along a dim."""

    def along(x: Any, dim: Any, keepdim: bool = False) -> Call:
        return call("extreme", x, dim=dim, keep=keepdim, smallest=kind == "min")

    return {
        **dict.fromkeys((f"{kind}.default", f"{kind}.unary_out"), partial(call, kind)),
        **dict.fromkeys((f"{kind}.other", f"{kind}.out"), partial(call, f"{kind}imum")),
        **dict.fromkeys((f"{kind}.dim", f"{kind}.dim_{kind}"), along),
    }


def _position(x: Any, dim: Any = None, keepdim: bool = False, *, smallest: bool) -> Call:
    return call("extreme", x, dim=dim, keep=keepdim, smallest=smallest, gives="position")


def _variance(
    x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False, *, root: bool, unbiased: bool = True
) -> Call:
    """The older overloads have a bool, `unbiased`, where the newer has a correction."""
    dim, correction = (None, dim) if isinstance(dim, bool) else (dim, correction)
    freedom = float(unbiased if correction is None else correction)
    return call("variance", x, dims=_dims(dim), keep=bool(keepdim), correction=freedom, root=root)


def _norm(x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Call:
    if ord in (None, 1, 2):
        return call("l1_norm" if ord == 1 else "l2_norm", x, dims=_dims(dim), keep=keepdim)
    return call("p_norm", x, p=ord, dims=_dims(dim), keep=keepdim)


def _search(
    boundaries: Any, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Call:
    """Counting needs no order, so it needs no `sorter`."""
    return call("bucketize", x, boundaries, right={None: right, "left": False, "right": True}[side])


def _diff(x: Any, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Call:
    """With no difference to take, PyTorch joins nothing either."""
    return call("diff", x, prepend, append, order=n, dim=dim) if n else call("copy", x)


def _sort(x: Any, *arguments: Any, dim: int = -1, descending: bool = False, stable: Any = None, kind: str) -> Call:
    """Every sort here is stable."""
    given = [each for each in arguments[-2:] if each is not None]
    return call(kind, x, **{"dim": dim, "largest": descending} | dict(zip(("dim", "largest"), given, strict=False)))


ARITHMETIC: Table = {
    **{name: partial(call, name) for name in _SAME_NAME.split()},
    **{name: partial(call, kind) for name, kind in _OTHER_NAME.items()},
    "add": lambda a, b, alpha=1: call("add", a, b, alpha=alpha),
    "sub": lambda a, b, alpha=1: call("sub", a, b, alpha=alpha),
    "rsub": lambda a, b, alpha=1: call("rsub", a, b, alpha=alpha),
    "div": _divide,
    "addcmul": lambda a, b, c, value=1: call("mul_add", a, b, c, alpha=value),
    "addcdiv": lambda a, b, c, value=1: call("div_add", a, b, c, alpha=value),
    "round": _round,
    "clamp": _clamp,
    "clip": _clamp,
    "nan_to_num": _nan_to_num,
    "masked_fill": lambda x, mask, value: call("where", mask, value, x),
    "hardtanh": lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val),
    "relu6": lambda x: _clamp(x, 0, 6),
    "leaky_relu": lambda x, negative_slope=0.01: call("leaky_relu", x, slope=negative_slope),
    "threshold": lambda x, threshold, value: call("threshold", x, limit=threshold, value=value),
    "hardshrink": lambda x, lambd=0.5: call("hardshrink", x, limit=lambd),
    "softshrink": lambda x, lambd=0.5: call("softshrink", x, limit=lambd),
    "elu": lambda x, alpha=1, scale=1, input_scale=1: call("elu", x, alpha=alpha, scale=scale, input_scale=input_scale),
    "selu": lambda x: call("elu", x, **_SELU),
    "celu": lambda x, alpha=1: call("elu", x, alpha=alpha, input_scale=1 / alpha if alpha else math.inf),
    "gelu": lambda x, approximate="none": call({"none": "gelu", "tanh": "gelu_tanh"}[approximate], x),
    "softplus": lambda x, beta=1, threshold=20: call("softplus", x, beta=beta, limit=threshold),
    "logit": lambda x, eps=None: call("logit", x, eps=eps),
    "glu": lambda x, dim=-1: call("glu", x, dim=dim),
    "sym_float": lambda x: call("cast", x, dtype="float64"),
    "sym_int": lambda x: call("cast", x, dtype="int64"),
    "sym_sum": lambda terms: call("fold", *terms, by="sum"),
    **{kind: _reducing(kind) for kind in ("sum", "mean", "prod", "any", "all")},
    **{f"{kind}.default": _of_all(kind) for kind in ("sum", "mean", "prod")},
    "sum.out": _of_all("sum"),
    "mean.dtype_out": _of_all("mean"),
    "prod.out": _of_all("prod"),
    "amax": _reducing("max"),
    "amin": _reducing("min"),
    "logsumexp": _reducing("log_sum_exp"),
    **_extremes("max"),
    **_extremes("min"),
    "argmax": partial(_position, smallest=False),
    "argmin": partial(_position, smallest=True),
    **{name: partial(_variance, root=name.startswith("std")) for name in ("var", "std", "var_mean", "std_mean")},
    "linalg_vector_norm": _norm,
    "norm": _norm,
    **dict.fromkeys(("norm.ScalarOpt_dtype", "norm.ScalarOpt_dtype_out"), lambda x, p, dtype: _norm(x, p)),
    **dict.fromkeys(("cdist", "_cdist_forward"), lambda a, b, p=2, compute_mode=None: call("distances", a, b, p=p)),
    **dict.fromkeys(("pdist", "_pdist_forward"), lambda x, p=2: call("distances", x, p=p)),
    "cummax": lambda x, dim: call("running_extreme", x, dim=dim),
    "cummin": lambda x, dim: call("running_extreme", x, dim=dim, smallest=True),
    "bucketize": lambda x, boundaries, *how, **named: _search(boundaries, x, *how, **named),
    "searchsorted": _search,
    "cumsum": lambda x, dim, dtype=None: call("scan", x, dim=dim),
    "cumprod": lambda x, dim, dtype=None: call("scan", x, dim=dim, product=True),
    "diff": _diff,
    "topk": lambda x, k, dim=-1, largest=True, sorted=True: call("top_k", x, k=k, dim=dim, largest=largest),
    "sort": partial(_sort, kind="top_k"),
    "argsort": partial(_sort, kind="argsort"),
    **dict.fromkeys(
        ("to", "_to_copy", "_to_dim_order_copy", "type_as"), lambda x, *_, **__: call("cast", x, dtype=RESULT_TYPE)
    ),
}
