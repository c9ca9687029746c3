"""Step through a Recording beside the plan of its graph. Nothing is computed, so no device is needed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Input
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.plan.inference import shaping_inputs
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner.base import Runner
from vkviz_runtime.runner.run import Recording
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.tensor import as_stored
from vkviz_runtime.tensor.types import convert


class RecordedRunner(Runner):
    """The recording goes by the names of values, of outputs or of the file's own tensors, and may lack any."""

    is_recorded = shows_texels = True

    def __init__(self, graph: Graph, recording: Recording) -> None:
        super().__init__(graph)
        self.title, self.device, self.kernels = recording.title, recording.device, recording.kernels
        self._recording, arrays = recording, recording.arrays
        values = self._model_names = set(graph.values)
        others = {alias: value for alias, value in graph.aliases.items() if alias not in values} | graph.output_values
        self._keys = {value: name for name, value in others.items() if name in arrays} | {name: name for name in arrays}
        self.inputs = LazyArrays({port.name: partial(self._input, port) for port in graph.inputs})
        self._first_plan: Plan | None = None
        self._is_committed = False

    @cached_property
    def recorded_inputs(self) -> Mapping[str, Array] | None:
        """To plan with. One that was not recorded has its shape and no content, and `inputs` refuses it."""
        return {port.name: self._for_planning(port) for port in self.graph.inputs}

    def holds(self, name: str) -> bool:
        return self._spelled(name) in self._keys

    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        if inputs is not self.inputs and not all(self._is_recorded(port, inputs) for port in self.graph.inputs):
            raise self._needs_device("other inputs or sizes")
        if plan.options.edits:
            raise self._needs_device("an edit")
        first = plan if plan.inference.guesses else self._first_plan or plan
        self._first_plan = self._first_plan if plan.inference.guesses else first
        shared = first.trace.values.keys() & plan.trace.values.keys()
        if any(first.trace.values[name].tensor != plan.trace.values[name].tensor for name in shared):
            raise self._needs_device("another precision, storage or packing")
        self.plan = plan

    def advance_state(self) -> None:
        if self._is_committed:
            raise self._needs_device("a further call")

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        return {name: self.recorded(name) if self.holds(name) else self._known(name) for name in names}

    def recorded(self, name: str) -> Array:
        key = self._keys.get(self._spelled(name), name)
        return self._recording.read([key])[key]

    def read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        """The texels or buffer elements, packed again. What the padding held was not recorded, so it is zero."""
        raw = {}
        for name, array in self.read(names).items():
            tensor = self.plan.trace.values[name].tensor
            if array.shape != tensor.shape:
                raise InputError(f"{name} has shape {list(array.shape)} in {self.title}, not {list(tensor.shape)}")
            raw[name] = tensor.layout.pack(as_stored(array, tensor))
        return raw

    def finish(self, *, commit: bool) -> dict[str, Array]:
        keys = {port.name: port.name if self.holds(port.name) else port.value for port in self.graph.outputs}
        arrays = self.read(list(keys.values()))
        self._is_committed |= commit and bool(self.graph.states)
        return self._as_outputs({name: arrays[key] for name, key in keys.items()})

    def reset_state(self) -> None:
        self._is_committed = False

    def _output_readers(self, position: int) -> Mapping[str, Callable[[], Array]]:
        return {name: partial(self.recorded, name) for name in self.graph.output_values if self.holds(name)}

    def _spelled(self, name: str) -> str:
        """A file has a tensor from inside a node under its plain name, unless the model uses that."""
        return name if str(name) in self._model_names else str(name)

    def _known(self, name: str) -> Array:
        """What the graph itself tells."""
        inference = self.plan.inference
        is_empty = name in inference.specs and not inference.specs[name].numel
        if is_empty or name in self.graph.constants or name in inference.host_values:
            return np.array(self._on_host(name))
        return self.recorded(name)

    def _input(self, port: Input) -> Array:
        given = self._recording.given
        array = given[port.name] if port.name in given else self.recorded(port.name)
        return convert(np.array(array), port.spec.dtype, port.name)

    def _for_planning(self, port: Input) -> Array:
        if self.holds(port.name) or port.name in shaping_inputs(self.graph):
            return self.inputs[port.name]
        return np.broadcast_to(np.zeros((), port.spec.dtype.widened), (port.example or port).spec.shape)

    def _is_recorded(self, port: Input, inputs: Mapping[str, Array]) -> bool:
        assert self.recorded_inputs is not None
        given, recorded = inputs[port.name], self.recorded_inputs[port.name]
        return given is recorded or (self.holds(port.name) and np.array_equal(given, recorded, equal_nan=True))

    def _needs_device(self, wish: str) -> InputError:
        return InputError(f"{self.title} holds one call, as it ran; for {wish}, choose a device")
