"""Follow bytes back to the commands that really wrote them, by the footprints that a replay has measured."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vkviz.debug.captures.run import CaptureRun
from vkviz.debug.captures.spans import bound_span, overlap, within
from vkviz.formats.gfxr.capture import Span
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.commands import Copy


class Piece(NamedTuple):
    """Some bytes of a range that one command made, though copies may have brought them there."""

    command: int
    value: str
    at: slice  # among the range's bytes
    is_own: Array  # for each byte of that slice
    value_offset: int  # where the slice starts in the value


def pieces_of(run: CaptureRun, span: Span, position: int) -> Iterator[Piece]:
    """Bytes that nothing has written belong to no piece."""
    trace, waiting = run.program.raw, [(span, position, 0, np.ones(span.size, bool))]
    while waiting:
        span, position, start, wanted = waiting.pop()
        writers = trace.writers.get(span.resource, [])
        for index in reversed(writers[: bisect_left(writers, position)]):
            for name, footprint in run.footprints(index).items():
                if not (part := overlap(footprint.hull, span)):
                    continue
                inner = within(part, span)
                if not (hit := footprint.mask(part) & wanted[inner]).any():
                    continue
                wanted[inner] &= ~hit
                shift, command = part.offset - footprint.span.offset, trace.commands[index]
                if isinstance(command, Copy):
                    source = Span(command.source, command.source_offset + shift, part.size)
                    waiting.append((source, index, start + inner.start, hit))
                else:
                    yield Piece(index, name, slice(start + inner.start, start + inner.stop), hit, shift)
                if not wanted.any():
                    break
            else:
                continue
            break


def feeding(run: CaptureRun, commands: Iterable[int]) -> set[int]:
    """These commands, and all earlier ones whose results they may have read, however indirectly."""
    trace, found = run.program.raw, set(commands)
    live: dict[str, _Bytes] = defaultdict(_Bytes)
    for index in reversed(range(max(found, default=-1) + 1)):
        footprints = run.footprints(index).values()
        # One that changed nothing has no other place than its binding.
        if any(live[each.span.resource].meets(each.hull if each.hull.size else each.span) for each in footprints):
            found.add(index)
        for each in footprints:
            if each.is_solid:
                live[each.span.resource].mark(each.hull, is_in=False)
        for access in trace.commands[index].accesses if index in found else ():
            if access.reads:
                live[access.resource].mark(bound_span(trace, access), is_in=True)
    return found


class _Bytes:
    """A set of a resource's bytes, as the offsets at which it starts and stops in turn."""

    def __init__(self) -> None:
        self._edges: list[int] = []

    def meets(self, span: Span) -> bool:
        first = bisect_right(self._edges, span.offset)
        return first % 2 == 1 or first < bisect_left(self._edges, span.offset + span.size)

    def mark(self, span: Span, *, is_in: bool) -> None:
        start, stop = span.offset, span.offset + span.size
        first, last = bisect_left(self._edges, start), bisect_right(self._edges, stop)
        self._edges[first:last] = [edge for edge, place in ((start, first), (stop, last)) if place % 2 != is_in]
