"""The types for which each operator has a shader."""

from collections.abc import Iterator

from vkviz.executorch.operators import (
    ARITHMETIC,
    CASTS,
    CONVOLUTIONS,
    LOGIC,
    ORDERINGS,
    REDUCTIONS,
    aten,
    et_vk,
)
from vkviz.executorch.releases import holds
from vkviz.executorch.rules import Fault, Outcome, declare
from vkviz.formats.pte.stated import StatedCall, StatedTensor, tensors_in
from vkviz_runtime.tensor import DType
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK

_FLOATS = frozenset({DType.FLOAT16, DType.FLOAT32})
_NUMBERS = _FLOATS | {DType.INT32}
_BYTES = frozenset({DType.BOOL, DType.UINT8})

# The first operand's type picks the shader,
_BY_OPERAND = {
    **dict.fromkeys([*ARITHMETIC, *ORDERINGS, *aten("pow.Tensor_Scalar eq.Scalar argmax argmin")], _NUMBERS),
    "aten.eq.Tensor": _FLOATS,  # the int32 shader exists, under a name that is never looked up
    **dict.fromkeys(LOGIC, _BYTES),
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
            *et_vk("rms_norm sdpa apply_rotary_emb apply_rotary_emb_hf apply_rotary_emb_interleaved grid_priors"),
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


_TEXTURE_RANK = declare("Texture with more than four dims", Outcome.ABORTS, holds("1.4"))
_NO_SHADER = declare(
    "Type for which the operator has no shader, as in `eq` of integers", Outcome.ABORTS, holds("1.1", "1.5")
)


def faults(call: StatedCall) -> Iterator[Fault]:
    for tensor in tensors_in(call.results):
        if tensor.layout.is_texture and len(tensor.shape) > MAX_TEXTURE_RANK:
            reason = f"its result {list(tensor.shape)} is a texture, which holds {MAX_TEXTURE_RANK} dims at most"
            yield _TEXTURE_RANK(reason)
    if call.op in CASTS:
        yield from _cast(call.arguments[0], call.results[0])
    elif types := _BY_OPERAND.get(call.op) or _BY_RESULT.get(call.op):
        tensor = call.arguments[0] if call.op in _BY_OPERAND else call.results[0]
        if isinstance(tensor, StatedTensor) and tensor.dtype not in types:
            listing = ", ".join(dtype for dtype in DType if dtype in types)
            reason = f"it has no shader for {tensor.dtype} in a {tensor.layout.storage}, only for {listing}"
            yield _NO_SHADER(reason)


_NO_CAST = declare("Cast for which there is no shader, as to bool", Outcome.ABORTS, holds("1.2", "1.5"))


def _cast(x: StatedTensor, out: StatedTensor) -> Iterator[Fault]:
    if x.dtype != out.dtype and not (x.dtype in _NUMBERS | _BYTES and out.dtype in _NUMBERS):
        yield _NO_CAST(f"no shader converts {x.dtype} to {out.dtype} in a {out.layout.storage}")
