"""Whether another model computes the same. Both run on the reference, so that no kernel is blamed for a change."""

from contextlib import closing
from dataclasses import replace

from vkviz.debug.compare.baselines import REFERENCE, LiveBaseline, ModelBaseline
from vkviz.debug.diff import Change, Diff, Divergence, divergence
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.progress import Progress
from vkviz.debug.quantisation import Ranking, rank_layers
from vkviz.debug.quantisation.codes import has_codes
from vkviz.debug.session import Session
from vkviz.debug.verdict import Report
from vkviz.wording import counted, listing
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Node

_MOST_CHANGES = 3


def differences_in_meaning(session: Session, other: ModelBaseline, progress: Progress) -> Report:
    found = other.diff(session)
    try:
        with closing(LiveBaseline()) as ours, closing(ModelBaseline(other.graph, device=REFERENCE)) as theirs:
            sessions = ours.following(session), theirs.following(session)
            apart = divergence(*sessions, found, progress)
            ranking = _quantisation_between(*sessions, progress) if apart.differing_outputs else None
    except InputError as error:
        return Report([], [f"whether {other.title} computes the same, as {error}"])
    changes = counted(len(found.changes), "change")
    report = Report([], [], [f"{other.title} has {changes}, which `vkviz diff` lists. {apart.summary}"])
    if ranking:
        report.append(_loss(session.graph, other, ranking))
        report.coverage += ranking.notes
    elif apart.differing_outputs:
        report.append(_finding(session.graph, other, found, apart))
    elif len(session.graph.outputs) != len(other.graph.outputs):
        report.unjudged.append(f"the outputs that only one of this model and {other.title} has.")
    return report


def _quantisation_between(ours: Session, theirs: Session, progress: Progress) -> Ranking | None:
    """If one model is the other one quantised."""
    quantised, plain = (ours, theirs) if has_codes(ours.graph) else (theirs, ours)
    if has_codes(plain.graph) or not has_codes(quantised.graph):
        return None
    try:
        ranking = rank_layers(quantised, plain, progress)
    except InputError:  # their outputs are unlike
        return None
    return None if ranking.is_another_model else ranking


def _loss(graph: Graph, other: ModelBaseline, ranking: Ranking) -> Finding:
    first = ranking.findings[0]
    first = replace(first, advice=f"{first.advice} `vkviz quantisation` ranks every layer.")
    if has_codes(graph):
        return first
    message = f"{other.title} is this model quantised. {first.message}"
    return Finding(first.kind, first.severity, "", "", message, first.advice)


def _finding(graph: Graph, other: ModelBaseline, found: Diff, apart: Divergence) -> Finding:
    node = graph.nodes_by_name.get(apart.first or "")
    place = (node.name, node.op) if node else ("", "")
    tensor = node.outputs[0] if node else None
    causes = [f"{each.kind} {each.before or each.after} ({each.detail})" for each in _changes_at(node, graph, found)]
    message = f"{other.title} is another model, and no kernel is at fault. {apart.summary}"
    if causes:
        message += f" What has changed there: {listing(causes, _MOST_CHANGES)}."
    advice = "`vkviz diff` on the two files, which lists every change."
    return Finding(Kind.WRONG_VALUES, Severity.ERROR, *place, message, advice, tensor)


def _changes_at(node: Node | None, graph: Graph, found: Diff) -> list[Change]:
    """Those of the node, of its weights, and of the nodes before it that only this model has."""
    if node is None:
        return []
    names = {node.name, *node.reads}
    for before in reversed(graph.upstream(node.reads)):
        is_between = before.name not in found.nodes or graph.fixed_values.issuperset(before.outputs)
        if is_between and not names.isdisjoint(before.outputs):
            names.update((before.name, *before.reads))
    return [each for each in found.changes if each.affects_meaning and each.before in names]
