"""From an element to the dispatch and the work group that wrote it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from vkviz.debug.captures.provenance import pieces_of
from vkviz.debug.debugger.places import TensorPlace
from vkviz.debug.group_writers import writer_of
from vkviz.debug.progress import Progress
from vkviz.debug.sanitiser.specimen import Specimen
from vkviz.debug.session import Session
from vkviz.debug.shader_bench import ShaderBench
from vkviz.formats.gfxr.capture import Span
from vkviz_runtime.errors import DeviceLostError
from vkviz_runtime.interpreter.batch import Batch, Observer, Strand
from vkviz_runtime.interpreter.dispatching import interpret_dispatch
from vkviz_runtime.interpreter.errors import HaltError
from vkviz_runtime.interpreter.events import AccessKind, MemoryAccess
from vkviz_runtime.interpreter.running import InterpreterOptions
from vkviz_runtime.spirv.lines import spirv_with_lines
from vkviz_runtime.tensor import Extents, ceil_div
from vkviz_runtime.trace.replay import Replay

# The interpreter searches so small a dispatch sooner than a driver builds a pipeline.
_FEW_INVOCATIONS, _FEW_STEPS = 2**12, 2**14


def writing_commands(session: Session, name: str, element: Sequence[int]) -> Iterator[tuple[int, Span]]:
    """Those that may have written it, the latest first, each with the bytes that it had there."""
    trace, place = session.trace, TensorPlace.of(session, name)
    span = Span(place.resource, place.byte_of(element), ceil_div(place.bits, 8))
    if session.has_capture:  # its bytes may be older than the value, or have come by copies
        ready = trace.values[name].ready
        is_computed = ready - 1 in trace.dispatches
        if is_computed:  # whose footprint would miss an element that it writes in place with what that held
            yield ready - 1, span
        for piece in pieces_of(session.capture_run, span, ready - is_computed):
            made = session.program.raw.values[piece.value]
            size = piece.at.stop - piece.at.start
            yield piece.command, Span(made.resource, made.offset + piece.value_offset, size)
        return
    earlier = [each for each in trace.writers.get(place.resource, ()) if each < trace.values[name].ready]
    latest: set[str] = set()
    for index in reversed(earlier):
        accesses = trace.commands[index].accesses
        values = {each.value for each in accesses if each.writes and each.resource == place.resource}
        if latest and values != latest:  # the resource then held another tensor
            return
        latest = values
        yield index, span


def writing_groups(
    replay: Replay, specimen: Specimen, span: Span, options: InterpreterOptions, progress: Progress
) -> Iterator[Extents]:
    """Candidates, which a recording must confirm, from the cheapest way of finding them on."""
    dispatch = specimen.dispatch
    if dispatch.groups == (1, 1, 1):
        yield specimen.first_group
        return
    if math.prod(dispatch.global_size) <= _FEW_INVOCATIONS:
        brief = options._replace(step_limit=min(options.step_limit, _FEW_STEPS))
        with suppress(HaltError):
            yield from _interpreted(specimen, span, brief, progress)
            return
    if not (dispatch.addressed or any(specimen.first_group)):
        with suppress(DeviceLostError):
            yield from (found := _measured(replay, specimen, span))
            # The device sees only what changes, and in place an element may be written with what it held.
            if not found and not any(each.reads and each.writes for each in dispatch.bindings):
                return
    yield from _interpreted(specimen, span, options, progress)


def _measured(replay: Replay, specimen: Specimen, span: Span) -> list[Extents]:
    bench, values = ShaderBench(replay, specimen.index), replay.trace.values
    results = [each.value for each in specimen.dispatch.bindings if each.writes and each.resource == span.resource]
    groups = (writer_of(bench, name, span.offset - values[name].offset, span.size) for name in results)
    return list(filter(None, groups))


class _FoundError(Exception):
    pass


class _Search(Observer):
    def __init__(self, span: Span, progress: Progress) -> None:
        self._span, self._progress = span, progress
        self.group: Extents | None = None

    def tick(self, batch: Batch) -> None:
        self._progress.reach(0)

    def accessed(self, strand: Strand, access: MemoryAccess) -> None:
        if access.kind is AccessKind.READ or access.memory.resource != self._span.resource:
            return
        distance, (last, dtype) = self._span.offset - access.memory.start - access.offset, access.leaves[-1]
        is_hit = strand.batch.spread(access.lanes & (distance >= 0) & (distance < last + dtype.itemsize))
        if (rows := is_hit.any(axis=1)).any():
            x, y, z = strand.batch.groups[rows][-1].tolist()
            self.group = x, y, z
            raise _FoundError


def _interpreted(specimen: Specimen, span: Span, options: InterpreterOptions, progress: Progress) -> list[Extents]:
    dispatch, search = specimen.dispatch, _Search(span, progress)
    dispatch = replace(dispatch, group_ranges=((specimen.first_group, dispatch.groups),))
    with suppress(_FoundError):
        interpret_dispatch(dispatch, spirv_with_lines(dispatch.shader), specimen.memory(), options, search)
    return [search.group] if search.group else []
