"""Save a session as a dump."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from vkviz.debug.captures.saving import dump_capture
from vkviz.debug.inner import held_inner_names
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.formats.dumps import narrowed, write_dump
from vkviz.formats.editing import with_overrides
from vkviz_runtime.graph import Graph, State, Weight
from vkviz_runtime.plan.inference import shaping_inputs
from vkviz_runtime.tensor import Array


def dump_session(
    session: Session, path: Path, only: Sequence[str] = (), progress: Progress | None = None, *, inner: bool = False
) -> list[str]:
    """Save the tensors written so far, with the graph and the device's facts. Returns their names.

    With `inner`, those inside fused nodes too: of every node, or of those whose results `only` matches.
    """
    names = session.written_names(only)
    if session.has_capture:
        return dump_capture(session.viewed_run, path, names, progress or Progress(), can_run=not only)
    makers = {node.name for name in names if (node := session.graph.producers.get(name))}
    inside = [name for name in held_inner_names(session) if name.source in makers] if inner else []
    tensors = chain(session.written(only), ((str(name), session.tensor(name)) for name in inside))
    places = session.plan.trace.values
    values = session.graph.output_values
    return write_dump(
        path,
        as_run(session, session.model.source),
        (progress or Progress()).through(tensors, len(names) + len(inside)),
        facts_of(session),
        device=session.device,
        placed={name: places[value].tensor for name in names if (value := values.get(name, name)) in places},
        shaping=_shaping_values(session),
        origin=session.origin,
        complete=False,
    )


def facts_of(session: Session) -> dict[str, str | None]:
    """Where its tensors come from, for the header of a file."""
    if session.has_capture:
        return {"program": session.program.title, "device": session.device.name}
    graph = session.graph
    source = {"model": graph.path.name if graph.path else None, "method": graph.method, "device": session.device.name}
    return source | session.options.of_whole_graph


def as_run(session: Session, graph: Graph) -> Graph:
    """The graph with the session's overrides as its own choices, and the current call's inputs and state."""
    graph = with_overrides(graph, session.options)
    specs = session.plan.inference.specs
    given = session.inputs
    inputs = (
        dataclasses.replace(port, example=Weight(spec, partial(given.__getitem__, port.name)))
        for port in graph.inputs
        for spec in [port.spec._replace(shape=specs[port.name].shape)]
    )
    states = (
        each._replace(initial=Weight(each.initial.spec, partial(_true_state, session, each))) for each in graph.states
    )
    return dataclasses.replace(graph, inputs=tuple(inputs), states=tuple(states))


def _true_state(session: Session, state: State) -> Array:
    """While it is still the initial one, that, and not what a device has rounded it to."""
    held, initial = session.tensor(state.name), np.asarray(state.initial.read())
    is_initial = held.dtype.kind == "f" and np.array_equal(narrowed(initial, held.dtype.name), held, equal_nan=True)
    return initial if is_initial else held


def _shaping_values(session: Session) -> dict[str, Array]:
    """The inputs and device results without whose content there is no plan."""
    graph, inference = session.graph, session.plan.inference
    awaited = {*inference.consulted, *inference.conditions} - graph.constants.keys()
    inputs = {name: session.inputs[name] for name in (*shaping_inputs(graph), *(awaited & session.inputs.keys()))}
    return inputs | session.runner.read(sorted(awaited - inputs.keys()))
