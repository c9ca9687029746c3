"""The one thread that does slow work, so that the window never waits."""

import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

_STACK_BYTES = 256 * 2**20  # the layout library recurses once for each rank


class _Job(NamedTuple):
    title: str
    work: Callable[[], Any]
    done: Callable[[Any], None]


class Worker:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._waiting: dict[object, _Job] = {}
        self._changed = threading.Condition()
        self._finished: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._outstanding = 0
        self.activity = ""
        usual = threading.stack_size(_STACK_BYTES)
        threading.Thread(target=self._serve, name="vkviz-worker", daemon=True).start()
        threading.stack_size(usual)

    @property
    def is_busy(self) -> bool:
        return self._outstanding > 0

    def submit(self, title: str, work: Callable[[], Any], done: Callable[[Any], None], tag: str | None = None) -> None:
        """`done` gets the result on the main thread. A job replaces a waiting one with the same tag."""
        with self._changed:
            self._outstanding += tag not in self._waiting
            self._waiting[tag or object()] = _Job(title, work, done)
            self._changed.notify()

    def deliver(self) -> None:
        while not self._finished.empty():
            self._outstanding -= 1
            self._finished.get()()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                job = self._waiting.pop(next(iter(self._waiting)))
            self.activity = job.title
            try:
                self._finished.put(partial(job.done, job.work()))
            except Exception as error:  # it is shown, and the window lives on
                self._finished.put(partial(self._on_error, error))
