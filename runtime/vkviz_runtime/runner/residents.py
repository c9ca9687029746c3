"""The tensors that stay on a device from run to run: uploads, results of the load phase, and state."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from vkviz_runtime.errors import TooWideError
from vkviz_runtime.host import in_batches, in_threads
from vkviz_runtime.plan.plan import Plan, Upload
from vkviz_runtime.plan.planner import kept_state
from vkviz_runtime.tensor import Array, Tensor
from vkviz_runtime.tensor.tensor import as_stored
from vkviz_runtime.trace.commands import Phase, Program
from vkviz_runtime.trace.executor import Executor

_UPLOAD_BATCH_BYTES = 32 * 2**20


class Residents:
    def __init__(self) -> None:
        self._held: dict[str, tuple[Tensor, bytes | None]] = {}  # each with its version
        # The state that calls have changed, each with the host's copy of it, or None if only the device has it.
        self._state: dict[str, Array | None] = {}

    @property
    def has_state_at_risk(self) -> bool:
        return any(copy is None for copy in self._state.values())

    def load(self, executor: Executor, program: Program) -> bool:
        """Returns whether the executor dropped any resource for it."""
        dropped = executor.load(program)
        self._forget(dropped)
        return bool(dropped)

    def provide(self, executor: Executor, plan: Plan, program: Program) -> bool:
        """`load` a program that begins with the plan's, and upload what the device lacks."""
        if self._state:  # what moves to another storage takes its content along
            staying = {each.tensor.name for each in plan.uploads if self._has(each)}
            self.copy_state(executor, self._state.keys() - staying)
        has_dropped = self.load(executor, program)
        self._forget(self._held.keys() & plan.written_in(Phase.COMPUTE))
        missing = [each for each in plan.uploads if not self._has(each)]
        self._forget(each.tensor.name for each in missing)  # should only some of them arrive
        for batch in in_batches(missing, _nbytes, _UPLOAD_BATCH_BYTES):
            executor.write(dict(in_threads(partial(self._packed, plan), batch, _nbytes)))
        self._held.update((each.tensor.name, (each.tensor, each.version)) for each in missing)
        return has_dropped

    def derive(self, plan: Plan, run_load_phase: Callable[[], None]) -> None:
        """Compute what depends on constants alone, unless it is there."""
        version = b"with host steps" if plan.host_steps_within(0, plan.start_of(Phase.RECALL)) else None
        results = {name: (plan.places[name].tensor, version) for name in plan.written_in(Phase.LOAD)}
        if not results.items() <= self._held.items():
            self._forget(results)
            run_load_phase()
            self._held.update(results)

    def keep_only(self, values: Collection[str]) -> None:
        """And whatever was derived from them alone."""
        self._held = {name: held for name, held in self._held.items() if name.partition("#")[0] in values}

    def note_recall(self, states: Iterable[str]) -> None:
        self._state.update((name, self._state[kept_state(name)]) for name in states)

    def note_commit(self, executor: Executor, states: Iterable[str], *, with_copy: bool) -> None:
        kept = list(map(kept_state, states))
        self._state.update(self._read(executor, kept) if with_copy else dict.fromkeys(kept))

    def copy_state(self, executor: Executor, names: Iterable[str] | None = None) -> None:
        """To the host, so that it can be uploaded to another storage or executor. By default all of it."""
        only_there = [name for name in (self._state if names is None else names) if self._state[name] is None]
        self._state.update(self._read(executor, only_there) if only_there else {})

    def reset_state(self, states: Iterable[str]) -> None:
        self._forget(name for state in states for name in (state, kept_state(state)))
        self._state = {}

    def _has(self, upload: Upload) -> bool:
        return self._held.get(upload.tensor.name) == (upload.tensor, upload.version)

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._held.pop(name, None)

    def _read(self, executor: Executor, names: Iterable[str]) -> dict[str, Array]:
        return executor.read_tensors({name: [self._held[name][0]] for name in names})

    def _packed(self, plan: Plan, upload: Upload) -> tuple[str, Array]:
        name, copy = upload.tensor.name, self._state.get(upload.tensor.name)
        with blaming_reader(plan, name):
            return name, packed(upload.read() if copy is None else copy, upload.tensor)


@contextmanager
def blaming_reader(plan: Plan, name: str) -> Iterator[None]:
    """A number that the device cannot hold is reported at the first node that needs it."""
    try:
        yield
    except TooWideError as error:
        reader = plan.first_reader(name)
        raise error.at(reader.node, reader.op) from None


def _nbytes(upload: Upload) -> int:
    return upload.tensor.nbytes


def packed(array: Array, tensor: Tensor) -> Array:
    return tensor.layout.pack(as_stored(array, tensor))
