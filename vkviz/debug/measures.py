"""One number for each node, to colour the graph by."""

import math
from enum import StrEnum

from vkviz.debug.agreement import agreement
from vkviz.debug.progress import Progress
from vkviz.debug.runs import Run
from vkviz.debug.session import Session
from vkviz_runtime.graph import Array
from vkviz_runtime.graph.health import Health
from vkviz_runtime.kernel.program import Resource


class Measure(StrEnum):
    TIME = "time"  # milliseconds
    MEMORY = "memory"  # bytes of results
    RANGE = "value range"  # the largest magnitude; infinite with a NaN, an infinity or a saturated value
    ERROR = "error"  # against another Run


def measure(session: Session, what: Measure, other: Run, progress: Progress) -> dict[str, float]:
    """A node that has not run is left out of all but MEMORY."""
    plan, nodes = session.plan, session.graph.nodes
    if what is Measure.TIME:
        timed = session.runner.gpu_ms
        return {node: sum(timed[at] for at in span) for node, span in plan.spans.items() if span and span[-1] in timed}
    if what is Measure.MEMORY:
        results = {
            node.name: [plan.places[name].tensor for name in node.outputs if name in plan.places] for node in nodes
        }
        return {
            node: sum(Resource.holding(each).nbytes for each in tensors) for node, tensors in results.items() if tensors
        }
    measured: dict[str, float] = {}
    for node in progress.through(nodes, len(nodes)):
        for name, array in session.tensors([name for name in node.outputs if session.is_written(name)]).items():
            number = _magnitude(array) if what is Measure.RANGE else _error(array, other.tensor(session, name))
            if number is not None:
                measured[node.name] = max(number, measured.get(node.name, 0))
    return measured


def _magnitude(array: Array) -> float | None:
    health = Health.of(array)
    return math.inf if health.oddities else max(-health.lowest, health.highest) if array.size else None


def _error(array: Array, counterpart: Array | None) -> float | None:
    return None if counterpart is None else agreement(array, counterpart).max_error
