"""Operators that are right at the upper bounds, for which the runtime builds them, and not at other sizes."""

from collections.abc import Iterator

from vkviz.debug.check.executorch.arguments import is_blit, is_symbolic
from vkviz.debug.check.executorch.faults import Fault, Rules, aborts, wrong
from vkviz.debug.check.executorch.shaders import aten
from vkviz.debug.check.executorch.windows import UPSAMPLINGS
from vkviz.debug.check.subject import Subject
from vkviz.debug.executorch_geometry import CHANNELS, VERSION
from vkviz.debug.findings import Kind, Severity
from vkviz.formats.pte.stated import StatedCall

RULES = Rules()

_TO_THE_END = 2**63 - 1
_RESIZED = "at any size but the largest"


def _keeps_its_bound(call: StatedCall, subject: Subject, which: str = "this operator") -> Iterator[Fault]:
    for out in call.results:
        if len(shapes := subject.shapes_of(out.name)) > 1:
            message = (
                f"{VERSION} never resizes {which}: its result stays {list(out.shape)} where it should be, say, "
                f"{list(min(shapes))}. The model is wrong {_RESIZED}."
            )
            yield Fault(Kind.WRONG_SHAPE, Severity.ERROR, message)
            return


RULES.about(*aten("split_with_sizes_copy index_select"))(_keeps_its_bound)


@RULES.about("aten.embedding.default")
def _embedding(call: StatedCall, subject: Subject) -> Iterator[Fault]:
    if call.arguments[1].layout == CHANNELS:
        yield from _keeps_its_bound(call, subject, "an embedding of channels-packed indices")


@RULES.about("aten._to_copy.default")
def _blit(call: StatedCall, subject: Subject) -> Iterator[Fault]:
    if is_blit(call):
        yield from _keeps_its_bound(call, subject, "a copy between floats")


@RULES.about("aten.squeeze_copy.dims")
def _squeeze(call: StatedCall, subject: Subject) -> Iterator[Fault]:
    x, dims = call.arguments
    if x.layout.is_texture and not any(dim != 0 and x.shape[dim] == 1 for dim in dims):
        if len(x.shape) != len(call.results[0].shape):
            yield from _keeps_its_bound(call, subject, "a squeeze of a texture's first dim")
    elif not x.layout.is_texture and (min(dims, default=0) < 0 or len(dims) > 1) and subject.varying_dims(x.name):
        yield aborts(f"it resizes a buffer's squeeze for one dim counted from 0, not {list(dims)}", when=_RESIZED)


@RULES.about(*aten("permute permute_copy"))
def _permute(call: StatedCall, subject: Subject) -> Iterator[Fault]:
    x, dims = call.arguments
    if min(dims, default=0) < 0 and subject.varying_dims(x.name):
        advice = f"the dims {[dim % len(dims) for dim in dims]} in the model."
        yield aborts(f"its resize does not wrap the negative dims in {list(dims)}", advice, when=_RESIZED)


@RULES.about("aten.slice_copy.Tensor")
def _slice(call: StatedCall, subject: Subject) -> Iterator[Fault]:
    x, dim, _start, end, _step = call.arguments
    if isinstance(end, int | float) and end < _TO_THE_END and subject.varying_dims(x.name):
        shortest = min(shape[int(dim)] for shape in subject.shapes_of(x.name))
        if end > shortest:
            message = (
                f"{VERSION} wraps the end {end:.0f} around a dim of {shortest} when it resizes, where it should stop."
            )
            yield Fault(Kind.WRONG_SHAPE, Severity.ERROR, message, "leaving the end of the slice open.")


@RULES.about("aten.native_group_norm.default")
def _group_norm(call: StatedCall, _: Subject) -> Iterator[Fault]:
    if is_symbolic(call.arguments[3]):
        yield wrong("after the batch has grown, it computes statistics for only as many as the call before had")


@RULES.about(*UPSAMPLINGS)
def _upsample(call: StatedCall, subject: Subject) -> Iterator[Fault]:
    x, size, *aligned, _scales = call.arguments
    if (size or any(aligned)) and not is_symbolic(size) and subject.varying_dims(x.name) & {2, 3}:
        yield wrong(f"it keeps the ratio of the largest input to the largest output, so it is wrong {_RESIZED}")


@RULES.about(*aten("arange.start_step full full_like scalar_tensor"))
def _number_read_once(call: StatedCall, _: Subject) -> Iterator[Fault]:
    positions = {"aten.arange.start_step": (0, 2), "aten.scalar_tensor.default": (0,)}.get(call.op, (1,))
    if any(is_symbolic(call.arguments[position]) for position in positions):
        yield wrong("a value that follows a dynamic size is read once, at load")
