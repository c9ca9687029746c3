"""What an audit has judged and how sharply, and what it has not, in sentences."""

from collections import defaultdict
from collections.abc import Iterator

from vkviz.debug.compare.audit import Audit, Doubt
from vkviz.debug.compare.precision import RUINED, EndToEnd
from vkviz.debug.compare.rounding import FLOAT16
from vkviz.debug.draws import random_nodes
from vkviz.debug.magnitudes import percent
from vkviz.debug.problems import obstacle
from vkviz.wording import counted, listing
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.ops.sampling import Drawn

_MAGNIFICATION = 5  # of a deviation on its way to an output, that is thought possible


def coverage(audit: Audit, end_to_end: EndToEnd) -> Iterator[str]:
    witness, graph = audit.witness, audit.witness.graph
    own = {graph.producers[name].name for name in audit.judged}
    nodes = {node.name for node in graph.nodes if node.outputs}
    text = f"Judged {len(own):,} of {counted(len(nodes), 'node')} in {witness.run.title}"
    if between := len(audit.covered & nodes - own):
        text += f", {between:,} more through those,"
    sentences = [f"{text} and {len(audit.outputs)} of {counted(len(graph.outputs), 'output')}."]
    widest = max(audit.judged, key=lambda name: audit.judged[name].allowed, default=None)
    if widest and (allowed := audit.judged[widest].allowed):
        sentences.append(f"The widest allowance for a typical element was {percent(allowed)}, in {widest}.")
    if errors := [each.worst for name, each in audit.outputs.items() if name not in end_to_end.noughts]:
        sentences.append(f"End to end, the largest error is {percent(max(errors))}.")
    if end_to_end.noughts:
        sentences.append(f"But for rounding, {listing(end_to_end.noughts)} is zero.")
    operators = witness.plan.inference.operators
    if drawn := [name for name, each in operators.items() if isinstance(each, Drawn) and name in own]:
        sentences.append(f"The random numbers of {listing(drawn)} were judged only by their distribution.")
    if witness.narrow_type:
        sentences.append(f"Its results have only the digits of {witness.narrow_type}, and were judged as such.")
    yield " ".join(sentences)


def unjudged(audit: Audit, end_to_end: EndToEnd) -> Iterator[str]:
    source = audit.witness.run.title
    for reason, names in _left_out(audit).items():
        yield f"{listing(names)} in {source}, as {reason}."
    if audit.undefined:
        yield f"{listing(audit.undefined)} in {source}, as the reference gives mostly NaN there."
    if audit.waived:
        yield f"{listing(audit.waived)} in {source}, as --atol and --rtol allow almost any value there."
    errors = (each.worst for name, each in audit.outputs.items() if name not in end_to_end.noughts)
    at_outputs = max(errors, default=0)
    if doubts := [each for each in audit.doubts if _may_matter(each, at_outputs)]:
        worst = max(doubts, key=lambda each: each.deviation)
        rounding = f"the rounding of the {worst.nodes:,} nodes up to it" if worst.nodes > 1 else "its own rounding"
        rounding = "ties that its quantisers round the other way" if worst.is_by_ties else rounding
        yield (
            f"{listing([each.name for each in doubts])} in {source}, or not sharply enough. {worst.name} is off by "
            f"{percent(worst.deviation)}, which {rounding} may explain, and so may a fault."
        ) + (" Give the tensors between." if worst.nodes > 1 else "")
    elif end_to_end.unexplained:
        yield f"{listing(end_to_end.unexplained)} in {source}, which is far off although no node was found wrong."


def _may_matter(doubt: Doubt, at_outputs: float) -> bool:
    """A small doubt on the way has hidden nothing if the outputs are right, and may be the cause if they are not."""
    if doubt.deviation > doubt.least_fault:
        return at_outputs > FLOAT16.least_fault or doubt.deviation > RUINED or not doubt.least_fault
    return 1.5 * doubt.least_fault < at_outputs < _MAGNIFICATION * doubt.deviation


def _left_out(audit: Audit) -> dict[str, list[str]]:
    """The outputs, and the tensors that the witness has, by the reason why they were not judged."""
    witness, graph = audit.witness, audit.witness.graph
    blamed = {each.tensor for each in audit.faults}
    outputs = {port.value: port.name for port in graph.outputs if port.name not in audit.outputs}
    shown = (name for name in graph.producers if name in witness.tensors and not audit.is_spare(name))
    reasons = defaultdict(list)
    for name in dict.fromkeys((*outputs, *shown)):
        if (name in outputs or name not in audit.judged) and name not in blamed:
            reasons[_why_not(audit, name)].append(outputs.get(name, name))
    return reasons


def _why_not(audit: Audit, name: str) -> str:
    graph, plan = audit.witness.graph, audit.witness.plan
    node = graph.producers.get(name)
    if name in plan.options.edits:
        return "an edit has replaced the values"
    if node and node.name not in plan.spans and (problem := obstacle(graph, plan, node.name)):
        return f"vkviz cannot compute {problem.node} ({problem.op})"
    if name not in audit.witness.tensors:
        return "it is not there"
    if node and not declaration(node.kind).has_reference:
        return "only your shader knows what it should be"
    if unknown := [each.name for each in random_nodes(graph) if each.outputs[0] not in audit.witness.tensors]:
        return f"the random numbers of {listing(unknown)} are not there"
    return "the reference cannot be computed from the tensors before it"
