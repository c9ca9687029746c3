"""Time the nodes of two models side by side."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from vkviz.debug.profiling.timing import profile
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session


class NodeTimes(NamedTuple):
    before: str | None  # None on the side that lacks the node
    after: str | None
    before_ms: float
    after_ms: float


def node_times(before: Session, after: Session, pairs: Mapping[str, str], progress: Progress) -> list[NodeTimes]:
    old, new = _by_node(before, progress), _by_node(after, progress)
    names = dict.fromkeys([*old, *(name for name, other in pairs.items() if other in new)])
    times = [NodeTimes(name, pairs.get(name), old.get(name, 0), new.pop(pairs.get(name, ""), 0)) for name in names]
    return times + [NodeTimes(None, name, 0, milliseconds) for name, milliseconds in new.items()]


def _by_node(session: Session, progress: Progress) -> dict[str, float]:
    """Without the copies to and from the host."""
    totals: defaultdict[str, float] = defaultdict(float)
    for dispatch, milliseconds in profile(session, progress=progress).gpu_ms.items():
        if dispatch.node in session.graph.nodes_by_name:
            totals[dispatch.node] += milliseconds
    return totals
