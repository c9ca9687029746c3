"""The executor in a child process, so that a driver's crash costs only the child."""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from vkviz_runtime.errors import DeviceLostError, HangError, SetupError
from vkviz_runtime.gpu.interface import Counts, DeviceInfo, Outcome
from vkviz_runtime.graph import Array
from vkviz_runtime.kernel.program import Program, Resource
from vkviz_runtime.kernel.tensor import Tensor

_SOCKET_BYTES = 2**20
_SECONDS_TO_CLOSE = 5
_OUT_OF_MEMORY = 12  # the child's exit status
_BROKEN_CHANNEL = (EOFError, OSError, pickle.UnpicklingError)


class _Channel:
    """Pickle streams a large array straight out of and into its own memory."""

    def __init__(self, end: socket.socket) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._socket, self._stream = end, end.makefile("rwb")

    def send(self, message: Any) -> None:
        pickle.dump(message, self._stream, protocol=5)
        self._stream.flush()

    def receive(self, timeout: float | None = None) -> Any:
        self._socket.settimeout(timeout)
        answer = pickle.load(self._stream)
        self._socket.settimeout(None)
        return answer

    def close(self) -> None:
        with self._socket, suppress(OSError):  # what is still unsent has no reader
            self._stream.close()


class RemoteExecutor:
    device: DeviceInfo
    devices: list[DeviceInfo]

    def __init__(self, device: str | int | None = None, guarded: bool = False, timeout: float | None = None) -> None:
        """`timeout` is the seconds that a user's shader may run."""
        self._timeout = timeout
        self._program = Program({}, ())
        try:
            own_end, childs_end = socket.socketpair()
            self._channel = _Channel(own_end)
            with childs_end:
                self.process = _started(childs_end, device, guarded)
        except OSError as error:
            raise SetupError(f"cannot start a process for Vulkan: {error.strerror}") from error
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
        self._channel.close()
        self.process.join(_SECONDS_TO_CLOSE)
        self._kill()

    def _call(self, method: str | None, *arguments: Any, timeout: float | None = None) -> Any:
        """None only listens, for the child's greeting."""
        try:
            if method is not None:
                self._channel.send((method, arguments))
            answer = self._channel.receive(timeout)
        except TimeoutError:
            self._kill()
            raise HangError(f"the shader had not finished after {timeout:g} s") from None
        except _BROKEN_CHANNEL as error:
            self.process.join(_SECONDS_TO_CLOSE)
            raise DeviceLostError(_cause_of_death(self.process.exitcode or 0)) from error
        except BaseException:  # such as Ctrl+C: the next call would be given this one's answer
            self._kill()
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _kill(self) -> None:
        self.process.kill()
        self.process.join()


def _cause_of_death(status: int) -> str:
    if status == _OUT_OF_MEMORY:
        return "the process that runs Vulkan ran out of memory"
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"the Vulkan driver crashed ({cause})"


def _started(*arguments: Any) -> BaseProcess:
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments, name="vkviz-gpu", daemon=True)
    # The child must not import the user's script: unless that has a main guard, it would run all over again.
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = script
    return process


def _serve(end: socket.socket, device: str | int | None, guarded: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl+C means
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        with closing(_Channel(end)) as channel, suppress(*_BROKEN_CHANNEL):
            _answer_calls(channel, device, guarded)
    except MemoryError:  # half of a message has crossed, so no other can
        sys.exit(_OUT_OF_MEMORY)


def _answer_calls(channel: _Channel, device: str | int | None, guarded: bool) -> None:
    try:
        from vkviz_runtime.gpu.local import LocalExecutor

        executor = LocalExecutor(device, guarded)
    except Exception as error:
        channel.send(error)
        return
    with closing(executor):
        channel.send((executor.device, executor.devices))
        while True:
            channel.send(_answer(executor, *channel.receive()))


def _answer(executor: object, method: str, arguments: Sequence[Any]) -> Any:
    try:
        return getattr(executor, method)(*arguments)
    except Exception as error:
        return error


def _end_with_parent() -> None:
    """Or a shader that never ends would outlive a parent that is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
