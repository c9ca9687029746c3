"""What a command does, and what ExecuTorch would dispatch by its rules, which is never a record of a run."""

import math

from vkviz import wording
from vkviz.debug.session import Session
from vkviz.debug.work_groups import trace
from vkviz.drawing.outline import GapAt, filling, transfer
from vkviz.executorch.geometry import VERSION, Geometry, geometry
from vkviz.formats.gfxr.capture import Capture
from vkviz.gui.control.state import Selection, Snapshot, without_driver
from vkviz_runtime.errors import InputError, RejectedError
from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.kernel.ownership import Ownership
from vkviz_runtime.trace.commands import Binding, Command, Dispatch, Fill, Skipped

PREDICTED = f"Predicted for {VERSION}"
ON_THE_HOST = "The host computes this node, as it needs 64 bits. Its dispatches only copy operands and results."


def what_it_does(snapshot: Snapshot, command: Command) -> str:
    if not isinstance(command, Dispatch):
        return transfer(command)
    return "host, then copy" if command.node in snapshot.outline.host_nodes else command.shader.name


def in_brief(snapshot: Snapshot, command: Command) -> tuple[str, str, str]:
    """What it does, its global size and its local size."""
    name = what_it_does(snapshot, command)
    if isinstance(command, Skipped):
        return name, "", ""
    if not isinstance(command, Dispatch):
        return name, wording.amount(len(_bytes(snapshot, command.accesses[0]))), ""
    size = "indirect" if command.indirect else wording.sizes(command.global_size)
    return name, size, wording.sizes(command.local_size)


def in_full(snapshot: Snapshot, command: Command) -> dict[str, str]:
    if not isinstance(command, Dispatch):
        ranges = {"to" if each.writes else "from": _range(snapshot, each) for each in reversed(command.accesses)}
        return ranges | ({"value": filling(command)} if isinstance(command, Fill) else {})
    if command.indirect:
        counts = _range(snapshot, command.accesses[-1])
        return {"shader": command.shader.file_name, "local": wording.sizes(command.local_size), "groups": counts}
    return grid_facts(command.shader.file_name, Grid(command.global_size, command.local_size))


def about_capture(capture: Capture) -> dict[str, str]:
    """Those that it does not know are empty."""
    devices = wording.listing(dict.fromkeys(without_driver(each.name) for each in capture.devices))
    submits = len({each.number for each in capture.submits})
    start = ", from within the run" if capture.is_snapshot else ""
    facts = {"program": capture.program, "device": devices, "layer": capture.layer}
    facts |= {"submits": f"{submits:,}{start}" if submits else "", "read-backs": f"{len(capture.read_backs):,}"}
    return {label: wording.printable(text) for label, text in facts.items()}


def about_gap(capture: Capture, at: GapAt) -> str:
    if at.is_own:
        return f"{at.gap.kind.capitalize()}: {at.gap.reason}."
    cause = capture.trace.commands[at.gap.commands[0]].node if at.gap.commands else "a gap"
    return f"Its results may not be the program's, as it depends on {cause}: {at.gap.reason}."


def grid_facts(shader: str, grid: Grid) -> dict[str, str]:
    return {
        "shader": shader,
        "global": wording.sizes(grid.global_size),
        "local": wording.sizes(grid.local_size),
        "groups": f"{wording.sizes(grid.groups)} = {math.prod(grid.groups):,}",
    }


def binding_label(binding: Binding) -> str:
    """Its name, and an arrow for the way that data goes."""
    arrow = "↔" if binding.reads and binding.writes else "→" if binding.writes else "←"
    return f"{binding.name or binding.resource} {arrow}"


def _bytes(snapshot: Snapshot, binding: Binding) -> range:
    part = snapshot.trace.resources[binding.resource].part(binding.offset, binding.size)
    return range(binding.offset, binding.offset + part.nbytes)


def _range(snapshot: Snapshot, binding: Binding) -> str:
    used = _bytes(snapshot, binding)
    return f"{binding.resource}, bytes {used.start:,} to {used.stop:,}"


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


def selected_ownership(session: Session, snapshot: Snapshot, selection: Selection, *, is_predicted: bool) -> Ownership:
    """Of the tensor that the dispatch shares out, which for a reduction is its input. Raises why there is none."""
    if (is_predicted or snapshot.is_only_tensors) and selection.node and selection.node in snapshot.outline.nodes:
        try:
            return predicted_ownership(snapshot, selection.node)
        except InputError as reason:
            raise InputError(f"{PREDICTED}: {reason}.") from None
    if is_predicted or snapshot.is_only_tensors or selection.command not in snapshot.trace.dispatches:
        raise InputError("No dispatch is selected.")
    return trace(session, selection.command)


def predicted_ownership(snapshot: Snapshot, name: str) -> Ownership:
    """Of the node's last dispatch."""
    if not (ownership := predicted_dispatches(snapshot, name)[-1].ownership()):
        raise InputError("which invocation has which element is not known")
    return ownership
