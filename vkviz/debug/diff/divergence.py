"""Run two models on the same inputs, and find where their results part."""

from dataclasses import dataclass

from vkviz.debug.agreement import DEFAULT_TOLERANCE, HALF_TOLERANCE
from vkviz.debug.diff.changes import Diff
from vkviz.debug.diff.pairing import paired_ports
from vkviz.debug.magnitudes import Deviation, deviation, percent
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.wording import listing
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array

_UNLIKE = Deviation(float("inf"), float("inf"))


@dataclass(frozen=True)
class Divergence:
    """Names are those of the first model."""

    outputs: dict[str, Deviation]
    nodes: dict[str, Deviation]  # the paired ones
    tolerance: float  # what rounding to the files' types may explain
    first: str | None  # the node from which on the outputs' difference is there

    @property
    def differing_outputs(self) -> list[str]:
        return [name for name, off in self.outputs.items() if off.worst > self.tolerance]

    @property
    def summary(self) -> str:
        if differing := self.differing_outputs:
            shares = listing(f"{name} by {percent(self.outputs[name].worst)}" for name in differing)
            start = f" The difference begins at {self.first}." if self.first else ""
            return f"On the same inputs, the outputs differ: {shares}.{start}"
        worst = max((off.worst for off in self.outputs.values()), default=0)
        return f"On the same inputs, the outputs {f'agree within {percent(worst)}' if worst else 'are the same'}."


def share_inputs(before: Session, after: Session) -> None:
    """Give the second model the first one's inputs."""
    pairs = paired_ports(before.graph.inputs, after.graph.inputs)
    if lacking := [new.name for old, new in pairs if new and not old]:
        raise InputError(f"only one of the models has the input {lacking[0]}")
    after.set_inputs({new.name: before.inputs[old.name] for old, new in pairs if old and new})


def divergence(before: Session, after: Session, found: Diff, progress: Progress | None = None) -> Divergence:
    """Both must have the same inputs."""
    progress = progress or Progress()
    ours, theirs = before.outputs(), after.outputs()
    pairs = paired_ports(before.graph.outputs, after.graph.outputs)
    outputs = {a.name: _deviation(ours[a.name], theirs[b.name]) for a, b in pairs if a and b}
    nodes: dict[str, Deviation] = {}
    for node in progress.through(before.graph.nodes, len(before.graph.nodes)):
        values = [(name, found.values[name]) for name in node.outputs if name in found.values]
        held = [(a, b) for a, b in values if a in before.plan.inference.specs and b in after.plan.inference.specs]
        if held:
            deviations = (_deviation(before.tensor(a), after.tensor(b)) for a, b in held)
            nodes[node.name] = max(deviations, key=lambda each: each.worst)
    specs = [spec for each in (before, after) for spec in each.plan.inference.specs.values()]
    is_narrow = any(each.graph.precision or each.options.precision for each in (before, after))
    is_narrow |= any(spec.dtype.is_float and spec.dtype.bits < 32 for spec in specs)
    tolerance = HALF_TOLERANCE if is_narrow else DEFAULT_TOLERANCE
    wrong = [
        port.value for port in before.graph.outputs if port.name in outputs if outputs[port.name].worst > tolerance
    ]
    return Divergence(outputs, nodes, tolerance, _first_differing(before, wrong, nodes, tolerance))


def _deviation(before: Array, after: Array) -> Deviation:
    """An exporter may keep or drop dims of size 1, and fold a batch into rows."""
    return deviation(after.reshape(before.shape), before) if before.size == after.size else _UNLIKE


def _first_differing(session: Session, wrong: list[str], nodes: dict[str, Deviation], tolerance: float) -> str | None:
    """A difference that is gone again further on, as where one export has fused two nodes, leads to nothing."""
    wanted, first = set(wrong), None
    for node in reversed(session.graph.nodes):
        off = nodes.get(node.name)
        if not wanted.isdisjoint(node.outputs) and (off is None or off.worst > tolerance):
            wanted.update(node.reads)
            first = node.name if off else first
    return first
