"""A range of nodes as a graph of its own, with the inputs that it had."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from vkviz.debug.dumping import as_run
from vkviz.debug.session import Session
from vkviz.formats.editing.tidying import node_named, tidied
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Format, Graph, Input, Node, Output, Weight
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import DType


def cut(session: Session, first: str, last: str) -> Graph:
    """The nodes from `first` to `last` in running order. On the same device, it gives the session's results to the bit.

    Its note names the exceptions. The outputs are the results that are read after the range, or not at all.
    """
    graph, plan = as_run(session, session.graph), session.plan
    chosen = nodes_between(graph, first, last)
    nodes = _with_shape_arithmetic(graph, plan, chosen)
    made = {name for node in nodes for name in node.outputs}
    given = list(dict.fromkeys(name for node in nodes for name in node.reads if name not in made))
    host_values, specs = plan.inference.host_values, plan.inference.specs
    # What the model is given stays as it was before any upload, which may be what spoils it.
    true = {port.name: port.example for port in graph.inputs if port.example}
    true |= {**graph.constants, **{state.name: state.initial for state in graph.states}}
    contents = _contents(session, [name for name in given if name not in true and name not in host_values])
    contents |= {name: graph.constants.get(name) or Weight.of(true[name].read()) for name in given if name in true}
    # The host's floats are float64, which a size that is computed from them depends on.
    contents |= {name: Weight.of(host_values[name]) for name in given if name in host_values}
    fixed = [name for name in given if name in graph.fixed_values or name in host_values]
    inputs = (
        Input(name, specs[name]._replace(shape=bound), bounded=bound != specs[name].shape, example=contents[name])
        for name in given
        if name not in fixed
        for bound in [plan.largest_shapes.get(name, specs[name].shape)]
    )
    typed = {name: _as_type(graph, name, specs[name].dtype) for name in fixed if contents[name].spec != specs[name]}
    computed_on_host = {name for name in made if name in host_values}
    part = replace(
        graph,
        inputs=tuple(inputs),
        nodes=tuple(nodes),
        outputs=_outputs(graph, chosen),
        constants={name: contents[name] for name in fixed},
        states=(),
        formats={**graph.formats, **typed},
        dims=(),
        symbolic=graph.symbolic.difference(typed) | computed_on_host,
        path=None,
        note=_note(session, nodes, first, last),
    )
    return tidied(part)


def nodes_between(graph: Graph, first: str, last: str) -> tuple[Node, ...]:
    start, stop = (graph.nodes.index(node_named(graph, name)) for name in (first, last))
    if start > stop:
        raise InputError(f"{first} runs after {last}; give them in running order")
    return graph.nodes[start : stop + 1]


def _with_shape_arithmetic(graph: Graph, plan: Plan, chosen: Sequence[Node]) -> list[Node]:
    """Below a model's upper bounds, kernels are still chosen for the bounds. So the part must be able to reach them."""
    wanted = set(chosen)
    if any(plan.largest_shapes.get(name, spec.shape) != spec.shape for name, spec in plan.inference.specs.items()):
        for node in reversed(graph.nodes):
            if node in wanted:
                varying = (name for name in node.reads if name not in graph.fixed_values)
                wanted.update(graph.producers[name] for name in varying if name in plan.inference.host_values)
    return [node for node in graph.nodes if node in wanted]


def _contents(session: Session, names: Sequence[str]) -> dict[str, Weight]:
    """As the device had them. The cursor goes as far as that takes, and comes back."""
    cursor = session.cursor
    try:
        for name in names:
            if not session.is_written(name):
                session.run_to(session.graph.producers[name].name)
        return {name: Weight.of(array) for name, array in session.tensors(names).items()}
    finally:
        session.seek(cursor)


def _as_type(graph: Graph, name: str, dtype: DType) -> Format:
    return graph.formats.get(name, Format())._replace(dtype=dtype)


def _outputs(graph: Graph, nodes: Iterable[Node]) -> tuple[Output, ...]:
    inside = dict.fromkeys(nodes)
    leaving = {*(each.value for each in graph.outputs), *(each.update for each in graph.states)}
    names = (
        name
        for node in inside
        for name in node.outputs
        if name in leaving or name not in graph.consumers or any(each not in inside for each in graph.consumers[name])
    )
    return tuple(Output(f"output_{number}", name) for number, name in enumerate(names))


def _note(session: Session, nodes: Sequence[Node], first: str, last: str) -> str:
    """It also says what the session has changed that a graph has no words for."""
    span = first if first == last else f"{first} to {last}"
    model = session.graph.path.name if session.graph.path else "a graph"
    lost = [f"the edit of {name}" for node in nodes for name in node.outputs if name in session.options.edits]
    without = f", and without {', '.join(lost)}" if lost else ""
    return f"{span} of {model}, with the inputs that it had on {session.device.name}{without}"
