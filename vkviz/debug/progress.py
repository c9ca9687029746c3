"""How long work tells of its progress, and learns that it is no longer wanted."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from vkviz_runtime.errors import VkvizError

Item = TypeVar("Item")


class CancelledError(VkvizError):
    pass


class Progress:
    """One thread works, and another may read `share` and set `is_cancelled`."""

    def __init__(self) -> None:
        self.share: float | None = None
        self.is_cancelled = False

    def reach(self, share: float) -> None:
        if self.is_cancelled:
            raise CancelledError("Cancelled.")
        self.share = share

    def through(self, items: Iterable[Item], count: int) -> Iterator[Item]:
        for done, item in enumerate(items):
            self.reach(done / max(count, 1))
            yield item
