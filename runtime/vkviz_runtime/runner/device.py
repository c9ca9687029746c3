"""Run a Plan on an executor: upload what is missing, and replay whatever is asked for."""

import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from vkviz_runtime.errors import DeviceLostError, DispatchLostError, HangError, NodeError, SetupError
from vkviz_runtime.gpu.interface import Executor
from vkviz_runtime.graph import Array, DType, Graph
from vkviz_runtime.graph.health import LARGEST_HALF, Health
from vkviz_runtime.graph.types import convert
from vkviz_runtime.host import in_batches, in_threads
from vkviz_runtime.kernel.program import Phase, Program, Resource
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.lowering import OFFENDER
from vkviz_runtime.plan.plan import Plan, Upload
from vkviz_runtime.plan.planner import kept_state
from vkviz_runtime.plan.survey import RESULTS, Survey
from vkviz_runtime.plan.trials import Trial
from vkviz_runtime.runner.base import Runner

SHADER_TIMEOUT = 20.0  # seconds for one dispatch of a user's shader
_UPLOAD_BATCH_BYTES = 32 * 2**20

Result = TypeVar("Result")


class DeviceRunner(Runner):
    def __init__(
        self, graph: Graph, device: str | int | None = None, *, isolated: bool = False, timeout: float = SHADER_TIMEOUT
    ) -> None:
        """With `isolated`, Vulkan runs in a child process. It always does once a node has a user's shader."""
        super().__init__(graph)
        self._is_guarded = _has_shaders(graph)
        self._wanted_device, self.isolated, self._timeout = device, isolated or self._is_guarded, timeout
        self._suspect: int | None = None  # the dispatch in flight, while looking for one that crashes
        self._one_at_a_time = False
        self._surveys: WeakKeyDictionary[Plan, Survey] = WeakKeyDictionary()
        self._carried: dict[str, Array] = {}  # state on its way to another executor
        self._connect()

    def _connect(self) -> None:
        self.executor = open_executor(self._wanted_device, self.isolated, self._is_guarded, self._timeout)
        self.device = self.executor.device
        self._loaded: Plan | None = None
        self._resident: dict[str, tuple[Tensor, bytes | None]] = {}  # uploads, and results of the load phase
        self._position: int | None = None  # None until the inputs are on the device
        self._recall_due = False
        self._has_state = False

    @property
    def reached(self) -> int:
        return self._position or 0

    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        self._staged = {
            staging.name: convert(inputs[name], staging.stored, name).reshape(-1)
            for name, staging in plan.inputs.items()
        }
        has_run = self._position is not None and plan is not self.plan and _are_same(inputs, self.inputs)
        position = min(self._position or 0, plan.agrees_with(self.plan)) if has_run else 0
        self._position = position if position >= plan.start_of(Phase.COMPUTE) and position else None
        self.gpu_ms = {index: ms for index, ms in self.gpu_ms.items() if index < position} if self._position else {}
        self.plan, self.inputs = plan, inputs

    def adopt(self, graph: Graph) -> None:
        old = self.graph.constants
        unchanged = {name for name, weight in graph.constants.items() if old.get(name) is weight}
        kept = unchanged | {state.name for state in graph.states}
        # Whatever was derived from a shader or an edit that is gone must be made again.
        self._resident = {name: held for name, held in self._resident.items() if name.partition("#")[0] in kept}
        is_replaced = unchanged != old.keys() & graph.constants.keys()
        self._loaded, self._position = None, None if is_replaced else self._position
        super().adopt(graph)
        if _has_shaders(graph) and not self._is_guarded:
            self._move_to_guarded_executor()

    def _move_to_guarded_executor(self) -> None:
        self._carried = {name: self._held(name) for name in self._state_tensors()}
        progress = self._has_state, self._recall_due
        self.isolated = self._is_guarded = True
        self._restart()
        self._has_state, self._recall_due = progress

    def advance_state(self) -> None:
        self._recall_due, self._position = self._has_state, None

    def seek(self, position: int) -> None:
        self._surviving(lambda: self._seek(position))

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        places = self.plan.places
        bound = [name for name in names if name in places and places[name].resource]
        arrays = self._surviving(lambda: self._read(bound))
        return {name: arrays[name] if name in arrays else self._unbound(name) for name in names}

    def read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        """The texels or buffer elements that these tensors use, as they lie on the device."""
        return self._surviving(lambda: self._read_raw(names))

    def read_allocation(self, name: str) -> Array:
        """As `read_raw`, with the room beyond the tensor's current size."""
        self.read_raw([name])
        resource = str(self.plan.places[name].resource)
        return self.executor.read({resource: self.plan.program.resources[resource]})[resource]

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
            executor.write({name: _raw(array, tensor) for name, (tensor, array) in trial.given.items()})
            executor.run(0, trial.untimed)
            times = [sum(executor.run(trial.untimed, len(trial.program.dispatches), True).gpu_ms) for _ in range(runs)]
            written = executor.read_tensors({name: [tensor] for name, tensor in trial.written.items()})
            return statistics.median(times), written

        return self.aside(trial.program, run, trial.position)

    def aside(self, program: Program, work: Callable[[Executor], Result], position: int | None = None) -> Result:
        """Lend the executor to another program, which must keep the plan's resources and write only its own."""

        def run() -> Result:
            if position is not None:
                self._seek(position)
            self._loaded = None
            for name in self.executor.load(program):
                self._resident.pop(name, None)
            return work(self.executor)

        return self._surviving(run)

    def finish(self, *, commit: bool) -> dict[str, Array]:
        return self._surviving(lambda: self._finish(commit))

    def reset_state(self) -> None:
        for state in self.graph.states:
            self._resident.pop(state.name, None)
            self._resident.pop(kept_state(state.name), None)
        self._loaded = self._position = None
        self._has_state = self._recall_due = False
        self._carried = {}

    def close(self) -> None:
        self.executor.close()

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
                self._recall_due = False
            self._position = plan.start_of(Phase.INPUT)

    def _load(self) -> None:
        plan, resident = self.plan, self._resident
        self._loaded = None
        states = self._state_tensors()
        uploads = [self._with_state_carried(upload, states) for upload in plan.uploads] if states else plan.uploads
        program = self._surveys[plan].program if plan in self._surveys else plan.program
        if dropped := self.executor.load(program):
            self._position = None
        for name in dropped | (resident.keys() & plan.written_in(Phase.COMPUTE)):
            resident.pop(name, None)
        self._upload([each for each in uploads if resident.get(each.tensor.name) != (each.tensor, each.version)])
        results = {name: (plan.places[name].tensor, None) for name in plan.written_in(Phase.LOAD)}
        if not results.items() <= resident.items():
            self._run(0, plan.start_of(Phase.RECALL))
            resident.update(results)
        self._loaded = plan

    def _state_tensors(self) -> set[str]:
        """None until a call has changed them."""
        return {name for each in self.graph.states if self._has_state for name in (each.name, kept_state(each.name))}

    def _with_state_carried(self, upload: Upload, states: Collection[str]) -> Upload:
        """A state that moves to another storage takes its content along."""
        name = upload.tensor.name
        if name in states and self._resident.get(name, (upload.tensor,))[0] != upload.tensor:
            self._carried[name] = self._held(name)
        return upload._replace(read=partial(self._carried.pop, name)) if name in self._carried else upload

    def _held(self, name: str) -> Array:
        tensor, _ = self._resident[name]
        return self.executor.read_tensors({name: [tensor]})[name]

    def _upload(self, uploads: list[Upload]) -> None:
        def nbytes(upload: Upload) -> int:
            return upload.tensor.nbytes

        def packed(upload: Upload) -> tuple[str, Array]:
            return upload.tensor.name, _raw(upload.read(), upload.tensor)

        for batch in in_batches(uploads, nbytes, _UPLOAD_BATCH_BYTES):
            self.executor.write(dict(in_threads(packed, batch, nbytes)))
        self._resident.update((each.tensor.name, (each.tensor, each.version)) for each in uploads)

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
        if (users or self._one_at_a_time) and stop - start > 1:
            cuts = (
                range(start, stop + 1)
                if self._one_at_a_time
                else sorted({start, stop, *users, *(at + 1 for at in users)})
            )
            for bounds in pairwise(cuts):
                self._run(*bounds)
            return
        if users:  # or what a shader fails to write would show the right values of an earlier run
            results = (each for each in self.plan.dispatches[start].bindings if each.writes)
            self.executor.write({each.resource: blank(self.plan.places[each.tensor].tensor) for each in results})
        self._suspect = start
        outcome = self.executor.run(start, stop, self.is_timing)
        self._suspect = None
        self.gpu_ms.update(enumerate(outcome.gpu_ms, start))
        for resource, alarm in self.plan.alarms.items() if outcome.alarms else ():
            if resource in outcome.alarms:
                raise NodeError(alarm.node, alarm.op, alarm.message.replace(OFFENDER, str(outcome.alarms[resource])))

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
            self._run(plan.start_of(Phase.COMMIT), len(plan.dispatches))
            self._has_state = True
        return self._as_outputs({name: raw[each.name].reshape(each.shape) for name, each in plan.outputs.items()})

    def _surviving(self, action: Callable[[], Result]) -> Result:
        """After a crash, start afresh and go one dispatch at a time: either that works, or it shows the culprit."""
        try:
            return action()
        except DeviceLostError as error:
            if isinstance(error, HangError) or self._has_state:
                raise self._after_loss(error, is_located=isinstance(error, HangError)) from error
            self._restart()
        self._one_at_a_time = True
        try:
            return action()
        except DeviceLostError as error:
            raise self._after_loss(error, is_located=True) from error
        finally:
            self._one_at_a_time = False

    def _after_loss(self, error: DeviceLostError, is_located: bool) -> DeviceLostError:
        suspect = self._suspect
        state = "; the model's state is back to its initial value" if self._restart() else ""
        if suspect is None or not (is_located or self.plan.dispatches[suspect].is_users):
            return DeviceLostError(f"{error}{state}")
        culprit = self.plan.dispatches[suspect]
        message = f"{error} in dispatch {suspect}: {culprit.node}, shader {culprit.shader.name}{state}"
        return DispatchLostError(message, culprit.node, culprit.op, isinstance(error, HangError))

    def _restart(self) -> bool:
        """Returns whether state from earlier calls was lost."""
        had_state, self._suspect = self._has_state, None
        with suppress(SetupError):
            self.executor.close()
        self._connect()
        return had_state


