"""Copies on the host of what resources held at some positions, to go back to."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from vkviz_runtime.tensor import Array


class Checkpoint(NamedTuple):
    position: int
    contents: Mapping[str, Array]  # of each resource that is written both before and after it


class Checkpoints:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._kept: deque[Checkpoint] = deque()  # in order of position

    @property
    def nbytes(self) -> int:
        return sum(raw.nbytes for each in self._kept for raw in each.contents.values())

    def latest(self) -> Checkpoint | None:
        return self._kept[-1] if self._kept else None

    def drop_after(self, position: int) -> None:
        while self._kept and self._kept[-1].position > position:
            self._kept.pop()

    def make_room(self, nbytes: int) -> bool:
        """By dropping the earliest. Returns whether there is room now."""
        if not self._budget or nbytes > self._budget:
            return False
        while self.nbytes + nbytes > self._budget:
            self._kept.popleft()
        return True

    def add(self, position: int, contents: Mapping[str, Array]) -> None:
        self._kept.append(Checkpoint(position, contents))
