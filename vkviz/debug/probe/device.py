"""The user's ExecuTorch runner as one more device: its tensors fill the same views."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from vkviz.debug.captures.program import Program
from vkviz.debug.linked.runner import Captured, LinkedRunner, MayBeLinked
from vkviz.debug.probe import ExecuTorchRunner, tap
from vkviz.debug.probe.jobs import Exit
from vkviz.debug.probe.probing import variants_for
from vkviz.debug.probe.runners import LocalRunner
from vkviz.debug.probe.variants import DEFAULT_BUDGET
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.formats.loading import load_capture
from vkviz.recording.layer import find_layer
from vkviz_runtime.errors import DeviceLostError, InputError, SetupError
from vkviz_runtime.graph import Graph
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner import RecordedRunner
from vkviz_runtime.runner.run import Kernels, Recording
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.executor import DeviceInfo
from vkviz_runtime.trace.limits import Limits


class TappedRunner(RecordedRunner):
    """The runner is asked again for each set of inputs, when a result of it is first looked at."""

    recorded_inputs = None

    def __init__(self, graph: Graph, runner: ExecuTorchRunner, progress: Callable[[], Progress]) -> None:
        device = DeviceInfo(-1, runner.title, "ExecuTorch runner", "", "", 0, Limits())
        super().__init__(graph, Recording(runner.title, {}, device=device))
        self.executorch, self._progress = runner, progress
        self._outcome: Mapping[str, Array] | InputError | None = None

    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        if plan.options.overrides_anything:
            raise InputError(f"{self.title} runs the file as it is; for overrides, edits and shaders, choose a device")
        self.plan, self.inputs, self._outcome = plan, inputs, None

    def remember(self, tensors: Mapping[str, Array]) -> None:
        """What a probe has fetched for the current inputs."""
        self._outcome = tensors

    def holds(self, name: str) -> bool:
        return name in self.inputs or (name in self.graph.producers and name in self._tapped())

    def recorded(self, name: str) -> Array:
        if not self.holds(name):
            raise InputError(f"{self.title} did not give {name}")
        return self.inputs[name] if name in self.inputs else self._tapped()[name]

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        on_host = self.plan.inference.host_values
        return {
            name: on_host[name] if name in on_host else super(TappedRunner, self).read([name])[name] for name in names
        }

    def _tapped(self) -> Mapping[str, Array]:
        if self._outcome is None:
            try:
                with Session(self.graph, device="reference", inputs=self.inputs) as session:
                    self._outcome = tap(session, self.executorch, self._progress())
            except InputError as error:  # it would only fail again
                self._outcome = error
        if isinstance(self._outcome, InputError):
            raise self._outcome.with_traceback(None)
        return self._outcome


class RecordingRunner(TappedRunner, MayBeLinked):
    """A runner on this machine is also recorded, so that its real dispatches show. Taps give what no capture holds."""

    def __init__(self, graph: Graph, runner: LocalRunner, progress: Callable[[], Progress]) -> None:
        super().__init__(graph, runner, progress)
        self._runner = runner
        self._can_record = True
        self._exited: Exit | None = None  # it keeps the capture on disk
        self._why_not = ""

    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        is_same_call = self.linked and all(inputs[name] is array for name, array in self.inputs.items())
        super().use(plan, inputs)
        if not is_same_call:
            self.close()
            self._why_not = ""
        if self._can_record and not (plan.waits_for or self.graph.regions):
            try:
                self.linked = self.linked or self._record(inputs)
                if self.linked:
                    self.linked.use(plan, self.linked.recorded_inputs)
                    self.plan, self.replay, self.kernels = self.linked.plan, self.linked.replay, self.linked.kernels
            except (InputError, SetupError, DeviceLostError) as error:
                self.close()
                self._why_not = f"its real dispatches are not shown: {error}"

    def notes(self) -> list[str]:
        return [self._why_not] if self._why_not else []

    def holds(self, name: str) -> bool:
        return bool(self.linked and self.linked.holds(name)) or super().holds(name)

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        arrays = self.linked.read(list(filter(self.linked.holds, names))) if self.linked else {}
        return arrays | super().read([name for name in names if name not in arrays])

    def read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        return self.linked.read_raw(names) if self.linked else super().read_raw(names)

    def read_allocation(self, name: str) -> Array:
        return self.linked.read_allocation(name) if self.linked else super().read_allocation(name)

    def seek(self, position: int) -> None:
        if self.linked:
            self.linked.seek(position)

    def close(self) -> None:
        if self.linked:
            self.linked.close()
        self.linked, self.replay, self.kernels, self._exited = None, None, Kernels.OTHER, None

    def _record(self, inputs: Mapping[str, Array]) -> LinkedRunner | None:
        """None if it fails, which a probe explains, or if it makes no use of Vulkan."""
        progress = self._progress()
        with Session(self.graph, device="reference", inputs=inputs) as session:
            variants = variants_for(session, self._runner, DEFAULT_BUDGET, progress)
        with variants.reference:
            self._exited, path = self._runner.record(variants.whole, progress)
        if self._exited.failed or path is None:
            self._can_record = self._exited.failed
            return None
        linked = LinkedRunner(self.graph, Captured(Program(load_capture(path)), [inputs]))
        linked.replay.is_timing = True
        return linked


def as_device(graph: Graph, runner: ExecuTorchRunner, progress: Callable[[], Progress]) -> TappedRunner:
    with suppress(SetupError):
        if isinstance(runner, LocalRunner) and find_layer():
            return RecordingRunner(graph, runner, progress)
    return TappedRunner(graph, runner, progress)
