"""Where a captured runtime's kernels lose time against vkviz's, node by node."""

from contextlib import closing
from typing import NamedTuple

from vkviz import wording
from vkviz.debug.compare.baselines import LiveBaseline
from vkviz.debug.profiling.tables import Grouping, lines
from vkviz.debug.profiling.timing import Profile, profile_of
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session

OWN_KERNELS = "vkviz's kernels"
_NOTICEABLE = 1.25  # times as long; less may be noise
_LEAST_SHARE = 0.01  # of the time in dispatches
_MOST_TOLD = 5


class Loss(NamedTuple):
    node: str
    op: str
    ms: float
    own_ms: float  # with vkviz's kernels
    dispatches: int
    shader: str  # of its slowest dispatch, as are the next two
    groups: tuple[int, int, int]
    local_size: tuple[int, int, int]

    def __str__(self) -> str:
        own = f"against {wording.duration(self.own_ms)}" if self.own_ms else "where vkviz needs no dispatch"
        which = f"the slowest of its {self.dispatches} dispatches" if self.dispatches > 1 else "its dispatch"
        grid = f"{wording.sizes(self.groups)} groups of {wording.sizes(self.local_size)}"
        return f"{self.node} ({self.op}) takes {wording.duration(self.ms)} {own}; {which} is {self.shader}, in {grid}"


def profile_own_kernels(session: Session, progress: Progress) -> Profile | None:
    """Of the same call on the same device, unless vkviz cannot run it."""
    if session.plan.problem:
        return None
    with closing(LiveBaseline(device=str(session.replay.device.number))) as own:
        return profile_of(own, session, progress)


def losses(measured: Profile, own: Profile) -> list[Loss]:
    """The largest first."""
    assert measured.plan
    nodes, dispatches, found = measured.plan.inference.graph.nodes_by_name, measured.trace.dispatches, []
    least = _LEAST_SHARE * sum(measured.gpu_ms.values())
    for line in lines(measured, Grouping.NODE, own):
        own_ms, is_node = line.other_ms or 0, line.name in nodes and line.detail == nodes[line.name].op
        if is_node and line.ms > _NOTICEABLE * own_ms and line.ms - own_ms >= least:
            slowest = max((dispatches[each] for each in line.dispatches), key=measured.gpu_ms.__getitem__)
            facts = len(line.dispatches), slowest.shader.name, slowest.groups, slowest.local_size
            found.append(Loss(line.name, line.detail, line.ms, own_ms, *facts))
    return sorted(found, key=lambda each: each.own_ms - each.ms)


def told(measured: Profile, own: Profile) -> list[str]:
    """A headline, and a line for each of the largest."""
    if not (found := losses(measured, own)):
        return [f"No node loses noticeably against {OWN_KERNELS}."]
    lost = sum(each.ms - each.own_ms for each in found)
    share, nodes = lost / sum(measured.gpu_ms.values()), wording.counted(len(found), "node")
    headline = f"Against {OWN_KERNELS}, {wording.duration(lost)} ({share:.0%}) is lost in {nodes}:"
    return [headline, *(f"  {each}" for each in found[:_MOST_TOLD])]
