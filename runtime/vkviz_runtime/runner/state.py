"""A model's state, which stays on the device from call to call, and the host's copies of it."""

from collections.abc import Iterable

from vkviz_runtime.plan.planner import kept_state
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.connection import Connection


class DeviceState:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # What calls have changed, each with the host's copy of it, or None if only the device has it.
        self.copies: dict[str, Array | None] = {}
        self.is_committed = False  # a whole call has left a new state
        self.is_recall_due = False  # and the next has begun, but not yet taken it over

    @property
    def is_at_risk(self) -> bool:
        return any(copy is None for copy in self.copies.values())

    def note_recall(self, states: Iterable[str]) -> None:
        self.copies.update((name, self.copies[kept_state(name)]) for name in states)
        self.is_recall_due = False

    def note_commit(self, states: Iterable[str]) -> None:
        kept = list(map(kept_state, states))
        # A child process is there because it may die, and the state is to outlive it.
        self.copies.update(self._read(kept) if self._connection.executor.isolated else dict.fromkeys(kept))
        self.is_committed = True

    def copy_to_host(self, names: Iterable[str]) -> None:
        """So that they can be uploaded to another storage or executor."""
        if only_there := [name for name in names if self.copies[name] is None]:
            self.copies.update(self._read(only_there))

    def _read(self, names: Iterable[str]) -> dict[str, Array]:
        return self._connection.executor.read_tensors({name: [self._connection.held[name][0]] for name in names})
