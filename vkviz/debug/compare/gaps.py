"""The nodes that lead from the tensors that a run shows to the next one that it shows."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from vkviz.debug.compare.rounding import FLOAT32, Arithmetic, FloatType
from vkviz.debug.compare.simulation import Simulation
from vkviz.debug.compare.values import last_reads, operands_of, reference_results, rounding_of
from vkviz.debug.compare.witness import Witness
from vkviz.debug.magnitudes import sample_of
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Node
from vkviz_runtime.ops import Operator
from vkviz_runtime.ops.operator import listed, widened
from vkviz_runtime.ops.rounding import Rounding, in_sequence
from vkviz_runtime.tensor import Array


def ancestry(witness: Witness, node: Node, is_computed: Container[str]) -> list[Node]:
    """The node, after all those whose results it needs and that `is_computed`."""
    producers, nodes, waiting = witness.graph.producers, {node}, [node]
    while waiting:
        before = {producers[name] for name in waiting.pop().inputs if name in is_computed and name} - nodes
        nodes |= before
        waiting += before
    return sorted(nodes, key=lambda each: witness.order[each.name])


class Gap:
    """Most often it is one node. `shown` gives the values that its nodes read and do not make."""

    def __init__(
        self,
        witness: Witness,
        nodes: Sequence[Node],
        name: str,
        shown: Callable[[str], Array],
        in_float32: bool = False,
    ) -> None:
        self.witness, self.nodes, self.name = witness, nodes, name
        self._shown, self._in_float32 = shown, in_float32
        self._inference = witness.plan.inference

    def in_float32(self) -> "Gap":
        return Gap(self.witness, self.nodes, self.name, self._shown, in_float32=True)

    @cached_property
    def roundings(self) -> dict[Node, Rounding]:
        return {node: rounding_of(self._inference, node) for node in self.nodes}

    @cached_property
    def rounding(self) -> Rounding:
        return self.roundings[self.nodes[0]] if len(self.nodes) == 1 else in_sequence(list(self.roundings.values()))

    @cached_property
    def computing(self) -> list[Node]:
        """Without the nodes that only move data, or work on constants."""
        fixed = self.witness.graph.fixed_values
        return [
            node
            for node, rounding in self.roundings.items()
            if (rounding.jumps or not rounding.is_exact)
            and (node is self.nodes[-1] or not fixed.issuperset(node.outputs))
        ]

    @cached_property
    def coarsest(self) -> FloatType:
        """Among the types of its results and of what it reads."""
        names = [name for node in self.nodes for name in (*node.inputs, *node.outputs) if name]
        types = [self._float_type(name) for name in names if self._inference.specs[name].dtype.is_float]
        return max(types, key=lambda each: each.unit, default=FLOAT32)

    @property
    def reads_narrowed_input(self) -> bool:
        """Whether it starts from a value that another runtime narrows on upload, and may truncate in doing so."""
        witness, given = self.witness, self._inference.given
        names = (name for node in self.nodes for name in node.inputs if name in given and name not in witness.tensors)
        return witness.is_foreign and any(map(witness.is_rounded_on_upload, names))

    def sources(self) -> Iterator[Array]:
        """The floats that it starts from, but for constants."""
        made, fixed = {name for node in self.nodes for name in node.outputs}, self.witness.graph.fixed_values
        names = {name for node in self.nodes for name in node.inputs if name and name not in made and name not in fixed}
        return (self._shown(name) for name in names if self._inference.specs[name].dtype.is_float)

    def operands(self, node: Node) -> list[Array | None]:
        """The reference's, for one of its nodes."""
        values: dict[str, Array] = {}
        value = partial(self._value, values)
        for each in self.nodes[: self.nodes.index(node)]:
            values |= reference_results(self._inference, each, value) or {}
        return operands_of(self._inference, node, value)

    def with_operands(self, node: Node, operands: Sequence[Array | None]) -> Array | None:
        """The reference's result, had one of its nodes been given these."""
        return self._follow(
            lambda each, value: reference_results(
                self._inference, each, value, operands=operands if each is node else None
            )
        )

    def with_operators(self, operators: Mapping[Node, Operator]) -> Array | None:
        """The reference's result, had some of its nodes computed these."""
        return self._follow(lambda node, value: reference_results(self._inference, node, value, operators.get(node)))

    def simulated(self, simulation: Simulation) -> Array | None:
        """None if a node refuses what the simulation makes of its data."""
        return self._follow(lambda node, value: self.simulated_node(simulation, node, value))

    def simulated_node(
        self, simulation: Simulation, node: Node, value: Callable[[str], Array]
    ) -> dict[str, Array] | None:
        inference, rounding = self._inference, self.roundings[node]
        arithmetic = Arithmetic(FLOAT32, FLOAT32, False) if self._in_float32 else self.witness.arithmetic(node)
        operands = operands_of(inference, node, value)
        with np.errstate(all="ignore"):
            if rounding.jumps or not rounding.is_exact:
                operands = [
                    self._read(simulation, name, array, arithmetic) if name and array is not None else None
                    for name, array in zip(node.inputs, operands, strict=True)
                ]
            try:
                results = simulation.compute(
                    arithmetic, inference.operators[node.name], operands, listed(inference.results[node.name])
                )
            except RejectedError:
                return None
            return {
                name: simulation.store(widened(array, spec), self._float_type(name)) if spec.dtype.is_float else array
                for name, array in zip(node.outputs, results, strict=False)
                for spec in [inference.specs[name]]
            }

    def _value(self, computed: dict[str, Array], name: str) -> Array:
        return computed[name] if name in computed else self._shown(name)

    def _read(self, simulation: Simulation, name: str, array: Array, arithmetic: Arithmetic) -> Array:
        if array.dtype.kind != "f":
            return array
        stored = self._float_type(name)
        if arithmetic.is_foreign and arithmetic.stored.unit > stored.unit:  # a delegate or autocast narrows it first
            return simulation.store(array, arithmetic.stored)
        if name in self._inference.given and not stored.holds(sample_of(array)).all():  # as it was before its upload
            return simulation.store(array, stored)
        if name in self.witness.graph.constants:
            return array
        is_source = self.witness.graph.producers.get(name) not in self.roundings
        return simulation.load(array, stored) if is_source and arithmetic.is_foreign else array

    def _float_type(self, name: str) -> FloatType:
        return FLOAT32 if self._in_float32 else self.witness.float_type(name)

    def _follow(self, compute: Callable[[Node, Callable[[str], Array]], dict[str, Array] | None]) -> Array | None:
        values: dict[str, Array] = {}
        released = last_reads(self.nodes)
        for node in self.nodes:
            results = compute(node, partial(self._value, values))
            if results is None or node is self.nodes[-1]:
                return results[self.name] if results else None
            values |= results
            for name in released[node.name]:
                values.pop(name, None)
        return None
