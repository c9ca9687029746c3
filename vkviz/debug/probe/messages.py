"""The findings of a probe, in words."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from vkviz.debug.findings import Finding, Kind, Severity, errors_in
from vkviz.debug.probe.jobs import Exit
from vkviz.executorch.advice import OWN_MEMORY, keeping_on_cpu
from vkviz.executorch.stock_runner import MISSING_OPERATOR
from vkviz.formats.pte.delegate import BACKEND
from vkviz.wording import listing
from vkviz_runtime.graph import Graph, Node, Output


def advice_for(graph: Graph, node: Node, *, fails: bool = False) -> str:
    if node.op == BACKEND:
        return "export it again with that part on the CPU; `vkviz check` says more."
    if node.place.startswith(BACKEND):
        way_out = keeping_on_cpu(graph, node)
    elif fails:
        way_out = "see that the runner was built with this kernel or backend."
    else:
        way_out = "it is not on the GPU, so use another library of kernels, or write it with other operators."
    return f"{way_out} {_how_to_report(node.name)}"


def failure_of_file(exited: Exit, remark: str) -> Finding:
    message = f"The runner {exited.manner}.{exited.quoted} {remark}"
    return Finding(_kind(exited), Severity.ERROR, "", "", message, "run it by hand, with the validation layer.")


def failure_at(graph: Graph, node: Node, exited: Exit, remark: str) -> Finding:
    causes = []
    for name in graph.symbolic.intersection(node.reads):
        maker = graph.producers.get(name)
        if maker and maker.place != node.place and BACKEND in f"{maker.place}{node.place}":
            causes.append(f"It reads {name}, a symbolic int from {maker.place}; a Vulkan delegate passes only tensors.")
    message = " ".join([f"The runner {exited.manner} once this node is in the file. {remark}{exited.quoted}", *causes])
    advice = advice_for(graph, node, fails=True) + (" If it is only slow, raise --timeout." if exited.hung else "")
    if MISSING_OPERATOR in exited.message:
        advice = f"a runner of the release that exported the file. If this is one, {advice}"
    return Finding(_kind(exited), Severity.ERROR, node.name, node.op, message, advice)


def hidden_fault(graph: Graph, node: Node, seen: Finding, *, is_mended_by_taps: bool) -> Finding:
    """`seen` is what is wrong with the shortest prefix that is wrong, which ends at `node`."""
    whose = "Its result is wrong" if seen.node == node.name else f"It spoils the result of {seen.node}"
    if not is_mended_by_taps:
        return replace(
            seen, node=node.name, op=node.op, message=f"{whose}: {seen.message}", advice=advice_for(graph, node)
        )
    message = (
        f"{whose}, but only while tensors share memory and are not copied out: "
        f"a sign of overlapping lifetimes or a missing barrier. {seen.message}"
    )
    return replace(seen, node=node.name, op=node.op, message=message, advice=OWN_MEMORY)


def instability(graph: Graph, node: Node | None, tensor: str, runs: int, is_wrong: bool) -> Finding:
    message = f"{tensor} is not the same in {runs} runs on the same inputs" + (
        ", and is wrong in some." if is_wrong else ", though each is within rounding of the reference."
    )
    severity = Severity.ERROR if is_wrong else Severity.WARNING
    if node is None:
        return Finding(Kind.UNSTABLE, severity, "", "", message, "raise --repeat, to catch it more often.", tensor)
    return Finding(Kind.UNSTABLE, severity, node.name, node.op, message, advice_for(graph, node), tensor)


def unexpected(graph: Graph, port: Output, complaint: str, suspects: Sequence[Node]) -> Finding:
    """For an output that is not the one that the user gave, although no node that was judged is wrong."""
    message = f"In the runner, {port.name} is not as expected ({complaint})."
    node = suspects[0] if len(suspects) == 1 else None
    if node:
        message += f" Of the nodes that it depends on, only {node.name} could not be judged, and the others are right."
        advice = advice_for(graph, node)
    elif suspects:
        named, ops = listing([each.name for each in suspects]), list(dict.fromkeys(each.op for each in suspects))
        message += f" The suspects are the nodes that vkviz could not judge: {named}. The others are right."
        advice = f"export it again without {listing(ops)} in this runtime, one operator at a time, and probe that."
    else:
        message += " Yet each node does what the file says, so the runtime is not at fault."
        advice = (
            "see that the expected outputs are for these inputs; if they are, look at the export and its quantiser."
        )
    name, op = (node.name, node.op) if node else ("", "")
    return Finding(Kind.WRONG_VALUES, Severity.ERROR, name, op, message, advice, port.value)


def harmless(finding: Finding) -> Finding:
    return _warning(finding, "With these inputs, the model's outputs are right all the same.", "")


def disputed(finding: Finding) -> Finding:
    remark = "But the runner gives the expected outputs and the reference does not, so the reference may be wrong."
    return _warning(finding, remark, "")


def doubted(finding: Finding, dims: str, sizes: str) -> Finding:
    """For a fault at sizes that the model may never take."""
    remark = f"vkviz chose that size, and the file does not say that {dims} may vary. If it is fixed, ignore this."
    return _warning(finding, remark, f"if it does vary, probe again with {sizes}.")


def advised(graph: Graph, finding: Finding) -> Finding:
    """A node is worth moving only if it is wrong, or is an approximation."""
    node = graph.nodes_by_name.get(finding.node)
    is_worth_moving = finding.severity is Severity.ERROR or finding.kind is Kind.WRONG_VALUES
    if node is None or finding.advice or not is_worth_moving:
        return finding
    return replace(finding, advice=advice_for(graph, node))


def with_cause(finding: Finding, known_faults: Iterable[Finding]) -> Finding:
    """What `check` knows of the same node. Its advice is for that very cause, so it replaces the general one."""
    causes = [each for each in known_faults if each.node == finding.node]
    if not causes or finding.severity is Severity.WARNING:
        return finding
    sure = errors_in(causes)
    message = f"{finding.message} Known of this node: {' '.join(each.message for each in sure or causes)}"
    seen = sure or [each for each in causes if each.kind is finding.kind]  # only some releases have it, as this one
    advice = f"{seen[0].advice} {_how_to_report(finding.node)}" if seen and seen[0].advice else finding.advice
    return replace(finding, message=message, advice=advice)


def _how_to_report(node: str) -> str:
    return f"On the same inputs, `vkviz cut FILE --from {node} -o part.pte` makes a file to report."


def _warning(finding: Finding, remark: str, advice: str) -> Finding:
    if finding.severity is Severity.WARNING:
        return finding
    return replace(finding, severity=Severity.WARNING, message=f"{finding.message} {remark}", advice=advice)


def _kind(exited: Exit) -> Kind:
    return Kind.HANG if exited.hung else Kind.CRASH
