"""Quantised layers that the runtime refuses, or computes wrongly."""

import math
from collections.abc import Iterator

from vkviz.executorch.advice import WITHOUT_HALF
from vkviz.executorch.export import Export
from vkviz.executorch.operators import et_vk
from vkviz.executorch.releases import holds
from vkviz.executorch.rules import Detectors, Fault, Outcome, declare
from vkviz.formats.pte.delegate import DEQUANTIZE, QUANTIZE
from vkviz.formats.pte.stated import StatedCall, StatedTensor, tensors_in
from vkviz_runtime.tensor import LANES, DType, Packing

DETECTORS = Detectors()

_WITHOUT_HALF = f"{WITHOUT_HALF}."
_ONE_BATCH = "an export with a batch of 1."
_ROW_SUM_BYTES = 4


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
    "Static int8 linear layer whose input is quantised and whose output is not", Outcome.ABORTS, holds("1.0", "1.7")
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


@DETECTORS.of(QUANTIZE, DEQUANTIZE)
def _conversion(call: StatedCall, _: Export) -> Iterator[Fault]:
    if any(each.dtype is DType.FLOAT16 for each in tensors_in([call.arguments, call.results])):
        yield _HALF_TO_INT8("it has no shader between float16 and int8", _WITHOUT_HALF)


_COPY_OF_BLOCKS = declare("Quantised tensor that is copied to a texture", Outcome.ABORTS, holds("1.2"))


@DETECTORS.of("aten.clone.default")
def _copy_of_blocks(call: StatedCall, _: Export) -> Iterator[Fault]:
    """A quantised tensor lies in blocks of four int8, which only quantised operators read."""
    x, (out,) = call.arguments[0], call.results
    if x.layout.stated_block and not x.layout.is_texture and out.layout.is_texture:
        advice = "quantising the output of the layer that reads it too, or only that layer's weights."
        yield _COPY_OF_BLOCKS(f"no shader copies the quantised {x.name} to a texture", advice)


_MANY_ROWS = declare(
    "8da4w linear layer on more rows than its input is wide, or in float16 half as many",
    Outcome.WRONG,
    holds("1.0", mended="1.5"),
)


@DETECTORS.of(*et_vk("linear_dq8ca_q4gsw"))
def _row_sums(call: StatedCall, _: Export) -> Iterator[Fault]:
    """Each group needs an int32 for each row, in fours. It is given a float for each column."""
    x, (out,) = call.arguments[0], call.results
    rows, depth = x.shape[-2:]
    most = depth * out.dtype.itemsize // _ROW_SUM_BYTES // LANES * LANES
    if rows > max(most, 1):
        reason = (
            f"on a GPU with int8 dot products, its buffer of row sums holds {most} rows, and it is given up to {rows}"
        )
        yield _MANY_ROWS(reason, f"ExecuTorch 1.5 or later, or at most {most} rows in a call.")


_BATCHED_ROWS = declare("8da4w linear layer on a batch above 1", Outcome.ABORTS, holds("1.1", "1.7"))


@DETECTORS.of("torchao.choose_qparams_affine.default")
def _scales_of_rows(call: StatedCall, _: Export) -> Iterator[Fault]:
    if math.prod((shape := call.arguments[0].shape)[:-2]) > 1:
        yield _BATCHED_ROWS(f"it chooses scales only for the rows of one matrix, unlike {list(shape)}", _ONE_BATCH)


_LINEAR_BATCH = declare(
    "Linear layer in static int8, or with 4-bit groups, on a batch above 1", Outcome.WRONG, holds("1.0", "1.7")
)
_CONVOLVED_BATCH = declare("Convolution in int8 of a batch above 1", Outcome.WRONG, holds("1.2", mended="1.5"))
_TRANSPOSED_BATCH = declare("Convolution in int8, transposed, of a batch above 1", Outcome.WRONG, holds("1.3", "1.7"))
# For each operator: the rule, and the dims that it does compute.
_FIRST_OF_BATCH = {
    **dict.fromkeys(et_vk("q8ta_linear q8ta_linear_gemv linear_q4gsw"), (_LINEAR_BATCH, 2)),
    **dict.fromkeys(et_vk("q8ta_conv2d q8ta_conv2d_dw q8ta_conv2d_pw"), (_CONVOLVED_BATCH, 3)),
    **dict.fromkeys(et_vk("q8ta_conv2d_transposed"), (_TRANSPOSED_BATCH, 3)),
}


@DETECTORS.of(*_FIRST_OF_BATCH)
def _batch(call: StatedCall, _: Export) -> Iterator[Fault]:
    broken, dims = _FIRST_OF_BATCH[call.op]
    if (batch := math.prod(call.results[0].shape[:-dims])) > 1:
        yield broken(f"it computes only the first of a batch of {batch}", _ONE_BATCH)


_NARROW_GROUPS = declare(
    "Convolution in int8 whose groups are not in fours of channels", Outcome.ABORTS, holds("1.2", "1.7")
)


@DETECTORS.of(*et_vk("q8ta_conv2d q8ta_conv2d_transposed"))
def _groups(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, *_others, groups, _activation = call.arguments
    if groups > 1 and (channels := x.shape[-3] // groups) % LANES:
        reason = f"each group must take a multiple of 4 channels, and takes {channels}"
        yield _NARROW_GROUPS(reason, "groups of 4 channels or a multiple, or no groups.")


_BROADCAST_CODES = declare("Addition in int8 that broadcasts", Outcome.WRONG, holds("1.2", "1.5", mended="1.6"))


@DETECTORS.of(*et_vk("q8ta_add"))
def _addition(call: StatedCall, _: Export) -> Iterator[Fault]:
    (out,) = call.results
    for each in call.arguments[:2]:
        if math.prod(each.shape) < math.prod(out.shape):
            reason = f"it does not broadcast {each.name} from {list(each.shape)} to {list(out.shape)}"
            yield _BROADCAST_CODES(reason, "ExecuTorch 1.6 or later, or leaving this addition out of the quantiser.")


_SHUFFLE_FACTOR = declare("`pixel_shuffle` in int8 by another factor than 2", Outcome.ABORTS, holds("1.3", "1.7"))


@DETECTORS.of(*et_vk("q8ta_pixel_shuffle q8ta_pixel_shuffle.with_activation"))
def _shuffle(call: StatedCall, _: Export) -> Iterator[Fault]:
    if (factor := call.arguments[5]) != 2:
        advice = "leaving the layer after it out of the quantiser, so that it is done in floats."
        yield _SHUFFLE_FACTOR(f"its factor must be 2, and is {factor}", advice)


_NARROW_RANGE = declare(
    "Quantisation to a narrower range than int8's, of values outside it", Outcome.MAY_BE_WRONG, holds("1.2", "1.7")
)


@DETECTORS.of(QUANTIZE)
def _range(call: StatedCall, _: Export) -> Iterator[Fault]:
    low, high = call.arguments[3:5]
    if low > -127 or high < 127:  # a symmetric range lacks only -128
        reason = f"it clips to the range of int8, and not to {low} to {high}"
        yield _NARROW_RANGE(reason, "quantising activations to -128 to 127.")
