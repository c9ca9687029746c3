"""The host's copies of what a trace has changed, from which a Replay runs forwards again."""

from collections.abc import Iterator
from typing import NamedTuple

from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.trace import Trace


class Checkpoint(NamedTuple):
    position: int
    # Of each resource that is written both before and after it: the parts that any command writes, by their offsets.
    contents: dict[str, dict[int, Array]]
    nbytes: int


class Checkpoints:
    """In order of position, and within a budget of bytes. The earliest give way first."""

    def __init__(self, connection: Connection, budget: int) -> None:
        self.budget = budget
        self._connection = connection
        self._kept: list[Checkpoint] = []

    def __iter__(self) -> Iterator[Checkpoint]:
        return iter(self._kept)

    def clear(self) -> None:
        self._kept = []

    def fits(self, trace: Trace, position: int) -> bool:
        return self.budget > 0 and _nbytes(trace, position) <= self.budget

    def take(self, trace: Trace, position: int) -> None:
        """The device is at that position, and the checkpoint `fits`."""
        nbytes, contents = _nbytes(trace, position), {}
        while nbytes + sum(each.nbytes for each in self._kept) > self.budget:
            del self._kept[0]
        for name, resource in trace.written_around(position).items():
            parts = {start: resource.part(start, stop - start) for start, stop in trace.written_ranges[name]}
            contents[name] = {at: self._connection.executor.read({name: part}, at)[name] for at, part in parts.items()}
        self._kept.append(Checkpoint(position, contents, nbytes))

    def restore(self, trace: Trace, reached: int, position: int) -> int | None:
        """Take the device from `reached` back to the last one at or before `position`, if any. Returns where to."""
        self._kept = [each for each in self._kept if each.position <= position]
        if not self._kept:
            return None
        start, saved, _ = self._kept[-1]
        written = trace.written_within(start, reached)
        for name in written & saved.keys():
            for offset, raw in saved[name].items():
                self._connection.write(name, raw, offset)
        self._connection.upload_again(written - saved.keys(), trace.uploads)
        return start


def _nbytes(trace: Trace, position: int) -> int:
    return sum(stop - start for name in trace.written_around(position) for start, stop in trace.written_ranges[name])
