"""Move through a Trace on an executor, both ways, and read any value as it was when written."""

import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

from vkviz_runtime.errors import CancelledError, DeviceLostError, DispatchLostError, HangError
from vkviz_runtime.names import Derived
from vkviz_runtime.tensor import Array, Tensor
from vkviz_runtime.trace.commands import Binding, Dispatch, HostWrite
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.executor import Completion, Executor
from vkviz_runtime.trace.trace import Resource, Trace, Value

_WORTH_A_CHECKPOINT = 8  # commands; fewer are quicker to run again

_Held = dict[str, list[Tensor]]  # by resource


class Variant(NamedTuple):
    """Dispatches to try beside a trace. They see its resources, and what they write there goes to private copies."""

    position: int  # how many of the trace's commands must have run
    dispatches: Sequence[Dispatch]
    resources: Mapping[str, Resource] = MappingProxyType({})  # further ones
    given: Mapping[str, Array] = MappingProxyType({})  # the raw content that those start with
    untimed: int = 0  # so many dispatches come first and only prepare


class _Checkpoint(NamedTuple):
    position: int
    contents: Mapping[str, Array]  # the host's copy of each resource that is written both before and after it
    nbytes: int


class Replay:
    """A position is a number of commands that have run. Reading moves the device, so the caller keeps the cursor."""

    def __init__(self, connection: Connection, trace: Trace, memory_budget: int | None = None) -> None:
        """`memory_budget` is the bytes for checkpoints; by default a quarter of the device's memory."""
        self.trace = trace
        self.device = connection.executor.device
        self.is_timing = False  # it puts a barrier after every command
        self.gpu_ms: dict[int, float] = {}  # for the commands that were timed
        self._connection = connection
        self._budget = self.device.limits.memory_budget(memory_budget)
        self._checkpoints: list[_Checkpoint] = []  # in order of position
        self._start = 0  # the position at which `_begin` leaves the device
        self._position: int | None = None  # None while the resources hold nothing to go on from
        self._is_loaded = False
        self._in_flight: int | None = None  # the first command of a submit
        self._one_at_a_time = False  # while looking for a command that crashes

    @property
    def executor(self) -> Executor:
        return self._connection.executor

    @property
    def isolated(self) -> bool:
        return self.executor.isolated

    @property
    def reached(self) -> int:
        return self._position or 0

    @property
    def is_in_users_shader(self) -> bool:
        running = self._in_flight
        return running is not None and bool(self.trace.users_within(running, running + 1))

    def seek(self, position: int) -> None:
        self._surviving(lambda: self._seek(position))

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        """Values as their tensors."""
        return self._gather(names, lambda held, offset: self.executor.read_tensors(held, offset))

    def read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        """The texels or buffer elements that these values use, as they lie on the device."""

        def read(held: _Held, offset: int) -> dict[str, Array]:
            raw = self.executor.read({name: Resource.holding(views[0]) for name, views in held.items()}, offset)
            return {each.name: raw[name] for name, views in held.items() for each in views}

        return self._gather(names, read)

    def read_allocation(self, name: str) -> Array:
        """As `read_raw`, with all of the resource from the value's start on."""
        value = self.trace.values[name]
        return self._read_range(value.resource, value.offset, None, value.ready, value.lasts)

    def read_before(self, index: int, binding: Binding) -> Array:
        """The raw content of a range just before a command runs, also if that works in place."""
        return self._read_range(binding.resource, binding.offset, binding.size, index, index)

    def try_out(
        self, variant: Variant, results: Mapping[str, Resource], runs: int = 0
    ) -> tuple[float, dict[str, Array]]:
        """The median milliseconds of so many runs, and what the first left at the start of these resources."""
        bindings = [binding for dispatch in variant.dispatches for binding in dispatch.accesses]
        used = {
            each.resource: self.trace.resources[each.resource]
            for each in bindings
            if each.resource not in variant.resources
        }
        written = {each.resource: used[each.resource] for each in bindings if each.writes and each.resource in used}
        private: dict[str, str] = {name: Derived(name, "private") for name in written}
        resources = {**used, **variant.resources, **{private[name]: each for name, each in written.items()}}
        dispatches = [each.with_resources(private) for each in variant.dispatches]

        def run() -> tuple[float, dict[str, Array]]:
            self._reach(variant.position, variant.position)
            executor, timed = self.executor, (variant.untimed, len(dispatches), runs > 0)
            copies = {private[name]: raw for name, raw in executor.read(written).items()}
            self._is_loaded = False
            self._connection.load(Trace({**self._connection.loaded.resources, **resources}, dispatches))
            executor.write({**copies, **variant.given})
            executor.run(0, variant.untimed)
            times = [sum(executor.run(*timed).gpu_ms)]
            raw = executor.read({private.get(name, name): region for name, region in results.items()})
            times += [sum(executor.run(*timed).gpu_ms) for _ in range(runs - 1)]
            return statistics.median(times), {name: raw[private.get(name, name)] for name in results}

        return self._surviving(run)

    def stop_shader(self) -> None:
        """For another thread: if a user's shader is running, its call ends with a CancelledError."""
        if self.is_in_users_shader:
            self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    # What a model adds to.

    def _load(self) -> bool:
        """Make the trace the executor's. Returns whether all that its resources held is still there."""
        return self._connection.load(self.trace)

    def _begin(self) -> None:
        """Make the resources what they are at the start."""
        self._checkpoints = []
        self._upload_again(self.trace.writers)

    def _submit(self, start: int, stop: int) -> Completion:
        command = self.trace.commands[start]
        if isinstance(command, HostWrite):
            self.executor.write({command.target: command.read()}, command.offset)
        self._in_flight = start
        outcome = self.executor.run(start, stop, self.is_timing)
        self._in_flight = None
        self.gpu_ms.update(enumerate(outcome.gpu_ms, start))
        return outcome

    def _host_turns(self, start: int, stop: int) -> Iterable[int]:
        """The commands of that range before which the host has work."""
        return self.trace.host_writes_within(start, stop)

    def _can_start_afresh(self) -> bool:
        """Whether the host has all that a new device would need."""
        return True

    def _give_up_device(self) -> str:
        """Returns a remark on what went with it, if anything did."""
        self._connection.drop()
        self._is_loaded, self._position, self._in_flight = False, None, None
        return ""

    # Moving

    def _prepare(self) -> int:
        position, self._position = self._position, None  # should it fail halfway
        if not self._is_loaded and not self._load():
            position = None
        self._is_loaded = True
        if position is None:
            self._begin()
        self._position = self._start if position is None else position
        return self._position

    def _reach(self, earliest: int, latest: int) -> int:
        """Move only if the device is not between these positions already."""
        if not earliest <= self._prepare() <= latest:
            self._seek(max(earliest, self._start))
        return self.reached

    def _seek(self, position: int) -> None:
        start, self._position = self._prepare(), None
        if position < start:  # unless something was overwritten, all that came before is still there
            start = self._rewind(start, position) if self.trace.overwrites_within(self._start, start) else position
        self._run(start, position)
        self._position = position

    def _rewind(self, reached: int, position: int) -> int:
        """Go back to `position` or before it, and return where to.

        Only going back takes checkpoints. Each halves the way that is left, so the next steps back find one near.
        """
        self._checkpoints = [each for each in self._checkpoints if each.position <= position]
        if self._checkpoints:
            start, saved = self._checkpoints[-1].position, self._checkpoints[-1].contents
            written = self.trace.written_within(start, reached)
            self.executor.write({name: raw for name, raw in saved.items() if name in written})
            self._upload_again(written - saved.keys())
        else:
            start = self._start
            self._begin()
        while self._budget and position - start >= _WORTH_A_CHECKPOINT:
            middle = (start + position) // 2
            changing = self.trace.written_around(middle)
            if (nbytes := sum(each.nbytes for each in changing.values())) > self._budget:
                break
            while nbytes + sum(each.nbytes for each in self._checkpoints) > self._budget:
                del self._checkpoints[0]
            self._run(start, middle)
            self._checkpoints.append(_Checkpoint(middle, self.executor.read(changing), nbytes))
            start = middle
        return start

    def _upload_again(self, resources: Collection[str]) -> None:
        self._connection.forget(resources)
        self._connection.upload(self.trace.uploads)

    def _run(self, start: int, stop: int) -> None:
        if start < stop:
            alone = range(start, stop) if self._one_at_a_time else self.trace.users_within(start, stop)
            cuts = {start, stop, *alone, *(index + 1 for index in alone), *self._host_turns(start, stop)}
            for bounds in pairwise(sorted(cuts)):
                self._submit(*bounds)

    # Reading

    def _gather(self, names: Sequence[str], read: Callable[[_Held, int], dict[str, Array]]) -> dict[str, Array]:
        """Move through the trace, and at each stop `read` the values that are there, an offset at a time."""

        def gather() -> dict[str, Array]:
            arrays: dict[str, Array] = {}
            waiting = sorted((self.trace.values[name] for name in names), key=lambda each: each.ready, reverse=True)
            while waiting:
                first = waiting.pop()
                position, held = self._reach(first.ready, first.lasts), {first.resource: [first.tensor]}
                while (
                    waiting and waiting[-1].ready <= position <= waiting[-1].lasts and _joins(waiting[-1], first, held)
                ):
                    value = waiting.pop()
                    held.setdefault(value.resource, []).append(value.tensor)
                arrays |= read(held, first.offset)
            return arrays

        return self._surviving(gather)

    def _read_range(self, resource: str, offset: int, size: int | None, earliest: int, latest: int) -> Array:
        def read() -> Array:
            self._reach(earliest, latest)
            return self.executor.read({resource: self.trace.resources[resource].part(offset, size)}, offset)[resource]

        return self._surviving(read)

    # Losing the device

    def _surviving[Result](self, action: Callable[[], Result]) -> Result:
        """After a crash, start afresh and go one command at a time: either that works, or it shows the culprit."""
        with self._connection.lock:
            self._connection.begin_use()
            self._in_flight = None
            try:
                return action()
            except DeviceLostError as error:
                if self._connection.was_interrupted:
                    raise CancelledError(str(self._after_loss(DeviceLostError("Cancelled"), is_located=True))) from None
                if isinstance(error, HangError) or not self._can_start_afresh():
                    raise self._after_loss(error, is_located=isinstance(error, HangError)) from error
                self._give_up_device()
            self._one_at_a_time = True
            try:
                return action()
            except DeviceLostError as error:
                raise self._after_loss(error, is_located=True) from error
            finally:
                self._one_at_a_time = False

    def _after_loss(self, error: DeviceLostError, is_located: bool) -> DeviceLostError:
        index, is_located = self._in_flight, is_located or self.is_in_users_shader
        remark = self._give_up_device()
        if index is None or not is_located:
            return DeviceLostError(f"{error}{remark}")
        culprit = self.trace.commands[index]
        place = f"command {index}: {culprit.node}"
        if isinstance(culprit, Dispatch):
            place = f"dispatch {index}: {culprit.node}, shader {culprit.shader.name}"
        return DispatchLostError(f"{error} in {place}{remark}", culprit.node, culprit.op, isinstance(error, HangError))


def _joins(value: Value, first: Value, held: _Held) -> bool:
    """One transfer brings values that start at one offset. Those of one resource must be views of each other."""
    views = held.get(value.resource)
    return value.offset == first.offset and (not views or Resource.holding(views[0]) == Resource.holding(value.tensor))
