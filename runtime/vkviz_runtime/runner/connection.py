"""The way to an executor, which is opened again after it is lost."""

from contextlib import suppress
from dataclasses import dataclass

from vkviz_runtime.errors import SetupError
from vkviz_runtime.gpu.interface import Executor

SHADER_TIMEOUT = 20.0  # seconds for one dispatch of a user's shader


@dataclass
class Connection:
    device: str | int | None
    isolated: bool  # Vulkan runs in a child process
    guarded: bool = False  # an access outside a resource is harmless
    timeout: float = SHADER_TIMEOUT
    _executor: Executor | None = None

    @property
    def executor(self) -> Executor:
        if self._executor is None:
            self._executor = self._open()
        return self._executor

    def drop(self) -> None:
        """The next use opens another, so a device that is still away then costs only that use."""
        with suppress(SetupError):
            self.close()
        self._executor = None

    def close(self) -> None:
        if self._executor is not None:
            self._executor.close()

    def _open(self) -> Executor:
        # Imported late, so that all else works on a machine without Vulkan.
        if self.isolated:
            from vkviz_runtime.gpu.remote import RemoteExecutor

            return RemoteExecutor(self.device, self.guarded, self.timeout)
        from vkviz_runtime.gpu.local import LocalExecutor

        return LocalExecutor(self.device)
