"""Arguments that the runtime refuses, ignores or approximates, at any size."""

from collections.abc import Iterator

from vkviz.executorch.conventions import default_local_size
from vkviz.executorch.export import Export
from vkviz.executorch.operators import ARITHMETIC, BINARY, CONVOLUTIONS, REDUCTIONS, aten
from vkviz.executorch.releases import Evidence, between, holds
from vkviz.executorch.rules import ANY_OPERATOR, Detectors, Fault, Outcome, declare
from vkviz.executorch.weights import padded
from vkviz.formats.pte.stated import StatedCall, sizes_in, tensors_in
from vkviz_runtime.tensor import DType

DETECTORS = Detectors()

# By position. The runtime prepacks these, so each must be a constant; None is allowed where it says so.
_WEIGHTS: dict[str, dict[int, str]] = {
    **{op: {1: "weight", 2: "optional bias"} for op in (*CONVOLUTIONS, "aten.linear.default")},
    "aten.native_layer_norm.default": {2: "weight", 3: "bias"},
    "aten.native_group_norm.default": {1: "weight", 2: "bias"},
    "aten._native_batch_norm_legit_no_training.default": {1: "weight", 2: "bias", 3: "mean", 4: "variance"},
    "aten.embedding.default": {0: "table"},
    "et_vk.rms_norm.default": {1: "weight"},
}
_LOWEST_FOR_GELU = -13  # there its tanh's argument passes -88, whose exponential float32 cannot hold
_LOWER_BOUNDS = {"aten.clamp.default": 1, "aten.hardtanh.default": 1, "et_vk.conv_with_clamp.default": 9}
_READ_AS_INTEGERS = {
    **dict.fromkeys(CONVOLUTIONS, (8,)),
    **dict.fromkeys(("add", "sub", "mul", "floordiv"), (0, 1)),
    "sdpa_with_kv_cache.default": (5,),
}


_NO_WEIGHT = declare("Batch, group or RMS norm with no weight or bias", Outcome.ABORTS, holds("1.0"))
_PLAIN_LAYER_NORM = declare("Layer norm with no weight or bias", Outcome.ABORTS, holds("1.0", mended="1.6"))
_COMPUTED_WEIGHT = declare(
    "Convolution, norm or `embedding` whose weight is not a constant", Outcome.ABORTS, holds("1.0")
)
_COMPUTED_LINEAR = declare(
    "`linear` whose weight is not a constant",
    Outcome.ABORTS,
    Evidence(affected=between("1.3", "1.4"), unaffected=between("1.0", "1.2")),
)


@DETECTORS.of(*_WEIGHTS)
def _weights(call: StatedCall, _: Export) -> Iterator[Fault]:
    for position, role in _WEIGHTS[call.op].items():
        weight = call.arguments[position]
        if weight is None and not role.startswith("optional"):
            broken = _PLAIN_LAYER_NORM if call.op == "aten.native_layer_norm.default" else _NO_WEIGHT
            yield broken(f"it needs a {role}, and has none")
        elif weight is not None and not weight.is_constant:
            broken = _COMPUTED_LINEAR if call.op == "aten.linear.default" else _COMPUTED_WEIGHT
            yield broken(f"its {role.split()[-1]} must be a constant of the delegate, and {weight.name} is not")


_NO_ROUNDING_MODE = declare("`div` with `rounding_mode=None`", Outcome.ABORTS, holds("1.0", "1.7"))
_TRUNCATING = declare("`div` of floats that should truncate", Outcome.WRONG, holds("1.0", "1.7"))
_FLOORING = declare("`div` of integers that should floor", Outcome.MAY_BE_WRONG, holds("1.0", mended="1.7"))


