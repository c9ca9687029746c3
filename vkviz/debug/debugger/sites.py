"""When a finding happens. Its sites name an invocation and an instruction, which a loop may run many times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vkviz.debug.debugger.recording import GroupRecording
from vkviz.debug.findings import Kind
from vkviz_runtime.tensor import Array

_MOST_PAIRED = 2048  # accesses of each side of a race


class Witnessed(NamedTuple):
    """A site, in the recording of its group."""

    recording: GroupRecording
    lane: int
    position: int

    @property
    def times(self) -> Array:
        return self.recording.timeline.times_of(self.position, 1 << self.lane)


def times_of(kind: Kind, sites: Sequence[Witnessed]) -> list[int | None]:
    """For each site. None if the invocation never comes to it."""
    if kind is Kind.RACE and len(sites) == 2 and (pair := _meeting(*sites)):
        return [*pair]
    first = _first(kind, sites[0])
    found = [first]
    for site in sites[1:]:
        times = site.times
        if first is not None and site.recording is sites[0].recording:
            # The branch that leads past a barrier comes before it, and the use of a bad value after its cause.
            near = times[times <= first][::-1] if kind is Kind.DIVERGENT_BARRIER else times[times >= first]
            times = near if len(near) else times
        found.append(int(times[0]) if len(times) else None)
    return found


def _first(kind: Kind, site: Witnessed) -> int | None:
    timeline, times = site.recording.timeline, site.times.tolist()
    telling = [time for time, who in timeline.mishaps.get(site.position, ()) if who >> site.lane & 1]
    if kind is Kind.DIVERGENT_BARRIER:
        telling = [time for time in times if timeline.mask_at(time).bit_count() < site.recording.run.invocations]
    elif kind is Kind.HANG:
        telling = times[-1:]
    return next(iter([*telling, *times]), None)


def _meeting(first: Witnessed, second: Witnessed) -> tuple[int, int] | None:
    """The earliest two accesses that share a byte, with as few barriers as can be between them."""
    (times, starts, stops, barriers), (other_times, other_starts, other_stops, other_barriers) = map(
        _accesses, (first, second)
    )
    own, other = np.nonzero((starts[:, None] < other_stops) & (other_starts < stops[:, None]))
    if not len(own):
        return None
    best = np.abs(barriers[own] - other_barriers[other]).argmin() if first.recording is second.recording else 0
    return times.item(own.item(best)), other_times.item(other.item(best))


def _accesses(site: Witnessed) -> tuple[Array, Array, Array, Array]:
    """Their times, where their bytes start and stop, and how many barriers come before each."""
    timeline = site.recording.timeline
    touches = timeline.touches(site.lane)
    is_there = np.array([each.position == site.position for each in timeline.ports], bool)
    times, ports, starts = touches.where(np.flatnonzero(is_there[touches.ports])[:_MOST_PAIRED])
    widths = np.array([each.width for each in timeline.ports], int)[ports]
    return times, starts, starts + widths, np.searchsorted(timeline.barriers, times)
