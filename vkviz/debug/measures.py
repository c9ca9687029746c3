"""One number for each node, to colour the graph by."""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum

from vkviz.debug.compare.baselines import Baseline
from vkviz.debug.compare.comparing import judge_so_far
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz_runtime.graph import Node
from vkviz_runtime.trace.trace import Resource


class Measure(StrEnum):
    TIME = "time"  # milliseconds
    MEMORY = "memory"  # bytes of results
    HEALTH = "health"  # the largest magnitude; infinite with a NaN, an infinity or a saturated value
    ERROR = "total error"  # accumulated, against another Run
    OWN_ERROR = "own error"


def measure(session: Session, what: Measure, other: Baseline, progress: Progress) -> dict[str, float]:
    """A node that has not run is left out of all but MEMORY."""
    spans, nodes = session.spans, session.nodes
    if what is Measure.TIME:
        timed = session.gpu_ms
        return {
            node: sum(timed.get(at, 0) for at in span) for node, span in spans.items() if span and span[-1] in timed
        }
    if what is Measure.MEMORY:
        values, results = session.trace.values, (name for node in nodes for name in node.outputs)
        return _by_node(
            nodes, {name: Resource.holding(values[name].tensor).nbytes for name in results if name in values}, sum
        )
    if what is Measure.HEALTH:
        peaks = {name: math.inf if each.oddities else each.magnitude for name, each in session.health().items()}
        return _by_node(nodes, {name: peak for name, peak in peaks.items() if not math.isnan(peak)}, max)
    errors = judge_so_far(session, other, progress).errors.items()
    return {
        node: each.accumulated if what is Measure.ERROR else each.own
        for node, each in errors
        if spans[node].stop <= session.cursor
    }


def _by_node(
    nodes: Sequence[Node], numbers: Mapping[str, float], join: Callable[[list[float]], float]
) -> dict[str, float]:
    results = {node.name: [numbers[name] for name in node.outputs if name in numbers] for node in nodes}
    return {node: join(own) for node, own in results.items() if own}
