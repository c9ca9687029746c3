"""A Run that follows the plans of a graph."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import numpy as np

from vkviz_runtime.graph import Graph
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.host import in_batches
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner.run import Run
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.tensor.types import rounded
from vkviz_runtime.trace.commands import Phase

_READ_AHEAD_BYTES = 16 * 2**20


class Runner(Run):
    plan: Plan
    inputs: Mapping[str, Array]

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @property
    def recorded_inputs(self) -> Mapping[str, Array] | None:
        """The only ones that it takes, unless it takes any."""
        return None

    @property
    def reached(self) -> int:
        """How many dispatches need not run again."""
        return 0

    def notes(self) -> list[str]:
        """On tensors that are not what they seem."""
        return []

    @abstractmethod
    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        """Go back to the start, with this plan and these inputs. The state stays as the current call found it.

        Afterwards `plan` is this one, or the same with the dispatches that another runtime made for it.
        """

    def follow(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        """As `use`, for a plan that may take other branches or rounds than the last."""
        if plan.inference.graph is not self.graph:
            self.adopt(plan.inference.graph)
        self.use(plan, inputs)

    @abstractmethod
    def advance_state(self) -> None:
        """Begin a new call, from the state that the last whole one left."""

    def tensors(self, position: int) -> Mapping[str, Array]:
        """Asking for one tensor reads its neighbours with it. The constants count only in a recording."""
        plan, specs = self.plan, self.plan.inference.specs
        used = dict.fromkeys(name for node in self.graph.nodes for name in (*node.reads, *node.outputs))
        written = (name for name in used if name in specs and plan.is_written(name, position) and self.holds(name))
        names = [name for name in written if self.is_recorded or name not in self.graph.constants]
        batches = list(in_batches(names, lambda name: specs[name].nbytes, _READ_AHEAD_BYTES))
        read = lru_cache(maxsize=1)(lambda number: self.read(batches[number]))

        def one_of(number: int, name: str) -> Array:
            return read(number)[name]

        readers = {name: partial(one_of, number, name) for number, batch in enumerate(batches) for name in batch}
        outputs = {name: reader for name, reader in self._output_readers(position).items() if name not in specs}
        return LazyArrays({**readers, **outputs})

    def health(self, position: int) -> dict[str, Health]:
        """Of the inputs, and of each result that is written once this many dispatches have run."""
        varying = (name for name in self.plan.inference.specs if name not in self.graph.constants)
        names = [name for name in varying if self.plan.is_written(name, position) and self.holds(name)]
        return {name: Health.of(self.read([name])[name]) for name in names}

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

    def _output_readers(self, position: int) -> Mapping[str, Callable[[], Array]]:
        outputs = lru_cache(maxsize=1)(partial(self.finish, commit=False))
        has_ended = position >= self.plan.start_of(Phase.OUTPUT) and not self.plan.problem
        return {name: partial(lambda key: outputs()[key], name) for name in self.graph.output_values if has_ended}

    def _on_host(self, name: str) -> Array:
        """An input, a constant, a result of shape arithmetic, or an empty tensor."""
        if not (spec := self.plan.inference.specs[name]).numel:
            return spec.zeros()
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
            outputs[port.name] = rounded(array, dtype)
        return outputs
