"""The executor in a child process, so that a driver's crash costs only the child."""

import multiprocessing
import pickle
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from vkviz_runtime.errors import DeviceLostError, HangError
from vkviz_runtime.gpu.interface import Counts, DeviceInfo, Outcome
from vkviz_runtime.graph import Array
from vkviz_runtime.kernel.program import Program, Resource
from vkviz_runtime.kernel.tensor import Tensor

_WINDOW_BYTES = 8 * 2**20
_SMALL_ARRAY_BYTES = 2**15
_SECONDS_TO_CLOSE = 5


class _Channel:
    """Messages go through a pipe, and their large arrays through a window of shared memory."""

    def __init__(self, pipe: Connection, window: Any) -> None:
        self._pipe = pipe
        self._window = memoryview(window).cast("B")

    def send(self, message: Any) -> None:
        arrays: list[memoryview] = []

        def goes_in_pipe(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes > _SMALL_ARRAY_BYTES:
                arrays.append(buffer.raw())
                return False
            return True

        body = pickle.dumps(message, protocol=5, buffer_callback=goes_in_pipe)
        self._pipe.send((body, [array.nbytes for array in arrays]))
        for piece in (piece for array in arrays for piece in _pieces(array)):
            self._window[: len(piece)] = piece
            self._pipe.send(None)
            self._pipe.recv()

    def receive(self) -> Any:
        body, sizes = self._pipe.recv()
        arrays = [memoryview(bytearray(size)) for size in sizes]
        for piece in (piece for array in arrays for piece in _pieces(array)):
            self._pipe.recv()
            piece[:] = self._window[: len(piece)]
            self._pipe.send(None)
        return pickle.loads(body, buffers=arrays)


def _pieces(array: memoryview) -> list[memoryview]:
    return [array[start : start + _WINDOW_BYTES] for start in range(0, len(array), _WINDOW_BYTES)]


class RemoteExecutor:
    device: DeviceInfo
    devices: list[DeviceInfo]

    def __init__(self, device: str | int | None = None, guarded: bool = False, timeout: float | None = None) -> None:
        """`timeout` is the seconds that a user's shader may run."""
        self._timeout = timeout
        self._program = Program({}, ())
        context = multiprocessing.get_context("spawn")
        self._pipe, childs_pipe = context.Pipe()
        window = context.RawArray("B", _WINDOW_BYTES)
        self._channel = _Channel(self._pipe, window)
        self.process = context.Process(
            target=_serve, args=(childs_pipe, window, device, guarded), name="vkviz-gpu", daemon=True
        )
        _start(self.process)
        childs_pipe.close()
        try:
            self.device, self.devices = self._call(None)
        except BaseException:
            self.close()
            raise

    def load(self, program: Program) -> set[str]:
        self._program = program
        return set(self._call("load", program))

    def write(self, contents: Mapping[str, Array]) -> None:
        self._call("write", contents)

    def run(self, start: int, stop: int, timed: bool = False) -> Outcome:
        timeout = self._timeout if self._program.users_within(start, stop) else None
        return Outcome(*self._call("run", start, stop, timed, timeout=timeout))

    def read(self, regions: Mapping[str, Resource]) -> dict[str, Array]:
        return dict(self._call("read", regions))

    def read_tensors(self, held: Mapping[str, Sequence[Tensor]]) -> dict[str, Array]:
        return dict(self._call("read_tensors", held))

    def counts(self) -> Counts:
        return Counts(*self._call("counts"))

    def close(self) -> None:
        self._pipe.close()
        self.process.join(_SECONDS_TO_CLOSE)
        self.process.kill()
        self.process.join()

    def _call(self, method: str | None, *arguments: Any, timeout: float | None = None) -> Any:
        """None only listens, for the child's greeting."""
        try:
            if method is not None:
                self._channel.send((method, arguments))
            if not self._pipe.poll(timeout):
                self.process.kill()
                raise HangError(f"the shader had not finished after {timeout:g} s")
            answer = self._channel.receive()
        except (EOFError, OSError) as error:
            self.process.join(_SECONDS_TO_CLOSE)
            code = self.process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise DeviceLostError(f"the Vulkan driver crashed ({cause})") from error
        if isinstance(answer, Exception):
            raise answer
        return answer


def _start(process: BaseProcess) -> None:
    """The child must not import the user's script: unless that has a main guard, it would run all over again."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = script


def _serve(pipe: Connection, window: Any, device: str | int | None, guarded: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl+C means
    channel = _Channel(pipe, window)
    try:
        from vkviz_runtime.gpu.local import LocalExecutor

        executor = LocalExecutor(device, guarded)
    except Exception as error:
        channel.send(error)
        return
    with closing(executor), suppress(EOFError, ConnectionError):
        answer: Any = executor.device, executor.devices
        while True:
            channel.send(answer)
            method, arguments = channel.receive()
            try:
                answer = getattr(executor, method)(*arguments)
            except Exception as error:
                answer = error
