"""Open an executor on Vulkan, or on the interpreter."""

from typing import NamedTuple

from vkviz_runtime.gpu.child import ChildExecutor
from vkviz_runtime.trace.executor import INTERPRETER, Executor

SHADER_TIMEOUT = 20.0  # seconds for one dispatch of a user's shader


class Vulkan(NamedTuple):
    device: str | int | None = None
    isolated: bool = False  # it runs in a child process
    guarded: bool = False  # the same, and an access outside a resource is harmless: for shaders that are not vkviz's
    timeout: float = SHADER_TIMEOUT

    def open(self) -> Executor:
        if self.device == INTERPRETER:
            from vkviz_runtime.interpreter.executor import InterpreterExecutor  # late, as few runs need it

            return InterpreterExecutor(timeout=self.timeout)
        if self.isolated or self.guarded:
            return ChildExecutor(self.device, self.guarded, self.timeout)
        from vkviz_runtime.gpu.local import LocalExecutor  # late, so that all else works on a machine without Vulkan

        return LocalExecutor(self.device)
