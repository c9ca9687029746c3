"""What the device and the reference have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from vkviz_runtime.gpu.interface import DeviceInfo
from vkviz_runtime.graph import Graph
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health


class Runner(ABC):
    device: DeviceInfo
    plan: Plan
    inputs: Mapping[str, Array]

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.is_timing = False  # it puts a barrier after every dispatch
        self.gpu_ms: dict[int, float] = {}  # for the dispatches that were timed since `use`

    @property
    def reached(self) -> int:
        """How many dispatches need not run again."""
        return 0

    @abstractmethod
    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        """Go back to the start, with this plan and these inputs. The state stays as the current call found it."""

    @abstractmethod
    def advance_state(self) -> None:
        """Begin a new call, from the state that the last whole one left."""

    @abstractmethod
    def seek(self, position: int) -> None:
        """Make the tensors what they are after this many dispatches."""

    @abstractmethod
    def read(self, names: Sequence[str]) -> dict[str, Array]:
        """Tensors as they were when written."""

    def health(self, position: int) -> dict[str, Health]:
        """Of the inputs, and of each result that is written once this many dispatches have run."""
        return {name: Health.of(self.read([name])[name]) for name in self._varying(position)}

    def adopt(self, graph: Graph) -> None:
        """Go on with another graph, or with other shaders or edits. The state stays if the graph's is the same."""
        has_same_state = graph.states == self.graph.states
        self.graph = graph
        if not has_same_state:
            self.reset_state()

    @abstractmethod
    def finish(self, *, commit: bool) -> dict[str, Array]:
        """Run to the end and return the outputs. With `commit`, the next call will start from the new state."""

    @abstractmethod
    def reset_state(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def _varying(self, position: int) -> list[str]:
        plan, constants = self.plan, self.graph.constants
        return [name for name in plan.inference.specs if name not in constants and plan.is_written(name, position)]

    def _on_host(self, name: str) -> Array:
        """An input, a constant, a result of shape arithmetic, or an empty tensor."""
        if not (spec := self.plan.inference.specs[name]).numel:
            return np.empty(*spec)
        if name in self.plan.options.edits:
            return self.plan.options.edits[name]
        if name in self.graph.constants:
            return self.graph.constants[name].read()
        return self.inputs[name] if name in self.inputs else self.plan.inference.host_values[name]

    def _as_outputs(self, computed: Mapping[str, Array]) -> dict[str, Array]:
        """In the model's order and types."""
        outputs = {}
        for port in self.graph.outputs:
            array = computed[port.name] if port.name in computed else np.array(self._on_host(port.value))
            dtype = port.dtype or self.plan.inference.specs[port.value].dtype
            if array.dtype != dtype:
                with np.errstate(over="ignore"):
                    array = array.astype(dtype)
            outputs[port.name] = array
        return outputs
