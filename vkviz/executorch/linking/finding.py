"""Find each call of a method among a capture's work. The rest is work at load, or another model's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vkviz.executorch.linking.alignment import Lattice, align
from vkviz.executorch.linking.stages import Delegate, Stage, Task
from vkviz.executorch.linking.work import Work

_STAGES_FOR_A_MISFIT = 4


class Found(NamedTuple):
    """A call. Its delegates follow each other, and only the end of the capture can cut it short."""

    work: range
    lattices: list[Lattice]


class Finder:
    def __init__(self, delegates: Sequence[Delegate], work: Sequence[Work]) -> None:
        self._delegates, self._work = delegates, work
        self.furthest: tuple[int, Stage] = 0, delegates[0].stages[0]  # how many stages fit at best, and the next

    def calls(self) -> list[Found]:
        """Misfits are allowed only between the calls that have none, or they could take a part of one."""
        exact = list(self._within(0, len(self._work), is_lenient=False))
        starts, stops = (
            [0, *(each.work.stop for each in exact)],
            [*(each.work.start for each in exact), len(self._work)],
        )
        loose = [each for bounds in zip(starts, stops, strict=True) for each in self._within(*bounds, is_lenient=True)]
        return sorted([*exact, *loose], key=lambda each: each.work.start)

    def _within(self, start: int, stop: int, *, is_lenient: bool) -> Iterator[Found]:
        while start < stop:
            if self._may_start(start) and (found := self._call_at(start, stop, is_lenient)):
                found = self._best_near(found, stop) if is_lenient else found
                yield found
                start = found.work.stop
            else:
                start += 1

    def _may_start(self, position: int) -> bool:
        first, work = self._delegates[0].stages[0], self._work[position]
        return first.task is not Task.UPLOAD or (work.is_upload and bool(first.placings(first.results[0], work.writes)))

    def _best_near(self, found: Found, stop: int) -> Found:
        """A misfit may be the price of starting too early, at the upload of a weight."""
        later = range(found.work.start + 1, min(found.work.start + _misfits(found) + 1, stop))
        others = (self._call_at(each, stop, is_lenient=True) for each in later if self._may_start(each))
        return min([found, *filter(None, others)], key=_misfits)

    def _call_at(self, start: int, stop: int, is_lenient: bool) -> Found | None:
        lattices, position, fitting = list[Lattice](), start, 0
        for delegate in self._delegates:
            if position == len(self._work):
                break
            most_misfits = len(delegate.stages) // _STAGES_FOR_A_MISFIT if is_lenient else 0
            lattice = align(delegate.stages, self._work, position, stop, most_misfits)
            fitting += len(lattice.layers)
            if lattice.stop is None:
                if not is_lenient and fitting > self.furthest[0]:
                    self.furthest = fitting, delegate.stages[len(lattice.layers)]
                return None
            lattices.append(lattice)
            position = lattice.stop
        return Found(range(start, position), lattices) if position > start else None


def _misfits(found: Found) -> int:
    return sum(each.misfits for each in found.lattices)
