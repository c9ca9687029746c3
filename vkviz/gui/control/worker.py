"""Threads that do slow work, so that the window never waits."""

import math
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from vkviz.debug.progress import Progress
from vkviz_runtime.errors import VkvizError

_SECONDS_STALE = 0.5


class _Job(NamedTuple):
    title: str
    work: Callable[[], Any]
    done: Callable[[Any], object]


def is_internal(error: Exception) -> bool:
    return not isinstance(error, VkvizError | MemoryError)


def explained(error: Exception) -> str:
    if is_internal(error):
        return f"This is a fault in vkviz: {error!r}. Your work is safe, and the terminal has the details."
    return "This machine is out of memory; try smaller shapes." if isinstance(error, MemoryError) else str(error)


class Worker:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.on_error = on_error
        self._waiting: dict[object, _Job] = {}
        self._changed = threading.Condition()
        self._finished: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._outstanding = 0
        self._running = ""
        self.activity, self.progress = "", Progress()  # of the job that is running, or else of the last
        threading.Thread(target=self._serve, name="vkviz-worker", daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return self._outstanding > 0

    def submit(
        self,
        title: str,
        work: Callable[[], Any],
        done: Callable[[Any], object] = lambda _: None,
        tag: str | None = None,
    ) -> None:
        """`done` gets the result on the main thread. A job replaces a waiting one with the same tag."""
        with self._changed:
            self._outstanding += 0 if tag in self._waiting else 1
            self._waiting[tag or object()] = _Job(title, work, done)
            self._changed.notify()

    def has(self, title: str) -> bool:
        """Whether such a job is running or waiting."""
        with self._changed:
            return title in (self._running, *(job.title for job in self._waiting.values()))

    def cancel(self, title: str = "") -> None:
        """The running job, if it has this title or none is given."""
        with self._changed:
            self.progress.is_cancelled |= title in ("", self._running)

    def deliver(self) -> None:
        while not self._finished.empty():
            self._outstanding -= 1
            self._finished.get()()

    def _serve(self) -> None:
        while True:
            self._finished.put(self._carry_out_next())

    def _carry_out_next(self) -> Callable[[], object]:
        """Returns what is left to do on the main thread."""
        with self._changed:
            self._running = ""
            self._changed.wait_for(lambda: self._waiting)
            job = self._waiting.pop(next(iter(self._waiting)))
            self._running, self.activity, self.progress = job.title, job.title, Progress()
        try:
            return partial(job.done, job.work())
        except Exception as error:  # it is shown, and the window lives on
            return partial(self.on_error, error)


class Computed[Result]:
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

        def attempt() -> Result | Exception | None:
            try:
                return work()
            except Exception as error:
                return error

        def keep(outcome: Result | Exception | None) -> None:
            if outcome is None:
                self._key = None if key is self._key else self._key  # ask again, in case the state comes back to it
                return
            self.result, self.refusal = (None, explained(outcome)) if isinstance(outcome, Exception) else (outcome, "")
            self._stale_since = math.inf if key is self._key else time.monotonic()
            if isinstance(outcome, Exception) and is_internal(outcome):
                self._worker.on_error(outcome)

        if key != self._key:
            self._key, self._stale_since = key, min(self._stale_since, time.monotonic())
            self._worker.submit(self._title, attempt, keep, f"derived {id(self)}")
        if time.monotonic() - self._stale_since > _SECONDS_STALE:
            self.result, self.refusal = None, f"{self._title}…"
        return self.result
