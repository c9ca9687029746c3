"""Happens-before between two invocations' accesses, from the barriers, fences and atomics that ran.

Nothing is computed while a shader runs. Its events are only noted, and asked about for the few accesses that conflict.
"""

from collections import defaultdict
from collections.abc import Collection
from enum import IntEnum
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from vkviz_runtime.tensor import Array

_NEVER = 2**32 - 1


class Reach(IntEnum):
    """A scope, in the order of size."""

    INVOCATION = 0
    SUBGROUP = 1
    GROUP = 2
    DEVICE = 3


class Moments(NamedTuple):
    """An invocation's number counts through the groups in the order in which they ran."""

    invocations: Array
    times: Array


class _Timeline:
    """When something happened to each of many invocations, subgroups or groups."""

    def __init__(self) -> None:
        self._keys = np.array([-1, np.iinfo(np.int64).max])  # sorted: each is whose it is, and then the time
        self._notes: list[tuple[Array, int]] = []

    def note(self, whose: Array, time: int) -> None:
        self._notes.append((whose, time))

    def first_from(self, whose: Array, times: Array) -> Array:
        keys = self._sorted()
        found = keys[np.searchsorted(keys, whose << 32 | times)]
        return np.where(found >> 32 == whose, found & _NEVER, _NEVER)

    def last_before(self, whose: Array, times: Array) -> Array:
        keys = self._sorted()
        found = keys[np.searchsorted(keys, whose << 32 | times) - 1]
        return np.where(found >> 32 == whose, found & _NEVER, 0)

    def _sorted(self) -> Array:
        if self._notes:
            added = (whose.astype(np.int64).ravel() << 32 | time for whose, time in self._notes)
            self._keys, self._notes = np.sort(np.concatenate([self._keys, *added])), []
        return self._keys


class _Atomics(NamedTuple):
    by_invocation: _Timeline
    by_group: _Timeline


class Ordering:
    """`memory` is a class of memory, by its name in SPIR-V's memory semantics, such as WorkgroupMemory."""

    def __init__(self, group_size: int, subgroup_size: int) -> None:
        self.group_size, self.subgroup_size = group_size, subgroup_size
        self._clock = count(1)
        self._barriers: dict[tuple[Reach, str | None], _Timeline] = defaultdict(_Timeline)  # under None, all of them
        self._fences: dict[tuple[Reach, str], _Timeline] = defaultdict(_Timeline)
        self._signals: dict[Reach, _Atomics] = {}  # atomics that write
        self._looks: dict[Reach, _Atomics] = {}  # and those whose results are used

    def tick(self) -> int:
        return next(self._clock)

    def unit(self, invocations: Array, reach: Reach) -> Array:
        """A number that those invocations share which lie within one such scope."""
        match reach:
            case Reach.INVOCATION:
                return invocations
            case Reach.SUBGROUP:
                return np.asarray(invocations - invocations % self.group_size % self.subgroup_size)
            case Reach.GROUP:
                return invocations // self.group_size
            case Reach.DEVICE:
                return np.zeros_like(invocations)

    def note_barrier(self, units: Array, reach: Reach, memories: Collection[str]) -> None:
        time = self.tick()
        for memory in (None, *memories):
            self._barriers[reach, memory].note(units, time)

    def note_fence(self, invocations: Array, reach: Reach, memories: Collection[str]) -> None:
        time = self.tick()
        for within in (each for each in Reach if Reach.INVOCATION < each <= reach):
            for memory in memories:
                self._fences[within, memory].note(invocations, time)

    def note_atomic(self, invocations: Array, reach: Reach, writes: bool, is_used: bool) -> None:
        time, groups = self.tick(), self.unit(invocations, Reach.GROUP)
        for within in (each for each in (Reach.GROUP, Reach.DEVICE) if each <= reach):
            for table in compress((self._signals, self._looks), (writes, is_used)):
                atomics = table.setdefault(within, _Atomics(_Timeline(), _Timeline()))
                atomics.by_invocation.note(invocations, time)
                atomics.by_group.note(groups, time)

    def holds(self, first: Moments, second: Moments, memory: str | None) -> Array:
        """Whether each first access happens before its second. With no `memory`, it need not be made visible."""
        is_ordered = first.invocations == second.invocations
        for reach in (Reach.GROUP, Reach.SUBGROUP):
            is_ordered |= self._together(first, second, reach) & (self._barrier(first, reach, memory) < second.times)
        for reach in self._signals.keys() & self._looks.keys():
            if not is_ordered.all():
                is_ordered |= self._together(first, second, reach) & self._handed_over(first, second, reach, memory)
        return np.asarray(is_ordered)

    def _together(self, first: Moments, second: Moments, reach: Reach) -> Array:
        return np.asarray(self.unit(first.invocations, reach) == self.unit(second.invocations, reach))

    def _barrier(self, access: Moments, reach: Reach, memory: str | None) -> Array:
        """The time of the first barrier after which the others see the access."""
        units = self.unit(access.invocations, reach)
        own = self._barriers[reach, memory].first_from(units, access.times)
        return np.minimum(own, self._barriers[reach, None].first_from(units, self._fenced(access, reach, memory)))

    def _fenced(self, access: Moments, reach: Reach, memory: str | None) -> Array:
        return self._fences[reach, memory].first_from(*access) if memory else access.times

    def _handed_over(self, first: Moments, second: Moments, reach: Reach, memory: str | None) -> Array:
        """A fence and an atomic follow the first, and a later atomic whose result is used precedes the second.

        Either atomic may be another invocation's of the same group, across a barrier.
        """
        signals, looks = self._signals[reach], self._looks[reach]
        barriers = self._barriers[Reach.GROUP, None]
        giver, taker = self.unit(first.invocations, Reach.GROUP), self.unit(second.invocations, Reach.GROUP)
        fenced = self._fenced(first, reach, memory)
        after_barrier = signals.by_group.first_from(giver, barriers.first_from(giver, fenced))
        released = np.minimum(signals.by_invocation.first_from(first.invocations, fenced), after_barrier)
        before_barrier = looks.by_group.last_before(taker, barriers.last_before(taker, second.times))
        acquired = np.maximum(looks.by_invocation.last_before(*second), before_barrier)
        # The invocations of one instruction take their turns in order.
        return np.asarray((released < acquired) | (released == acquired) & (first.invocations < second.invocations))
