"""Judge a runner's tensors, also after a node that vkviz cannot compute: its tapped result stands in for it."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from itertools import product
from typing import NamedTuple

from vkviz.debug.compare.judging import judge
from vkviz.debug.compare.rounding import Slack
from vkviz.debug.findings import Finding, errors_in
from vkviz.debug.probe.experiments import Experiments
from vkviz.debug.probe.reach import nodes_behind
from vkviz.debug.probe.sizes import Reference
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.debug.verdict import Report
from vkviz_runtime.errors import NodeError
from vkviz_runtime.graph import Graph, Input
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.tensor import Array, DType, Shape, TensorSpec

_SOURCE = "the runner"


class Judged(NamedTuple):
    report: Report
    nodes: frozenset[str]  # those whose result was judged, itself or through a later one

    @property
    def errors(self) -> list[Finding]:
        return errors_in(self.report)

    def with_findings(self, findings: Iterable[Finding]) -> "Judged":
        return Judged(Report(findings, self.report.unjudged, self.report.coverage), self.nodes)


NOTHING_JUDGED = Judged(Report([]), frozenset())


def judged(experiments: Experiments, tensors: Mapping[str, Array], slack: Slack, progress: Progress) -> Judged:
    def within(reference: Session) -> Judged:
        graph, specs = reference.graph, reference.plan.inference.specs

        def read(name: str) -> Array:
            return experiments.reshaped(name, tensors[name], specs[name].shape)

        shown = LazyArrays({name: partial(read, name) for name in tensors if name in graph.values and name in specs})
        if shown.keys().isdisjoint([*graph.producers, *graph.output_values.values()]):
            return NOTHING_JUDGED
        report = judge(reference, shown, _SOURCE, progress, slack).findings
        return Judged(report, frozenset(node.name for node in nodes_behind(graph, shown)))

    if not experiments.reference.plan.problems:
        return within(experiments.reference)
    with _bridged_reference(experiments, tensors) as reference:
        return within(reference)


def _bridged_reference(experiments: Experiments, tensors: Mapping[str, Array]) -> Session:
    graph, made_up = experiments.graph, experiments.reference.made_up_inputs
    gaps = {node.name for node in graph.nodes if node.kind is None} | experiments.reference.plan.problems.keys()
    while True:
        results = (name for node in graph.nodes if node.name in gaps for name in node.outputs if name in tensors)
        stand_ins = {
            name: array for name in results if (array := _in_its_shape(experiments, name, tensors[name])) is not None
        }
        try:
            return Reference(_without(graph, gaps, stand_ins), experiments.inputs | stand_ins, made_up)
        except NodeError as error:  # a node that was never reached before
            if error.node in gaps:
                raise
            gaps.add(error.node)


def _in_its_shape(experiments: Experiments, name: str, array: Array) -> Array | None:
    """The runner writes no shapes. It is taken to be the bound, shrunk as the inputs are, if only one such fits."""
    shrunk = {
        pair
        for port in experiments.graph.inputs
        for pair in zip(port.spec.shape, experiments.shapes[port.name], strict=True)
    }
    choices = [{bound, *(size for was, size in shrunk if was == bound)} for bound in experiments.bound(name)]
    fitting: list[Shape] = [shape for shape in product(*choices) if math.prod(shape) == array.size]
    return experiments.reshaped(name, array, fitting[0]) if len(fitting) == 1 else None


def _without(graph: Graph, gaps: Collection[str], stand_ins: Mapping[str, Array]) -> Graph:
    """With inputs for the results of the `gaps`, and without all that needs a result for which there is none."""
    added = [Input(name, TensorSpec(array.shape, DType.of(array))) for name, array in stand_ins.items()]
    at_hand, nodes = set(graph.values) - graph.producers.keys() | stand_ins.keys(), []
    for node in graph.nodes:
        if node.name not in gaps and at_hand.issuperset(node.reads):
            at_hand.update(node.outputs)
            nodes.append(node)
    return dataclasses.replace(
        graph,
        inputs=(*graph.inputs, *added),
        nodes=tuple(nodes),
        outputs=tuple(port for port in graph.outputs if port.value in at_hand and port.value not in stand_ins),
        states=tuple(each if each.update in at_hand else each._replace(update=each.name) for each in graph.states),
    )
