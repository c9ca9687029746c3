"""The words for what a hunt finds."""

from collections.abc import Iterable
from dataclasses import replace

from vkviz.debug.check.advice import blocklist_advice
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.probe.jobs import Ending
from vkviz.formats.pte.delegate import BACKEND
from vkviz_runtime.graph import Graph, Node

_OWN_MEMORY = 'give each tensor memory of its own: export with VulkanPartitioner({"skip_memory_planning": True}).'


def advice_for(node: Node, *, fails: bool = False) -> str:
    if node.op == BACKEND:
        return "export it again with that part on the CPU; `vkviz check` says more."
    if node.place.startswith(BACKEND):
        way_out = blocklist_advice(node.op)
    elif fails:
        way_out = "see that the runner was built with this kernel or backend."
    else:
        way_out = "it is not on the GPU, so use another library of kernels, or write it with other operators."
    return f"{way_out} On the same inputs, `vkviz cut FILE --from {node.name} -o part.pte` makes a file to report."


def failure_of_file(ending: Ending, remark: str) -> Finding:
    message = f"The runner {ending.manner}.{ending.quoted} {remark}"
    return Finding(_kind(ending), Severity.ERROR, "", "", message, "run it by hand, with the validation layer.")


def failure_at(graph: Graph, node: Node, ending: Ending, remark: str) -> Finding:
    causes = []
    for name in graph.symbolic.intersection(node.reads):
        maker = graph.producers.get(name)
        if maker and maker.place != node.place and BACKEND in f"{maker.place}{node.place}":
            causes.append(f"It reads {name}, a symbolic int from {maker.place}; a Vulkan delegate passes only tensors.")
    message = " ".join([f"The runner {ending.manner} once this node is in the file. {remark}{ending.quoted}", *causes])
    advice = advice_for(node, fails=True) + (" If it is only slow, raise --timeout." if ending.hung else "")
    return Finding(_kind(ending), Severity.ERROR, node.name, node.op, message, advice)


def hidden_fault(node: Node, seen: Finding, *, is_mended_by_taps: bool) -> Finding:
    """`seen` is what is wrong with the shortest prefix that is wrong, which ends at `node`."""
    whose = "Its result is wrong" if seen.node == node.name else f"It spoils the result of {seen.node}"
    if not is_mended_by_taps:
        return replace(seen, node=node.name, op=node.op, message=f"{whose}: {seen.message}", advice=advice_for(node))
    message = (
        f"{whose}, but only while tensors share memory and are not copied out: "
        f"a sign of overlapping lifetimes or a missing barrier. {seen.message}"
    )
    return replace(seen, node=node.name, op=node.op, message=message, advice=_OWN_MEMORY)


def instability(node: Node | None, tensor: str, runs: int, is_wrong: bool) -> Finding:
    message = f"{tensor} is not the same in {runs} runs on the same inputs" + (
        ", and is wrong in some." if is_wrong else ", though each is within rounding of the reference."
    )
    severity = Severity.ERROR if is_wrong else Severity.WARNING
    if node is None:
        return Finding(Kind.UNSTABLE, severity, "", "", message, "raise --repeat, to catch it more often.", tensor)
    return Finding(Kind.UNSTABLE, severity, node.name, node.op, message, advice_for(node), tensor)


def wrong_outputs(complaint: str) -> Finding:
    message = f"In the runner, {complaint}. No node has been found at fault."
    return Finding(Kind.WRONG_VALUES, Severity.ERROR, "", "", message, "--repeat, as the fault may come and go.")


def drift(complaint: str) -> Finding:
    message = f"In the runner, {complaint}. Each node is right on its own inputs, but their rounding adds up."
    advice = "`vkviz compare --nodes` shows how far rounding moves each tensor."
    return Finding(Kind.WRONG_VALUES, Severity.WARNING, "", "", message, advice)


def harmless(finding: Finding) -> Finding:
    if finding.severity is Severity.WARNING:
        return finding
    message = f"{finding.message} With these inputs, the model's outputs are right all the same."
    return replace(finding, severity=Severity.WARNING, message=message)


def advised(graph: Graph, finding: Finding) -> Finding:
    node = graph.nodes_by_name.get(finding.node)
    return replace(finding, advice=advice_for(node)) if node and not finding.advice else finding


def with_cause(finding: Finding, known_faults: Iterable[Finding]) -> Finding:
    """What `check` knows of the same node."""
    causes = [each.message for each in known_faults if each.node == finding.node]
    if not causes or finding.severity is Severity.WARNING:
        return finding
    return replace(finding, message=f"{finding.message} Known of this node: {' '.join(causes)}")


def _kind(ending: Ending) -> Kind:
    return Kind.HANG if ending.hung else Kind.CRASH
