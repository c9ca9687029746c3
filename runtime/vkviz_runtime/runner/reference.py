"""Run a graph in NumPy, with float64 for every float."""

from collections.abc import Mapping, Sequence

import numpy as np

from vkviz_runtime.errors import InputError, RejectedError
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.ops.operator import evaluate, listed, widened
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner.base import Runner
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.executor import DeviceInfo
from vkviz_runtime.trace.limits import Limits

REFERENCE = DeviceInfo(-1, "reference", "NumPy, float64", "", f"NumPy {np.__version__}", 0, Limits())


class ReferenceRunner(Runner):
    """A node is evaluated when one of its results is first asked for."""

    device = REFERENCE
    kernels = Kernels.REFERENCE

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.reset_state()

    def use(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        self.plan, self.inputs = plan, inputs
        self._forget()

    def advance_state(self) -> None:
        self._state = self._kept_state
        self._forget()

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        for name in names:
            if name not in self.plan.inference.specs:
                raise InputError(f"{name} exists only on a Vulkan device")
            is_planned = name in self.graph.producers and self.graph.producers[name].name in self.plan.spans
            while is_planned and name not in self._values:
                if (node := self.graph.nodes[self._evaluated]).name in self.plan.spans:
                    self._evaluate(node)
                self._evaluated += 1
        return {name: np.array(self._value(name)) for name in names}

    def finish(self, *, commit: bool) -> dict[str, Array]:
        values = self.read([port.value for port in self.graph.outputs])
        if commit:
            updates = self.read([state.update for state in self.graph.states])
            self._kept_state = {state.name: updates[state.update] for state in self.graph.states}
        return self._as_outputs({port.name: values[port.value] for port in self.graph.outputs})

    def reset_state(self) -> None:
        self._state = self._kept_state = {state.name: state.initial.read() for state in self.graph.states}
        self._forget()

    def close(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._values: dict[str, Array] = {}
        self._evaluated = 0

    def _value(self, name: str) -> Array:
        if name in self._values:
            return self._values[name]
        array = self._state[name] if name in self._state else self._on_host(name)
        return widened(array, self.plan.inference.specs[name])

    def _evaluate(self, node: Node) -> None:
        inference = self.plan.inference
        inputs = [None if name is None else self._value(name) for name in node.inputs]
        try:
            results = evaluate(inference.operators[node.name], inputs, listed(inference.results[node.name]))
        except RejectedError as error:
            raise error.at(node.name, node.op) from error
        for name, result in zip(node.outputs, results, strict=False):
            self._values[name] = widened(self.plan.options.edits.get(name, result), inference.specs[name])
