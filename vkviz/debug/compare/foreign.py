"""Judge the tensors of another runtime, also those after a node that cannot be judged."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from vkviz.debug.compare.judging import NodeErrors, judge
from vkviz.debug.compare.rounding import Slack
from vkviz.debug.findings import Finding, errors_in
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.debug.verdict import Report
from vkviz_runtime.errors import NodeError
from vkviz_runtime.graph import Graph, Input
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.tensor import Array, Shape, TensorSpec


class Reference(Session):
    """With the file's own precision and its first state, as a fresh process has them."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Array], made_up: Sequence[str] = ()) -> None:
        """`made_up` names the inputs that are not as the user gave them, so that a NaN from them is no fault."""
        self._not_the_users = list(made_up)
        super().__init__(graph, device="reference", inputs=inputs)

    @property
    def made_up_inputs(self) -> list[str]:
        return self._not_the_users


class Foreign(NamedTuple):
    """Another runtime's tensors, which may come without their shapes."""

    title: str
    names: Collection[str]
    shaped: Callable[[str, Shape | None], Array | None]  # given its right shape, if that is known; None if it needs it

    @classmethod
    def of(cls, title: str, tensors: Mapping[str, Array]) -> "Foreign":
        return cls(title, tensors.keys(), lambda name, _: tensors[name])


class Judged(NamedTuple):
    report: Report
    nodes: frozenset[str]  # those whose result was judged, itself or through a later one
    node_errors: Mapping[str, NodeErrors] = {}

    @property
    def errors(self) -> list[Finding]:
        return errors_in(self.report)

    def with_findings(self, findings: Iterable[Finding]) -> "Judged":
        return self._replace(report=Report(findings, self.report.unjudged, self.report.coverage))


NOTHING_JUDGED = Judged(Report([]), frozenset())


def judge_foreign(
    reference: Session, tensors: Foreign, slack: Slack, progress: Progress, left_out: Collection[str] = ()
) -> Judged:
    """A node's own result stands in for it if vkviz cannot compute it, or if it or what it reads is `left_out`."""
    if not (reference.plan.problems or left_out):
        return _within(reference, tensors, slack, progress)
    with _bridged(reference, tensors, left_out) as bridged:
        return _within(bridged, tensors, slack, progress)


def _within(reference: Session, tensors: Foreign, slack: Slack, progress: Progress) -> Judged:
    graph, specs = reference.graph, reference.plan.inference.specs

    def read(name: str) -> Array:
        array = tensors.shaped(name, specs[name].shape)
        assert array is not None
        return array

    shown = LazyArrays({name: partial(read, name) for name in tensors.names if name in specs})
    if shown.keys().isdisjoint([*graph.producers, *graph.output_values.values()]):
        return NOTHING_JUDGED
    comparison = judge(reference, shown, tensors.title, progress, slack)
    return Judged(comparison.findings, frozenset(node.name for node in graph.upstream(shown)), comparison.errors)


def _bridged(reference: Session, tensors: Foreign, left_out: Collection[str]) -> Session:
    gaps = {node.name for node in reference.graph.nodes if node.kind is None} | {*reference.plan.problems, *left_out}
    while True:
        graph, stand_ins = _without(reference.graph, gaps, tensors)
        try:
            return Reference(graph, {**reference.inputs, **stand_ins}, reference.made_up_inputs)
        except NodeError as error:  # a node that was never reached before
            if error.node in gaps:
                raise
            gaps.add(error.node)


def _without(graph: Graph, gaps: Collection[str], tensors: Foreign) -> tuple[Graph, dict[str, Array]]:
    """With inputs for the results of the nodes that cannot be computed, as far as the runtime has given them."""
    shaped = set(graph.values) - graph.producers.keys()
    at_hand, nodes = shaped.difference(gaps), []
    stand_ins: dict[str, Array] = {}
    for node in graph.nodes:
        needed = at_hand if declaration(node.kind).reads_data else shaped
        if node.name not in gaps and needed.issuperset(node.reads):
            nodes.append(node)
            results = list(node.outputs)
        else:
            given = {name: tensors.shaped(name, None) for name in node.outputs if name in tensors.names}
            stand_ins |= {name: array for name, array in given.items() if array is not None}
            results = [name for name in node.outputs if name in stand_ins]
        at_hand.update(results)
        shaped.update(results)
    bridged = dataclasses.replace(
        graph,
        inputs=(*graph.inputs, *(Input(name, TensorSpec.of(array)) for name, array in stand_ins.items())),
        nodes=tuple(nodes),
        outputs=tuple(port for port in graph.outputs if port.value in at_hand and port.value not in stand_ins),
        states=tuple(each if each.update in at_hand else each._replace(update=each.name) for each in graph.states),
    )
    return bridged, stand_ins
