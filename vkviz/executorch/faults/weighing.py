"""What a known fault is worth for the releases that may run a file."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from vkviz.executorch.advice import keeping_on_cpu
from vkviz.executorch.releases import PATCHES, RUN, Releases, named, oldest, since
from vkviz.executorch.rules import Fault, Outcome, Prediction, Sighting
from vkviz_runtime.graph import Graph


def weighed(sightings: Iterable[Sighting], releases: Releases, graph: Graph) -> tuple[list[Prediction], list[str]]:
    """With a sentence on each doubt: one of the releases has mended the fault, or none is verified to have it."""
    predictions, doubts, in_doubt = [], [], defaultdict(list)
    for fault, node, op in sightings:
        affected, spared = fault.evidence.affected & releases, fault.evidence.unaffected & releases
        if spared == releases:
            continue
        is_certain = bool(affected) and spared.isdisjoint(since(oldest(affected)))
        advice = fault.advice or keeping_on_cpu(graph, dataclasses.replace(graph.nodes_by_name[node], op=op))
        predictions.append(Prediction(fault.outcome, node, op, _message(fault, releases), advice, is_certain))
        if not is_certain and fault.outcome.is_error:
            in_doubt[_doubt(affected, spared, releases)].append(node)
    for doubt, (first, *others) in in_doubt.items():
        more = f" and {len(others)} more" if others else ""
        doubts.append(f"The warning at {first}{more} is a known fault, {doubt}")
    return predictions, doubts


def _message(fault: Fault, releases: Releases) -> str:
    evidence = fault.evidence
    examples = evidence.affected & releases or evidence.affected
    example = RUN if RUN in examples else oldest(examples)
    lists = {
        "Affected": evidence.affected,
        "Not affected": evidence.unaffected,
        "Not verified": releases - evidence.affected - evidence.unaffected,
    }
    scope = " ".join(f"{title}: {named(each)}." for title, each in lists.items() if each)
    runtime = f"ExecuTorch {PATCHES[example]}"
    is_plain = fault.outcome.is_error and fault.outcome is not Outcome.MALFORMED
    opening = f"{runtime} {fault.outcome.value}:" if is_plain else f"In {runtime},"
    return f"{opening} {fault.reason}. {scope}"


def _doubt(affected: Releases, spared: Releases, releases: Releases) -> str:
    if not affected:
        return (
            f"which is not verified for ExecuTorch {named(releases - spared)}. `vkviz probe` tries it on your runner."
        )
    return (
        f"which holds for ExecuTorch {named(affected)} and not for {named(spared)}. "
        "The file could be from either: name yours with --executorch-version."
    )
