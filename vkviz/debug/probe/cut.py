"""A range of a .pte's nodes as a file of its own, with all that a bug report needs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from vkviz.debug.compare.foreign import Reference
from vkviz.debug.cutting import nodes_between
from vkviz.debug.problems import why_it_stops
from vkviz.debug.session import Session
from vkviz.formats.loading import load
from vkviz.formats.pte import rewriting
from vkviz.formats.pte.delegate import PREPACK
from vkviz.formats.pte.ports import RawPort
from vkviz.formats.pte.wiring import Wiring, while_rewriting
from vkviz.formats.saving import check_place, put_set_in_place, scratch_beside
from vkviz.formats.tensor_files import read_tensors, write_tensors
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Node
from vkviz_runtime.tensor import Array

_ORIGIN = "cut_from"


def cut_pte(session: Session, first: str, last: str, path: Path) -> list[Path]:
    """Returns the files: the .pte, then its inputs and its right outputs, each as a .npz and as raw files.

    The inputs are what the reference computes from the session's. Delegates keep their upper bounds.
    """
    wiring = Wiring(session.graph)
    nodes = nodes_between(session.graph, first, last)
    _check_state(session, wiring, nodes)
    with Reference(session.graph, session.inputs) as reference, while_rewriting(session.graph):
        part, inputs = _part(wiring, reference, nodes)
    source = wiring.container.file.path
    facts = {_ORIGIN: source.name, "first": first, "last": last}
    with scratch_beside(path) as scratch, while_rewriting(session.graph):
        model = scratch / path.name
        part.save(model)
        drafts = [model, *_save(model, "inputs", part.inputs, inputs, facts)]
        # An operator that vkviz lacks leaves a part without right outputs, which still shows an abort.
        with suppress(InputError), Session(load(model), device="reference") as alone:
            drafts += _save(model, "expected", part.outputs, alone.run(inputs), facts)
        targets = [path.with_name(draft.name) for draft in drafts]
        for target in targets:
            _check_target(target, source)
        earlier = {*_saved_before(path, "inputs"), *_saved_before(path, "expected")}.difference(targets)
        places = {draft: target.resolve() for draft, target in zip(drafts, targets, strict=True)}
        put_set_in_place(places, [places[model], *earlier], scratch / "old")
    return targets


def _part(wiring: Wiring, reference: Session, nodes: Sequence[Node]) -> tuple[rewriting.Rewrite, dict[str, Array]]:
    def content(name: str) -> Array:
        return reference.runner.read([name])[name]

    shapes = {name: spec.shape for name, spec in reference.plan.inference.specs.items()}
    given = {name for node in nodes for name in node.reads}.difference(*(node.outputs for node in nodes))
    makers = (wiring.graph.producers.get(name) for name in given)
    if any(maker and maker.name not in reference.plan.spans for maker in makers):
        raise why_it_stops(reference.graph, reference.plan)
    kept = [node for node in nodes if node.op != PREPACK]
    part = rewriting.part(wiring, shapes, kept, _outputs(wiring, nodes), content)
    return part, {f"input_{at}": port.typed(content(str(port.name))) for at, port in enumerate(part.inputs)}


def _outputs(wiring: Wiring, nodes: Sequence[Node]) -> list[str]:
    """What is read after the range, and else the first result of its last node."""
    graph, inside = wiring.graph, set(nodes)
    read_later = {wiring.viewed(name) for node in graph.nodes if node not in inside for name in node.reads}
    read_later.update(wiring.viewed(port.value) for port in graph.outputs)
    made = [name for node in nodes if node.op != PREPACK or node is nodes[-1] for name in node.outputs]
    outputs = [name for name in made if name in read_later and wiring.can_output(name)]
    if read_later.isdisjoint(nodes[-1].outputs):
        outputs += [name for name in nodes[-1].outputs[:1] if wiring.can_output(name)]
    outputs = outputs or [name for name in made if wiring.can_output(name)][-1:]
    if not outputs:
        raise InputError(
            f"{nodes[-1].name} gives no tensor of its own, and a .pte needs an output; take in a node that reads it"
        )
    return outputs


def _check_state(session: Session, wiring: Wiring, nodes: Sequence[Node]) -> None:
    """State stays state in the part, and starts as the file has it."""
    states = {each.name: each for each in session.graph.states}
    for node in nodes:
        for name in node.reads:
            if (writer := wiring.updates.get(name)) and writer not in nodes:
                raise InputError(f"{node.name} reads what {writer.name} changes in place; start the part there")
            maker = wiring.graph.producers.get(name)
            state = states.get(maker.reads[0] if maker and maker.op == PREPACK else name)
            if state and not np.array_equal(session.tensor(state.name), state.initial.read()):
                raise InputError(f"{node.name} reads {state.name} as an earlier call left it, and a .pte starts afresh")


def _save(
    model: Path, role: str, ports: Sequence[RawPort], arrays: Mapping[str, Array], facts: Mapping[str, str]
) -> list[Path]:
    archive, *raw = files = _files(model, role, len(ports))
    write_tensors(archive, arrays.items(), facts)
    for file, port, array in zip(raw, ports, arrays.values(), strict=True):
        file.write_bytes(port.to_bytes(array))
    return files


def _files(model: Path, role: str, count: int) -> list[Path]:
    endings = [".npz", *(f"-{at}.bin" for at in range(count))]
    return [model.with_name(f"{model.stem}.{role}{ending}") for ending in endings]


def _saved_before(model: Path, role: str) -> list[Path]:
    """By an earlier cut of the same name."""
    with suppress(InputError):
        if _ORIGIN in (earlier := read_tensors(_files(model, role, 0)[0])).header:
            return _files(model, role, len(earlier.arrays))
    return []


def _check_target(target: Path, source: Path) -> None:
    check_place(target, [source])
    if target.is_dir():
        raise InputError(f"cannot write {target}: it is a folder")
    if target.suffix == ".npz" and target.exists() and _ORIGIN not in read_tensors(target).header:
        raise InputError(f"cannot write {target}: it is not from an earlier cut, and would be lost")
