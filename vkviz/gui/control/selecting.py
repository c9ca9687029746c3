"""Which command and tensor go with a selection."""

from vkviz.gui.control.state import Selection, Snapshot
from vkviz_runtime.names import Derived


def writer(snapshot: Snapshot, node: str, tensor: str | None) -> int | None:
    """The node's command that writes the tensor, or else its last."""
    span = snapshot.outline.spans.get(node, range(0))
    return max([at for at in span if tensor in snapshot.outline.written_by(at)] or span, default=None)


def renumbered(selection: Selection, old: Snapshot, new: Snapshot) -> int | None:
    before, after = (each.outline.spans.get(selection.node or "", range(0)) for each in (old, new))
    if selection.command is not None and selection.command in before and len(before) == len(after):
        return after[before.index(selection.command)]
    return writer(new, selection.node or "", selection.tensor)


def command_selection(snapshot: Snapshot, index: int) -> Selection:
    outline, command = snapshot.outline, snapshot.trace.commands[index]
    # The model's own value says more than a staging copy of it; the reference has nothing else.
    written, node = outline.written_by(index), outline.nodes.get(command.node)
    values = [name for name in written if name in outline.specs]
    if not values and node and index == outline.spans[node.name][-1]:  # its results are views of a scratch tensor
        values = list(node.outputs)
    if not values and (snapshot.device == "reference" or snapshot.is_recorded or index not in snapshot.steps):
        values = [each.value for each in command.accesses if each.value in outline.specs]
    return Selection(command.node, index, next(iter(values or written), None))


def last_written(snapshot: Snapshot) -> Selection | None:
    if snapshot.cursor > snapshot.steps.start:
        return command_selection(snapshot, snapshot.cursor - 1)
    if snapshot.capture:  # it has no input, and reading anything would keep its graph waiting for the device
        return None
    return next((Selection(name, None, name) for name in snapshot.outline.inputs), None)


def tensor_selection(snapshot: Snapshot, tensor: str) -> Selection:
    """A weight goes with the first node that reads it."""
    outline = snapshot.outline
    if tensor in outline.inputs:
        return Selection(tensor, None, tensor)
    if node := tensor.source if isinstance(tensor, Derived) else outline.producers.get(tensor):
        return Selection(node, writer(snapshot, node, tensor), tensor)
    return Selection(next((name for name, each in outline.nodes.items() if tensor in each.reads), None), None, tensor)
