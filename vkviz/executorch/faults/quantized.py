"""Quantised layers for which the runtime has no shader."""

from collections.abc import Iterator

from vkviz.executorch.advice import WITHOUT_HALF
from vkviz.executorch.export import Export
from vkviz.executorch.operators import et_vk
from vkviz.executorch.releases import holds
from vkviz.executorch.rules import Detectors, Fault, Outcome, declare
from vkviz.formats.pte.stated import StatedCall, StatedTensor, tensors_in
from vkviz_runtime.tensor import LANES, DType, Packing

DETECTORS = Detectors()

_WITHOUT_HALF = f"{WITHOUT_HALF}."
_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
_DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"


_UNTILED_INT4 = declare(
    "`linear_qcs4w`, except on one width-packed batch with widths that are multiples of 4", Outcome.ABORTS, holds("1.0")
)
_HALF_WEIGHT_ONLY = declare(
    "Linear layer with weights quantised by channel, in float16, with widths that are multiples of 4",
    Outcome.ABORTS,
    holds("1.0", "1.5"),
)


@DETECTORS.of("aten._weight_int8pack_mm.default", *et_vk("linear_qcs4w"))
def _weight_only(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, (out,) = call.arguments[0], call.results
    if not _is_tiled(x, out):
        if call.op.startswith("et_vk"):
            reason = "with 4-bit weights it takes one width-packed batch, and widths that are multiples of 4"
            yield _UNTILED_INT4(reason)
    elif out.dtype is DType.FLOAT16:
        yield _HALF_WEIGHT_ONLY("it has no float16 shader for widths that are multiples of 4", _WITHOUT_HALF)


def _is_tiled(x: StatedTensor, out: StatedTensor) -> bool:
    is_aligned = x.shape[-1] % LANES == 0 and out.shape[-1] % LANES == 0
    return x.shape[:-2] in ((), (1,)) and is_aligned and Packing.WIDTH in (x.layout.packing, out.layout.packing)


_QUANTISED_INPUT = declare(
    "Static int8 linear layer whose input is quantised and whose output is not", Outcome.ABORTS, holds("1.0")
)


@DETECTORS.of(*et_vk("linear_q8ta_q8csw"))
def _static_linear(call: StatedCall, _: Export) -> Iterator[Fault]:
    x = call.arguments[0]
    if not x.dtype.is_float:
        reason = f"it quantises its input itself, and has no shader for the {x.dtype} {x.name} that it is given"
        yield _QUANTISED_INPUT(reason, "quantising this layer's output too, or only its weights.")


_UNALIGNED_DEPTH = declare(
    "Quantised linear layer whose input's width is no multiple of 4", Outcome.ABORTS, holds("1.0")
)


@DETECTORS.of(*et_vk("linear_q8csw linear_q8ta_q8csw linear_q4gsw linear_dq8ca_q4gsw"))
def _depth(call: StatedCall, _: Export) -> Iterator[Fault]:
    if (depth := call.arguments[0].shape[-1]) % LANES:
        yield _UNALIGNED_DEPTH(f"its input's width must be a multiple of 4, and is {depth}")


_HALF_TO_INT8 = declare("Quantisation between float16 and int8", Outcome.ABORTS, holds("1.2", "1.5"))


@DETECTORS.of(_QUANTIZE, _DEQUANTIZE)
def _conversion(call: StatedCall, _: Export) -> Iterator[Fault]:
    if any(each.dtype is DType.FLOAT16 for each in tensors_in([call.arguments, call.results])):
        yield _HALF_TO_INT8("it has no shader between float16 and int8", _WITHOUT_HALF)


_COPY_OF_BLOCKS = declare("Quantised tensor that is copied to a texture", Outcome.ABORTS, holds("1.2"))


@DETECTORS.of("aten.clone.default")
def _copy_of_blocks(call: StatedCall, export: Export) -> Iterator[Fault]:
    """A quantised tensor lies in blocks of four int8, which only quantised operators read."""
    x, (out,) = call.arguments[0], call.results
    maker = export.makers.get(x.name)
    is_in_blocks = maker is not None and (maker.op == _QUANTIZE or maker.op.startswith("et_vk.q8ta_"))
    if is_in_blocks and not x.layout.is_texture and out.layout.is_texture:
        advice = "quantising the output of the layer that reads it too, or only that layer's weights."
        yield _COPY_OF_BLOCKS(f"no shader copies the quantised {x.name} to a texture", advice)
