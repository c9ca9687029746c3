"""Run a Plan on an executor: upload what is missing, and replay whatever is asked for."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from vkviz_runtime.errors import DeviceLostError, NodeError, SetupError
from vkviz_runtime.gpu.interface import Executor
from vkviz_runtime.graph import Array, DType, Graph
from vkviz_runtime.graph.types import convert
from vkviz_runtime.kernel.program import Phase, Resource
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.lowering import OFFENDER
from vkviz_runtime.plan.plan import Plan, Upload
from vkviz_runtime.plan.planner import kept_state
from vkviz_runtime.plan.trials import Trial
from vkviz_runtime.runner.base import Runner

_UPLOAD_BATCH_BYTES = 16 * 2**20
_LARGEST_HALF = float(np.finfo(np.float16).max)

Result = TypeVar("Result")


class DeviceRunner(Runner):
    def __init__(self, graph: Graph, device: str | int | None = None, *, isolated: bool = False) -> None:
        """With `isolated`, Vulkan runs in a child process."""
        super().__init__(graph)
        self._wanted_device, self.isolated = device, isolated
        self._suspect: int | None = None  # the dispatch in flight, while looking for one that crashes
        self._one_at_a_time = False
        self._connect()

    def _connect(self) -> None:
        self.executor = _open_executor(self._wanted_device, self.isolated)
        self.device = self.executor.device
        self._loaded: Plan | None = None
        self._resident: dict[str, tuple[Tensor, bytes | None]] = {}  # uploads, and results of the load phase
        self._position: int | None = None  # None until the inputs are on the device
        self._recall_due = False
        self._has_state = False

    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        self._staged = {
            staging.name: convert(inputs[name], staging.stored, name).reshape(-1)
            for name, staging in plan.inputs.items()
        }
        self.plan, self.inputs, self._position, self.gpu_ms = plan, inputs, None, {}

    def advance_state(self) -> None:
        self._recall_due, self._position = self._has_state, None

    def seek(self, position: int) -> None:
        self._surviving(lambda: self._seek(position))

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        places = self.plan.places
        raw = self.read_raw([name for name in names if name in places and places[name].resource])
        return {
            name: _logical(places[name].tensor, raw[name]) if name in raw else self._unbound(name) for name in names
        }

    def read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        """The texels or buffer elements that these tensors use, as they lie on the device."""
        return self._surviving(lambda: self._read_raw(names))

    def read_allocation(self, name: str) -> Array:
        """As `read_raw`, with the room beyond the tensor's current size."""
        self.read_raw([name])
        resource = str(self.plan.places[name].resource)
        return self.executor.read({resource: self.plan.program.resources[resource]})[resource]

    def try_out(self, trial: Trial, runs: int = 1) -> tuple[float, dict[str, Array]]:
        """The median milliseconds of a trial, and the tensors that it wrote. The plan's own stay as they are."""

        def run() -> tuple[float, dict[str, Array]]:
            self._seek(trial.position)
            self._loaded = None
            for name in self.executor.load(trial.program):
                self._resident.pop(name, None)
            self.executor.write({name: tensor.layout.pack(array) for name, (tensor, array) in trial.given.items()})
            times = [sum(self.executor.run(0, len(trial.program.dispatches), True).gpu_ms) for _ in range(runs)]
            raw = self.executor.read({name: Resource.holding(tensor) for name, tensor in trial.written.items()})
            return statistics.median(times), {
                each.name: _logical(each, raw[name]) for name, each in trial.written.items()
            }

        return self._surviving(run)

    def finish(self, *, commit: bool) -> dict[str, Array]:
        return self._surviving(lambda: self._finish(commit))

    def reset_state(self) -> None:
        for state in self.graph.states:
            self._resident.pop(state.name, None)
            self._resident.pop(kept_state(state.name), None)
        self._loaded = self._position = None
        self._has_state = self._recall_due = False

    def close(self) -> None:
        self.executor.close()

    def _unbound(self, name: str) -> Array:
        """A tensor that no dispatch uses: it is empty, or the host knows it."""
        place = self.plan.places.get(name)
        if place is None:
            return np.array(self._on_host(name))
        return np.array(place.upload.read()) if place.upload else np.empty(*place.tensor.spec)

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
        uploads = [self._with_state_carried(upload) for upload in plan.uploads] if self._has_state else plan.uploads
        for name in self.executor.load(plan.program) | (resident.keys() & plan.written_in(Phase.COMPUTE)):
            resident.pop(name, None)
        self._upload([each for each in uploads if resident.get(each.tensor.name) != (each.tensor, each.version)])
        results = {name: (plan.places[name].tensor, None) for name in plan.written_in(Phase.LOAD)}
        if not results.items() <= resident.items():
            self._run(0, plan.start_of(Phase.RECALL))
            resident.update(results)
        self._loaded = plan

    def _with_state_carried(self, upload: Upload) -> Upload:
        """A state that moves to another storage takes its content along."""
        old, _ = self._resident.get(upload.tensor.name, (upload.tensor, None))
        if old == upload.tensor or all(
            old.name not in (each.name, kept_state(each.name)) for each in self.graph.states
        ):
            return upload
        content = _logical(old, self.executor.read({old.name: Resource.holding(old)})[old.name])
        return upload._replace(read=lambda: content)

    def _upload(self, uploads: list[Upload]) -> None:
        batch: dict[str, Array] = {}
        size = 0
        for count, upload in enumerate(uploads, start=1):
            tensor = upload.tensor
            raw = batch[tensor.name] = tensor.layout.pack(_as_stored(upload.read(), tensor))
            size += raw.nbytes
            if size >= _UPLOAD_BATCH_BYTES or count == len(uploads):
                self.executor.write(batch)
                batch, size = {}, 0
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
        if self._one_at_a_time and stop - start > 1:
            for index in range(start, stop):
                self._run(index, index + 1)
            return
        self._suspect = start
        outcome = self.executor.run(start, stop, self.is_timing)
        self._suspect = None
        self.gpu_ms.update(enumerate(outcome.gpu_ms, start))
        for resource, alarm in self.plan.alarms.items():
            if resource in outcome.alarms:
                raise NodeError(alarm.node, alarm.op, alarm.message.replace(OFFENDER, str(outcome.alarms[resource])))

    def _read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        first = self.plan.start_of(Phase.INPUT)
        waiting = sorted((self.plan.places[name] for name in names), key=lambda place: place.ready)
        contents: dict[str, Array] = {}
        while waiting:
            self._prepare()
            assert self._position is not None
            if not waiting[0].ready <= self._position <= waiting[0].lasts:
                self._seek(max(waiting[0].ready, first))
            position = self._position
            now = [place for place in waiting if place.ready <= position <= place.lasts]
            waiting = [place for place in waiting if not place.ready <= position <= place.lasts]
            raw = self.executor.read({str(place.resource): Resource.holding(place.tensor) for place in now})
            contents.update((place.tensor.name, raw[str(place.resource)]) for place in now)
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
            if self._restart():
                raise DeviceLostError(f"{error}; the model's state is back to its initial value") from error
        self._one_at_a_time = True
        try:
            return action()
        except DeviceLostError as error:
            suspect = self._suspect
            self._restart()
            if suspect is None:
                raise
            culprit = self.plan.dispatches[suspect]
            raise DeviceLostError(
                f"{error} in dispatch {suspect}: {culprit.node}, shader {culprit.shader.name}"
            ) from error
        finally:
            self._one_at_a_time = False

    def _restart(self) -> bool:
        """Returns whether state from earlier calls was lost."""
        had_state, self._suspect = self._has_state, None
        with suppress(SetupError):
            self.executor.close()
        self._connect()
        return had_state


def _open_executor(device: str | int | None, isolated: bool) -> Executor:
    # Imported late, so that all else works on a machine without Vulkan.
    if isolated:
        from vkviz_runtime.gpu.remote import RemoteExecutor

        return RemoteExecutor(device)
    from vkviz_runtime.gpu.local import LocalExecutor

    return LocalExecutor(device)


def _as_stored(array: Array, tensor: Tensor) -> Array:
    if tensor.stored is DType.FLOAT16 and array.dtype != tensor.stored:
        # As ExecuTorch's exporter does, so that a mask of -3.4e38 stays a number.
        array = np.where(np.isfinite(array), array.clip(-_LARGEST_HALF, _LARGEST_HALF), array)
    return convert(np.asarray(array), tensor.stored, tensor.name.partition("#")[0])


def _logical(tensor: Tensor, raw: Array) -> Array:
    array = tensor.layout.unpack(raw, tensor.shape)
    # Under another precision, the file's type would hide what the device holds.
    return array if DType.FLOAT16 in (tensor.stored, tensor.dtype) else array.astype(tensor.dtype, copy=False)
