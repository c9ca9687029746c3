"""The user's ExecuTorch runner as one more device: its tensors fill the same views."""

from collections.abc import Callable, Mapping, Sequence

from vkviz.debug.probe import ExecuTorchRunner, tap
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner import RecordedRunner
from vkviz_runtime.runner.run import Recording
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
