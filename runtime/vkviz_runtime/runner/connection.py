"""The way to an executor, which is opened again after it is lost."""

from contextlib import suppress
from dataclasses import dataclass

from vkviz_runtime.errors import InputError, SetupError
from vkviz_runtime.gpu.interface import Executor

SHADER_TIMEOUT = 20.0  # seconds for one dispatch of a user's shader


@dataclass
class Connection:
    device: str | int | None
    isolated: bool  # Vulkan runs in a child process
    guarded: bool = False  # an access outside a resource is harmless
    timeout: float = SHADER_TIMEOUT
    _executor: Executor | None = None
    _is_closed: bool = False

    @property
    def executor(self) -> Executor:
        if self._executor is None:
            self._executor = self._open()
        return self._executor

    def drop(self) -> None:
        """The next use opens another, so a device that is still away then costs only that use."""
        lost, self._executor = self._executor, None
        if lost is not None:
            with suppress(SetupError):
                lost.close()

    def close(self) -> None:
        self._is_closed = True
        if self._executor is not None:
            self._executor.close()

    def _open(self) -> Executor:
        if self._is_closed:  # while another thread was using it
            raise InputError("the session is closed")
        # Imported late, so that all else works on a machine without Vulkan.
        if self.isolated:
            from vkviz_runtime.gpu.remote import RemoteExecutor

            return RemoteExecutor(self.device, self.guarded, self.timeout)
        from vkviz_runtime.gpu.local import LocalExecutor

        return LocalExecutor(self.device)
