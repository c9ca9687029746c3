"""Say why a plan lacks some nodes."""

from collections import defaultdict

from vkviz_runtime.errors import InputError, LimitError, NodeError
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.graph.graph import BRANCHES
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.plan.plan import Plan


def unsupported_nodes(graph: Graph) -> dict[tuple[str, str], list[Node]]:
    """The nodes that vkviz cannot run, by operator and reason."""
    groups = defaultdict(list)
    for node in graph.nodes:
        if node.kind is None:
            groups[node.op, node.refusal].append(node)
    return groups


def not_taken(source: Graph, inference: Inference) -> list[str]:
    """The branches that a call passed by each time, and the loops that had no round."""
    parts = []
    for node in (each for each in source.all_nodes if each.name in inference.unrolled):
        titles = [f"the {side} branch" for side in BRANCHES] if node.kind == "if" else ["the body"]
        unrun = (
            title
            for title, each in zip(titles, node.regions, strict=True)
            if each.nodes and each not in inference.entered
        )
        parts += [f"{title} of {node.name}" for title in unrun]
    return parts


def refusal(graph: Graph, plan: Plan, previous: Plan | None) -> NodeError | None:
    """A problem that a change has caused. Those that the graph had before are no reason to refuse it."""
    for name, problem in plan.problems.items():
        node = graph.nodes_by_name[name]
        if isinstance(problem, LimitError) and previous is None:  # what comes before it can still be run
            continue
        if node.kind and (previous is None or name in previous.spans):
            return problem
        is_about_shader = node.shader and name not in plan.inference.problems
        if is_about_shader and previous and str(previous.problems.get(name)) != str(problem):
            return problem
    return None


def obstacle(graph: Graph, plan: Plan, node: str) -> NodeError | None:
    """The node's own problem, or that of one on which it depends."""
    start = node
    while node not in plan.problems:
        producers = (graph.producers[name].name for name in graph.nodes_by_name[node].reads if name in graph.producers)
        if not (node := next((each for each in producers if each not in plan.spans), "")):
            return None if start in plan.spans else plan.stopped_by
    return plan.problems[node]


def why_it_stops(graph: Graph, plan: Plan, short_of: str = "") -> InputError:
    """Short of a node, or of the end. If an unsupported node is the cause, all of them are listed at once."""
    problem = obstacle(graph, plan, short_of) if short_of else plan.problem
    assert problem
    if graph.nodes_by_name[problem.node].kind is not None:
        return problem.with_traceback(None)
    lines = []
    for (op, refusal), nodes in unsupported_nodes(graph).items():
        where = nodes[0].name + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")
        lines.append(f"  {op} ({where}): {refusal or 'unknown operator'}")
    return InputError("\n".join([f"the run stops at {problem.node}. These cannot be run:", *lines]))
