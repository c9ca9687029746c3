"""A typical call of every operator kind, for operands of any four-dim shape."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.elementwise import Elementwise

_WITHOUT_KERNEL = {"assert", "cosine_window", "custom", "grid_priors", "item", "linspace", "shape", "size"}
_LAYERS = """
    activated bernoulli block_gather block_linear causal_convolution channels_last codebook_linear compress
    count_ngrams decay_and_rate deformable_convolution dequantize_ggml determinant dynamic_matmul dynamic_quantize
    embedding_norm experts forest fourier framed_fourier gated_rms_norm geglu grouped_attention hardmax impute
    linear_attention local_response_norm look_up lp_normalize lp_pool mark_positions matmul_batch_second max_unpool
    mel_weights multi_head_attention multinomial negative_log_likelihood on_codes optimiser_step pick_features
    quick_gelu random_numbers reverse_sequences rotary_at scaled_convolution scaled_embedding_norm scaled_matmul
    scaled_self_attention scatter_mean self_attention skip_group_norm skip_norm sum_blocks unique write_from
"""  # recipes whose steps have calls of their own here
_WITHOUT_KERNEL.update(_LAYERS.split())
_TIME_STEPS = 8


class Operands(NamedTuple):
    graph: Any
    x: Any
    y: Any
    whole: Any  # int32, from 1 to 8
    mask: Any
    codes: Any  # int8

    @classmethod
    def of(cls, graph: Any, shape: tuple[int, ...]) -> "Operands":
        """They are results, so that they lie in the graph's layout and in the device's own memory."""
        x, y = (graph.input(name, shape).abs() for name in "xy")
        return cls(graph, x, y, (x * 8 + 1).cast("int32"), x > 0.5, (x * 100).cast("int8"))

    def size(self, dim: int) -> int:
        return int(self.x.shape[dim])

    def ramp(self, *shape: int) -> Any:
        return self.graph.ramp(shape, start=1, step=1e-4)

    def per_channel(self, count: int) -> list[Any]:
        return [self.ramp(self.size(1)) for _ in range(count)]

    def shuffled(self, dim: int, *trailing: int) -> Any:
        order = np.random.default_rng(0).permutation(self.size(dim))
        return self.graph.constant(order.astype(np.int32).reshape(-1, *trailing))

    def places(self, dim: int) -> Any:
        """For each element, a position along `dim` that no other of its row has."""
        return self.shuffled(dim, *(1,) * (3 - dim)).expand(shape=self.x.shape)

    def matrix(self, of: Any = None) -> Any:
        return (self.x if of is None else of).reshape((-1, self.size(2) * self.size(3)))

    def even(self, *dims: int) -> Any:
        return self.x.slice(starts=(0,) * len(dims), ends=[self.size(dim) // 2 * 2 for dim in dims], dims=dims)

    def convolved(self, kernel: int, *, depthwise: bool = False, **how: Any) -> Any:
        channels = self.size(1)
        weight = self.graph.random((channels, 1, kernel, kernel) if depthwise else (64, channels, kernel, kernel))
        return self.x.convolution(weight, pads=(kernel // 2,), groups=channels if depthwise else 1, **how)

    def weight(self, *shape: int, dtype: type = np.int8) -> Any:
        return self.graph.constant(np.random.default_rng(0).integers(100, size=shape).astype(dtype))

    def four_bit(self) -> tuple[Any, Any]:
        """A square weight for the last dim, and its scales for groups of 32."""
        width = self.size(3)
        return self.weight(width, (width + 1) // 2, dtype=np.uint8), self.ramp((width + 31) // 32, width)

    def identity_maps(self) -> Any:
        return self.graph.constant(np.tile(np.eye(2, 3), (self.size(0), 1, 1))) + self.x.min() / 8

    def rotated(self, *, halves: bool) -> Any:
        x = self.even(3)
        tables = [self.ramp(self.size(1), x.shape[3] // (1 if halves else 2)) for _ in ("cos", "sin")]
        return x.rotary(x + 1, *tables, halves=halves)

    def recurrent(self, *, stacked: bool) -> Any:
        """An LSTM, with PyTorch's operands or with ONNX's."""
        width, lead = self.size(3), (1,) * stacked
        x = self.x.reshape((-1, self.size(2), width))[:_TIME_STEPS]
        weights = [self.graph.random((*lead, 4 * width, width), std=1 / width) for _ in ("input", "hidden")]
        return x.recurrent_layer(*weights, cell="lstm") if stacked else x.recurrent(x[:1], x[:1], *weights, cell="lstm")


Call = Callable[[Operands], Any]


def _along_each(kind: str, call: Callable[[Operands, int], Any]) -> dict[str, Call]:
    def along(dim: int) -> Call:
        return lambda on: call(on, dim)

    return {f"{kind} {dim}": along(dim) for dim in (1, 2, 3)}


def _plain(kind: str, **attributes: Any) -> Call:
    return lambda on: on.graph.call(kind, on.x, **attributes)


def _function(kind: str) -> Call:
    count, takes_floats = len(REGISTRY[kind].cases[0].operands), REGISTRY[kind].dtypes[0].is_float
    return lambda on: on.graph.call(kind, *((on.x, on.y, on.y) if takes_floats else (on.whole, on.whole))[:count])


def _groups(on: Operands) -> int:
    return math.gcd(on.size(1), 8)


_REDUCTIONS = "mean prod max min any all count_nonzero l1_norm l2_norm sum_of_squares log_of_sum log_sum_exp variance"
_PLAIN: dict[str, dict[str, Any]] = {
    **{kind: {"dims": (3,)} for kind in _REDUCTIONS.split()},
    **{kind: {} for kind in ("copy", "dropout", "flatten", "global_pool", "layer_norm", "rms_norm", "squeeze")},
    "argsort": {},
    "average_pool": {"kernel": (2, 2), "stride": (2,)},
    "cast": {"dtype": "int32"},
    "choose_quantization": {"per": "token"},
    "diagonal": {"dim0": 0, "dim1": 1},
    "diff": {},
    "extreme": {"dim": 3},
    "flat_softmax": {"dim": 2},
    "flip": {"dims": (3,)},
    "full": {"value": 1},
    "in_type": {"operator": "sum", "how": {"dims": (3,)}, "dtype": "int32"},
    "logit": {"eps": 0.01},
    "max_pool": {"kernel": (3, 3), "stride": (2,), "pads": (1,)},
    "max_pool_numbered": {"how": {"kernel": (2, 2)}},
    "mean spatial": {"dims": (2, 3)},
    "narrow": {"dim": 2, "start": 1, "length": 11},
    "p_norm": {"p": 3, "dims": (3,)},
    "pad": {"pads": (1, 1, 1, 1), "dims": (2, 3)},
    "pad reflect": {"pads": (1, 1, 1, 1), "dims": (2, 3), "mode": "reflect"},
    "permute": {"dims": (0, 2, 3, 1)},
    "repeat": {"repeats": (2, 1)},
    "repeat_each": {"repeats": 2, "dim": 2},
    "resize": {"scales": (2, 2), "dims": (2, 3)},
    "resize linear": {"scales": (2, 2), "dims": (2, 3), "mode": "linear"},
    "roll": {"shifts": (3, 3), "dims": (2, 3)},
    "running_extreme": {"dim": 3},
    "select": {"dim": 0, "index": 1},
    "spectrum": {},
    "stft": {"length": 4, "hop": 2},
    "to_matrix": {"dim": 2},
    "top_k": {"k": 4},
    "top_k all": {},
    "transpose 1 2": {"dim0": 1, "dim1": 2},
    "transpose 2 3": {"dim0": 2, "dim1": 3},
    "triangle": {},
    "unflatten": {"dim": 0, "sizes": (1, -1)},
    "unfold": {"dim": 2, "size": 4, "step": 4},
    "unsqueeze": {"dims": (0,)},
}

CALLS: dict[str, Call] = {
    **{kind: _function(kind) for kind, each in REGISTRY.items() if issubclass(each, Elementwise)},
    **{name: _plain(name.split()[0], **attributes) for name, attributes in _PLAIN.items()},
    **_along_each("cat", lambda on, dim: on.x.cat(on.y, dim=dim)),
    **_along_each("gather", lambda on, dim: on.x.gather(on.places(dim), dim=dim)),
    **_along_each("scan", lambda on, dim: on.x.scan(dim=dim)),
    **_along_each("scatter", lambda on, dim: on.x.scatter(on.y, on.places(dim), dim=dim)),
    **_along_each("softmax", lambda on, dim: on.x.softmax(dim=dim)),
    **_along_each("split", lambda on, dim: on.x.split(dim=dim, count=2)),
    **_along_each("sum", lambda on, dim: on.x.sum(dims=(dim,))),
    "adamw_step": lambda on: on.x.adamw_step(on.y, on.y, on.x),
    "add broadcast": lambda on: on.x + on.ramp(on.size(1), 1, 1),
    "affine_grid": lambda on: on.identity_maps().affine_grid(shape=(on.size(0), 1, 4 * on.size(2), 4 * on.size(3))),
    "arange": lambda on: on.graph.arange(on.x, end=math.prod(on.x.shape)),
    "as_strided": lambda on: on.x.as_strided(shape=(on.size(1), on.size(2) * on.size(3)), strides=(on.size(3), 1)),
    "assert_elements": lambda on: on.whole.assert_elements(),
    "attention": lambda on: on.x.attention(on.y, on.y, causal=True),
    "attention_with_cache": lambda on: on.x[:, :1].attention_with_cache(*[on.y[:, :1]] * 2, on.x, on.y, start=7),
    "batch_norm": lambda on: on.x.batch_norm(*on.per_channel(4)),
    "batch_norm_of_batch": lambda on: on.x.batch_norm_of_batch(*on.per_channel(2)),
    "bitwise_not": lambda on: on.whole.bitwise_not(),
    "broadcast_together": lambda on: on.x[:, :1].broadcast_together(on.y[:1]),
    "bucketize": lambda on: on.x.bucketize(on.ramp(4)),
    "cached_attention": lambda on: on.x[:, :1].cached_attention(on.x, on.y, start=on.size(1) - 1),
    "channel_prelu": lambda on: on.x.channel_prelu(*on.per_channel(1)),
    "clamped_arithmetic": lambda on: on.x.clamped_arithmetic(on.y, by="add", low=0),
    "complex_mul": lambda on: on.even(3).reshape((-1, 2)).complex_mul(on.ramp(2)),
    "convolution 1x1": lambda on: on.convolved(1),
    "convolution 3x3": lambda on: on.convolved(3),
    "convolution depthwise": lambda on: on.convolved(3, depthwise=True),
    "convolution_with_epilogue": lambda on: on.x.convolution_with_epilogue(
        on.graph.random((on.size(1), 1, 3, 3)), None, on.y, pads=(1,), groups=on.size(1), low=0
    ),
    "cross_entropy": lambda on: on.matrix().cross_entropy(on.matrix(on.whole)[:, 0]),
    "dequantize_blocks": lambda on: on.codes.dequantize_blocks(*on.per_channel(1), per="channel", dim=1),
    "distances": lambda on: on.x.distances(on.ramp(4, on.size(3))),
    "einsum": lambda on: on.x.einsum(on.ramp(on.size(3), on.size(3)), equation="nchw,wv->nchv"),
    "embedding_bag": lambda on: on.matrix().embedding_bag(on.shuffled(1), on.graph.arange(end=on.size(1), step=4)),
    "expand": lambda on: on.x[:, :1].expand(shape=on.x.shape),
    "eye": lambda on: on.matrix().eye(),
    "fold": lambda on: on.x.fold(on.y, on.x + 1, by="mean"),
    "gather_nd": lambda on: on.x.gather_nd(on.shuffled(0, 1)),
    "glu": lambda on: on.even(1).glu(dim=1),
    "grid_sample": lambda on: on.x.grid_sample(on.identity_maps().affine_grid(shape=on.x.shape)),
    "group_norm": lambda on: on.x.group_norm(*on.per_channel(2), groups=_groups(on)),
    "group_norm_per_group": lambda on: on.x.group_norm_per_group(*[on.ramp(_groups(on))] * 2, groups=_groups(on)),
    "index": lambda on: on.x.index(on.shuffled(1), dims=(1,)),
    "index_put": lambda on: on.x.index_put(on.y, on.shuffled(1), dims=(1,)),
    "like": lambda on: on.x[:, :1].like(on.y, how="assign"),
    "masked_scatter": lambda on: on.x.masked_scatter(on.mask, on.y),
    "masked_select": lambda on: on.x.masked_select(on.whole, count=math.prod(on.x.shape)),
    "matmul": lambda on: on.x @ on.graph.random((on.size(3), on.size(3))),
    "nonzero": lambda on: on.whole.nonzero(count=math.prod(on.x.shape)),
    "one_hot": lambda on: on.whole[:, :, :, 0].one_hot(classes=max(on.size(3), 9)),
    "outer": lambda on: on.matrix()[0].outer(on.matrix()[:, 0]),
    "position_of": lambda on: on.x.position_of(on.x.max(dims=(3,), keep=True), dim=3),
    "put": lambda on: on.x.put(0.5, on.mask, dims=(0,)),
    "dynamic_linear": lambda on: on.x.dynamic_linear(*on.four_bit(), None, 0.01, 0, group=32),
    "int8_add": lambda on: on.codes.int8_add(on.codes, out_scale=2),
    "int8_convolution": lambda on: on.codes.int8_convolution(
        on.weight(64, 9 * on.size(1)), on.ramp(64), kernel=(3,), pads=(1,), out_scale=1e5
    ),
    "int8_linear": lambda on: on.codes.int8_linear(on.weight(64, on.size(3)), on.ramp(64), out_scale=1e4),
    "int8_requantize": lambda on: on.codes.int8_requantize(out_scale=2),
    "int8_shuffle_pixels": lambda on: on.codes[:, : on.size(1) // 4 * 4].int8_shuffle_pixels(block=2),
    "integer_convolution": lambda on: on.codes.integer_convolution(on.weight(64, on.size(1), 3, 3), 3, pads=(1,)),
    "integer_matmul": lambda on: on.codes.integer_matmul(on.weight(on.size(3), 64), 3),
    "quantize": lambda on: on.x.quantize(0.01, dtype="int8"),
    "quantized_embedding": lambda on: on.matrix(on.codes).quantized_embedding(
        on.ramp(on.size(0) * on.size(1)), None, on.graph.arange(end=on.size(0) * on.size(1))
    ),
    "quantized_linear": lambda on: on.x.quantized_linear(np.ones((on.size(3),) * 2, np.int8), on.ramp(on.size(3))),
    "recurrent": lambda on: on.recurrent(stacked=False),
    "recurrent_layer": lambda on: on.recurrent(stacked=True),
    "repeat_by": lambda on: on.graph.repeat_by(np.array([2]), on.x, count=2, dim=1),
    "resample": lambda on: on.x.resample(on.shuffled(2, 1), on.ramp(on.size(2), 1), dim=2),
    "reshape": lambda on: on.x.reshape((on.size(0), on.size(2), on.size(1), on.size(3))),
    "roi_align": lambda on: on.x.roi_align(on.ramp(16, 4), np.zeros(16, np.int32), image=(7, 7), samples=2),
    "roi_max_pool": lambda on: on.x.roi_max_pool(np.float32([[0, 0, 0, on.size(3), on.size(2)]] * 16), image=(7, 7)),
    "non_max_suppression": lambda on: on.ramp(1, on.size(3), 4).non_max_suppression(on.x[:1, 0], most=9),
    "bit_cast": lambda on: on.x.bit_cast(dtype="int32"),
    "rotary": lambda on: on.rotated(halves=False),
    "rotary halves": lambda on: on.rotated(halves=True),
    "rotary_interleaved": lambda on: (
        on.even(3).flatten(first=2).rotary_interleaved(on.ramp(on.size(1), on.size(2) * (on.size(3) // 2), 2))
    ),
    "scatter add": lambda on: on.x.scatter(on.y, on.places(1), dim=1, combine="add"),
    "scatter_nd": lambda on: on.x.scatter_nd(on.shuffled(0, 1), on.y),
    "shuffle_channels": lambda on: on.x.shuffle_channels(groups=_groups(on)),
    "shuffle_pixels": lambda on: on.x[:, : on.size(1) // 4 * 4].shuffle_pixels(block=2),
    "slice": lambda on: on.x[:, 1:, 1:],
    "stack": lambda on: on.x[0].stack(on.y[0], dim=1),
    "swiglu": lambda on: on.x.swiglu(on.y),
    "update_cache": lambda on: list(on.y[:, :1].update_cache(on.x, start=3))[1],
    "warp": lambda on: on.x.warp(on.y[:, :2]),
    "warp_blend": lambda on: on.x.warp_blend(on.y, on.y[:, :4], on.x[:, :1]),
    "weight_gradient": lambda on: on.x.weight_gradient(on.y),
    "weight_norm": lambda on: on.x.weight_norm(on.ramp(on.size(0), 1, 1, 1)),
    "write_view": lambda on: on.x.write_view(on.y[:, 1], view="select", how={"dim": 1, "index": 1}),
}
CALLS = dict(sorted(CALLS.items()))
assert {name.split()[0] for name in CALLS} == REGISTRY.keys() - _WITHOUT_KERNEL, "an operator kind has no call here"
