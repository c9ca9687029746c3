"""Which releases' Vulkan runtimes have an operator, and which exporters write it."""

from collections.abc import Iterator

from vkviz.executorch.releases import EVERY, Evidence, Releases, between, since
from vkviz.executorch.rules import Fault, Outcome, Rule, declare
from vkviz.formats.pte.stated import StatedCall


def aten(names: str) -> list[str]:
    """Whole spellings. The overload is `default` where none is given."""
    return _spelled("aten", names)


def et_vk(names: str) -> list[str]:
    return _spelled("et_vk", names)


def _spelled(namespace: str, names: str) -> list[str]:
    return [f"{namespace}.{name}" if "." in name else f"{namespace}.{name}.default" for name in names.split()]


def _table(*rows: tuple[Releases, list[str]]) -> dict[str, Releases]:
    return {op: releases for releases, operators in rows for op in operators}


CASTS = ("aten._to_copy.default", "dim_order_ops._to_dim_order_copy.default")
# Their first nine arguments are alike.
CONVOLUTIONS = ("aten.convolution.default", *et_vk("conv_with_clamp conv2d.with_epilogue"))
ARITHMETIC = aten("add.Tensor sub.Tensor mul.Tensor div.Tensor div.Tensor_mode pow.Tensor_Tensor minimum")
ORDERINGS = aten("lt.Tensor le.Tensor gt.Tensor ge.Tensor")
LOGIC = aten("bitwise_and.Tensor bitwise_or.Tensor logical_and logical_or")
BINARY = (*ARITHMETIC, *ORDERINGS, *LOGIC, "aten.eq.Tensor")
REDUCTIONS = aten("sum.dim_IntList mean.dim amax amin")
ROTARY = et_vk("apply_rotary_emb apply_rotary_emb_hf")

_NONE: Releases = frozenset()
_WITH_NUMBERS = aten("ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar")
_ARITHMETIC_NAMES = ("add", "sub", "mul", "div")
_NEVER_BUILT = [f"et_vk.{form}_with_binary_{name}.default" for form in ("clamp", "conv") for name in _ARITHMETIC_NAMES]
_LOOSE_QUANTISATION = _spelled(
    "quantized_decomposed",
    """
    choose_qparams.tensor choose_qparams_per_token_asymmetric dequantize_per_channel dequantize_per_tensor.tensor
    dequantize_per_token quantize_per_channel quantize_per_tensor.tensor quantize_per_token
    """,
)
_AFFINE = _spelled("torchao", "quantize_affine dequantize_affine")

# The runtimes that have each. No other release's exporter writes it.
_IN_STEP = _table(
    (
        EVERY,
        [
            *aten("""
                _log_softmax _native_batch_norm_legit_no_training _softmax _to_copy _weight_int8pack_mm abs add.Tensor
                addmm amax amin arange.start_step avg_pool2d bmm cat clamp clone constant_pad_nd convolution cos
                div.Tensor div.Tensor_mode embedding eq.Tensor exp expand_copy flip full full_like ge.Tensor gelu
                gt.Tensor hardshrink hardsigmoid hardswish hardtanh index_select le.Tensor leaky_relu linear lt.Tensor
                max_pool2d max_pool2d_with_indices mean.dim minimum mm mul.Tensor native_group_norm native_layer_norm
                neg ones ones_like permute permute_copy pow.Tensor_Tensor relu relu6 repeat repeat_interleave.self_int
                round rsqrt scalar_tensor select.int select_copy.int sigmoid sin slice.Tensor slice_copy.Tensor
                split_with_sizes_copy sqrt squeeze_copy.dims sub.Tensor sum.dim_IntList tan tanh unsqueeze_copy
                upsample_bilinear2d.vec upsample_nearest2d.vec var.dim view_copy where.self zeros zeros_like
            """),
            *et_vk("""
                apply_rotary_emb conv2d_q8csw conv2d_q8ta_q8csw conv_with_clamp grid_priors linear_dq8ca_q4gsw
                linear_q4gsw linear_q8csw linear_q8ta_q8csw linear_qcs4w prepack
            """),
            *("add", "sym_size.int", "conv_with_clamp.default", "torchao.choose_qparams_affine.default"),
            *("sdpa_with_kv_cache.default", "update_cache.default", "llama.custom_sdpa.default"),
            "etvk.choose_qparams_per_row.default",
        ],
    ),
    (
        between("1.0", "1.0"),
        ["aten.split.Tensor", *(f"et_vk.binary_{name}_with_clamp.default" for name in _ARITHMETIC_NAMES)],
    ),
    (between("1.1", "1.1"), et_vk("add_q8ta_q8ta_q8to")),
    (
        since("1.1"),
        [
            *aten("argmax argmin gather pow.Tensor_Scalar"),
            *et_vk("select_as_symint conv2d_q8ta_q8csw_q8to conv2d_q8ta_q8csw_q8to_dw"),
        ],
    ),
    (
        since("1.2"),
        [
            *aten("bitwise_and.Tensor index.Tensor"),
            *et_vk("""
                q8ta_add q8ta_conv2d q8ta_conv2d_dw q8ta_conv2d_general q8ta_conv2d_im2col q8ta_conv2d_pw q8ta_linear
                q8ta_linear_gemv q8ta_relu
            """),
        ],
    ),
    (
        since("1.3"),
        [
            *aten("bitwise_not logical_and pixel_shuffle"),
            *et_vk("""
                apply_rotary_emb_hf apply_rotary_emb_interleaved conv1d_dw conv1d_pw embedding_q4gsw
                q8ta_conv2d_transposed q8ta_pixel_shuffle rms_norm sdpa
            """),
            *("floordiv", "mul"),
        ],
    ),
    (
        since("1.4"),
        [
            *aten("bitwise_or.Tensor eq.Scalar grid_sampler_2d logical_or"),
            *et_vk("adamw_step conv2d_gemm fused_ce linear_dW linear_q4gsw_backward q4gsw_linear q4gsw_requant"),
        ],
    ),
    # There is no source for these releases: an operator counts as there from the exporter that first writes it.
    (since("1.5"), aten("log10 unfold_copy")),
    (since("1.6"), [*aten("any.dim mul.Scalar"), *et_vk("swiglu")]),
    (
        since("1.7"),
        [*aten("slice_scatter"), *et_vk("conv2d.with_epilogue q8ta_pixel_shuffle.with_activation warp warp_blend")],
    ),
)


