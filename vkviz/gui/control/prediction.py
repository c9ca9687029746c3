"""What ExecuTorch would dispatch. It is worked out from its rules, and is never a record of a run."""

from vkviz.executorch.geometry import VERSION, Geometry, geometry
from vkviz.gui.control.state import Snapshot
from vkviz_runtime.errors import InputError, RejectedError
from vkviz_runtime.kernel.ownership import Ownership

PREDICTED = f"Predicted for {VERSION}"


def predicted_dispatches(snapshot: Snapshot, name: str) -> list[Geometry]:
    """Raises the reason if there are none."""
    node = snapshot.outline.nodes.get(name)
    if node and node.place == "CPU":
        raise InputError("it runs this node on the CPU")
    try:
        known = geometry(snapshot.model.plan, node) if node and snapshot.model else None
    except RejectedError as refusal:
        raise InputError(f"it would refuse this node: {refusal}") from None
    if not known:
        raise InputError("its rule here is not known" if known is None else "it dispatches nothing")
    return known


def predicted_ownership(snapshot: Snapshot, name: str) -> Ownership:
    """Of the node's last dispatch."""
    if not (ownership := predicted_dispatches(snapshot, name)[-1].ownership()):
        raise InputError("which invocation has which element is not known")
    return ownership
