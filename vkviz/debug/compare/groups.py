"""Which work group wrote each element of a result, for telling whether an error follows the groups."""

import numpy as np

from vkviz.debug.compare.patterns import Groups
from vkviz.debug.session import Session
from vkviz.debug.work_groups import trace
from vkviz.executorch.geometry import geometry
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Node
from vkviz_runtime.kernel.ownership import Ownership


def groups_on_device(session: Session, node: Node, name: str) -> list[Groups]:
    plan = session.plan
    if session.runner.replay is None:
        return []
    for index in reversed(plan.spans[node.name]):
        if any(each.writes and each.value == name for each in plan.dispatches[index].bindings):
            return _groups(trace(session, index), name)
    return []


def groups_in_executorch(session: Session, node: Node, name: str) -> list[Groups]:
    try:
        found = geometry(session.plan, node) if node.place else None
    except RejectedError:
        return []
    return [groups for each in found or () for groups in _groups(each.ownership(), name)]


def groups_of_foreign(session: Session, node: Node, name: str) -> list[Groups]:
    """A file of tensors may come from either runtime."""
    return groups_on_device(session, node, name) + groups_in_executorch(session, node, name)


def _groups(ownership: Ownership | None, name: str) -> list[Groups]:
    if ownership is None or ownership.tensor.name != name:
        return []
    return [Groups(np.where(ownership.owners < 0, -1, ownership.owners // ownership.group_size), ownership.grid.groups)]