def open_executor(
    device: str | int | None, isolated: bool, guarded: bool = False, timeout: float = SHADER_TIMEOUT
) -> Executor:
    # Imported late, so that all else works on a machine without Vulkan.
    if isolated:
        from vkviz_runtime.gpu.remote import RemoteExecutor

        return RemoteExecutor(device, guarded, timeout)
    from vkviz_runtime.gpu.local import LocalExecutor

    return LocalExecutor(device)


def _are_same(a: Mapping[str, Array], b: Mapping[str, Array]) -> bool:
    return a.keys() == b.keys() and all(a[name] is b[name] for name in a)


def _has_shaders(graph: Graph) -> bool:
    return any(node.shader for node in graph.nodes)


def blank(tensor: Tensor) -> Array:
    """The raw content of a tensor that nothing has written."""
    return tensor.layout.pack(np.full(tensor.shape, np.nan if tensor.stored.is_float else 0, tensor.stored))


def as_stored(array: Array, tensor: Tensor) -> Array:
    if tensor.stored is DType.FLOAT16 and array.dtype != tensor.stored:
        # As ExecuTorch's exporter does, so that a mask of -3.4e38 stays a number.
        array = np.where(np.isfinite(array), array.clip(-LARGEST_HALF, LARGEST_HALF), array)
    return convert(np.asarray(array), tensor.stored, tensor.name.partition("#")[0])


def _raw(array: Array, tensor: Tensor) -> Array:
    return tensor.layout.pack(as_stored(array, tensor))
