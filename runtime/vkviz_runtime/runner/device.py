"""Replay a Plan's trace, with what only a model has: inputs, state, work at load and steps on the host."""

from collections.abc import Iterable, Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from vkviz_runtime.errors import NodeError, TooWideError
from vkviz_runtime.gpu.connecting import SHADER_TIMEOUT, Vulkan
from vkviz_runtime.graph import Graph
from vkviz_runtime.names import source_of
from vkviz_runtime.ops.operator import widened
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.plan.planner import kept_state
from vkviz_runtime.plan.survey import RESULTS, Survey
from vkviz_runtime.runner.base import Runner
from vkviz_runtime.runner.host_steps import take_step
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.runner.state import DeviceState
from vkviz_runtime.tensor import Array, DType, Tensor
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.tensor.tensor import as_stored
from vkviz_runtime.trace.commands import Phase
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.executor import Completion
from vkviz_runtime.trace.replay import Replay
from vkviz_runtime.trace.trace import Resource, Trace, Upload


class DeviceRunner(Replay, Runner):
    kernels = Kernels.VKVIZ
    shows_texels = True

    def __init__(
        self, graph: Graph, device: str | int | None = None, *, isolated: bool = False, timeout: float = SHADER_TIMEOUT
    ) -> None:
        """With `isolated`, Vulkan runs in a child process. It always does once a node has a user's shader."""
        self._vulkan = Vulkan(device, isolated, _has_shaders(graph), timeout)
        Runner.__init__(self, graph)
        # A plan overwrites tensors only once they have used up the budget, which leaves none for checkpoints.
        Replay.__init__(self, Connection(self._vulkan.open), Trace({}, ()), memory_budget=0)
        self.replay = self
        self._state = DeviceState(self._connection)
        self._float64: dict[str, Array] = {}  # what host steps have made; like a resource, each keeps its last content
        self._surveys: WeakKeyDictionary[Plan, Survey] = WeakKeyDictionary()

    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        staged = {}
        for name, staging in plan.inputs.items():
            try:
                staged[staging.name] = as_stored(inputs[name], staging).reshape(-1)
            except TooWideError as error:
                raise _at_first_reader(error, plan, name) from None
        self._staged = staged
        has_run = self._position is not None and plan is not self.plan and _are_same(inputs, self.inputs)
        position = min(self.reached, plan.agrees_with(self.plan)) if has_run else 0
        self._position = position if position >= plan.start_of(Phase.COMPUTE) and position else None
        self.gpu_ms = {index: ms for index, ms in self.gpu_ms.items() if index < position} if self._position else {}
        self._is_loaded &= plan.trace is self.trace
        self.plan, self.inputs, self.trace, self._start = plan, inputs, plan.trace, plan.start_of(Phase.INPUT)

    def adopt(self, graph: Graph) -> None:
        old = self.graph.constants
        unchanged = {name for name, weight in graph.constants.items() if old.get(name) is weight}
        # Whatever was derived from a shader or an edit that is gone must be made again.
        staying = unchanged | {state.name for state in graph.states}
        self._connection.forget([name for name in self._connection.held if source_of(name) not in staying])
        is_replaced = unchanged != old.keys() & graph.constants.keys()
        self._is_loaded, self._position = False, None if is_replaced else self._position
        super().adopt(graph)
        if _has_shaders(graph) and not self._vulkan.guarded:
            self._surviving(lambda: self._state.copy_to_host(self._state.copies))
            self._vulkan = self._vulkan._replace(guarded=True)
            self._connection.open_executor = self._vulkan.open
            self._give_up_device()

    def advance_state(self) -> None:
        self._state.is_recall_due, self._position = self._state.is_committed, None

    def reset_state(self) -> None:
        self._connection.forget(name for state in self._states() for name in (state, kept_state(state)))
        self._state = DeviceState(self._connection)
        self._float64 = {name: array for name, array in self._float64.items() if name in self.graph.fixed_values}
        self._is_loaded, self._position = False, None

    def finish(self, *, commit: bool) -> dict[str, Array]:
        plan = self.plan

        def finish() -> dict[str, Array]:
            self._seek(plan.start_of(Phase.COMMIT))
            raw = self.executor.read({staging.name: Resource.holding(staging) for staging in plan.outputs.values()})
            if commit and self.graph.states:
                self._state.is_committed = False  # a call that fails here may have written some, and must not count
                self._run(plan.start_of(Phase.COMMIT), len(plan.dispatches))
                self._state.note_commit(self._states())
            return self._as_outputs({name: raw[each.name].reshape(each.shape) for name, each in plan.outputs.items()})

        return self._surviving(finish)

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        values, whole = self.trace.values, self.plan.kept_on_host
        arrays = super().read(
            [name for name in names if name in values and values[name].resource and name not in whole]
        )
        if from_host_steps := whole.intersection(names):
            ready = max((values[name].ready for name in from_host_steps if name in self.graph.producers), default=0)
            self._surviving(lambda: self._reach(ready, len(self.plan.dispatches)))
            arrays |= {
                name: np.array(widened(self._on_host(name), self.plan.inference.specs[name]))
                for name in from_host_steps
            }
        return {name: arrays[name] if name in arrays else self._unbound(name) for name in names}

    def health(self, position: int) -> dict[str, Health]:
        """Measured on the device, which sends back a few numbers for each tensor."""
        if self.plan not in self._surveys:
            self._surveys[self.plan], self._is_loaded = Survey(self.plan, self.graph), False
        survey = self._surveys[self.plan]

        def measure() -> dict[str, Health]:
            found: dict[str, Health] = {}
            for visit in survey.visits(position):
                self._reach(visit.position, visit.lasts)
                self.executor.run(visit.dispatches.start, visit.dispatches.stop)
                found |= survey.health(self.executor.read({RESULTS: survey.results})[RESULTS], visit.dispatches)
            return found

        found = self._surviving(measure)
        for name in survey.left_out:
            if self.plan.is_written(name, position):
                found[name] = survey.fixed.get(name) or Health.of(self.read([name])[name])
                if name in self.graph.fixed_values:
                    survey.fixed[name] = found[name]
        return found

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

    def _unbound(self, name: str) -> Array:
        """A tensor that no dispatch uses: it is empty, or the host knows it."""
        value = self.trace.values.get(name)
        if value is None:
            return np.array(self._on_host(name))
        if value.upload is None:
            return value.tensor.spec.zeros()
        # A view of a constant shows as its readers' own copies hold it.
        is_rounded = name in self.graph.producers and value.tensor.stored is DType.FLOAT16
        return np.array(as_stored(value.upload.read(), value.tensor) if is_rounded else value.upload.read())

    def _packed(self, upload: Upload) -> Array:
        name, copy = upload.tensor.name, self._state.copies.get(upload.tensor.name)
        try:
            return (upload if copy is None else upload._replace(read=copy.view)).packed()
        except TooWideError as error:
            raise _at_first_reader(error, self.plan, name) from None

    # What Replay leaves to a model

    def _load(self) -> bool:
        plan, connection = self.plan, self._connection
        if self._state.copies:  # what moves to another storage takes its content along
            staying = {each.tensor.name for each in self.trace.uploads if connection.holds(each)}
            self._state.copy_to_host(self._state.copies.keys() - staying)
        trace = self._surveys[plan].trace if plan in self._surveys else plan.after_load
        is_intact = connection.load(trace)
        connection.forget(plan.load_scratch | (connection.held.keys() & plan.computed))
        connection.upload(self.trace.uploads, self._packed)
        if not plan.load_results.items() <= connection.held.items():
            self._run_load_phase(plan.start_of(Phase.RECALL))
            connection.held.update(plan.load_results)
            if plan.load_scratch:
                connection.load(trace)
                self.executor.release(plan.load_scratch)
        return is_intact

    def _run_load_phase(self, stop: int) -> None:
        self._connection.forget(self.plan.load_results)
        if self.plan.load_scratch:
            self._connection.load(self.trace)
        self._run(0, stop)

    def _reach(self, earliest: int, latest: int) -> int:
        if latest >= self.plan.start_of(Phase.RECALL):
            return super()._reach(earliest, latest)
        self._prepare()
        self._is_loaded = False  # so the next use does the whole load phase again
        self._run_load_phase(earliest)
        return earliest

    def _begin(self) -> None:
        self.executor.write(self._staged)
        if self._state.is_recall_due:
            self._run(self.plan.start_of(Phase.RECALL), self.plan.start_of(Phase.INPUT))
            self._state.note_recall(self._states())

    def _host_turns(self, start: int, stop: int) -> Iterable[int]:
        return self.plan.host_steps_within(start, stop)

    def _submits(self, start: int, stop: int) -> Iterable[tuple[int, int]]:
        return self._cut(start, stop, self.trace.users_within(start, stop))

    def _submit(self, start: int, stop: int) -> Completion:
        if step := self.plan.host_steps.get(start):
            self._float64 |= take_step(step, self.plan, self.executor, self._on_host)
        # What a user's shader fails to write would show the right values of an earlier run. No node works in place.
        if (dispatch := self.plan.dispatches[start]).is_users:
            results = (each for each in dispatch.bindings if each.writes)
            self.executor.write({each.resource: _blank(self.trace.values[each.value].tensor) for each in results})
        outcome = super()._submit(start, stop)
        for resource, alarm in self.plan.alarms.items() if outcome.alarms else ():
            if resource in outcome.alarms:
                raise alarm.reason(outcome.alarms[resource]).at(alarm.node, alarm.op)
        return outcome

    def _can_start_afresh(self) -> bool:
        return not self._state.is_at_risk

    def _give_up_device(self) -> str:
        super()._give_up_device()
        if not self._state.is_at_risk:
            return ""
        self.reset_state()
        return "; the model's state is back to its initial value"


def _at_first_reader(error: TooWideError, plan: Plan, name: str) -> NodeError:
    """A number that the device cannot hold is reported at the first node that needs it."""
    reader = plan.first_reader(name)
    return error.at(reader.node, reader.op)


def _are_same(a: Mapping[str, Array], b: Mapping[str, Array]) -> bool:
    return a.keys() == b.keys() and all(a[name] is b[name] for name in a)


def _has_shaders(graph: Graph) -> bool:
    return any(node.shader for node in graph.nodes)


def _blank(tensor: Tensor) -> Array:
    """The raw content of a tensor that nothing has written."""
    return tensor.layout.pack(np.full(tensor.shape, np.nan if tensor.stored.is_float else 0, tensor.stored.numpy))
