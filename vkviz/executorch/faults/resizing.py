"""Operators that are right at the upper bounds, for which the runtime builds them, and not at other sizes."""

from collections.abc import Iterator

from vkviz.executorch.export import Export
from vkviz.executorch.faults.arguments import is_blit
from vkviz.executorch.faults.rules import Fault, Outcome, Rules, aborts, caution, wrong
from vkviz.executorch.faults.windows import UPSAMPLINGS
from vkviz.executorch.geometry import CHANNELS
from vkviz.executorch.operators import aten
from vkviz.executorch.releases import holds
from vkviz.formats.pte.stated import StatedCall, sizes_in

RULES = Rules()

_TO_THE_END = 2**63 - 1
_RESIZED = "at any size but the largest"


def _misshapes(reason: str, advice: str = "") -> Fault:
    return Fault(Outcome.MISSHAPES, f"{{}} gives a wrong shape, or aborts, {_RESIZED}:", reason, advice)


def _keeps_its_bound(call: StatedCall, export: Export, which: str, advice: str = "") -> Iterator[Fault]:
    for out in call.results:
        if len(shapes := export.shapes_of(out.name)) > 1:
            stays, smaller = list(out.shape), list(min(shapes))
            reason = f"{which} is never resized, so its result stays {stays} where it should be {smaller}"
            yield _misshapes(reason, advice)
            return


@RULES.about("aten.index_select.default", evidence=holds("1.0", mended="1.6"))
@RULES.about("aten.split_with_sizes_copy.default", evidence=holds("1.3"))
def _without_a_resize(call: StatedCall, export: Export) -> Iterator[Fault]:
    advice = "slices in place of the split, as in `x[..., :4], x[..., 4:]`." if "split" in call.op else ""
    return _keeps_its_bound(call, export, "this operator", advice)


@RULES.about("aten.embedding.default", evidence=holds("1.0", mended="1.6"))
def _embedding(call: StatedCall, export: Export) -> Iterator[Fault]:
    if call.arguments[1].layout == CHANNELS:
        yield from _keeps_its_bound(call, export, "an embedding of channels-packed indices")


@RULES.about("aten._to_copy.default", evidence=holds("1.2"))
def _blit(call: StatedCall, export: Export) -> Iterator[Fault]:
    if is_blit(call):
        yield from _keeps_its_bound(call, export, "a copy between floats")


@RULES.about("aten.squeeze_copy.dims", evidence=holds("1.3"))
def _squeeze(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, dims = call.arguments
    if x.layout.is_texture and not any(dim != 0 and x.shape[dim] == 1 for dim in dims):
        if len(x.shape) != len(call.results[0].shape):
            faults = _keeps_its_bound(call, export, "a squeeze of a texture's first dim")
            yield from (fault.known(holds("1.0", mended="1.6")) for fault in faults)
    elif not x.layout.is_texture and (min(dims, default=0) < 0 or len(dims) > 1) and export.varying_dims(x.name):
        yield aborts(f"it resizes a buffer's squeeze for one dim counted from 0, not {list(dims)}", when=_RESIZED)


@RULES.about(*aten("permute permute_copy"), evidence=holds("1.0"))
def _permute(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, dims = call.arguments
    if min(dims, default=0) < 0 and export.varying_dims(x.name):
        advice = f"the dims {[dim % len(dims) for dim in dims]} in the model."
        yield aborts(f"its resize does not wrap the negative dims in {list(dims)}", advice, when=_RESIZED)


@RULES.about("aten.where.self", evidence=holds("1.3"))
def _where(call: StatedCall, export: Export) -> Iterator[Fault]:
    """Its resize broadcasts the operands in turn, and adds the dims that it lacks at the wrong end."""
    (out,) = call.results
    sizes: list[int] = []
    for x in call.arguments:
        sizes += [1] * (len(x.shape) - len(sizes))
        first = len(sizes) - len(x.shape)
        sizes[first:] = map(max, sizes[first:], x.shape)
    if tuple(sizes) != out.shape and export.varying_dims(out.name):
        reason = f"it takes the result for {sizes}, not {list(out.shape)}"
        yield _misshapes(reason, "unsqueezing the condition to the result's rank.")


@RULES.about("aten.slice_copy.Tensor", evidence=holds("1.0"))
def _slice(call: StatedCall, export: Export) -> Iterator[Fault]:
    """Its resize wraps a bound that lies outside the dim, where PyTorch clamps it."""
    x, dim, start, end, _step = call.arguments
    bounds = [each for each in (start, end) if isinstance(each, int | float) and each not in (0, _TO_THE_END)]
    size = x.shape[int(dim)]  # the exporter has made sure that a bound within it is within every allowed size
    if (outside := [each for each in bounds if abs(each) > size]) and export.varying_dims(x.name):
        reason = f"it wraps the slice's bound {outside[0]:.0f} around a dim of {size}"
        yield _misshapes(reason, "bounds within the dim, or open ones.")


@RULES.about("aten.native_group_norm.default", evidence=holds("1.0"))
def _group_norm(call: StatedCall, _: Export) -> Iterator[Fault]:
    if sizes_in(call.arguments[3]):
        yield wrong("after the batch has grown, it computes statistics for only as many as the call before had")


@RULES.about(*UPSAMPLINGS, evidence=holds("1.0"))
def _upsample(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, size, *aligned, _scales = call.arguments
    if (size or any(aligned)) and not sizes_in(size) and (varying := export.varying_dims(x.name)) & {2, 3}:
        reason = "it keeps the ratio of the largest input to the largest output"
        # The file does not say whether it is the batch or the image that is dynamic.
        yield (
            caution(f"{reason}, which is wrong for a smaller image")
            if 0 in varying
            else wrong(f"{reason} at every size")
        )


@RULES.about(*aten("arange.start_step full full_like scalar_tensor"), evidence=holds("1.0"))
def _number_read_once(call: StatedCall, _: Export) -> Iterator[Fault]:
    positions = {"aten.arange.start_step": (0, 2), "aten.scalar_tensor.default": (0,)}.get(call.op, (1,))
    if any(sizes_in(call.arguments[position]) for position in positions):
        fault = wrong("a value that follows a dynamic size is read once, at load")
        yield fault.known(holds("1.0", mended="1.5")) if call.op == "aten.arange.start_step" else fault
