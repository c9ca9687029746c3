"""Run a Plan on an executor, and replay whatever is asked for, also after the device is lost."""

import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from vkviz_runtime.errors import CancelledError, DeviceLostError, DispatchLostError, HangError
from vkviz_runtime.graph import Graph
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.plan.survey import RESULTS, Survey
from vkviz_runtime.plan.trials import Trial
from vkviz_runtime.runner.base import Runner
from vkviz_runtime.runner.host_steps import take_step
from vkviz_runtime.runner.residents import Residents, blaming_reader, packed
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.tensor import Array, DType, Tensor
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.tensor.tensor import as_stored
from vkviz_runtime.trace.commands import Phase, Program, Resource
from vkviz_runtime.trace.connection import SHADER_TIMEOUT, Connection
from vkviz_runtime.trace.executor import Executor


class DeviceRunner(Runner):
    kernels = Kernels.VKVIZ
    shows_texels = True

    def __init__(
        self, graph: Graph, device: str | int | None = None, *, isolated: bool = False, timeout: float = SHADER_TIMEOUT
    ) -> None:
        """With `isolated`, Vulkan runs in a child process. It always does once a node has a user's shader."""
        super().__init__(graph)
        guarded = _has_shaders(graph)
        self._connection = Connection(device, isolated or guarded, guarded, timeout)
        self.device = self.executor.device
        self.replay = self
        self._residents = Residents()
        self._float64: dict[str, Array] = {}  # what host steps have made; like a resource, each keeps its last content
        self._surveys: WeakKeyDictionary[Plan, Survey] = WeakKeyDictionary()
        self._loaded: Plan | None = None
        self._position: int | None = None  # None until the inputs are on the device
        self._is_committed = self._recall_due = False
        self._suspect: int | None = None  # the dispatch in flight, while looking for one that crashes
        self._one_at_a_time = self._is_stopped = False

    @property
    def executor(self) -> Executor:
        return self._connection.executor

    @property
    def isolated(self) -> bool:
        return self._connection.isolated

    @property
    def is_in_users_shader(self) -> bool:
        plan, running = self._loaded, self._suspect
        return bool(plan and running is not None and plan.program.users_within(running, running + 1))

    @property
    def reached(self) -> int:
        return self._position or 0

    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        staged = {}
        for name, staging in plan.inputs.items():
            with blaming_reader(plan, name):
                staged[staging.name] = as_stored(inputs[name], staging).reshape(-1)
        self._staged = staged
        has_run = self._position is not None and plan is not self.plan and _are_same(inputs, self.inputs)
        position = min(self._position or 0, plan.agrees_with(self.plan)) if has_run else 0
        self._position = position if position >= plan.start_of(Phase.COMPUTE) and position else None
        self.gpu_ms = {index: ms for index, ms in self.gpu_ms.items() if index < position} if self._position else {}
        self.plan, self.inputs = plan, inputs

    def adopt(self, graph: Graph) -> None:
        old = self.graph.constants
        unchanged = {name for name, weight in graph.constants.items() if old.get(name) is weight}
        # Whatever was derived from a shader or an edit that is gone must be made again.
        self._residents.keep_only(unchanged | {state.name for state in graph.states})
        is_replaced = unchanged != old.keys() & graph.constants.keys()
        self._loaded, self._position = None, None if is_replaced else self._position
        super().adopt(graph)
        if _has_shaders(graph) and not self._connection.guarded:
            self._surviving(lambda: self._residents.copy_state(self.executor))
            self._connection.isolated = self._connection.guarded = True
            self._disconnect()

    def advance_state(self) -> None:
        self._recall_due, self._position = self._is_committed, None

    def seek(self, position: int) -> None:
        self._surviving(lambda: self._seek(position))

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        places, whole = self.plan.places, self.plan.kept_on_host
        bound = [name for name in names if name in places and places[name].resource and name not in whole]
        arrays = self._surviving(lambda: self._read(bound) | self._read_float64(whole.intersection(names)))
        return {name: arrays[name] if name in arrays else self._unbound(name) for name in names}

    def read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        """The texels or buffer elements that these tensors use, as they lie on the device."""
        return self._surviving(lambda: self._read_raw(names))

    def read_allocation(self, name: str) -> Array:
        """As `read_raw`, with the room beyond the tensor's current size."""
        resource = str(self.plan.places[name].resource)

        def read() -> Array:
            self._reach(self.plan.places[name].ready, self.plan.places[name].lasts)
            return self.executor.read({resource: self.plan.program.resources[resource]})[resource]

        return self._surviving(read)

    def health(self, position: int) -> dict[str, Health]:
        """Measured on the device, which sends back a few numbers for each tensor."""
        if self.plan not in self._surveys:
            self._surveys[self.plan], self._loaded = Survey(self.plan, self.graph), None
        survey = self._surveys[self.plan]

        def measure() -> dict[str, Health]:
            found: dict[str, Health] = {}
            for stage in survey.stages(position):
                self._reach(stage.position, stage.lasts)
                self.executor.run(stage.dispatches.start, stage.dispatches.stop)
                found |= survey.health(self.executor.read({RESULTS: survey.results})[RESULTS], stage.dispatches)
            return found

        found = self._surviving(measure)
        for name in survey.left_out:
            if self.plan.is_written(name, position):
                found[name] = survey.fixed.get(name) or Health.of(self.read([name])[name])
                if name in self.graph.fixed_values:
                    survey.fixed[name] = found[name]
        return found

    def try_out(self, trial: Trial, runs: int = 1) -> tuple[float, dict[str, Array]]:
        """The median milliseconds of a trial, and the tensors that it wrote. The plan's own stay as they are."""

        def run(executor: Executor) -> tuple[float, dict[str, Array]]:
            executor.write({name: packed(array, tensor) for name, (tensor, array) in trial.given.items()})
            executor.run(0, trial.untimed)
            times = [sum(executor.run(trial.untimed, len(trial.program.dispatches), True).gpu_ms) for _ in range(runs)]
            written = executor.read_tensors({name: [tensor] for name, tensor in trial.written.items()})
            return statistics.median(times), written

        return self.aside(trial.program, run, trial.position)

    def aside[Result](
        self, program: Program, work: Callable[[Executor], Result], position: int | None = None
    ) -> Result:
        """Lend the executor to another program, which must keep the plan's resources and write only its own."""

        def run() -> Result:
            if position is not None:
                self._seek(position)
            self._loaded = None
            self._residents.load(self.executor, program)
            return work(self.executor)

        return self._surviving(run)

    def finish(self, *, commit: bool) -> dict[str, Array]:
        return self._surviving(lambda: self._finish(commit))

    def reset_state(self) -> None:
        self._residents.reset_state(self._states())
        self._float64 = {name: array for name, array in self._float64.items() if name in self.graph.fixed_values}
        self._loaded = self._position = None
        self._is_committed = self._recall_due = False

    def stop_shader(self) -> None:
        """For another thread: if a user's shader is running, its call ends with a CancelledError."""
        if self.is_in_users_shader:
            self._is_stopped = True
            self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def _states(self) -> list[str]:
        return [each.name for each in self.graph.states]

    def _on_host(self, name: str) -> Array:
        if name not in self.plan.inference.specs:  # a state on its way to the next call
            return self._float64[name]
        if name in self.plan.kept_on_host and name in self.graph.producers:
            return self._float64[name] if self.plan.inference.specs[name].numel else super()._on_host(name)
        state = next((each for each in self.graph.states if each.name == name), None)
        if state:
            return self._float64[name] if name in self._float64 else state.initial.read()
        return super()._on_host(name)

    def _read_float64(self, names: Collection[str]) -> dict[str, Array]:
        if names:
            written = (self.plan.places[name].ready for name in names if name in self.graph.producers)
            self._reach(max(written, default=0), len(self.plan.dispatches))
        return {name: np.array(self._on_host(name), np.float64) for name in names}

    def _unbound(self, name: str) -> Array:
        """A tensor that no dispatch uses: it is empty, or the host knows it."""
        place = self.plan.places.get(name)
        if place is None:
            return np.array(self._on_host(name))
        if place.upload is None:
            return np.empty(*place.tensor.spec)
        # A view of a constant shows as its readers' own copies hold it.
        is_rounded = name in self.graph.producers and place.tensor.stored is DType.FLOAT16
        return np.array(as_stored(place.upload.read(), place.tensor) if is_rounded else place.upload.read())

    def _prepare(self) -> None:
        plan = self.plan
        if self._loaded is not plan:
            self._load()
        if self._position is None:
            self.executor.write(self._staged)
            if self._recall_due:
                self._run(plan.start_of(Phase.RECALL), plan.start_of(Phase.INPUT))
                self._residents.note_recall(self._states())
                self._recall_due = False
            self._position = plan.start_of(Phase.INPUT)

    def _load(self) -> None:
        plan, position = self.plan, self._position
        self._loaded = self._position = None  # should it fail halfway
        program = self._surveys[plan].program if plan in self._surveys else plan.program
        has_dropped = self._residents.provide(self.executor, plan, program)
        self._residents.derive(plan, lambda: self._run(0, plan.start_of(Phase.RECALL)))
        self._loaded, self._position = plan, None if has_dropped else position

    def _seek(self, position: int) -> None:
        self._prepare()
        assert self._position is not None
        start = self._position
        if position < start:  # unless memory is shared, all that came before is still there
            start = self.plan.start_of(Phase.INPUT) if self.plan.shares_memory else position
        self._position = None
        self._run(start, position)
        self._position = position

    def _run(self, start: int, stop: int) -> None:
        if start >= stop:
            return
        users = self.plan.program.users_within(start, stop)
        alone = range(start, stop) if self._one_at_a_time else users
        cuts = {start, stop, *alone, *(index + 1 for index in alone), *self.plan.host_steps_within(start, stop)}
        for bounds in pairwise(sorted(cuts)):
            self._submit(*bounds)

    def _submit(self, start: int, stop: int) -> None:
        if step := self.plan.host_steps.get(start):
            self._float64 |= take_step(step, self.plan, self.executor, self._on_host)
        if self.plan.dispatches[
            start
        ].is_users:  # or what a shader fails to write would show the right values of an earlier run
            results = (each for each in self.plan.dispatches[start].bindings if each.writes)
            self.executor.write({each.resource: _blank(self.plan.places[each.tensor].tensor) for each in results})
        self._suspect = start
        outcome = self.executor.run(start, stop, self.is_timing)
        self._suspect = None
        self.gpu_ms.update(enumerate(outcome.gpu_ms, start))
        for resource, alarm in self.plan.alarms.items() if outcome.alarms else ():
            if resource in outcome.alarms:
                raise alarm.reason(outcome.alarms[resource]).at(alarm.node, alarm.op)

    def _reach(self, earliest: int, latest: int) -> int:
        """Move only if the device is not between these positions already."""
        self._prepare()
        assert self._position is not None
        if not earliest <= self._position <= latest:
            self._seek(max(earliest, self.plan.start_of(Phase.INPUT)))
        return self._position

    def _holders(self, names: Sequence[str]) -> Iterator[dict[str, list[Tensor]]]:
        """Move through the plan, and at each stop give the tensors that are there, by resource."""
        waiting = sorted((self.plan.places[name] for name in names), key=lambda place: place.ready, reverse=True)
        while waiting:
            position = self._reach(waiting[-1].ready, waiting[-1].lasts)
            held: dict[str, list[Tensor]] = {}
            while waiting and waiting[-1].ready <= position <= waiting[-1].lasts:
                place = waiting.pop()
                held.setdefault(str(place.resource), []).append(place.tensor)
            yield held

    def _read(self, names: Sequence[str]) -> dict[str, Array]:
        return {
            name: array for held in self._holders(names) for name, array in self.executor.read_tensors(held).items()
        }

    def _read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        contents: dict[str, Array] = {}
        for held in self._holders(names):
            raw = self.executor.read({resource: Resource.holding(tensors[0]) for resource, tensors in held.items()})
            contents.update((each.name, raw[resource]) for resource, tensors in held.items() for each in tensors)
        return contents

    def _finish(self, commit: bool) -> dict[str, Array]:
        plan = self.plan
        self._seek(plan.start_of(Phase.COMMIT))
        raw = self.executor.read({staging.name: Resource.holding(staging) for staging in plan.outputs.values()})
        if commit and self.graph.states:
            self._is_committed = False  # a call that fails here may have written its state, and must not count
            self._run(plan.start_of(Phase.COMMIT), len(plan.dispatches))
            # A child process is there because it may die, and the state is to outlive it.
            self._residents.note_commit(self.executor, self._states(), with_copy=self.isolated)
            self._is_committed = True
        return self._as_outputs({name: raw[each.name].reshape(each.shape) for name, each in plan.outputs.items()})

    def _surviving[Result](self, action: Callable[[], Result]) -> Result:
        """After a crash, start afresh and go one dispatch at a time: either that works, or it shows the culprit."""
        with self._connection.in_use():
            self._suspect, self._is_stopped = None, False
            try:
                return action()
            except DeviceLostError as error:
                if self._is_stopped:
                    raise CancelledError(str(self._after_loss(DeviceLostError("Cancelled"), is_located=True))) from None
                if isinstance(error, HangError) or self._residents.has_state_at_risk:
                    raise self._after_loss(error, is_located=isinstance(error, HangError)) from error
                self._disconnect()
            self._one_at_a_time = True
            try:
                return action()
            except DeviceLostError as error:
                raise self._after_loss(error, is_located=True) from error
            finally:
                self._one_at_a_time = False

    def _after_loss(self, error: DeviceLostError, is_located: bool) -> DeviceLostError:
        suspect, state = self._suspect, ""
        if self._residents.has_state_at_risk:
            self.reset_state()
            state = "; the model's state is back to its initial value"
        self._disconnect()
        if suspect is None or not (is_located or self.plan.dispatches[suspect].is_users):
            return DeviceLostError(f"{error}{state}")
        culprit = self.plan.dispatches[suspect]
        message = f"{error} in dispatch {suspect}: {culprit.node}, shader {culprit.shader.name}{state}"
        return DispatchLostError(message, culprit.node, culprit.op, isinstance(error, HangError))

    def _disconnect(self) -> None:
        self._connection.drop()
        self._residents.keep_only(())
        self._loaded = self._position = self._suspect = None


def _are_same(a: Mapping[str, Array], b: Mapping[str, Array]) -> bool:
    return a.keys() == b.keys() and all(a[name] is b[name] for name in a)


def _has_shaders(graph: Graph) -> bool:
    return any(node.shader for node in graph.nodes)


def _blank(tensor: Tensor) -> Array:
    """The raw content of a tensor that nothing has written."""
    return tensor.layout.pack(np.full(tensor.shape, np.nan if tensor.stored.is_float else 0, tensor.stored))
