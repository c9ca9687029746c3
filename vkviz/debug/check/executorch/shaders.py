"""The operators that the runtime registers, and the types for which each has a shader."""

from collections.abc import Iterator

from vkviz.debug.check.executorch.faults import Fault, aborts
from vkviz.formats.pte.stated import StatedCall, StatedTensor, tensors_in
from vkviz_runtime.graph import DType
from vkviz_runtime.graph.packing import MAX_TEXTURE_RANK

_FLOATS = frozenset({DType.FLOAT16, DType.FLOAT32})
_NUMBERS = _FLOATS | {DType.INT32}
_BYTES = frozenset({DType.BOOL, DType.UINT8})

CASTS = ("aten._to_copy.default", "dim_order_ops._to_dim_order_copy.default")
CONVOLUTIONS = ("aten.convolution.default", "et_vk.conv_with_clamp.default")


def aten(names: str) -> list[str]:
    """Whole spellings. The overload is `default` where none is given."""
    return [f"aten.{name}" if "." in name else f"aten.{name}.default" for name in names.split()]


def _custom(names: str) -> list[str]:
    return [f"et_vk.{name}.default" for name in names.split()]


ARITHMETIC = aten("add.Tensor sub.Tensor mul.Tensor div.Tensor div.Tensor_mode pow.Tensor_Tensor minimum")
_ORDERINGS = aten("lt.Tensor le.Tensor gt.Tensor ge.Tensor")
_LOGIC = aten("bitwise_and.Tensor bitwise_or.Tensor logical_and logical_or")
BINARY = (*ARITHMETIC, *_ORDERINGS, *_LOGIC, "aten.eq.Tensor")
REDUCTIONS = aten("sum.dim_IntList mean.dim amax amin")

# The first operand's type picks the shader,
_BY_OPERAND = {
    **dict.fromkeys([*ARITHMETIC, *_ORDERINGS, *aten("pow.Tensor_Scalar eq.Scalar argmax argmin")], _NUMBERS),
    "aten.eq.Tensor": _FLOATS,  # the int32 shader exists, under a name that is never looked up
    **dict.fromkeys(_LOGIC, _BYTES),
}
# or the first result's.
_BY_RESULT = {
    **dict.fromkeys(
        [
            *aten("""
                abs cos exp gelu hardshrink hardsigmoid hardswish leaky_relu neg round rsqrt sigmoid sin sqrt tan tanh
                _softmax _log_softmax native_layer_norm native_group_norm _native_batch_norm_legit_no_training var.dim
                addmm bmm mm linear max_pool2d max_pool2d_with_indices grid_sampler_2d pixel_shuffle
                upsample_nearest2d.vec upsample_bilinear2d.vec embedding index.Tensor where.self
            """),
            *CONVOLUTIONS,
            *_custom("rms_norm sdpa apply_rotary_emb apply_rotary_emb_hf apply_rotary_emb_interleaved grid_priors"),
        ],
        _FLOATS,
    ),
    **dict.fromkeys(
        [*REDUCTIONS, *aten("clamp hardtanh relu relu6 arange.start_step cat scalar_tensor avg_pool2d")], _NUMBERS
    ),
    "aten.bitwise_not.default": _BYTES,
    **dict.fromkeys(
        aten("""
            constant_pad_nd expand_copy full full_like ones ones_like zeros zeros_like gather index_select permute
            permute_copy repeat_interleave.self_int select.int select_copy.int slice.Tensor slice_copy.Tensor
            split_with_sizes_copy
        """),
        _NUMBERS | _BYTES,
    ),
    **dict.fromkeys(
        aten("clone flip repeat squeeze_copy.dims unsqueeze_copy view_copy"), _NUMBERS | _BYTES | {DType.INT8}
    ),
}
_TYPES_NOT_LISTED = {
    *CASTS,
    *("add", "sub", "mul", "floordiv", "sym_size.int"),
    *("conv_with_clamp.default", "sdpa_with_kv_cache.default", "update_cache.default", "llama.custom_sdpa.default"),
    "aten._weight_int8pack_mm.default",
    "etvk.choose_qparams_per_row.default",
    "quantized_decomposed.dequantize_per_tensor.default",
    "quantized_decomposed.quantize_per_tensor.default",
    "torchao.choose_qparams_affine.default",
    *_custom("""
        prepack select_as_symint adamw_step fused_ce conv1d_dw conv1d_pw conv2d_gemm conv2d_q8csw conv2d_q8ta_q8csw
        conv2d_q8ta_q8csw_q8to conv2d_q8ta_q8csw_q8to_dw embedding_q4gsw linear_dW linear_dq8ca_q4gsw linear_q4gsw
        linear_q4gsw_backward linear_q8csw linear_q8ta_q8csw linear_qcs4w q4gsw_linear q4gsw_requant q8ta_add
        q8ta_conv2d q8ta_conv2d_dw q8ta_conv2d_general q8ta_conv2d_im2col q8ta_conv2d_pw q8ta_conv2d_transposed
        q8ta_linear q8ta_linear_gemv q8ta_pixel_shuffle q8ta_relu
    """),
}
REGISTERED = frozenset({*_BY_OPERAND, *_BY_RESULT, *_TYPES_NOT_LISTED})


def faults(call: StatedCall) -> Iterator[Fault]:
    if call.op not in REGISTERED:
        yield aborts("the exporter delegates this operator, but the runtime does not have it")
        return
    for tensor in tensors_in(call.results):
        if tensor.layout.is_texture and len(tensor.shape) > MAX_TEXTURE_RANK:
            yield aborts(f"its result {list(tensor.shape)} is a texture, which holds {MAX_TEXTURE_RANK} dims at most")
    if call.op in CASTS:
        yield from _cast(call.arguments[0], call.results[0])
    elif types := _BY_OPERAND.get(call.op) or _BY_RESULT.get(call.op):
        tensor = call.arguments[0] if call.op in _BY_OPERAND else call.results[0]
        if isinstance(tensor, StatedTensor) and tensor.dtype not in types:
            listing = ", ".join(dtype for dtype in DType if dtype in types)
            yield aborts(f"it has no shader for {tensor.dtype} in a {tensor.layout.storage}, only for {listing}")


def _cast(x: StatedTensor, out: StatedTensor) -> Iterator[Fault]:
    if x.dtype != out.dtype and not (x.dtype in _NUMBERS | _BYTES and out.dtype in _NUMBERS):
        yield aborts(f"no shader converts {x.dtype} to {out.dtype} in a {out.layout.storage}")
