"""Where a group was at each time, and what memory it touched.

A *stretch* is some instructions of one block on one line. A *time* is one pass through a stretch, by all the
invocations that are there together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vkviz.debug.debugger.history import Bits
from vkviz_runtime.interpreter.events import AccessKind
from vkviz_runtime.interpreter.memory import Memory
from vkviz_runtime.spirv.lines import SourceLine
from vkviz_runtime.tensor import Array

PASS = np.dtype([("stretch", "i4"), ("mask", "i4"), ("calls", "i4")])
ACCESS = np.dtype([(name, "i8") for name in ("time", "port", "mask", "first", "pattern")])


class Stretch(NamedTuple):
    positions: Sequence[int]
    line: SourceLine | None  # None if it only declares variables or joins two ways, so that nothing stops there


class Port(NamedTuple):
    """One instruction's way into one memory."""

    position: int
    memory: Memory
    kind: AccessKind
    width: int  # bytes


class LineCounts(NamedTuple):
    instructions: int
    loads: int  # of buffers, images and shared memory
    stores: int  # an atomic counts as one


class Touches(NamedTuple):
    """Accesses of one invocation."""

    times: Array
    ports: Array
    starts: Array  # bytes into the resource, or into the shared variable

    def where(self, is_wanted: Array) -> "Touches":
        return Touches(*(each[is_wanted] for each in self))


@dataclass(frozen=True, eq=False)
class Timeline:
    """The fields of `passes` and `accesses` are places in the tables below them."""

    passes: Array  # a PASS for each time
    accesses: Array
    stretches: Sequence[Stretch]
    masks: Sequence[Bits]
    calls: Sequence[tuple[int, ...]]  # the positions of the calls that lead there, from the outermost
    ports: Sequence[Port]
    patterns: Sequence[Array]  # each invocation's distance from the first one's offset, or one for all
    barriers: Sequence[int]  # times
    mishaps: Mapping[int, Sequence[tuple[int, Bits]]]  # by position: when it strayed or gave a bad value, and for whom

    def __len__(self) -> int:
        return len(self.passes)

    def stretch_at(self, time: int) -> Stretch:
        return self.stretches[int(self.passes["stretch"][time])]

    def mask_at(self, time: int) -> Bits:
        return self.masks[int(self.passes["mask"][time])]

    def calls_at(self, time: int) -> tuple[int, ...]:
        return self.calls[int(self.passes["calls"][time])]

    def weights(self, who: Bits) -> Array:
        """For each mask, how many of these invocations it has."""
        return np.array([(each & who).bit_count() for each in self.masks])

    def times_of(self, position: int, who: Bits) -> Array:
        """At which any of these invocations comes to an instruction."""
        has_it = np.array([position in each.positions for each in self.stretches])
        return np.flatnonzero(has_it[self.passes["stretch"]] & (self.weights(who)[self.passes["mask"]] > 0))

    def touches(self, lane: int) -> Touches:
        masks: Array = self.accesses["mask"]
        is_own: Array = self.weights(1 << lane)[masks] > 0
        own: Array = self.accesses[is_own]
        distances = np.array([each[lane % len(each)] for each in self.patterns], np.int64)
        origins = np.array([each.memory.start for each in self.ports], np.int64)
        return Touches(own["time"], own["port"], origins[own["port"]] + own["first"] + distances[own["pattern"]])

    def last_store(self, resource: str, byte: int, invocations: int) -> tuple[int, int] | None:
        """The time and the invocation. Of several that store at once, the interpreter lets the last win."""
        ports = [each.memory.resource == resource and each.kind is not AccessKind.READ for each in self.ports]
        used: Array = self.accesses["port"]
        is_store: Array = np.array(ports, bool)[used]
        stores: Array = self.accesses[is_store]
        for time, number, mask, first, pattern in reversed(stores.tolist()):
            port = self.ports[number]
            distances = np.broadcast_to(byte - port.memory.start - first - self.patterns[pattern], invocations)
            hits = np.flatnonzero((distances >= 0) & (distances < port.width)).tolist()
            if lanes := [lane for lane in hits if self.masks[mask] >> lane & 1]:
                return time, lanes[-1]
        return None

    def counts(self, who: Bits) -> dict[SourceLine, LineCounts]:
        """Summed over these invocations, for the lines that they run."""
        weights, count = self.weights(who), len(self.stretches)
        passed, masks, times = self.passes["stretch"], self.passes["mask"], self.accesses["time"]
        runs = np.bincount(passed, weights.take(masks), count)
        stretches, lanes = passed.take(times), weights.take(self.accesses["mask"])
        is_load = np.array([each.kind is AccessKind.READ for each in self.ports], bool)[self.accesses["port"]]
        loads, stores = (np.bincount(stretches, lanes * side, count) for side in (is_load, ~is_load))
        totals: dict[SourceLine, LineCounts] = {}
        for stretch, passes, *accesses in zip(self.stretches, runs.tolist(), loads, stores, strict=True):
            if stretch.line and passes:
                own = passes * len(stretch.positions), *accesses
                earlier = totals.get(stretch.line, (0, 0, 0))
                totals[stretch.line] = LineCounts(*(int(a + b) for a, b in zip(earlier, own, strict=True)))
        return totals
