"""The work groups that ExecuTorch 1.4.1's Vulkan runtime would dispatch, where its rule is known."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vkviz.debug.work_groups import Ownership
from vkviz.formats.aten import AtenName
from vkviz_runtime.graph import Array, Node, Packing, Shape
from vkviz_runtime.graph.packing import Extents
from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.rules import require
from vkviz_runtime.plan.plan import Plan

VERSION = "ExecuTorch 1.4.1"

_BINARY = {"add", "sub", "mul", "div", "div_floor", "div_trunc", "div_in_type", "pow", "pow_in_type", "minimum"}
_DEFAULT_RULE = """
    _native_batch_norm_legit_no_training _to_dim_order_copy abs arange avg_pool2d bitwise_and bitwise_not bitwise_or
    clamp constant_pad_nd cos embedding eq exp expand full full_like gather ge gelu grid_sampler_2d gt hardshrink
    hardsigmoid hardswish hardtanh index index_select le leaky_relu logical_and logical_or lt max_pool2d
    max_pool2d_with_indices neg ones ones_like permute pixel_shuffle relu relu6 repeat repeat_interleave round rsqrt
    select sigmoid sin slice sqrt tan tanh upsample_bilinear2d upsample_nearest2d view where zeros zeros_like
"""
_SOFTMAX_WORKERS = _SOFTMAX_ROWS = 4
_NORM_WORKERS = 64

_Position = list[Array]  # a global invocation's x, y and z for each element


class Geometry(NamedTuple):
    shader: str
    grid: Grid
    rule: str
    tensor: Tensor  # what the invocations share out
    position: Callable[[], _Position] | None  # None where the grid is known, but not who has which element

    def ownership(self) -> Ownership | None:
        if self.position is None:
            return None
        group = local = np.zeros(self.tensor.shape, np.int32)
        for at, groups, size in reversed(
            list(zip(self.position(), self.grid.groups, self.grid.local_size, strict=True))
        ):
            group, local = group * groups + at // size, local * size + at % size
        owners = np.asarray(group * math.prod(self.grid.local_size) + local, np.int32)
        return Ownership(self.tensor, self.grid, owners, self.rule)


def geometry(plan: Plan, node: Node) -> list[Geometry] | None:
    """None if the rule is unknown. Raises RejectedError where ExecuTorch would refuse the node."""
    if node.name not in plan.spans or node.place == "CPU" or not node.outputs:
        return None
    if node.outputs[0] in plan.inference.host_values or AtenName.parse(node.op).name == "prepack":
        return []
    results = [plan.places[name].tensor for name in node.outputs if name in plan.places]
    found = _by_family(plan, node, results)
    return None if found is None else [each for each in found if 0 not in each.grid.global_size]


def _by_family(plan: Plan, node: Node, results: list[Tensor]) -> list[Geometry] | None:
    out, attributes = results[0], plan.inference.operators[node.name].attributes
    if node.kind == "softmax":
        at_load = plan.largest_shapes.get(out.name, out.shape)
        return [_softmax(out, out.axis(attributes["dim"]), at_load)]
    if node.kind == "layer_norm":
        spans_one_dim = len(attributes["shape"]) == 1 if attributes["shape"] else out.axis(attributes["first_dim"]) == 0
        require(spans_one_dim, "its layer norm takes one normalised dim only")
        return [_layer_norm(out)]
    if node.kind == "group_norm":
        return _group_norm(out, attributes["groups"] or out.shape[1])
    if node.kind == "split":
        return [_default("split", piece) for piece in results]
    if node.kind in _BINARY:
        return [_default(f"binary_{node.kind.partition('_')[0]}", out)]
    name = AtenName.parse(node.op).name
    return [_default(name.strip("_"), out)] if {name, name.removesuffix("_copy")} & {*_DEFAULT_RULE.split()} else None


def default_local_size(global_size: Extents) -> Extents:
    order = sorted(range(3), key=lambda axis: -global_size[axis])
    _, middle, least = (global_size[axis] for axis in order)
    sizes = (
        (64, 1, 1) if middle == 1 else (8, min(4, middle), 2) if least > 1 else (32, 2, 1) if middle % 4 else (16, 4, 1)
    )
    # ExecuTorch applies the sorting permutation where it means the inverse, which shows if all three axes move.
    x, y, z = (sizes[axis] for axis in order)
    return x, y, z


def _indices(tensor: Tensor) -> list[Array]:
    return list(np.indices(tensor.shape, np.int32, sparse=True))


def _texels(tensor: Tensor) -> _Position:
    return [np.asarray(each) for each in tensor.layout.texel(tensor.shape, _indices(tensor))[:3]]


def _default(shader: str, out: Tensor, more: str = "") -> Geometry:
    if out.layout.is_texture:
        extents = out.layout.extents(out.shape)
        rule = f"An invocation for each texel, in groups of up to 64 shaped after the extents.{more}"
        return Geometry(shader, Grid(extents, default_local_size(extents)), rule, out, lambda: _texels(out))

    def offsets() -> _Position:
        return [np.asarray(each) for each in (out.layout.offset(out.shape, _indices(out)), 0, 0)]

    return Geometry(shader, Grid((out.numel, 1, 1), (64, 1, 1)), "An invocation for each element.", out, offsets)


def _softmax(out: Tensor, axis: int, at_load: Shape) -> Geometry:
    require(axis < 3, "its softmax cannot run over the batch")
    require(
        axis < 2 or len(at_load) < 4 or at_load[0] == 1, "its softmax cannot run over the channels of several batches"
    )
    width, height, channels, batch = out.sizes[:4]
    sizes, local = (
        list(out.layout.extents(out.shape) if out.layout.is_texture else (width, height, channels * batch)),
        [1, 1, 1],
    )
    sizes[axis], local[axis] = 1, _SOFTMAX_WORKERS
    rule = f"{_SOFTMAX_WORKERS} workers share a row, and a group has one row."
    if out.layout.is_texture:
        local[max((axis + 2) % 3, (axis + 1) % 3, key=out.layout.extents(at_load).__getitem__)] = _SOFTMAX_ROWS
        rule = (
            f"{_SOFTMAX_WORKERS} workers share a row, and {_SOFTMAX_ROWS} rows a group. Each takes every fourth texel."
        )

    def position() -> _Position:
        n, c, h, w = (np.asarray(each) for each in ([0] * 4 + _indices(out))[-4:])
        at = _texels(out) if out.layout.is_texture else [w, h, n * channels + c]
        at[axis] = at[axis] % _SOFTMAX_WORKERS
        return at

    return Geometry(
        "softmax", Grid((sizes[0], sizes[1], sizes[2]), (local[0], local[1], local[2])), rule, out, position
    )


def _layer_norm(out: Tensor) -> Geometry:
    if out.layout.is_texture:
        return _default("native_layer_norm", out, " Each group reduces its whole rows again.")
    rows = math.prod(out.shape[:-1])

    def position() -> _Position:
        row = np.arange(rows, dtype=np.int32).reshape(*out.shape[:-1], 1)
        return [_indices(out)[-1] % _NORM_WORKERS, row, np.asarray(0)]

    rule = f"{_NORM_WORKERS} workers share a row, and a group has one row."
    return Geometry("native_layer_norm", Grid((1, rows, 1), (_NORM_WORKERS, 1, 1)), rule, out, position)


def _group_norm(out: Tensor, groups: int) -> list[Geometry]:
    takes_layout = out.layout.is_texture and out.layout.packing is Packing.CHANNELS
    require(takes_layout, "its group norm takes channels-packed textures only")
    rule = f"{_NORM_WORKERS} workers share each mean and deviation."
    statistics = Geometry(
        "group_norm_reduce", Grid((out.shape[0] * groups, 1, 1), (1, _NORM_WORKERS, 1)), rule, out, None
    )
    return [statistics, _default("group_norm", out, f" Before that, {rule}")]
