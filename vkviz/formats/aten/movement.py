"""ATen's views, copies, indexing and factories."""

from typing import Any

from vkviz.formats.draft import RESULT_TYPE, Call, OfResultType, Table, call, refuse_unless
from vkviz_runtime.tensor import DType

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_COMBINES = {None: None, "add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}
_UNCHANGED = """
    alias _clone_dim_order clone contiguous _d2h_copy detach _h2d_copy lift_fresh prepack real resolve_conj resolve_neg
"""


def _listed(dims: Any) -> Any:
    return dims if isinstance(dims, list | tuple) else [dims]


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Call:
    return call("slice", x, starts=[start], ends=[end], dims=[dim], steps=[step])


def _select(x: Any, dim: int, index: Any) -> Call:
    return call("select", x, dim=dim, index=index)


def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Call:
    return call("diagonal", x, offset=offset, dim0=dim1, dim1=dim2)


def _split(x: Any, size: Any, dim: int = 0) -> Call:
    return call("split", x, dim=dim, **{"sizes" if isinstance(size, list | tuple) else "size": size})


def _writing(view: Call, values: Any) -> Call:
    return call("write_view", *view.operands, values, view=view.kind, how=view.attributes)


def _pad(x: Any, pad: Any, mode: str = "constant", value: Any = None) -> Call:
    """PyTorch lists a pair for each dim, from the last one backwards."""
    dims = [-1 - number for number in range(len(pad) // 2)]
    return call(
        "pad", x, value, pads=[*pad[::2], *pad[1::2]], dims=dims, mode=PAD_MODES[mode], crops_first=mode == "circular"
    )


def _indexed(indices: Any) -> tuple[list[Any], list[int]]:
    dims = [dim for dim, each in enumerate(indices) if each is not None]
    return [indices[dim] for dim in dims], dims


def _index(x: Any, indices: Any) -> Call:
    tensors, dims = _indexed(indices)
    return call("index", x, *tensors, dims=dims)


def _index_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Call:
    tensors, dims = _indexed(indices)
    return call("put", x, values, *tensors, dims=dims, accumulate=accumulate)


def _scatter(x: Any, dim: int, index: Any, values: Any, reduce: Any = None, include_self: bool = True) -> Call:
    refuse_unless(include_self and reduce in _COMBINES, f"it reduces by {reduce}, with include_self={include_self}")
    return call("scatter", x, values, index, dim=dim, combine=_COMBINES[reduce])


def _index_add(x: Any, dim: int, index: Any, values: Any, alpha: Any = 1) -> Call:
    refuse_unless(alpha == 1, f"it scales by alpha={alpha}")
    return call("index_put", x, values, index, dims=[dim], combine="add")


def _repeat_by(x: Any, repeats: Any, dim: int | None = None, output_size: Any = None) -> Call:
    """`output_size` only repeats what the numbers sum to."""
    return call("repeat_by", repeats, x, count=call("sum", repeats), dim=dim)


def _full(shape: Any, value: Any, like: Any = None) -> Call:
    return call("full", like, shape=shape, value=value, dtype=RESULT_TYPE)


def _arange(start: Any, end: Any, step: Any = 1) -> Call:
    return call("arange", start=start, end=end, step=step, dtype=_type_of_range(start, end, step))


def _type_of_range(*numbers: Any) -> OfResultType:
    """PyTorch cuts the fractions off some of the numbers of an integer range, and which depends on the type."""

    def checked(dtype: DType | None) -> DType | None:
        has_fractions = any(isinstance(each, float) and each % 1 for each in numbers)
        refuse_unless(not has_fractions or not dtype or dtype.is_float, f"its range has fractions, and is of {dtype}")
        return dtype

    return OfResultType(checked)


def _filled(name: str, value: float) -> Table:
    """What follows the size or the tensor (dtype, layout, device) is told by the result's type, or does not matter."""
    return {
        name: lambda size, *_, **__: _full(size, value),
        f"{name}_like": lambda x, *_, **__: _full(None, value, x),
        f"new_{name}": lambda x, size, *_, **__: _full(size, value),
    }


MOVEMENT: Table = {
    **dict.fromkeys(_UNCHANGED.split(), lambda x, *_, **__: call("copy", x)),
    "copy": lambda x, source, non_blocking=False: call("like", source, x, how="assign"),
    **dict.fromkeys(("view", "reshape", "_unsafe_view", "et_view"), lambda x, size: call("reshape", x, shape=size)),
    **dict.fromkeys(("view_as", "reshape_as"), lambda x, other: call("like", x, other, how="reshape")),
    "flatten": lambda x, start_dim=0, end_dim=-1: call("flatten", x, first=start_dim, last=end_dim),
    "unflatten": lambda x, dim, sizes: call("unflatten", x, dim=dim, sizes=sizes),
    "squeeze": lambda x, dim=None: call("squeeze", x, dims=None if dim is None else _listed(dim)),
    "unsqueeze": lambda x, dim: call("unsqueeze", x, dims=[dim]),
    "permute": lambda x, dims: call("permute", x, dims=dims),
    **dict.fromkeys(("t", "numpy_T"), lambda x: call("permute", x)),
    **dict.fromkeys(
        ("transpose", "swapaxes", "swapdims"), lambda x, dim0, dim1: call("transpose", x, dim0=dim0, dim1=dim1)
    ),
    "mT": lambda x: call("transpose", x),
    **dict.fromkeys(
        ("movedim", "moveaxis"), lambda x, source, to: call("permute", x, dims=_listed(source), to=_listed(to))
    ),
    **dict.fromkeys(("expand", "broadcast_to"), lambda x, size, implicit=False: call("expand", x, shape=size)),
    "expand_as": lambda x, other: call("like", x, other, how="expand"),
    "broadcast_tensors": lambda parts: call("broadcast_together", *parts),
    "meshgrid": lambda parts, indexing="ij": call("broadcast_together", *parts, grid=indexing),
    "slice": _slice,
    "narrow": lambda x, dim, start, length: call("narrow", x, dim=dim, start=start, length=length),
    "select": _select,
    "diagonal": _diagonal,
    "flip": lambda x, dims: call("flip", x, dims=dims),
    "as_strided": lambda x, size, stride, storage_offset=None: call(
        "as_strided", x, shape=size, strides=stride, offset=storage_offset or 0
    ),
    "unfold": lambda x, dimension, size, step: call("unfold", x, dim=dimension, size=size, step=step),
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split"), _split),
    **dict.fromkeys(("chunk", "unsafe_chunk"), lambda x, chunks, dim=0: call("split", x, dim=dim, count=chunks)),
    "unbind": lambda x, dim=0: call("split", x, dim=dim, size=1, squeeze=True),
    **dict.fromkeys(("cat", "concat", "concatenate"), lambda parts, dim=0: call("cat", *parts, dim=dim)),
    "stack": lambda parts, dim=0: call("stack", *parts, dim=dim),
    **dict.fromkeys(("repeat", "tile"), lambda x, repeats: call("repeat", x, repeats=repeats)),
    "repeat_interleave.self_int": lambda x, repeats, dim=None, output_size=None: call(
        "repeat_each", x, repeats=repeats, dim=dim
    ),
    "repeat_interleave.self_Tensor": _repeat_by,
    **dict.fromkeys(
        ("repeat_interleave.Tensor", "repeat_interleave.Tensor_out"),
        lambda repeats, output_size=None: _repeat_by(None, repeats),
    ),
    "roll": lambda x, shifts, dims=(): call("roll", x, shifts=shifts, dims=dims),
    "pixel_shuffle": lambda x, factor: call("shuffle_pixels", x, block=factor),
    "pixel_unshuffle": lambda x, factor: call("shuffle_pixels", x, block=factor, inverse=True),
    "channel_shuffle": lambda x, groups: call("shuffle_channels", x, groups=groups),
    "triu": lambda x, diagonal=0: call("triangle", x, diagonal=diagonal),
    "tril": lambda x, diagonal=0: call("triangle", x, diagonal=diagonal, upper=False),
    "pad": _pad,
    "constant_pad_nd": lambda x, pad, value=0: _pad(x, pad, "constant", value),
    **{f"reflection_pad{count}d": lambda x, padding: _pad(x, padding, "reflect") for count in (1, 2, 3)},
    **{f"replication_pad{count}d": lambda x, padding: _pad(x, padding, "replicate") for count in (1, 2, 3)},
    "slice_scatter": lambda x, values, *how, **named: _writing(_slice(x, *how, **named), values),
    "select_scatter": lambda x, values, *how, **named: _writing(_select(x, *how, **named), values),
    "diagonal_scatter": lambda x, values, *how, **named: _writing(_diagonal(x, *how, **named), values),
    "embedding": lambda weight, indices, *for_training, **_: call("index", weight, indices, wraps=False),
    "index_select": lambda x, dim, index: call("index", x, index, dims=[dim], wraps=False),
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    "gather": lambda x, dim, index, sparse_grad=False: call("gather", x, index, dim=dim),
    "index_put": _index_put,
    "index_copy": lambda x, dim, index, values: call("index_put", x, values, index, dims=[dim], wraps=False),
    "index_fill": lambda x, dim, index, value: call("index_put", x, value, index, dims=[dim]),
    "index_add": _index_add,
    **dict.fromkeys(("scatter", "scatter_reduce"), _scatter),
    "scatter_add": lambda x, dim, index, values: _scatter(x, dim, index, values, "add"),
    "nonzero": lambda x: call("nonzero", x, count=call("count_nonzero", x)),
    "masked_select": lambda x, mask: call("masked_select", x, mask, count=call("count_nonzero", mask)),
    "masked_scatter": lambda x, mask, source: call("masked_scatter", x, mask, source),
    "one_hot": lambda x, num_classes=-1: call("one_hot", x, classes=num_classes),
    **_filled("zeros", 0),
    **_filled("ones", 1),
    **_filled("empty", 0),
    **dict.fromkeys(("empty_strided", "empty_permuted", "_empty_dim_order"), lambda size, *_, **__: _full(size, 0)),
    "full": lambda size, value, *_, **__: _full(size, value),
    "full_like": lambda x, value, *_, **__: _full(None, value, x),
    "new_full": lambda x, size, value, *_, **__: _full(size, value),
    "fill": lambda x, value: call("like", value, x, how="assign"),
    "zero": lambda x: _full(None, 0, x),
    "scalar_tensor": lambda value, *_, **__: _full([], value),
    "arange": lambda end, *_, **__: _arange(0, end),
    "arange.start": lambda start, end, *_, **__: _arange(start, end),
    **dict.fromkeys(
        ("arange.start_step", "arange.start_out"), lambda start, end, step=1, *_, **__: _arange(start, end, step)
    ),
    "linspace": lambda start, end, steps, *_, **__: call(
        "linspace", start=start, end=end, count=steps, dtype=_type_of_range(start, end)
    ),
    "eye": lambda rows, *_, **__: call("eye", rows=rows, columns=rows, dtype=RESULT_TYPE),
    **dict.fromkeys(
        ("eye.m", "eye.m_out"),
        lambda rows, columns, *_, **__: call("eye", rows=rows, columns=columns, dtype=RESULT_TYPE),
    ),
    "sym_size": lambda x, dim: call("size", x, dim=dim),
    "sym_numel": lambda x: call("size", x),
    **dict.fromkeys(("item", "_local_scalar_dense"), lambda x: call("item", values=x.listed())),
    "select_as_symint": lambda x, dim, index: call("item", values=x.listed(), index=index),
    "_assert_scalar": lambda holds, message: call("assert", holds=holds, message=message),
    "_assert_async": lambda holds, message="": call("assert_elements", holds, message=message),
    # These restate what shape inference has checked, or what the exporter alone needed to know.
    **dict.fromkeys(
        ("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size"),
        lambda *_, **__: call("assert"),
    ),
}
