"""The way to an executor, which is opened again after it is lost."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from vkviz_runtime.errors import InputError, SetupError
from vkviz_runtime.trace.executor import Executor

SHADER_TIMEOUT = 20.0  # seconds for one dispatch of a user's shader


@dataclass
class Connection:
    device: str | int | None
    isolated: bool  # Vulkan runs in a child process
    guarded: bool = False  # an access outside a resource is harmless
    timeout: float = SHADER_TIMEOUT
    _executor: Executor | None = None
    _is_closed: bool = False
    _lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def executor(self) -> Executor:
        if self._executor is None:
            self._check_open()
            self._executor = self._open()
            self._check_open()  # a `close` in the meantime found nothing to interrupt
        return self._executor

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps another thread's `close` from freeing the executor."""
        with self._lock:
            self._check_open()
            yield

    def drop(self) -> None:
        """The next use opens another, so a device that is still away then costs only that use."""
        lost, self._executor = self._executor, None
        if lost is not None:
            with suppress(SetupError):
                lost.close()

    def interrupt(self) -> None:
        if executor := self._executor:
            executor.interrupt()

    def close(self) -> None:
        self._is_closed = True
        if not self._lock.acquire(blocking=False):
            self.interrupt()
            self._lock.acquire()
        try:
            if self._executor is not None:
                self._executor.close()
        finally:
            self._lock.release()

    def _check_open(self) -> None:
        if self._is_closed:
            raise InputError("the session is closed")

    def _open(self) -> Executor:
        # Imported late, so that all else works on a machine without Vulkan.
        if self.isolated:
            from vkviz_runtime.gpu.child import ChildExecutor

            return ChildExecutor(self.device, self.guarded, self.timeout)
        from vkviz_runtime.gpu.local import LocalExecutor

        return LocalExecutor(self.device)
