"""Arguments that the runtime refuses, ignores or approximates, at any size."""

from collections.abc import Iterator

from vkviz.executorch.conventions import default_local_size
from vkviz.executorch.export import Export
from vkviz.executorch.faults.rules import ANY_OPERATOR, Fault, Outcome, Rules, aborts, caution, wrong
from vkviz.executorch.operators import ARITHMETIC, BINARY, CONVOLUTIONS, REDUCTIONS, aten
from vkviz.executorch.releases import Evidence, between, holds
from vkviz.executorch.weights import padded
from vkviz.formats.pte.stated import StatedCall, sizes_in, tensors_in
from vkviz_runtime.tensor import DType

RULES = Rules()

# By position. The runtime prepacks these, so each must be a constant; None is allowed where it says so.
_WEIGHTS: dict[str, dict[int, str]] = {
    **{op: {1: "weight", 2: "optional bias"} for op in (*CONVOLUTIONS, "aten.linear.default")},
    "aten.native_layer_norm.default": {2: "weight", 3: "bias"},
    "aten.native_group_norm.default": {1: "weight", 2: "bias"},
    "aten._native_batch_norm_legit_no_training.default": {1: "weight", 2: "bias", 3: "mean", 4: "variance"},
    "aten.embedding.default": {0: "table"},
    "et_vk.rms_norm.default": {1: "weight"},
}
_COMPUTED_LINEAR = Evidence(affected=between("1.3", "1.4"), unaffected=between("1.0", "1.2"))
_LOWEST_FOR_GELU = -13  # there its tanh's argument passes -88, whose exponential float32 cannot hold
_LOWER_BOUNDS = {"aten.clamp.default": 1, "aten.hardtanh.default": 1, "et_vk.conv_with_clamp.default": 9}
_READ_AS_INTEGERS = {
    **dict.fromkeys(CONVOLUTIONS, (8,)),
    **dict.fromkeys(("add", "sub", "mul", "floordiv"), (0, 1)),
    "sdpa_with_kv_cache.default": (5,),
}


@RULES.about(*_WEIGHTS, evidence=holds("1.0"))
def _weights(call: StatedCall, _: Export) -> Iterator[Fault]:
    for position, role in _WEIGHTS[call.op].items():
        weight = call.arguments[position]
        if weight is None and not role.startswith("optional"):
            fault = aborts(f"it needs a {role}, and has none")
            yield fault.known(holds("1.0", mended="1.6")) if call.op == "aten.native_layer_norm.default" else fault
        elif weight is not None and not weight.is_constant:
            fault = aborts(f"its {role.split()[-1]} must be a constant of the delegate, and {weight.name} is not")
            yield fault.known(_COMPUTED_LINEAR) if call.op == "aten.linear.default" else fault


