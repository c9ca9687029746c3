"""Notice that files were written again, by stamps: a verdict cannot wait for an event to arrive."""

import time
from collections.abc import Iterable
from pathlib import Path

# A file that is still being written keeps changing, so it must rest for this long.
SECONDS_TO_WRITE_A_MODEL, SECONDS_TO_WRITE_A_SHADER = 0.4, 0.02

_Stamp = tuple[int, int] | None


def stamps_of(paths: Iterable[Path]) -> dict[Path, _Stamp]:
    return {path: _stamp(path) for path in paths}


class FileWatch:
    """On files that have just been read."""

    def __init__(self, *paths: Path) -> None:
        self.paths = paths
        self._read = self._reported = self._seen = stamps_of(paths)
        self._seen_at = 0.0

    @property
    def changed(self) -> list[Path]:
        """Or gone, since they were read."""
        return [path for path, stamp in self._read.items() if _stamp(path) != stamp]

    @property
    def is_waiting(self) -> bool:
        """Whether a change is still to be reported; a missing file is about to be replaced. Any thread may ask."""
        return any(_stamp(path) not in (stamp, None) for path, stamp in self._reported.items())

    def follow(self, paths: Iterable[Path]) -> None:
        """Report on these from now on."""
        self._reported = {path: self._reported.get(path, stamp) for path, stamp in stamps_of(paths).items()}

    def has_news(self, seconds_at_rest: float = SECONDS_TO_WRITE_A_MODEL) -> bool:
        """True once for each change."""
        if (stamps := stamps_of(self._reported)) != self._seen:
            self._seen, self._seen_at = stamps, time.monotonic()
        if not self.is_waiting or time.monotonic() - self._seen_at < seconds_at_rest:
            return False
        self._reported = stamps
        return True


def _stamp(path: Path) -> _Stamp:
    try:
        return (facts := path.stat()).st_mtime_ns, facts.st_size
    except OSError:
        return None