@DETECTORS.of("aten.div.Tensor_mode")
def _division(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, _divisor, mode = call.arguments
    if mode is None:
        yield _NO_ROUNDING_MODE("it needs a rounding mode", "`a / b` in the model.")
    elif x.dtype.is_float and mode != "floor":
        yield _TRUNCATING(f"it floors the quotient, although the rounding mode is {mode}")
    elif not x.dtype.is_float and mode == "floor":
        reason = "integers are divided towards zero, so a negative quotient can be 1 too large"
        yield _FLOORING(reason)


_MIXED_TYPES = declare("Binary operator or `cat` on mixed types", Outcome.WRONG, holds("1.3"))


@DETECTORS.of(*BINARY, "aten.cat.default")
def _mixed_types(call: StatedCall, _: Export) -> Iterator[Fault]:
    first, *others = tensors_in(call.arguments)
    if call.op in (*ARITHMETIC, "aten.cat.default"):
        others += call.results
    for other in others:
        converts = other.layout.is_texture and other.dtype.is_float and first.dtype.is_float
        if other.dtype != first.dtype and not converts:
            reason = f"one shader takes the {first.dtype} {first.name} and the {other.dtype} {other.name} as one type"
            yield _MIXED_TYPES(reason, "casting the operands to one type in the model.")
            return


_TWO_SCALARS = declare("Binary operator on two tensors of rank 0", Outcome.ABORTS, holds("1.0"))


@DETECTORS.of(*BINARY)
def _two_scalars(call: StatedCall, _: Export) -> Iterator[Fault]:
    if call.results[0].shape == ():
        yield _TWO_SCALARS("it cannot broadcast two tensors of rank 0", "reshaping one of them to [1] in the model.")


_EXACT_GELU = declare(
    "`gelu` in the exact form, which becomes the tanh form", Outcome.MAY_BE_WRONG, holds("1.0", "1.5", mended="1.6")
)
_FAR_NEGATIVE_GELU = declare(
    "`gelu` below about −13 on Mali, as users report", Outcome.MAY_BE_NAN, holds("1.0", "1.5", mended="1.6")
)


@DETECTORS.of("aten.gelu.default")
def _gelu(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, form = call.arguments
    maker = export.makers.get(x.name)
    lowest = maker.arguments[_LOWER_BOUNDS[maker.op]] if maker and maker.op in _LOWER_BOUNDS else None
    is_bounded = isinstance(lowest, int | float) and lowest >= _LOWEST_FOR_GELU
    overflow = f"its tanh is not clamped, so on Mali GPUs an input below about {_LOWEST_FOR_GELU} gives NaN"
    advice = '`F.gelu(x.clamp(min=-10), approximate="tanh")` in the model.'
    if form != "tanh":
        reason = "GELU is always the tanh form, which is up to 5e-4 from the exact one"
        yield _EXACT_GELU(reason if is_bounded else f"{reason}, and {overflow}", advice)
    elif not is_bounded:
        yield _FAR_NEGATIVE_GELU(overflow, advice)


_NEGATIVE_BASE = declare(
    "`pow` of a negative base, with a tensor as the exponent", Outcome.MAY_BE_NAN, holds("1.0", "1.5")
)


@DETECTORS.of("aten.pow.Tensor_Tensor")
def _power(call: StatedCall, _: Export) -> Iterator[Fault]:
    reason = "a negative base gives NaN, even where the exponent is whole"
    yield _NEGATIVE_BASE(reason, "a Python number as the exponent, which takes another shader.")


_HALF_EXPONENTIAL = declare("`exp` in float16", Outcome.MAY_OVERFLOW, holds("1.0", "1.7"))


@DETECTORS.of("aten.exp.default")
def _half_exponential(call: StatedCall, _: Export) -> Iterator[Fault]:
    (out,) = call.results
    if out.dtype is DType.FLOAT16:
        outcome = "may stop at 65504, with no Inf to show it" if out.layout.is_texture else "becomes Inf"
        reason = f"its result is float16, so for an input above 11.09 it {outcome}"
        yield _HALF_EXPONENTIAL(reason, "`vkviz compare` on real inputs, or an export without force_fp16.")


_LOOSE_EQUALITY = declare("`eq` of floats, which has a tolerance", Outcome.MAY_BE_WRONG, holds("1.0", "1.5"))


@DETECTORS.of("aten.eq.Tensor")
def _equality(call: StatedCall, _: Export) -> Iterator[Fault]:
    yield _LOOSE_EQUALITY("floats less than 1e-5 apart are equal, and an infinity is not equal to itself")


_GROUP_NORM_RANK = declare("Group norm without four dims", Outcome.WRONG, holds("1.0"))
_LARGE_MEAN = declare(
    "Group norm where the mean is large beside the deviation", Outcome.MAY_BE_WRONG, holds("1.0", mended="1.7")
)


@DETECTORS.of("aten.native_group_norm.default")
def _group_norm(call: StatedCall, _: Export) -> Iterator[Fault]:
    if len(call.arguments[0].shape) != 4:
        yield _GROUP_NORM_RANK("its shader takes the channels from the third dim from the end, so it needs four dims")
    reason = "the variance is E[x²] − E[x]², which loses all precision where the mean is large beside the deviation"
    advice = "subtracting a rough mean first, if a group's mean can reach 100 times its deviation."
    yield _LARGE_MEAN(reason, advice)


_THREE_WORKERS = declare("Layer norm in a texture with three workers to a row", Outcome.WRONG, holds("1.3"))
_THREE_WORKERS_RESIZED = declare(
    "Layer norm in a texture with three workers to a row, at a smaller size only", Outcome.MAY_BE_WRONG, holds("1.3")
)


@DETECTORS.of("aten.native_layer_norm.default")
def _layer_norm(call: StatedCall, export: Export) -> Iterator[Fault]:
    """In a texture, the workers of a row add up in pairs, so with three one reads the next row."""
    out = call.results[0]
    if out.layout.is_texture and out.layout.extents(out.shape)[0] <= 3:
        shapes = sorted({out.shape, *export.shapes_of(out.name)}, reverse=True)
        for shape in (each for each in shapes if default_local_size(out.layout.extents(each))[0] == 3):
            reason = f"at {list(shape)} three workers share a row, and its sum needs a power of two"
            yield _THREE_WORKERS(reason) if shape == out.shape else _THREE_WORKERS_RESIZED(reason)
            return


_BATCH_NORM_RANK = declare("Batch norm without four dims", Outcome.ABORTS, holds("1.0", "1.7"))


@DETECTORS.of("aten._native_batch_norm_legit_no_training.default")
def _batch_norm(call: StatedCall, _: Export) -> Iterator[Fault]:
    if (rank := len(call.arguments[0].shape)) != 4:
        yield _BATCH_NORM_RANK(f"its batch norm takes four dims, not {rank}")


_POSITION = declare("`argmax` or `argmin`, except over the last dim of a buffer", Outcome.ABORTS, holds("1.1", "1.7"))


@DETECTORS.of(*aten("argmax argmin"))
def _position(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, dim = call.arguments[:2]
    if x.layout.is_texture or (dim or 0) % len(x.shape) != len(x.shape) - 1:
        yield _POSITION(f"it runs only over the last dim of a buffer, and this is dim {dim} of a {x.layout.storage}")


_NO_DIMS = declare("Reduction that names no dims", Outcome.ABORTS, holds("1.0", "1.7"))


@DETECTORS.of(*REDUCTIONS)
def _reduction(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, dims = call.arguments[:2]
    if dims == () or (dims is None and len(x.shape) != 1):
        yield _NO_DIMS("it needs to be told which dims to run over", "naming the dims in the model.")


_TWO_LAYOUTS = declare(
    "Binary operator or `permute` whose operand is not in its result's layout", Outcome.ABORTS, holds("1.0")
)


@DETECTORS.of(*BINARY, *aten("permute permute_copy"))
def _one_packing(call: StatedCall, _: Export) -> Iterator[Fault]:
    (out,) = call.results
    for x in tensors_in(call.arguments):
        if not x.is_constant and x.layout != out.layout:
            yield _TWO_LAYOUTS(f"it takes only its result's layout, ({out.layout}), and {x.name} is ({x.layout})")


_ATTENTION_FORM = declare(
    "Cached attention that is not causal, or has a batch, mask, dropout or scale", Outcome.ABORTS, holds("1.0")
)


@DETECTORS.of("sdpa_with_kv_cache.default", "llama.custom_sdpa.default")
def _cached_attention(call: StatedCall, _: Export) -> Iterator[Fault]:
    query, *_operands, mask, dropout, is_causal, scale = call.arguments
    if query.shape[:-3] not in ((), (1,)) or mask or dropout or is_causal is False or scale is not None:
        yield _ATTENTION_FORM("it takes only causal attention on a batch of 1, with no mask, dropout or scale")


_SCORES_AT_ANY_START = declare(
    "Cached attention in buffers whose sizes are not multiples of 4, from a dynamic position",
    Outcome.MAY_OVERRUN,
    holds("1.4"),
)
_SCORES = declare(
    "Cached attention in buffers whose sizes are not multiples of 4, from a fixed position", Outcome.WRONG, holds("1.4")
)


@DETECTORS.of("sdpa_with_kv_cache.default")
def _attention_scores(call: StatedCall, _: Export) -> Iterator[Fault]:
    """Their buffer is allocated without the padding to fours that its shaders assume."""
    query, _k, _v, cache, _values, start = call.arguments[:6]
    (length, heads), context = query.shape[-3:-1], cache.shape[-3]
    reached = context if sizes_in(start) else start + length
    rows = (heads - 1) * padded(length) + length
    if not query.layout.is_texture and rows * padded(reached) > padded(heads * length * context):
        reason = f"the attention scores for {length} token(s) and {reached} positions pass the end of their buffer"
        advice = "multiples of 4 for the most tokens in a call and for the cache's length."
        yield _SCORES_AT_ANY_START(reason, advice) if sizes_in(start) else _SCORES(reason, advice)


_INTEGER_AS_FLOAT = declare("Integer argument that the exporter wrote as a float", Outcome.ABORTS, holds("1.0"))


@DETECTORS.of(ANY_OPERATOR)
def _whole_numbers(call: StatedCall, _: Export) -> Iterator[Fault]:
    """The exporter stores equal numbers once, so a 1 arrives as 1.0 if an earlier call has that."""
    beside_sizes = [item for each in call.arguments if isinstance(each, list) and sizes_in(each) for item in each]
    if call.op == "aten.slice_copy.Tensor" and sizes_in(call.arguments[2]):
        beside_sizes.append(call.arguments[4])
    strict = [call.arguments[position] for position in _READ_AS_INTEGERS.get(call.op, ())]
    for number in dict.fromkeys(each for each in (*beside_sizes, *strict) if isinstance(each, float)):
        reason = f"it needs the integer {number:.0f}, and the exporter wrote the {number} of an earlier call"
        yield _INTEGER_AS_FLOAT(reason, f"writing that earlier {number} as {number:.0f} in the model.")


_DYNAMIC_PADDING = declare("Padding that follows a dynamic size", Outcome.ABORTS, holds("1.0", "1.7"))


@DETECTORS.of("aten.constant_pad_nd.default")
def _pad(call: StatedCall, _: Export) -> Iterator[Fault]:
    if sizes_in(call.arguments[1]):
        advice = "padding by a fixed amount and then slicing, as in `F.pad(x, (0, 24))[..., :24]`."
        yield _DYNAMIC_PADDING("its padding must be fixed, and follows a dynamic size", advice)


_BUFFER_BLIT = declare("`_to_copy` between floats, in a buffer", Outcome.ABORTS_IN_A_CALL, holds("1.2"))


@DETECTORS.of("aten._to_copy.default")
def _blit(call: StatedCall, _: Export) -> Iterator[Fault]:
    if is_blit(call) and not call.results[0].layout.is_texture:
        yield _BUFFER_BLIT("it copies between floats only in textures, and this is a buffer")


def is_blit(call: StatedCall) -> bool:
    before, after = call.arguments[0].dtype, call.results[0].dtype
    return bool(before == after or (before.is_float and after.is_float))
