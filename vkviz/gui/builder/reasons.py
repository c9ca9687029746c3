"""Why a node does not run, in the builder's words."""

from dataclasses import MISSING, fields
from typing import Any

from vkviz.debug.problems import obstacle
from vkviz.drawing.ports import operand_ports
from vkviz.gui.control.state import ModelSnapshot
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.ops import REGISTRY


def defaults(kind: str) -> dict[str, Any]:
    """Of the attributes that are not required."""
    declared: Any = REGISTRY[kind]
    return {each.name: each.default for each in fields(declared) if each.default is not MISSING}


def lack(node: Node) -> str:
    """What is still to be done before it can be judged."""
    if node.kind not in REGISTRY:
        return ""
    if lacking := [port.name for port in operand_ports(node) if port.is_required and port.value is None]:
        return f"connect {' and '.join(lacking)}"
    required = [key for key in REGISTRY[node.kind].__match_args__ if key not in defaults(node.kind)]
    if unset := [key for key in required if key not in node.attributes]:
        return f"set {' and '.join(unset)}"
    return ""


def reason_at(graph: Graph, model: ModelSnapshot, name: str) -> str:
    """What it lacks is known at once. The rest comes from the session, which may be an edit behind."""
    return (lack(graph.nodes_by_name[name]) if name in graph.nodes_by_name else "") or model.problem_at(name) or ""


def hindrance(graph: Graph, model: ModelSnapshot, name: str) -> str:
    """Its own reason, or the node that it waits for."""
    is_left_out = name in model.graph.nodes_by_name and name not in model.plan.spans
    problem = obstacle(model.graph, model.plan, name) if is_left_out else None
    return reason_at(graph, model, name) or (f"it waits for {problem.node}" if problem else "")
