"""The nodes that have no shapes, and whether that is the model's fault or a limit of vkviz's."""

from collections.abc import Iterator

from vkviz.debug.check.subject import Stored
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.problems import not_taken, unsupported_nodes
from vkviz.debug.verdict import Report
from vkviz.wording import counted, listing
from vkviz_runtime.errors import LimitError, NodeError
from vkviz_runtime.graph import Node
from vkviz_runtime.plan.inference import Inference, shaping_inputs


def shape_problems(stored: Stored) -> Report:
    graph, inference = stored.graph, stored.inference
    report = Report([], _lacking(stored))
    following = _following_values(stored)
    if following:
        inputs = ", ".join(shaping_inputs(stored.subject.graph))
        report.unjudged.append(
            f"{counted(len(following), 'node')}, from {following[0]} on, whose shapes follow the values in {inputs}."
        )
    for problem in inference.problems.values():
        if graph.nodes_by_name[problem.node].kind is None or problem.node in following:
            continue
        if excuse := _excuse(stored, problem):
            report.unjudged.append(f"{problem.node} ({problem.op}), {excuse}")
        else:
            message = f"It does not take these inputs: {problem.reason}."
            report.append(Finding(Kind.WRONG_SHAPE, Severity.ERROR, problem.node, problem.op, message))
    if inference.waiting:
        (node, value), *others = inference.waiting.items()
        more = f" The same holds for {counted(len(others), 'more node')}." if others else ""
        what = (
            "whose branch or rounds depend"
            if graph.nodes_by_name[node].kind in ("if", "loop")
            else "whose shape depends"
        )
        report.unjudged.append(f"{node}, {what} on what a run puts in {value}.{more}")
    if parts := not_taken(stored.subject.graph, inference):
        report.unjudged.append(f"{listing(parts)}, which these sizes do not reach.")
    named = inference.operators.keys() | inference.problems.keys() | inference.waiting.keys() | set(following)
    behind = [node.name for node in graph.nodes if node.kind and node.name not in named]
    if behind and report.unjudged:
        report.unjudged.append(f"{counted(len(behind), 'later node')}, from {behind[0]} on, for want of shapes.")
    return report


def _lacking(stored: Stored) -> Iterator[str]:
    faulty = {delegate.stand_in for delegate in stored.subject.delegates}  # each has a finding
    for (op, refusal), nodes in unsupported_nodes(stored.graph).items():
        if names := [node.name for node in nodes if node.name not in faulty]:
            where = names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
            yield f"{op} ({where}), which vkviz cannot run: {refusal or 'it has no such operator'}."


def _following_values(stored: Stored) -> list[str]:
    """The nodes whose shapes rest on the content that vkviz made up for an input. A .pte bounds them all."""
    subject, inference = stored.subject, stored.inference
    if subject.export or not shaping_inputs(subject.graph):
        return []
    other = subject.inferred(stored.shapes, filling=2)

    def outcome(each: Inference, node: Node) -> object:
        return each.results.get(node.name), str(each.problems.get(node.name))

    return [node.name for node in stored.graph.nodes if outcome(inference, node) != outcome(other, node)]


def _excuse(stored: Stored, problem: NodeError) -> str | None:
    subject = stored.subject
    # The exporter has shown that a .pte's own shapes work, and they stand in behind a node that vkviz lacks.
    if subject.export and (stored.shapes is None or unsupported_nodes(subject.graph)):
        return f"whose shapes vkviz cannot work out: {problem.reason}."
    if isinstance(problem, LimitError):
        return f"which vkviz cannot run: {problem.reason}."
    if stored.shapes is not None:
        return None
    if dims := subject.made_up_dims_of(stored.graph.nodes_by_name[problem.node]):
        sizes = ", ".join(f"{dim.name}={dim.default}" for dim in dims)
        return (
            f"which does not take the sizes that vkviz made up ({sizes}): {problem.reason}. "
            "Give real ones with --shape or --inputs."
        )
    return None
