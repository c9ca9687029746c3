"""Notice that files were written again, also while the window sleeps."""

import ctypes
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import dearpygui._dearpygui as toolkit

# A file that is still being written keeps changing, so it must rest for this long.
SECONDS_TO_WRITE_A_MODEL, SECONDS_TO_WRITE_A_SHADER = 0.4, 0.02
_SECONDS_BETWEEN_LOOKS = 0.05

_Stamp = tuple[int, int] | None


class FileWatch:
    def __init__(self, seconds_at_rest: float) -> None:
        self._seconds_at_rest = seconds_at_rest
        self._read: dict[Path, _Stamp] = {}
        self._seen, self._seen_at = dict(self._read), 0.0
        self._is_closed = threading.Event()
        # DearPyGui has no call to end a wait for input. The window library within it has, where that is exported.
        self._wake_window = getattr(ctypes.CDLL(toolkit.__file__), "glfwPostEmptyEvent", None)
        self._thread = threading.Thread(target=self._keep_looking, name="vkviz-watch", daemon=True)
        self._thread.start()

    @property
    def is_waiting(self) -> bool:
        return _differ(self._seen, self._read)

    def has_changed(self, paths: Sequence[Path]) -> bool:
        """True once for each change."""
        stamps = {path: _stamp(path) for path in paths}
        self._read = {path: self._read.get(path, stamp) for path, stamp in stamps.items()}
        if stamps != self._seen:
            self._seen, self._seen_at = stamps, time.monotonic()
        if not self.is_waiting or time.monotonic() - self._seen_at < self._seconds_at_rest:
            return False
        self._read = stamps
        return True

    def forget(self) -> None:
        """The app has written the files itself."""
        self._read, self._seen = {}, {}

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join()

    def _keep_looking(self) -> None:
        while self._wake_window and not self._is_closed.wait(_SECONDS_BETWEEN_LOOKS):
            read = self._read
            if _differ({path: _stamp(path) for path in read}, read):
                self._wake_window()


def _differ(stamps: dict[Path, _Stamp], read: dict[Path, _Stamp]) -> bool:
    """A file that is missing is about to be replaced."""
    return any(stamp not in (read[path], None) for path, stamp in stamps.items())


def _stamp(path: Path) -> _Stamp:
    try:
        return (facts := path.stat()).st_mtime_ns, facts.st_size
    except OSError:
        return None
