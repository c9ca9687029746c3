"""Which releases' Vulkan runtimes have an operator, and which exporters write it."""

from collections.abc import Iterator

from vkviz.executorch.faults.rules import Fault, aborts
from vkviz.executorch.releases import EVERY, Evidence, Releases, between, since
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
# The exporters that write an operator, the runtimes that have it, and those that lack it.
_OUT_OF_STEP = {
    op: (written, Evidence(lacking, having))
    for written, having, lacking, operators in (
        (
            EVERY,
            since("1.1"),
            between("1.0", "1.0"),
            [CASTS[1], *_spelled("quantized_decomposed", "quantize_per_tensor dequantize_per_tensor")],
        ),
        (since("1.1"), since("1.3"), between("1.0", "1.2"), ["sub"]),
        (since("1.4"), since("1.5"), between("1.0", "1.4"), _WITH_NUMBERS),
        (since("1.4"), since("1.7"), between("1.0", "1.4"), aten("logical_not")),
        (EVERY, between("1.0", "1.0"), between("1.1", "1.4"), [*_LOOSE_QUANTISATION, *_AFFINE]),
        (between("1.0", "1.0"), _NONE, EVERY, _NEVER_BUILT),
        (EVERY, _NONE, between("1.0", "1.4"), [*aten("t_copy"), "dim_order_ops._clone_dim_order.default"]),
        (since("1.2"), _NONE, between("1.0", "1.4"), aten("copy")),
        (
            since("1.3"),
            _NONE,
            between("1.0", "1.4"),
            [*aten("alias_copy"), "quantized_decomposed.embedding_4bit.dtype"],
        ),
    )
    for op in operators
}
_KNOWN = {op: (releases, Evidence(EVERY - releases, releases)) for op, releases in _IN_STEP.items()} | _OUT_OF_STEP
_UNHEARD_OF = EVERY, Evidence(between("1.0", "1.4"))


def is_known(op: str) -> bool:
    return op in _KNOWN


def exporters_of(op: str) -> Releases:
    return _KNOWN.get(op, _UNHEARD_OF)[0]


def missing(call: StatedCall) -> Iterator[Fault]:
    """A fault that those releases are spared which have the operator."""
    evidence = _KNOWN.get(call.op, _UNHEARD_OF)[1]
    if evidence.affected:
        advice = "the exporter and the runtime of one release." if call.op in _IN_STEP else ""
        yield aborts("its Vulkan runtime does not have this operator", advice).known(evidence)
