"""Why a dispatch could not be interpreted to its end."""

from vkviz_runtime.errors import BeyondLimitError


class HaltError(BeyondLimitError):
    """Nothing after this point was run, so nothing can be said of it."""

    position: int | None = None  # of the instruction, among the module's


class LackingError(HaltError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the interpreter lacks {what}")


class StepLimitError(HaltError):
    """It may only be slow."""


class StalledError(HaltError):
    """Invocations wait for memory that only a group which is not running could change."""


class EndlessLoopError(HaltError):
    """A round of a loop has changed nothing, and nobody is left who could change anything."""
