"""Notice that files were written again."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

# A file that is still being written keeps changing, so it must rest for this long.
SECONDS_TO_WRITE_A_MODEL, SECONDS_TO_WRITE_A_SHADER = 0.4, 0.02

_Stamp = tuple[int, int] | None


def stamps_of(paths: Iterable[Path]) -> dict[Path, _Stamp]:
    return {path: _stamp(path) for path in paths}


class ReadFiles:
    """Files that have just been read."""

    def __init__(self, *paths: Path) -> None:
        self.paths, self._stamps = paths, stamps_of(paths)

    @property
    def changed(self) -> list[Path]:
        """Or gone, since then."""
        return [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]


class FileWatch:
    def __init__(self, seconds_at_rest: float) -> None:
        self._seconds_at_rest = seconds_at_rest
        self._read: dict[Path, _Stamp] = {}
        self._seen, self._seen_at = dict(self._read), 0.0

    @property
    def is_waiting(self) -> bool:
        """Whether a file differs from when it was read; a missing one is about to be replaced. Any thread may ask."""
        return any(_stamp(path) not in (stamp, None) for path, stamp in self._read.items())

    def has_changed(self, paths: Sequence[Path]) -> bool:
        """True once for each change."""
        stamps = stamps_of(paths)
        self._read = {path: self._read.get(path, stamp) for path, stamp in stamps.items()}
        if stamps != self._seen:
            self._seen, self._seen_at = stamps, time.monotonic()
        if not self.is_waiting or time.monotonic() - self._seen_at < self._seconds_at_rest:
            return False
        self._read = stamps
        return True

    def forget(self) -> None:
        """The app has written the files itself."""
        self._read = {}


def _stamp(path: Path) -> _Stamp:
    try:
        return (facts := path.stat()).st_mtime_ns, facts.st_size
    except OSError:
        return None
