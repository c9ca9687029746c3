"""Threads that do slow work, so that the window never waits."""

import math
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from vkviz.debug.progress import Progress
from vkviz_runtime.errors import VkvizError

Result = TypeVar("Result")

_SECONDS_STALE = 0.5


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
        self.progress = Progress()  # of the running job
        threading.Thread(target=self._serve, name="vkviz-worker", daemon=True).start()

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
            self.activity, self.progress = job.title, Progress()
            try:
                self._finished.put(partial(job.done, job.work()))
            except Exception as error:  # it is shown, and the window lives on
                self._finished.put(partial(self._on_error, error))


class Derived(Generic[Result]):
    """What a view shows, worked out again whenever what it depends on changes.

    The last result stays for a moment, so that quick changes do not flicker, but not for long enough to mislead.
    """

    def __init__(self, worker: Worker, title: str) -> None:
        self._worker, self._title = worker, title
        self._key: object = None
        self._stale_since = math.inf
        self.result: Result | None = None
        self.refusal = ""  # why there is no result

    @property
    def is_current(self) -> bool:
        return self._stale_since == math.inf

    def follow(self, key: object, work: Callable[[], Result | None]) -> Result | None:
        """`work` gives None if it finds that its key is out of date."""

        def attempt() -> tuple[Result | None, str]:
            try:
                return work(), ""
            except VkvizError as error:
                return None, str(error)

        def keep(outcome: tuple[Result | None, str]) -> None:
            if outcome[0] is not None or outcome[1]:
                self.result, self.refusal = outcome
                self._stale_since = math.inf if key is self._key else time.monotonic()
            elif key is self._key:
                self._key = None  # ask again, in case the state has come back to this key

        if key != self._key:
            self._key, self._stale_since = key, min(self._stale_since, time.monotonic())
            self._worker.submit(self._title, attempt, keep, f"derived {id(self)}")
        if time.monotonic() - self._stale_since > _SECONDS_STALE:
            self.result, self.refusal = None, f"{self._title}…"
        return self.result