@RULES.about("aten.div.Tensor_mode", evidence=holds("1.0", "1.7"))
def _division(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, _divisor, mode = call.arguments
    if mode is None:
        yield aborts("it needs a rounding mode", "`a / b` in the model.")
    elif x.dtype.is_float and mode != "floor":
        yield wrong(f"it floors the quotient, although the rounding mode is {mode}")
    elif not x.dtype.is_float and mode == "floor":
        reason = "integers are divided towards zero, so a negative quotient can be 1 too large"
        yield caution(reason).known(holds("1.0", mended="1.7"))


@RULES.about(*BINARY, "aten.cat.default", evidence=holds("1.3"))
def _mixed_types(call: StatedCall, _: Export) -> Iterator[Fault]:
    first, *others = tensors_in(call.arguments)
    if call.op in (*ARITHMETIC, "aten.cat.default"):
        others += call.results
    for other in others:
        converts = other.layout.is_texture and other.dtype.is_float and first.dtype.is_float
        if other.dtype != first.dtype and not converts:
            reason = f"one shader takes the {first.dtype} {first.name} and the {other.dtype} {other.name} as one type"
            yield wrong(reason, "casting the operands to one type in the model.")
            return


@RULES.about(*BINARY, evidence=holds("1.0"))
def _two_scalars(call: StatedCall, _: Export) -> Iterator[Fault]:
    if call.results[0].shape == ():
        yield aborts("it cannot broadcast two tensors of rank 0", "reshaping one of them to [1] in the model.")


@RULES.about("aten.gelu.default", evidence=holds("1.0", "1.5", mended="1.6"))
def _gelu(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, form = call.arguments
    maker = export.makers.get(x.name)
    lowest = maker.arguments[_LOWER_BOUNDS[maker.op]] if maker and maker.op in _LOWER_BOUNDS else None
    is_bounded = isinstance(lowest, int | float) and lowest >= _LOWEST_FOR_GELU
    overflow = f"its tanh is not clamped, so on Mali GPUs an input below about {_LOWEST_FOR_GELU} gives NaN"
    advice = '`F.gelu(x.clamp(min=-10), approximate="tanh")` in the model.'
    if form != "tanh":
        reason = "GELU is always the tanh form, which is up to 5e-4 from the exact one"
        yield caution(reason if is_bounded else f"{reason}, and {overflow}", advice)
    elif not is_bounded:
        yield caution(overflow, advice, Outcome.MAY_BE_NAN)


@RULES.about("aten.pow.Tensor_Tensor", evidence=holds("1.0", "1.5"))
def _power(call: StatedCall, _: Export) -> Iterator[Fault]:
    reason = "a negative base gives NaN, even where the exponent is whole"
    yield caution(reason, "a Python number as the exponent, which takes another shader.", Outcome.MAY_BE_NAN)


@RULES.about("aten.exp.default", evidence=holds("1.0", "1.7"))
def _half_exponential(call: StatedCall, _: Export) -> Iterator[Fault]:
    (out,) = call.results
    if out.dtype is DType.FLOAT16:
        outcome = "may stop at 65504, with no Inf to show it" if out.layout.is_texture else "becomes Inf"
        reason = f"its result is float16, so for an input above 11.09 it {outcome}"
        yield caution(reason, "`vkviz compare` on real inputs, or an export without force_fp16.", Outcome.MAY_OVERFLOW)


@RULES.about("aten.eq.Tensor", evidence=holds("1.0", "1.5"))
def _equality(call: StatedCall, _: Export) -> Iterator[Fault]:
    yield caution("floats less than 1e-5 apart are equal, and an infinity is not equal to itself")


@RULES.about("aten.native_group_norm.default", evidence=holds("1.0"))
def _group_norm(call: StatedCall, _: Export) -> Iterator[Fault]:
    if len(call.arguments[0].shape) != 4:
        yield wrong("its shader takes the channels from the third dim from the end, so it needs four dims")
    reason = "the variance is E[x²] − E[x]², which loses all precision where the mean is large beside the deviation"
    advice = "subtracting a rough mean first, if a group's mean can reach 100 times its deviation."
    yield caution(reason, advice).known(holds("1.0", mended="1.7"))


@RULES.about("aten.native_layer_norm.default", evidence=holds("1.3"))
def _layer_norm(call: StatedCall, export: Export) -> Iterator[Fault]:
    """In a texture, the workers of a row add up in pairs, so with three one reads the next row."""
    out = call.results[0]
    if out.layout.is_texture and out.layout.extents(out.shape)[0] <= 3:
        shapes = sorted({out.shape, *export.shapes_of(out.name)}, reverse=True)
        for shape in (each for each in shapes if default_local_size(out.layout.extents(each))[0] == 3):
            reason = f"at {list(shape)} three workers share a row, and its sum needs a power of two"
            yield wrong(reason) if shape == out.shape else caution(reason)
            return


@RULES.about("aten._native_batch_norm_legit_no_training.default", evidence=holds("1.0", "1.7"))
def _batch_norm(call: StatedCall, _: Export) -> Iterator[Fault]:
    if (rank := len(call.arguments[0].shape)) != 4:
        yield aborts(f"its batch norm takes four dims, not {rank}")


@RULES.about(*aten("argmax argmin"), evidence=holds("1.1", "1.7"))
def _position(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, dim = call.arguments[:2]
    if x.layout.is_texture or (dim or 0) % len(x.shape) != len(x.shape) - 1:
        yield aborts(f"it runs only over the last dim of a buffer, and this is dim {dim} of a {x.layout.storage}")


@RULES.about(*REDUCTIONS, evidence=holds("1.0", "1.7"))
def _reduction(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, dims = call.arguments[:2]
    if dims == () or (dims is None and len(x.shape) != 1):
        yield aborts("it needs to be told which dims to run over", "naming the dims in the model.")


@RULES.about(*BINARY, *aten("permute permute_copy"), evidence=holds("1.0"))
def _one_packing(call: StatedCall, _: Export) -> Iterator[Fault]:
    (out,) = call.results
    for x in tensors_in(call.arguments):
        if not x.is_constant and x.layout != out.layout:
            yield aborts(f"it takes only its result's layout, ({out.layout}), and {x.name} is ({x.layout})")


@RULES.about("sdpa_with_kv_cache.default", "llama.custom_sdpa.default", evidence=holds("1.0"))
def _cached_attention(call: StatedCall, _: Export) -> Iterator[Fault]:
    query, *_operands, mask, dropout, is_causal, scale = call.arguments
    if query.shape[:-3] not in ((), (1,)) or mask or dropout or is_causal is False or scale is not None:
        yield aborts("it takes only causal attention on a batch of 1, with no mask, dropout or scale")


@RULES.about("sdpa_with_kv_cache.default", evidence=holds("1.4"))
def _attention_scores(call: StatedCall, _: Export) -> Iterator[Fault]:
    """Their buffer is allocated without the padding to fours that its shaders assume."""
    query, _k, _v, cache, _values, start = call.arguments[:6]
    (length, heads), context = query.shape[-3:-1], cache.shape[-3]
    reached = context if sizes_in(start) else start + length
    rows = (heads - 1) * padded(length) + length
    if not query.layout.is_texture and rows * padded(reached) > padded(heads * length * context):
        reason = f"the attention scores for {length} token(s) and {reached} positions pass the end of their buffer"
        advice = "multiples of 4 for the most tokens in a call and for the cache's length."
        yield caution(reason, advice, Outcome.MAY_OVERRUN) if sizes_in(start) else wrong(reason, advice)


@RULES.about(ANY_OPERATOR, evidence=holds("1.0"))
def _whole_numbers(call: StatedCall, _: Export) -> Iterator[Fault]:
    """The exporter stores equal numbers once, so a 1 arrives as 1.0 if an earlier call has that."""
    beside_sizes = [item for each in call.arguments if isinstance(each, list) and sizes_in(each) for item in each]
    if call.op == "aten.slice_copy.Tensor" and sizes_in(call.arguments[2]):
        beside_sizes.append(call.arguments[4])
    strict = [call.arguments[position] for position in _READ_AS_INTEGERS.get(call.op, ())]
    for number in dict.fromkeys(each for each in (*beside_sizes, *strict) if isinstance(each, float)):
        reason = f"it needs the integer {number:.0f}, and the exporter wrote the {number} of an earlier call"
        yield aborts(reason, f"writing that earlier {number} as {number:.0f} in the model.")


@RULES.about("aten.constant_pad_nd.default", evidence=holds("1.0", "1.7"))
def _pad(call: StatedCall, _: Export) -> Iterator[Fault]:
    if sizes_in(call.arguments[1]):
        advice = "padding by a fixed amount and then slicing, as in `F.pad(x, (0, 24))[..., :24]`."
        yield aborts("its padding must be fixed, and follows a dynamic size", advice)


@RULES.about("aten._to_copy.default", evidence=holds("1.2"))
def _blit(call: StatedCall, _: Export) -> Iterator[Fault]:
    if is_blit(call) and not call.results[0].layout.is_texture:
        yield aborts("it copies between floats only in textures, and this is a buffer", when="at the first call")


def is_blit(call: StatedCall) -> bool:
    before, after = call.arguments[0].dtype, call.results[0].dtype
    return bool(before == after or (before.is_float and after.is_float))
