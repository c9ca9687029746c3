"""Which value each byte of a resource belongs to, as commands write it."""

from bisect import bisect_left
from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Version:
    """A value while its trace is worked out."""

    name: str
    resource: str
    start: int
    stop: int
    ready: int
    lasts: int | None = None  # None while nothing has overwritten any of it
    is_exact: bool = True  # all its bytes were written. A shader may leave some of those that it is given.
    is_addressed: bool = False  # a shader that uses device addresses may have written it, or may not


@dataclass(slots=True)
class _Piece:
    writer: Version
    within: list[Version] = field(default_factory=list)  # the values that writing to it would end


class Versions:
    """The resource is cut wherever a value starts or stops, so a command visits only the pieces that it uses."""

    def __init__(self, initial: Version) -> None:
        self.visits = 0
        self._cuts = [initial.start, initial.stop]
        self._pieces = [_Piece(initial, [initial])]
        self._latest = {(initial.start, initial.stop): initial}  # by range, whether it was written or only seen
        self._latest_written: dict[tuple[int, int], Version] = {}

    def intact(self, start: int, stop: int) -> Version | None:
        """The value that is just this range."""
        found = self._latest.get((start, stop))
        return found if found and found.lasts is None else None

    def written_at(self, start: int, stop: int) -> Version | None:
        """The last that was written to just this range, even if another has covered it since."""
        return self._latest_written.get((start, stop))

    def writers(self, start: int, stop: int) -> list[Version]:
        """Those that wrote these bytes last."""
        return list(dict.fromkeys([each.writer for each in self._pieces[self._span(start, stop)]]))

    def see(self, view: Version) -> None:
        """Add a value that is a part of another, or several together."""
        self._latest[view.start, view.stop] = view
        for piece in self._pieces[self._span(view.start, view.stop)]:
            piece.within = [*(each for each in piece.within if each.lasts is None), view]

    def write(self, new: Version) -> None:
        span, within = self._span(new.start, new.stop), {new: None}
        for piece in self._pieces[span]:
            for each in piece.within:
                if each.ready == new.ready:  # a command's own results do not end each other
                    within[each] = None
                elif each.lasts is None:
                    each.lasts = new.ready - 1
        self._pieces[span] = [_Piece(new, list(within))]
        del self._cuts[span.start + 1 : span.stop]
        self._latest[new.start, new.stop] = self._latest_written[new.start, new.stop] = new

    def _span(self, start: int, stop: int) -> slice:
        first, last = self._cut(start), self._cut(stop)
        self.visits += last - first
        return slice(first, last)

    def _cut(self, at: int) -> int:
        index = bisect_left(self._cuts, at)
        if self._cuts[index] != at:
            whole = self._pieces[index - 1]
            self._cuts.insert(index, at)
            self._pieces.insert(index, _Piece(whole.writer, whole.within))
        return index
