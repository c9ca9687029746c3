"""Walk the graph once, with the reference and one or two runs side by side."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vkviz.debug.compare.audit import Audit, FindGroups
from vkviz.debug.compare.groups import groups_in_executorch
from vkviz.debug.compare.rounding import NO_SLACK, Slack, relative_error, typical_size
from vkviz.debug.compare.values import last_reads, reference_results
from vkviz.debug.compare.witness import Witness
from vkviz.debug.findings import Finding, in_running_order
from vkviz.debug.progress import Progress
from vkviz.debug.verdict import Report
from vkviz_runtime.graph import Array, Node
from vkviz_runtime.graph.health import LARGEST_HALF
from vkviz_runtime.ops.operator import widened

if TYPE_CHECKING:
    from vkviz.debug.session import Session

_WORTH_A_THREAD = 2**14  # elements


class NodeErrors(NamedTuple):
    """Each error is the largest |got - expected| / (|expected| + the median |expected|)."""

    own: float  # against the reference on the very inputs that the node had
    accumulated: float  # against the other run
    allowed: float  # what rounding explains of the own error, unless the node is ill-conditioned
    headroom: float  # how many times larger its true results could be, and still fit float16


@dataclass(frozen=True, eq=False)
class Comparison:
    findings: Report
    errors: Mapping[str, NodeErrors]  # by node
    must_stay_float32: Sequence[str] = ()
    predicted: list[Finding] = field(default_factory=list)  # for ExecuTorch's own runtime, from the file alone


def judge(
    session: "Session",
    tensors: Mapping[str, Array],
    source: str,
    progress: Progress | None = None,
    slack: Slack = NO_SLACK,
) -> Comparison:
    """What another runtime made of the session's inputs. `tensors` may hold any of the graph's values."""
    witness = Witness(source, session.graph, session.plan, tensors)
    return walk(session, [(witness, partial(groups_in_executorch, session))], progress or Progress(), slack)


def walk(
    session: "Session", witnesses: Sequence[tuple[Witness, FindGroups]], progress: Progress, slack: Slack = NO_SLACK
) -> Comparison:
    """The first witness is set against the second, or else against the reference."""
    graph, inference = session.graph, session.plan.inference
    nodes = _judgeable(session, [witness for witness, _ in witnesses])
    released, given = last_reads(nodes), _given_values(session)
    truth: dict[str, Array] = {}
    audits = [Audit(witness, given, truth, find_groups, slack) for witness, find_groups in witnesses]
    errors = {}
    with ThreadPoolExecutor(len(audits)) as pool:
        for node in progress.through(nodes, len(nodes)):
            for name in node.reads:
                if name not in truth:
                    truth[name] = widened(given(name), inference.specs[name])
                    for audit in audits:
                        audit.take_given(name)
            if any(truth[name].size > _WORTH_A_THREAD for name in node.reads):
                expectations = pool.map(partial(Audit.expect, node=node), audits)
            else:
                expectations = (audit.expect(node) for audit in audits)
            truth.update(reference_results(inference, node, truth.__getitem__) or _as_witnessed(audits[0], node))
            visited = [audit.visit(node, expected) for audit, expected in zip(audits, expectations, strict=True)]
            if own := [each for each in visited if each]:
                errors[node.name] = NodeErrors(
                    max(own).error, _accumulated(node, audits, truth), max(own).allowed, _headroom(node, truth)
                )
            for audit in audits:
                audit.release(released[node.name])
            for name in released[node.name]:
                del truth[name]
    findings = dict.fromkeys(finding for audit in audits for finding in audit.findings())
    too_large = dict.fromkeys(name for audit in audits for name in audit.trails.must_stay_float32())
    return Comparison(Report(in_running_order(findings, graph)), errors, list(too_large))


def _judgeable(session: "Session", witnesses: Sequence[Witness]) -> list[Node]:
    """The planned nodes, up to the last of which some witness has a result."""
    nodes = [node for node in session.graph.nodes if node.name in session.plan.spans]
    seen = (
        number
        for number in reversed(range(len(nodes)))
        if any(name in each.tensors for each in witnesses for name in nodes[number].outputs)
    )
    return nodes[: next(seen, -1) + 1]


def _given_values(session: "Session") -> Callable[[str], Array]:
    def given(name: str) -> Array:
        if name in session.graph.constants:
            return session.graph.constants[name].read()
        return session.runner.inputs[name] if name in session.runner.inputs else session.tensor(name)

    return given


def _as_witnessed(audit: Audit, node: Node) -> dict[str, Array]:
    """For a node that has no reference, so that the nodes after it can still be judged."""
    tensors, specs = audit.witness.tensors, audit.witness.plan.inference.specs
    return {
        name: widened(tensors[name] if name in tensors else np.zeros(specs[name].shape), specs[name])
        for name in node.outputs
    }


def _accumulated(node: Node, audits: Sequence[Audit], truth: Mapping[str, Array]) -> float:
    def error(name: str) -> float:
        first, *others = (audit.values[name] for audit in audits if audit.has(name))
        return relative_error(first, (*others, truth[name])[0], typical_size(truth[name]))

    return max(error(name) for name in node.outputs if any(audit.has(name) for audit in audits))


def _headroom(node: Node, truth: Mapping[str, Array]) -> float:
    peak = 0.0
    for array in (truth[name] for name in node.outputs if truth[name].dtype.kind == "f"):
        own = max(array.max(initial=0), -array.min(initial=0))
        peak = max(peak, own if math.isfinite(own) else np.abs(array[np.isfinite(array)]).max(initial=0))
    return float(LARGEST_HALF / peak) if peak else math.inf
