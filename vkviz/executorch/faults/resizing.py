"""Operators that are right at the upper bounds, for which the runtime builds them, and not at other sizes."""

from collections.abc import Iterator

from vkviz.executorch.export import Export
from vkviz.executorch.faults.arguments import is_blit
from vkviz.executorch.faults.windows import UPSAMPLINGS
from vkviz.executorch.geometry import CHANNELS
from vkviz.executorch.operators import aten
from vkviz.executorch.releases import holds
from vkviz.executorch.rules import Detectors, Fault, Outcome, Rule, declare
from vkviz.formats.pte.stated import StatedCall, sizes_in

DETECTORS = Detectors()

_TO_THE_END = 2**63 - 1


def _keeps_its_bound(broken: Rule, call: StatedCall, export: Export, which: str, advice: str = "") -> Iterator[Fault]:
    for out in call.results:
        if len(shapes := export.shapes_of(out.name)) > 1:
            stays, smaller = list(out.shape), list(min(shapes))
            reason = f"{which} is never resized, so its result stays {stays} where it should be {smaller}"
            yield broken(reason, advice)
            return


_INDEX_SELECT = declare("`index_select`", Outcome.MISSHAPES, holds("1.0", mended="1.6"))


@DETECTORS.of("aten.index_select.default")
def _index_select(call: StatedCall, export: Export) -> Iterator[Fault]:
    return _keeps_its_bound(_INDEX_SELECT, call, export, "this operator")


_SPLIT = declare("`split`", Outcome.MISSHAPES, holds("1.3"))


@DETECTORS.of("aten.split_with_sizes_copy.default")
def _split(call: StatedCall, export: Export) -> Iterator[Fault]:
    advice = "slices in place of the split, as in `x[..., :4], x[..., 4:]`."
    return _keeps_its_bound(_SPLIT, call, export, "this operator", advice)


_EMBEDDING = declare("`embedding` of channels-packed indices", Outcome.MISSHAPES, holds("1.0", mended="1.6"))


@DETECTORS.of("aten.embedding.default")
def _embedding(call: StatedCall, export: Export) -> Iterator[Fault]:
    if call.arguments[1].layout == CHANNELS:
        yield from _keeps_its_bound(_EMBEDDING, call, export, "an embedding of channels-packed indices")


_BLIT = declare("`_to_copy` between floats", Outcome.MISSHAPES, holds("1.2"))


@DETECTORS.of("aten._to_copy.default")
def _blit(call: StatedCall, export: Export) -> Iterator[Fault]:
    if is_blit(call):
        yield from _keeps_its_bound(_BLIT, call, export, "a copy between floats")


_TEXTURE_SQUEEZE = declare("`squeeze` of a texture's first dim", Outcome.MISSHAPES, holds("1.0", mended="1.6"))
_BUFFER_SQUEEZE = declare(
    "`squeeze` of a buffer, with several dims or a negative one", Outcome.ABORTS_RESIZED, holds("1.3")
)


@DETECTORS.of("aten.squeeze_copy.dims")
def _squeeze(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, dims = call.arguments
    if x.layout.is_texture and not any(dim != 0 and x.shape[dim] == 1 for dim in dims):
        if len(x.shape) != len(call.results[0].shape):
            yield from _keeps_its_bound(_TEXTURE_SQUEEZE, call, export, "a squeeze of a texture's first dim")
    elif not x.layout.is_texture and (min(dims, default=0) < 0 or len(dims) > 1) and export.varying_dims(x.name):
        yield _BUFFER_SQUEEZE(f"it resizes a buffer's squeeze for one dim counted from 0, not {list(dims)}")


_NEGATIVE_PERMUTE = declare("`permute` with negative dims", Outcome.ABORTS_RESIZED, holds("1.0"))


@DETECTORS.of(*aten("permute permute_copy"))
def _permute(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, dims = call.arguments
    if min(dims, default=0) < 0 and export.varying_dims(x.name):
        advice = f"the dims {[dim % len(dims) for dim in dims]} in the model."
        yield _NEGATIVE_PERMUTE(f"its resize does not wrap the negative dims in {list(dims)}", advice)


_WHERE = declare("`where` with a condition of lower rank", Outcome.MISSHAPES, holds("1.3"))


@DETECTORS.of("aten.where.self")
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
        yield _WHERE(reason, "unsqueezing the condition to the result's rank.")


_SLICE = declare("`slice` with a bound outside its dim", Outcome.MISSHAPES, holds("1.0"))


@DETECTORS.of("aten.slice_copy.Tensor")
def _slice(call: StatedCall, export: Export) -> Iterator[Fault]:
    """Its resize wraps a bound that lies outside the dim, where PyTorch clamps it."""
    x, dim, start, end, _step = call.arguments
    bounds = [each for each in (start, end) if isinstance(each, int | float) and each not in (0, _TO_THE_END)]
    size = x.shape[int(dim)]  # the exporter has made sure that a bound within it is within every allowed size
    if (outside := [each for each in bounds if abs(each) > size]) and export.varying_dims(x.name):
        reason = f"it wraps the slice's bound {outside[0]:.0f} around a dim of {size}"
        yield _SLICE(reason, "bounds within the dim, or open ones.")


_GROWN_BATCH = declare("Group norm after the batch grows", Outcome.WRONG, holds("1.0"))


@DETECTORS.of("aten.native_group_norm.default")
def _group_norm(call: StatedCall, _: Export) -> Iterator[Fault]:
    if sizes_in(call.arguments[3]):
        yield _GROWN_BATCH("after the batch has grown, it computes statistics for only as many as the call before had")


_MAYBE_KEPT_RATIO = declare(
    "Upsampling to a fixed size or with aligned corners, where the batch or the image may be what is dynamic",
    Outcome.MAY_BE_WRONG,
    holds("1.0"),
)
_KEPT_RATIO = declare(
    "Upsampling of a dynamic image to a fixed size or with aligned corners", Outcome.WRONG, holds("1.0")
)


@DETECTORS.of(*UPSAMPLINGS)
def _upsample(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, size, *aligned, _scales = call.arguments
    if (size or any(aligned)) and not sizes_in(size) and (varying := export.varying_dims(x.name)) & {2, 3}:
        reason = "it keeps the ratio of the largest input to the largest output"
        # The file does not say whether it is the batch or the image that is dynamic.
        yield (
            _MAYBE_KEPT_RATIO(f"{reason}, which is wrong for a smaller image")
            if 0 in varying
            else _KEPT_RATIO(f"{reason} at every size")
        )


_DYNAMIC_FILL = declare("`full` or `scalar_tensor` whose value follows a dynamic size", Outcome.WRONG, holds("1.0"))
_DYNAMIC_ARANGE = declare(
    "`arange` whose start or step follows a dynamic size", Outcome.WRONG, holds("1.0", mended="1.5")
)


@DETECTORS.of(*aten("arange.start_step full full_like scalar_tensor"))
def _number_read_once(call: StatedCall, _: Export) -> Iterator[Fault]:
    positions = {"aten.arange.start_step": (0, 2), "aten.scalar_tensor.default": (0,)}.get(call.op, (1,))
    if any(sizes_in(call.arguments[position]) for position in positions):
        broken = _DYNAMIC_ARANGE if call.op == "aten.arange.start_step" else _DYNAMIC_FILL
        yield broken("a value that follows a dynamic size is read once, at load")