def _lacks(what: str, lacking: Releases, having: Releases = _NONE) -> Rule:
    return declare(f"Missing in the Vulkan runtime: {what}", Outcome.ABORTS, Evidence(lacking, having))


_UP_TO_1_4 = between("1.0", "1.4")
_PER_TENSOR = _spelled("quantized_decomposed", "quantize_per_tensor dequantize_per_tensor")
# An exporter may write these although its own runtime lacks them: the exporters, the operators, and the runtimes.
_OUT_OF_STEP = {
    op: (written, broken)
    for written, operators, broken in (
        (
            EVERY,
            [CASTS[1], *_PER_TENSOR],
            _lacks("`_to_dim_order_copy` or quantisation per tensor", between("1.0", "1.0"), since("1.1")),
        ),
        (since("1.1"), ["sub"], _lacks("`sub` of sizes", between("1.0", "1.2"), since("1.3"))),
        (since("1.4"), _WITH_NUMBERS, _lacks("`ge`, `gt`, `le`, `lt` or `ne` with a number", _UP_TO_1_4, since("1.5"))),
        (since("1.4"), aten("logical_not"), _lacks("`logical_not`", _UP_TO_1_4, since("1.7"))),
        (
            EVERY,
            [*_LOOSE_QUANTISATION, *_AFFINE],
            _lacks(
                "quantisation that the exporter did not fuse, as from dynamic int8 per tensor",
                since("1.1"),
                between("1.0", "1.0"),
            ),
        ),
        (between("1.0", "1.0"), _NEVER_BUILT, _lacks("`clamp_with_binary_*` or `conv_with_binary_*`", EVERY)),
        (
            EVERY,
            [*aten("t_copy"), "dim_order_ops._clone_dim_order.default"],
            _lacks("`t_copy` or `_clone_dim_order`", _UP_TO_1_4),
        ),
        (since("1.2"), aten("copy"), _lacks("`copy`", _UP_TO_1_4)),
        (
            since("1.3"),
            [*aten("alias_copy"), "quantized_decomposed.embedding_4bit.dtype"],
            _lacks("`alias_copy` or `embedding_4bit`", _UP_TO_1_4),
        ),
    )
    for op in operators
}
_UNHEARD_OF = EVERY, _lacks("an operator that no known exporter writes", _UP_TO_1_4)
_OF_ANOTHER_RELEASE = declare(
    "Missing in the Vulkan runtime: an operator from the exporter of another release", Outcome.ABORTS, None
)


def is_known(op: str) -> bool:
    return op in _IN_STEP or op in _OUT_OF_STEP


def exporters_of(op: str) -> Releases:
    return _IN_STEP.get(op) or _OUT_OF_STEP.get(op, _UNHEARD_OF)[0]


def missing(call: StatedCall) -> Iterator[Fault]:
    """A fault that those releases are spared which have the operator."""
    reason, having = "its Vulkan runtime does not have this operator", _IN_STEP.get(call.op)
    if having is None:
        yield _OUT_OF_STEP.get(call.op, _UNHEARD_OF)[1](reason)
    elif having != EVERY:
        advice = "the exporter and the runtime of one release."
        yield _OF_ANOTHER_RELEASE(reason, advice, Evidence(EVERY - having, having))
