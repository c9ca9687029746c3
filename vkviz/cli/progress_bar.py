"""Show long work on a terminal. In a pipe there is nothing to see."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from vkviz.debug.progress import Progress

_SECONDS_BEFORE_SHOWING = 0.5
_SECONDS_BETWEEN_DRAWS = 0.1
_CELLS = 24


@contextmanager
def showing_progress(title: str) -> Iterator[Progress]:
    progress, is_done = Progress(), threading.Event()

    def draw() -> None:
        if is_done.wait(_SECONDS_BEFORE_SHOWING):
            return
        while not is_done.wait(_SECONDS_BETWEEN_DRAWS):
            share = progress.share or 0
            print(f"\r{title} [{'#' * round(share * _CELLS):{_CELLS}}] {share:4.0%}", end="", file=sys.stderr)
        print("\r\x1b[K", end="", file=sys.stderr)

    drawing = threading.Thread(target=draw if sys.stderr.isatty() else None)
    drawing.start()
    try:
        yield progress
    finally:
        is_done.set()
        drawing.join()
