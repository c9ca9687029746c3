"""A value for each address, kept as runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator


class Intervals[Item]:
    def __init__(self, default: Item) -> None:
        self._starts = [0]
        self._items = [default]

    def assign(self, start: int, stop: int, item: Item) -> None:
        first, last = bisect_left(self._starts, start), bisect_right(self._starts, stop)
        self._items[first:last] = item, self._items[last - 1]
        self._starts[first:last] = start, stop

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int, Item]]:
        """Those within a range, as they are now."""
        first, last = bisect_right(self._starts, start), bisect_left(self._starts, stop)
        cuts = self._starts[first:last]
        return zip([start, *cuts], [*cuts, stop], self._items[first - 1 : last], strict=True)
