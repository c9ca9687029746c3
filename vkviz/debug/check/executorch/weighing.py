"""What a known fault is worth for the releases that may run a file."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from vkviz.debug.check.advice import keeping_on_cpu
from vkviz.debug.check.executorch.faults import Fault, Sighting
from vkviz.debug.check.executorch.releases import PATCHES, RUN, Evidence, Releases, named, oldest, since
from vkviz.debug.findings import Finding, Severity
from vkviz.debug.verdict import Report
from vkviz_runtime.graph import Graph


def weighed(sightings: Iterable[Sighting], releases: Releases, graph: Graph) -> Report:
    """A fault is only a warning if one of the releases has mended it, or none is verified to have it."""
    report, in_doubt = Report([]), defaultdict(list)
    for fault, node, op in sightings:
        assert fault.evidence
        affected, spared = fault.evidence.affected & releases, fault.evidence.unaffected & releases
        if spared == releases:
            continue
        is_certain = affected and spared.isdisjoint(since(oldest(affected)))
        severity = fault.severity if is_certain else Severity.WARNING
        advice = fault.advice or keeping_on_cpu(graph, dataclasses.replace(graph.nodes_by_name[node], op=op))
        report.append(Finding(fault.kind, severity, node, op, _message(fault, fault.evidence, releases), advice))
        if severity is not fault.severity:
            in_doubt[_doubt(affected, spared, releases)].append(node)
    for doubt, (first, *others) in in_doubt.items():
        more = f" and {len(others)} more" if others else ""
        report.coverage.append(f"The warning at {first}{more} is a known fault, {doubt}")
    return report


def _message(fault: Fault, evidence: Evidence, releases: Releases) -> str:
    examples = evidence.affected & releases or evidence.affected
    example = RUN if RUN in examples else oldest(examples)
    lists = {
        "Affected": evidence.affected,
        "Not affected": evidence.unaffected,
        "Not verified": releases - evidence.affected - evidence.unaffected,
    }
    scope = " ".join(f"{title}: {named(each)}." for title, each in lists.items() if each)
    return f"{fault.opening.format(f'ExecuTorch {PATCHES[example]}')} {fault.reason}. {scope}"


def _doubt(affected: Releases, spared: Releases, releases: Releases) -> str:
    if not affected:
        return (
            f"which is not verified for ExecuTorch {named(releases - spared)}. `vkviz probe` tries it on your runner."
        )
    return (
        f"which holds for ExecuTorch {named(affected)} and not for {named(spared)}. "
        "The file could be from either: name yours with --executorch-version."
    )
