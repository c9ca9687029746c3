"""A row for each ATen name: a function with the operator's own signature that returns the runtime's call.

A key is a name, or `name.overload` where the overloads differ. In-place and `_copy` forms share the plain one's row.
"""

from collections.abc import Callable
from typing import Any

from vkviz.formats.draft import Call, UnsupportedError, call


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Call:
    if rounding_mode not in (None, "floor", "trunc"):
        raise UnsupportedError(f"the rounding mode {rounding_mode!r} is unknown")
    return call(f"div_{rounding_mode}" if rounding_mode else "div", a, b)


def _split(x: Any, size: Any, dim: int = 0) -> Call:
    return call("split", x, dim=dim, **{"sizes" if isinstance(size, list | tuple) else "size": size})


def _layer_norm(x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any) -> Call:
    return call("layer_norm", x, weight, bias, shape=shape, eps=eps)


ATEN: dict[str, Callable[..., Call]] = {
    "add": lambda a, b, alpha=1: call("add", a, b, alpha=alpha),
    "sub": lambda a, b, alpha=1: call("sub", a, b, alpha=alpha),
    "mul": lambda a, b: call("mul", a, b),
    "div": _divide,
    "floordiv": lambda a, b: call("div_floor", a, b),
    "pow": lambda a, b: call("pow", a, b),
    "minimum": lambda a, b: call("minimum", a, b),
    "_softmax": lambda x, dim, half_to_float=False: call("softmax", x, dim=dim),
    "_log_softmax": lambda x, dim, half_to_float=False: call("softmax", x, dim=dim, log=True),
    "native_layer_norm": _layer_norm,
    "native_group_norm": lambda x, weight, bias, n, c, hw, groups, eps: call(
        "group_norm", x, weight, bias, groups=groups, eps=eps
    ),
    "split": _split,
    "split_with_sizes": _split,
    "slice": lambda x, dim=0, start=None, end=None, step=1: call(
        "slice", x, starts=[start], ends=[end], dims=[dim], steps=[step]
    ),
    "cat": lambda parts, dim=0: call("cat", *parts, dim=dim),
    "clone": lambda x, memory_format=None: call("copy", x),
    "prepack": lambda x: call("copy", x),
    "sym_size": lambda x, dim: call("size", x, dim=dim),
}
