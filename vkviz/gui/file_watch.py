"""Notice that the open file was written again."""

import time
from pathlib import Path

_SECONDS_AT_REST = 0.4  # a file that is still being written keeps changing


class FileWatch:
    def __init__(self) -> None:
        self._path: Path | None = None
        self._read = self._seen = _stamp(None)
        self._seen_at = 0.0

    @property
    def is_waiting(self) -> bool:
        return self._seen not in (self._read, None)

    def has_changed(self, path: Path | None) -> bool:
        """True once for each change."""
        stamp = _stamp(path)
        if path != self._path:
            self._path, self._read = path, stamp
        if stamp != self._seen:
            self._seen, self._seen_at = stamp, time.monotonic()
        if not self.is_waiting or time.monotonic() - self._seen_at < _SECONDS_AT_REST:
            return False
        self._read = stamp
        return True


def _stamp(path: Path | None) -> tuple[int, int] | None:
    try:
        return ((facts := path.stat()).st_mtime_ns, facts.st_size) if path else None
    except OSError:
        return None
