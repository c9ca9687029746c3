"""Say why a plan ends early."""

from collections import defaultdict

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.plan.plan import Plan


def unsupported_nodes(graph: Graph) -> dict[tuple[str, str], list[Node]]:
    """The nodes that vkviz cannot run, by operator and reason."""
    groups = defaultdict(list)
    for node in graph.nodes:
        if node.kind is None:
            groups[node.op, node.refusal].append(node)
    return groups


def why_it_stops(graph: Graph, plan: Plan) -> InputError:
    """If the plan ends at an unsupported node, all of them are listed at once."""
    assert plan.problem
    if graph.nodes_by_name[plan.problem.node].kind is not None:
        return plan.problem.with_traceback(None)
    lines = []
    for (op, refusal), nodes in unsupported_nodes(graph).items():
        where = nodes[0].name + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")
        lines.append(f"  {op} ({where}): {refusal or 'unknown operator'}")
    return InputError("\n".join([f"the run stops at {plan.problem.node}. These cannot be run:", *lines]))
