"""The nodes that lead from the tensors that a run shows to the next one that it shows."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from vkviz.debug.compare.rounding import FLOAT32, Arithmetic, FloatType
from vkviz.debug.compare.simulation import Simulation
from vkviz.debug.compare.unrounded import Unrounded
from vkviz.debug.compare.witness import Witness
from vkviz.debug.magnitudes import sample_of
from vkviz.debug.values import (
    Requantised,
    last_reads,
    only_dequantises,
    operands_of,
    placeholder,
    reference_results,
    requantised,
    rounding_of,
)
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Node
from vkviz_runtime.ops import Operator
from vkviz_runtime.ops.coding import unchanged
from vkviz_runtime.ops.operator import listed, widened
from vkviz_runtime.ops.rounding import EXACT, Rounding, in_sequence
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.quantisation import Quantisation

_Compute = Callable[[Node, Callable[[str], Array]], dict[str, Array] | None]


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
        inference: Inference | None = None,
    ) -> None:
        self.witness, self.nodes, self.name = witness, nodes, name
        self._shown, self._in_float32 = shown, in_float32
        self._inference = inference or witness.plan.inference

    def in_float32(self) -> "Gap":
        return Gap(self.witness, self.nodes, self.name, self._shown, True, self._inference)

    def unrounded(self) -> Iterator["Gap"]:
        """As runtimes have it that round no float operand to codes, or none that is a single row."""
        specs, operators = self._inference.specs, self._inference.operators
        inside = {
            node.name: specs[str(node.inputs[each.operands[0]])]
            for node, each in self._requantised.items()
            if each.operands and self.witness.runs_unknown_shader(node)
        }
        of_one_row = [name for name, spec in inside.items() if math.prod(spec.shape[:-1]) == 1]
        for names in filter(None, {tuple(inside): None, tuple(of_one_row): None}):
            inference = replace(
                self._inference, operators=operators | {each: Unrounded(operators[each]) for each in names}
            )
            yield Gap(self.witness, self.nodes, self.name, self._shown, self._in_float32, inference)

    @cached_property
    def _requantised(self) -> dict[Node, Requantised]:
        return {node: each for node in self.nodes if any(each := requantised(self._inference, node))}

    @property
    def rounds_to_codes(self) -> bool:
        return bool(self._requantised)

    @cached_property
    def spreads_ties(self) -> bool:
        """Whether it computes on codes of its own rounding, so that one tie can move many elements."""
        if any(each.operands for each in self._requantised.values()):
            return True
        rounded = {name for node in self._requantised for name in node.outputs}
        for node in (each for each in self.nodes if not rounded.isdisjoint(each.inputs)):
            if self.roundings[node] != EXACT and not only_dequantises(self._inference, node):
                return True
            rounded.update(node.outputs)
        return False

    @property
    def keeps_ties_apart(self) -> bool:
        """Whether each tie can move only its own element, by one step, and nothing else can do so."""
        return self.rounds_to_codes and not self.spreads_ties and self.coarsest is FLOAT32

    def grid(self) -> Quantisation | None:
        """If it ends by dequantising with one constant scale, that allows only some results."""
        node, specs, constants = self.computing[-1], self._inference.specs, self.witness.graph.constants
        if not all(name is None or name in constants for name in node.inputs[1:]):
            return None
        operands = operands_of(
            self._inference, node, lambda name: self._shown(name) if name in constants else placeholder(specs[name])
        )
        coding = self._inference.operators[node.name].coding(*operands)
        quantisation = coding.operands.get(0) if coding and coding.twin is unchanged else None
        following = [self._inference.operators[each.name] for each in self.nodes[self.nodes.index(node) + 1 :]]
        is_copied = all(each.is_view or each.is_identity for each in following)
        return quantisation if quantisation and np.size(quantisation.scales) == 1 and is_copied else None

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
        if self._is_plain_weight(node):
            return reference_results(inference, node, value)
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

    def _is_plain_weight(self, node: Node) -> bool:
        """Dequantising a weight in float32 adds nothing to the rounding of its products, and is slow to simulate."""
        is_fixed = node is not self.nodes[-1] and self.witness.graph.fixed_values.issuperset(node.outputs)
        return is_fixed and self.rounds_to_codes and node not in self._requantised and self.coarsest is FLOAT32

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

    def _follow(self, compute: _Compute) -> Array | None:
        return self._results(compute, {self.name}).get(self.name)

    def _results(self, compute: _Compute, wanted: Set[str]) -> dict[str, Array]:
        """Those that can be computed."""
        values: dict[str, Array] = {}
        released = last_reads(self.nodes)
        for node in self.nodes:
            if (results := compute(node, partial(self._value, values))) is None:
                break
            values |= results
            for name in set(released[node.name]) - wanted:
                values.pop(name, None)
        return {name: values[name] for name in wanted & values.keys()}


class OutputGap(Gap):
    """From the inputs to one of several outputs. Each way through the model is taken once, and serves them all."""

    def __init__(self, whole: Gap, name: str, taken: dict[object, dict[str, Array]]) -> None:
        producers = whole.witness.graph.producers
        super().__init__(whole.witness, ancestry(whole.witness, producers[name], producers), name, whole._shown)
        self._whole, self._taken = whole, taken

    def reference(self) -> Array | None:
        return self._shared(None, partial(reference_results, self._inference))

    def simulated(self, simulation: Simulation) -> Array | None:
        return self._shared(simulation.key, partial(self._whole.simulated_node, simulation))

    def _shared(self, key: object, compute: _Compute) -> Array | None:
        if key not in self._taken:
            self._taken[key] = self._whole._results(compute, set(self.witness.graph.output_values.values()))
        return self._taken[key].get(self.name)
