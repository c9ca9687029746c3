"""What a verdict must say of a model with branches and loops, of which one call runs only a part."""

from dataclasses import replace

from vkviz.debug.compare.baselines import Baseline
from vkviz.debug.compare.judging import Comparison
from vkviz.debug.findings import Severity
from vkviz.debug.problems import not_taken
from vkviz.debug.session import Session
from vkviz.debug.verdict import Report
from vkviz.wording import listing


def on_its_path(session: Session, other: Baseline, comparison: Comparison) -> Report:
    """The findings, for a comparison that has followed the session's own branches and rounds."""
    graph, found = session.graph, comparison.findings
    report = Report(found, found.unjudged, found.coverage)
    if parts := not_taken(session.model.source, session.plan.inference):
        report.coverage.append(f"This call did not run {listing(parts)}, which only other inputs can test.")
    for value, decided in session.plan.inference.conditions.items():
        node = graph.producers.get(value)
        if node and (errors := comparison.errors.get(node.name)) and errors.accumulated:
            report.unjudged.append(
                f"The path that {other.title} takes from {decided} on, as {value} comes out otherwise there. "
                "The nodes were judged along this run's own path."
            )
            if other.is_recorded:  # its later tensors have the same names, and need not mean the same
                later = {each.name for each in graph.nodes[graph.nodes.index(node) + 1 :]}
                report[:] = [replace(each, severity=Severity.WARNING) if each.node in later else each for each in found]
            break
    return report
