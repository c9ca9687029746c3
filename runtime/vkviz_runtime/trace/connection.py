"""The way to an executor, which is opened again after it is lost, and what that executor has been given."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from vkviz_runtime.errors import InputError, SetupError
from vkviz_runtime.host import in_batches, in_threads
from vkviz_runtime.tensor import Array, Tensor
from vkviz_runtime.trace.commands import Shader
from vkviz_runtime.trace.compiler import compile_shaders
from vkviz_runtime.trace.executor import Executor
from vkviz_runtime.trace.trace import Trace, Upload

_UPLOAD_BATCH_BYTES = 32 * 2**20


class Connection:
    def __init__(self, open_executor: Callable[[], Executor]) -> None:
        self.open_executor = open_executor
        self.loaded = Trace({}, ())
        self.held: dict[str, tuple[Tensor, bytes | None]] = {}  # by resource: what stays there, and its version
        self.was_interrupted = False  # in the current use
        self._shaders: set[Shader] = set()
        self._executor: Executor | None = None
        self._is_closed = False
        self.lock = threading.RLock()  # keeps another thread's `close` from freeing an executor that is in use

    @property
    def executor(self) -> Executor:
        if self._executor is None:
            self._check_open()
            self._executor = self.open_executor()
            self._check_open()  # a `close` in the meantime found nothing to interrupt
        return self._executor

    def begin_use(self) -> None:
        """The caller holds the lock."""
        self._check_open()
        self.was_interrupted = False

    def load(self, trace: Trace) -> bool:
        """Compile what the executor lacks. Returns whether it could keep all its resources."""
        spirv = compile_shaders(trace.shaders - self._shaders)
        dropped = self.executor.load(trace, spirv)
        self._shaders.update(spirv)
        self.loaded = trace
        self.forget(dropped)
        return not dropped

    def holds(self, upload: Upload) -> bool:
        return self.held.get(upload.tensor.name) == (upload.tensor, upload.version)

    def forget(self, resources: Iterable[str]) -> None:
        for name in resources:
            self.held.pop(name, None)

    def upload(self, uploads: Iterable[Upload], packed: Callable[[Upload], Array] = Upload.packed) -> None:
        """Those that are not there yet."""
        missing = [each for each in uploads if not self.holds(each)]
        self.forget(each.tensor.name for each in missing)  # should only some of them arrive
        for batch in in_batches(missing, _nbytes, _UPLOAD_BATCH_BYTES):
            contents = zip(batch, in_threads(packed, batch, _nbytes), strict=True)
            if len(batch) > 1:
                self.executor.write({each.tensor.name: raw for each, raw in contents})
            else:
                self.write(batch[0].tensor.name, next(contents)[1])
        self.held.update((each.tensor.name, (each.tensor, each.version)) for each in missing)

    def upload_again(self, resources: Iterable[str], uploads: Iterable[Upload]) -> None:
        self.forget(resources)
        self.upload(uploads)

    def write(self, resource: str, raw: Array, offset: int = 0) -> None:
        """A large buffer goes in parts, as each is copied twice on its way."""
        step = _UPLOAD_BATCH_BYTES // raw.itemsize if raw.ndim == 1 else len(raw)
        for start in range(0, len(raw), step or 1):
            self.executor.write({resource: raw[start : start + step]}, offset + start * raw.itemsize)

    def drop(self) -> None:
        """The next use opens another, so a device that is still away then costs only that use."""
        lost, self._executor = self._executor, None
        self.held, self._shaders = {}, set()
        if lost is not None:
            with suppress(SetupError):
                lost.close()

    def interrupt(self) -> None:
        self.was_interrupted = True
        if executor := self._executor:
            executor.interrupt()

    def close(self) -> None:
        self._is_closed = True
        if not self.lock.acquire(blocking=False):
            if executor := self._executor:
                executor.interrupt()
            self.lock.acquire()
        try:
            if self._executor is not None:
                self._executor.close()
        finally:
            self.lock.release()

    def _check_open(self) -> None:
        if self._is_closed:
            raise InputError("the session is closed")


def _nbytes(upload: Upload) -> int:
    return upload.tensor.nbytes
