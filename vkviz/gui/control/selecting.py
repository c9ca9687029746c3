"""Which dispatch and tensor go with a selection."""

from vkviz.gui.control.state import Selection, Snapshot


def writer(snapshot: Snapshot, node: str, tensor: str | None) -> int | None:
    """The node's dispatch that writes the tensor, or else its last."""
    span, dispatches = snapshot.plan.spans.get(node, range(0)), snapshot.plan.dispatches
    writers = [at for at in span if any(each.writes and each.value == tensor for each in dispatches[at].bindings)]
    return max(writers or span, default=None)


def renumbered(selection: Selection, old: Snapshot, new: Snapshot) -> int | None:
    before, after = (each.plan.spans.get(selection.node or "", range(0)) for each in (old, new))
    if selection.dispatch is not None and selection.dispatch in before and len(before) == len(after):
        return after[before.index(selection.dispatch)]
    return writer(new, selection.node or "", selection.tensor)


def dispatch_selection(snapshot: Snapshot, index: int) -> Selection:
    dispatch = snapshot.plan.dispatches[index]
    known = snapshot.plan.inference.specs
    # The graph's own value says more than a staging copy of it; the reference has nothing else.
    written = [each.value for each in dispatch.bindings if each.writes]
    values = [name for name in written if name in known]
    node = snapshot.graph.nodes_by_name.get(dispatch.node)
    if not values and node and index == snapshot.plan.spans[node.name][-1]:  # its results are views of a scratch tensor
        values = list(node.outputs)
    if not values and (snapshot.device == "reference" or snapshot.is_recorded or index not in snapshot.steps):
        values = [each.value for each in dispatch.bindings if each.value in known]
    return Selection(dispatch.node, index, (values or written)[0])


def last_written(snapshot: Snapshot) -> Selection | None:
    if snapshot.cursor > snapshot.steps.start:
        return dispatch_selection(snapshot, snapshot.cursor - 1)
    return next((Selection(each.name, None, each.name) for each in snapshot.graph.inputs), None)
