"""Judge each node of one run on the inputs that it really had."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vkviz.debug.compare import explaining, patterns
from vkviz.debug.compare.conditioning import explained_by_conditioning
from vkviz.debug.compare.constants import damaged_constant
from vkviz.debug.compare.contests import won_by_another
from vkviz.debug.compare.explaining import count_of, first_of, listing, spelled
from vkviz.debug.compare.rounding import Rounding, Slack, relative_error, rounding_of, typical_size
from vkviz.debug.compare.trails import Trails, out_of_range
from vkviz.debug.compare.values import reference_results
from vkviz.debug.compare.witness import Witness
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Array, DType, Layout, Node
from vkviz_runtime.ops.operator import listed

_LARGEST_INTEGER = np.float64(2**31)

FindGroups = Callable[[Node, str], Sequence[patterns.Groups]]


class OwnError(NamedTuple):
    error: float
    allowed: float  # by rounding, where the node is well-conditioned


class Audit:
    """Call `expect` and then `visit` for each node in order. A tensor that the witness lacks is computed."""

    def __init__(
        self,
        witness: Witness,
        given: Callable[[str], Array],
        truth: Mapping[str, Array],
        find_groups: FindGroups,
        slack: Slack,
    ) -> None:
        self.witness = witness
        self.values: dict[str, Array] = {}  # those that are alive
        self.trails = Trails(witness, self.values, truth)
        self._slack = slack
        self._given, self._truth, self._find_groups = given, truth, find_groups
        self._inference = witness.plan.inference
        self._faults: list[Finding] = []
        self._bridged: dict[str, Node] = {}
        self._unusable: set[str] = set()  # of the wrong shape, or computed from such a one
        self._order = {node.name: number for number, node in enumerate(witness.graph.nodes)}

    def findings(self) -> list[Finding]:
        faults = (dataclasses.replace(each, message=each.message + self.trails.sequel(each)) for each in self._faults)
        return [*faults, *self.trails.findings()]

    def has(self, name: str) -> bool:
        return name in self.values and name not in self._bridged

    def take_given(self, name: str) -> None:
        graph, witness, array = self.witness.graph, self.witness, self._observed(name)
        role = "constant" if name in graph.constants else "input"
        if array.shape != self._truth[name].shape:
            self._wrong_shape(name, role, name, array)
            return
        self.values[name] = array
        is_checked = role == "constant" and name in witness.tensors and name not in witness.plan.options.edits
        if is_checked and (fault := damaged_constant(witness, name, array, self._given(name))):
            self._faults.append(fault)
        self.trails.take_given(name, role, array)

    def expect(self, node: Node) -> dict[str, Array] | None:
        """The reference on this run's own inputs. It changes nothing, so it may run beside other work."""
        if not self._unusable.isdisjoint(node.inputs):
            return None
        return reference_results(self._inference, node, self.values.__getitem__)

    def visit(self, node: Node, expected: Mapping[str, Array] | None) -> OwnError | None:
        observed = self._take_results(node, expected)
        fault, errors = None, []
        for name, got in observed.items():
            if expected and got.size and name not in self.witness.plan.options.edits:
                typical, rounding = typical_size(expected[name]), self._rounding(node, name)
                error = relative_error(got, expected[name], typical)
                errors.append(OwnError(error, rounding.step + rounding.relative))
                fault = fault or self._judge(node, name, got, expected[name], typical, error)
        if fault:
            self._faults.append(fault)
        if expected:
            self.trails.visit(node, observed, fault)
        return max(errors, default=None)

    def release(self, names: list[str]) -> None:
        self.trails.release(names)
        for name in names:
            self.values.pop(name, None)

    def _observed(self, name: str) -> Array:
        if name in self.values:
            return self.values[name]
        witness = self.witness
        if name in witness.tensors:
            return witness.tensors[name]
        edits = witness.plan.options.edits
        return witness.as_uploaded(name, edits[name] if name in edits else self._given(name))

    def _take_results(self, node: Node, expected: Mapping[str, Array] | None) -> dict[str, Array]:
        graph, observed = self.witness.graph, {}
        for name in node.outputs:
            # Other runtimes need not fill a result that nothing reads, such as a layer norm's mean.
            is_spare = name != node.outputs[0] and self.witness.runs_unknown_shader(node)
            is_spare = is_spare and name not in graph.consumers and all(name != each.value for each in graph.outputs)
            if name in self.witness.tensors and not is_spare:
                array = self.witness.tensors[name]
                if array.shape == self._inference.specs[name].shape:
                    self.values[name] = observed[name] = array
                elif expected:
                    self._wrong_shape(node.name, node.op, name, array)
                else:
                    self._unusable.add(name)
            elif expected:
                self.values[name], self._bridged[name] = expected[name], node
            else:
                self._unusable.add(name)
        return observed

    def _wrong_shape(self, node: str, op: str, name: str, array: Array) -> None:
        spec, source = self._inference.specs[name], self.witness.source
        gives = f"{array.size:,} elements" if array.ndim == 1 != spec.rank else f"shape {list(array.shape)}"
        message = f"In {source}, {name} has {gives}; it should have {list(spec.shape)}."
        largest = self.witness.plan.largest_shapes.get(name)
        if largest and largest != spec.shape and np.prod(largest) == array.size:
            message += f" It has kept its upper bound, {list(largest)}, so the largest size hides the fault."
        self._faults.append(Finding(Kind.WRONG_SHAPE, Severity.ERROR, node, op, message, tensor=name))
        self._unusable.add(name)

    def _rounding(self, node: Node, name: str) -> Rounding:
        witness, specs = self.witness, self._inference.specs
        stored = witness.stored(name, self.values.get(name, np.empty(0)))
        is_half = stored is DType.FLOAT16 or (witness.has_half and not stored.is_float)
        return rounding_of(
            self._inference.operators[node.name],
            [specs[each] for each in node.inputs if each],
            listed(self._inference.results[node.name]),
            stored,
            half_sums=is_half and witness.runs_unknown_shader(node),
        )

    def _judge(
        self, node: Node, name: str, got: Array, expected: Array, typical: float, error: float
    ) -> Finding | None:
        rounding = self._rounding(node, name)
        if error <= min(rounding.step + rounding.relative, rounding.of_typical):  # most nodes, and at no further cost
            return None
        allowed = rounding.allowance(expected, typical)
        if any(self._slack):
            allowed = allowed + self._slack.atol + self._slack.rtol * np.nan_to_num(np.abs(expected, dtype=np.float64))
        wrong = self._wrong(node, got, expected, allowed, rounding.stored)
        if not wrong.any():
            return None
        operands = [self.values[each] for each in node.inputs if each]
        if not (wrong & ~won_by_another(self._inference.operators[node.name], operands, got)).any():
            return self._contest(node, name, wrong)
        gap = self._gap(node)
        rounded = allowed
        for spread in explained_by_conditioning(self._inference, gap, name, expected, self._observed, self._rounding):
            allowed = rounded + spread
            if not (wrong := self._wrong(node, got, expected, allowed, rounding.stored)).any():
                return None
        if self._faults and relative_error(got, self._truth[name], typical) < error / 10:
            return None  # the result is right, and it is the record of an input that is not
        return self._describe(node, name, got, expected, wrong, allowed, gap)

    def _contest(self, node: Node, name: str, differs: Array) -> Finding:
        message = (
            f"Its indices repeat, so any of several values may be written last. In {self.witness.source}, "
            f"{name} has another of them than the reference in {count_of(differs)}."
        )
        advice = "make the indices distinct, or combine the values by a sum or a maximum."
        return Finding(Kind.UNSTABLE, Severity.WARNING, node.name, node.op, message, advice, name, first_of(differs))

    def _wrong(self, node: Node, got: Array, expected: Array, allowed: Array, stored: DType) -> Array:
        with np.errstate(invalid="ignore"):
            excused = (abs(np.subtract(got, expected, dtype=np.float64)) <= allowed) & ~np.isinf(expected)
        if (
            node.kind == "cast"
            and not stored.is_float
            and (source := self.values[str(node.inputs[0])]).dtype.kind == "f"
        ):
            excused = excused | ~(np.abs(source) < _LARGEST_INTEGER)  # no language defines those
        if excused.all() or not stored.is_float:
            return np.asarray(~excused)
        limits = np.finfo(stored)
        excused = excused | np.isnan(expected) | (got == expected)
        excused |= (got == 0) & (np.abs(expected) < limits.smallest_normal)  # a device may flush these
        if (marked := out_of_range(got, stored)) is not None:
            overflows = (np.abs(expected) > limits.max) & (np.sign(got) == np.sign(expected))
            excused |= marked & (overflows | self.trails.reaches(node))
        return np.asarray(~excused)

    def _gap(self, node: Node) -> list[Node]:
        """The node, after all those between it and the tensors that the witness has."""
        gap, waiting = {node}, [node]
        while waiting:
            before = {self._bridged[name] for name in waiting.pop().inputs if name in self._bridged} - gap
            gap |= before
            waiting += before
        return sorted(gap, key=lambda each: self._order[each.name])

    def _describe(
        self, node: Node, name: str, got: Array, expected: Array, wrong: Array, allowed: Array, gap: list[Node]
    ) -> Finding:
        operator, source = self._inference.operators[node.name], self.witness.source
        inputs = [None if each is None else self.values[each] for each in node.inputs]
        place = self.witness.plan.places.get(name)
        layout = place.tensor.layout if place else Layout()
        clues = patterns.clues(got, expected, wrong, layout, self._find_groups(node, name))
        kind, severity, shown = Kind.WRONG_VALUES, Severity.ERROR, wrong
        message = f"In {source}, {name} is wrong on its own inputs, in {count_of(wrong)}."
        if (unfinite := wrong & ~np.isfinite(got)).any():
            kind, shown = Kind.NAN, unfinite
            born = "NaN" if np.isnan(got[unfinite]).any() else "Inf"
            message = f"In {source}, {born} is born in {name}, in {count_of(unfinite)}, where none is due."
        at = first_of(shown)
        message += "".join(f" {clue.text}" for clue in clues if clue.text)
        message += f" At {list(at)} it is {spelled(got[at])} and should be {spelled(expected[at])}."
        if kind is Kind.NAN or shown.sum() < 4:
            message += explaining.from_which_inputs(node, inputs, shown)
        mistaken, why = self._mistaken_for(node, name, got, allowed)
        if mistaken and mistaken == explaining.APPROXIMATIONS.get(operator.kind):
            severity, error = Severity.WARNING, spelled(np.abs(got - expected)[wrong].max())
            message = f"In {source}, {name} is the approximation {mistaken}, which is off by up to {error}."
        else:
            message += why + explaining.spelled_attributes(operator)
        if unseen := [each.name for each in gap[:-1] if not self.witness.graph.fixed_values.issuperset(each.outputs)]:
            message += f" The fault may also lie in {listing(unseen[::-1])}, which {source} does not show."
        return Finding(kind, severity, node.name, node.op, message, "", name, at, clues[0].pattern)

    def _mistaken_for(self, node: Node, name: str, got: Array, allowed: Array) -> tuple[str, str]:
        """The kind of operator that does give this result, and the sentence that says so."""
        specs = [None if each is None else self._inference.specs[each] for each in node.inputs]
        for other, why in explaining.lookalikes(self._inference.operators[node.name]):
            try:
                if other.infer(*specs) != self._inference.results[node.name]:
                    continue
            except RejectedError:
                continue
            results = reference_results(self._inference, node, self.values.__getitem__, other)
            if results and not self._wrong(node, got, results[name], allowed, self.witness.stored(name, got)).any():
                return other.kind, f" {why}"
        return "", ""
