"""Judge a runner's tensors against the reference, and its outputs against those that the user says are right."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property
from itertools import product
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from vkviz.debug.agreement import DEFAULT_TOLERANCE, HALF_TOLERANCE, Agreement, agreement, scaled_atol
from vkviz.debug.compare.foreign import Foreign, Judged, judge_foreign
from vkviz.debug.compare.rounding import Slack
from vkviz.debug.expecting import judge_outputs, loss_by_quantisation
from vkviz.debug.findings import Finding, errors_in
from vkviz.debug.probe import messages
from vkviz.debug.probe.variants import Variants
from vkviz.debug.progress import Progress
from vkviz.debug.tensor_source import Given, TensorSource
from vkviz.wording import listing
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Node, Output
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, DType, Shape, TensorSpec

_SOURCE = "the runner"

Expect = str | PathLike[str] | Mapping[str, ArrayLike]  # files, spelled as for `run --expect`, or arrays by output

_COARSE_TYPES = (DType.FLOAT16, DType.INT8, DType.UINT8)


def judged(variants: Variants, tensors: Mapping[str, Array], slack: Slack, progress: Progress) -> Judged:
    def shaped(name: str, right: Shape | None) -> Array | None:
        array = tensors[name]
        return _in_its_shape(variants, name, array) if right is None else variants.reshaped(name, array, right)

    return judge_foreign(variants.reference, Foreign(_SOURCE, tensors.keys(), shaped), slack, progress)


def _in_its_shape(variants: Variants, name: str, array: Array) -> Array | None:
    """The runner writes no shapes. It is taken to be the bound, shrunk as the inputs are, if only one such fits."""
    shrunk = {
        pair for port in variants.graph.inputs for pair in zip(port.spec.shape, variants.shapes[port.name], strict=True)
    }
    choices = [{bound, *(size for was, size in shrunk if was == bound)} for bound in variants.bound(name)]
    fitting: list[Shape] = [shape for shape in product(*choices) if math.prod(shape) == array.size]
    return variants.reshaped(name, array, fitting[0]) if len(fitting) == 1 else None


def read_expected(expect: Expect, variants: Variants) -> Given:
    """What cannot be the outputs for these inputs is refused, so that the runner is not blamed for it."""
    graph, plan = variants.graph, _with_stated_outputs(variants)
    if isinstance(expect, Mapping):
        given = Given({name: np.asarray(array) for name, array in expect.items()}, [])
    else:
        given = TensorSource(expect).outputs(graph, plan)
    for name, array in given.arrays.items():
        if name not in graph.output_values:
            raise unknown_name("output", name, graph.output_values)
        if array.dtype.kind not in "biuf":
            raise InputError(f"the expected {name} does not hold numbers")
        right = plan.inference.specs.get(graph.output_values[name])
        if right is not None and right.shape != array.shape:
            raise InputError(f"the expected {name} is {list(array.shape)}, but these inputs give {list(right.shape)}")
    return given


def _with_stated_outputs(variants: Variants) -> Plan:
    """At the upper bounds the file states the shape even of an output that vkviz cannot compute."""
    plan, graph = variants.reference.plan, variants.graph
    if any(variants.shapes[port.name] != port.spec.shape for port in graph.inputs):
        return plan
    stated = {
        port.name: TensorSpec(variants.bound(port.name), DType(port.dtype.name))
        for port in variants.whole.program.outputs
        if port.name and port.is_tensor
    }
    inference = dataclasses.replace(plan.inference, specs=stated | plan.inference.specs)
    return dataclasses.replace(plan, inference=inference)


class Expectation:
    """Where the reference gives the expected output too, it adds nothing: the judge is the sharper of the two."""

    def __init__(self, variants: Variants, expected: Mapping[str, Array], slack: Slack) -> None:
        self._variants, self._slack = variants, slack
        self._graph = variants.graph
        self._expected = {port: expected[port.name] for port in self._graph.outputs if port.name in expected}

    def is_met(self, outputs: Mapping[str, Array]) -> bool:
        """By those outputs that the reference does not give."""
        return all(self._agreement(port, outputs).ok for port in self._beyond_reference() if port.value in outputs)

    def added_to(self, judged: Judged, outputs: Mapping[str, Array]) -> Judged:
        report = judged.with_findings(judged.report).report
        beyond = self._beyond_reference()
        verdicts = {port: self._agreement(port, outputs) for port in beyond if port.value in outputs}
        met = [port for port, verdict in verdicts.items() if verdict.ok]
        if alike := [port.name for port in self._expected if port not in beyond]:
            report.coverage.append(f"The reference gives the expected {listing(alike)}.")
        if met:
            report.coverage.append(f"The runner gives the expected {listing([port.name for port in met])}.")
        for port, verdict in verdicts.items():
            behind = self._graph.upstream([port.value])
            names = {node.name for node in behind}
            found = [each for each in judged.report if each.node in names]
            if verdict.ok:
                if port.value in self._variants.right_outputs:
                    report[:] = [messages.disputed(each) if each in found else each for each in report]
                    report.unjudged.append(f"{port.name} is as expected, but not as the reference computes it.")
            elif errors_in(found):
                report.coverage.append(f"{port.name} is not as expected ({verdict.complaint}).")
            elif judged.nodes >= names and self._loss:
                report.extend(each for each in self._loss if each not in report)
            elif self._is_coarse(behind, found) and self._agreement(port, outputs, HALF_TOLERANCE).ok:
                report.unjudged.append(
                    f"{port.name} is within {HALF_TOLERANCE:.0%} of the expected, where a small fault cannot be told "
                    f"from rounding ({verdict.complaint})."
                )
            else:
                suspects = [node for node in self._variants.needed_for([port.value]) if node.name not in judged.nodes]
                report.append(messages.unexpected(self._graph, port, verdict.complaint, self._uncleared(suspects, met)))
        return Judged(report, judged.nodes | self._vouched_for(met))

    @cached_property
    def _loss(self) -> list[Finding]:
        """The worst quantiser, if the expected outputs are those of the float model."""
        expected = {port.name: array for port, array in self._expected.items()}
        return loss_by_quantisation(self._variants.reference, "What was expected", expected, Progress())

    def _beyond_reference(self) -> list[Output]:
        right = self._variants.right_outputs
        doubtful = [port for port in self._expected if port.value in right and not self._agreement(port, right).ok]
        verdicts = judge_outputs(
            self._variants.reference,
            {port.name: right[port.value] for port in doubtful},
            {port.name: self._expected[port] for port in doubtful},
        )
        unmet = {name for name, verdict in verdicts.items() if not verdict.ok}
        return [port for port in self._expected if port.value not in right or port.name in unmet]

    def _agreement(self, port: Output, tensors: Mapping[str, Array], tolerance: float = DEFAULT_TOLERANCE) -> Agreement:
        expected = self._expected[port]
        got = self._variants.reshaped(port.value, tensors[port.value], expected.shape)
        atol = scaled_atol(got, expected, tolerance) + self._slack.atol
        return agreement(got, expected, atol, tolerance + self._slack.rtol)

    def _is_coarse(self, nodes: list[Node], warnings: list[Finding]) -> bool:
        """Whether a right runner may differ by much: through an approximation, float16 or one step of a quantiser."""
        formats = (self._graph.formats.get(name) for node in nodes for name in node.outputs)
        return bool(warnings) or any(each and each.dtype in _COARSE_TYPES for each in formats)

    def _uncleared(self, suspects: list[Node], met: list[Output]) -> list[Node]:
        vouched = self._vouched_for(met)
        return [node for node in suspects if node.name not in vouched]

    def _vouched_for(self, met: list[Output]) -> set[str]:
        """The nodes whose every result that is used is an output, and is as expected."""
        right = {port.value for port in met}
        used = self._graph.consumers.keys() | self._graph.output_values.values()
        return {
            node.name
            for node in self._graph.nodes
            if not right.isdisjoint(node.outputs) and right.issuperset(used.intersection(node.outputs))
        }
