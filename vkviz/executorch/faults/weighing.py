"""What a known fault is worth for the releases that may run a file."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from vkviz.executorch.advice import keeping_on_cpu
from vkviz.executorch.faults.rules import Fault, Prediction, Sighting
from vkviz.executorch.releases import PATCHES, RUN, Evidence, Releases, named, oldest, since
from vkviz_runtime.graph import Graph


def weighed(sightings: Iterable[Sighting], releases: Releases, graph: Graph) -> tuple[list[Prediction], list[str]]:
    """With a sentence on each doubt: one of the releases has mended the fault, or none is verified to have it."""
    predictions, doubts, in_doubt = [], [], defaultdict(list)
    for fault, node, op in sightings:
        assert fault.evidence
        affected, spared = fault.evidence.affected & releases, fault.evidence.unaffected & releases
        if spared == releases:
            continue
        is_certain = bool(affected) and spared.isdisjoint(since(oldest(affected)))
        advice = fault.advice or keeping_on_cpu(graph, dataclasses.replace(graph.nodes_by_name[node], op=op))
        predictions.append(
            Prediction(fault.outcome, node, op, _message(fault, fault.evidence, releases), advice, is_certain)
        )
        if not is_certain and fault.outcome.is_error:
            in_doubt[_doubt(affected, spared, releases)].append(node)
    for doubt, (first, *others) in in_doubt.items():
        more = f" and {len(others)} more" if others else ""
        doubts.append(f"The warning at {first}{more} is a known fault, {doubt}")
    return predictions, doubts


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
