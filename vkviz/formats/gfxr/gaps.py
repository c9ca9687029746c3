"""Find the steps that a replay cannot do as the recording device did, and all that depends on them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from vkviz.formats.gfxr.capture import Gap, GapKind
from vkviz.formats.gfxr.intervals import Intervals
from vkviz.formats.gfxr.objects import Objects, overlapping
from vkviz.formats.gfxr.timeline import Lack, Step
from vkviz_runtime.limits import MAX_OVERLAPS, Allowance

_SHARED = Lack(GapKind.UNRECORDED, "vkAllocateMemory: it reads memory that another API or process may have written")


def found_gaps(steps: Sequence[Step], objects: Objects, further: Iterable[Lack]) -> tuple[list[Gap], dict[int, int]]:
    """The gaps, and for each command that depends on one, its place among them."""
    allowance = Allowance(MAX_OVERLAPS, "overlaps between its commands' ranges")
    lacks = dict(_shared_reads(steps, objects, allowance)) | dict(_aliased_reads(steps, objects, allowance))
    lacks |= {index: each.lack for index, each in enumerate(steps) if each.lack}
    places: dict[Lack, list[int]] = {}
    for index in sorted(lacks):
        places.setdefault(lacks[index], []).append(index)
    numbers = {lack: number for number, lack in enumerate(places)}
    gaps = [Gap(*lack, tuple(indices)) for lack, indices in places.items()] + [Gap(*each, ()) for each in further]
    return gaps, _affected(steps, {index: numbers[lack] for index, lack in lacks.items()}, allowance)


def _affected(steps: Sequence[Step], sources: Mapping[int, int], allowance: Allowance) -> dict[int, int]:
    affected: dict[int, int] = {}
    tainted = Intervals[int | None](None)
    for index in range(min(sources, default=len(steps)), len(steps)):
        step, gap = steps[index], sources.get(index)
        for use in step.uses:
            if gap is None and (use.reads or not use.is_exact):  # what it does not overwrite stays in its result
                found = [each for _, _, each in tainted.runs(use.start, use.stop)]
                allowance.spend(len(found))
                gap = next((each for each in found if each is not None), None)
        if step.is_opaque and gap is not None:
            return affected | {later: sources.get(later, gap) for later in range(index, len(steps))}
        for use in step.uses:
            if use.writes:
                tainted.assign(use.start, use.stop, gap)
        if gap is not None:
            affected[index] = gap
    return affected


def _shared_reads(steps: Sequence[Step], objects: Objects, allowance: Allowance) -> Iterator[tuple[int, Lack]]:
    """Reads of shared memory that nothing in the capture has written."""
    shared = {each.handle for each in objects.bound.values() if each.memory and each.memory.is_shared}
    written = Intervals(False)
    for index, step in enumerate(steps if shared else ()):
        for use in step.uses:
            if use.reads and use.handle in shared:
                found = [is_written for _, _, is_written in written.runs(use.start, use.stop)]
                allowance.spend(len(found))
                if not all(found):
                    yield index, _SHARED
        for use in step.uses:
            if use.writes:
                written.assign(use.start, use.stop, True)


def _aliased_reads(steps: Sequence[Step], objects: Objects, allowance: Allowance) -> Iterator[tuple[int, Lack]]:
    """An image has a resource of its own, so a replay keeps what the program lost by writing over its memory."""
    clusters = overlapping(each for each in objects.bound.values() if each.spans)
    aliased = {
        span.resource
        for cluster in clusters
        if len({each.spans[0].resource for each in cluster}) > 1
        for each in cluster
        for span in each.spans
    }
    owners, written = Intervals(""), set[tuple[int, int, int]]()
    for index, step in enumerate(steps if aliased else ()):
        uses = [each for each in step.uses if each.resource in aliased]
        for use in uses:
            if not use.writes and (use.handle, use.start, use.stop) in written:  # not a stand-in that is only bound
                found = [owner for _, _, owner in owners.runs(use.start, use.stop)]
                allowance.spend(len(found))
                if other := next((each for each in found if each != use.resource), ""):
                    reason = f"{step.command.op}: it reads {use.resource} after {other} was written to the same memory"
                    yield index, Lack(GapKind.ALIASED, reason)
        for use in uses:
            if use.writes:
                owners.assign(use.start, use.stop, use.resource)
                written.add((use.handle, use.start, use.stop))
