"""The sizes that a probe tries, and the reference at each."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

from vkviz.debug.compare.sweep import Ranges, sweep_sizes
from vkviz.debug.compare.values import last_reads, reference_results
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz_runtime.errors import InputError, NodeError
from vkviz_runtime.graph import Array, Dim, Graph

Sizes = Mapping[str, int]  # by dim

_MOST_TRIES = 64  # for one dim; strides and patches admit only some sizes


def reference_for(graph: Graph, inputs: Mapping[str, Array]) -> Session:
    """With the file's own precision and its first state, as a fresh process has them."""
    return Session(graph, device="reference", inputs=inputs)


def right_outputs(reference: Session, progress: Progress) -> dict[str, Array]:
    """By value, as far as vkviz can compute them. Raises NodeError for inputs at fault, such as a bad index."""
    graph, plan = reference.graph, reference.plan
    nodes = [node for node in graph.nodes if node.name in plan.spans]
    released, wanted = last_reads(nodes), {port.value for port in graph.outputs}
    values: dict[str, Array] = {}

    def value(name: str) -> Array:
        return values[name] if name in values else reference.runner.read([name])[name]

    for node in progress.through(nodes, len(nodes)):
        values |= reference_results(plan.inference, node, value) or reference.runner.read(node.outputs)
        for name in set(released[node.name]) - wanted:
            values.pop(name, None)
    return values


def usual_sizes(reference: Session) -> list[Sizes]:
    """An odd size and the smallest. The file does not say whether 1 is allowed, so 2 comes before it."""
    found = [sizes_of(reference)]
    with reference_for(reference.graph, reference.inputs) as trial:
        for wish in (_odd_first, lambda dim: range(2, dim.default + 1), lambda dim: range(1, dim.default + 1)):
            for dim in reference.dims:
                _resize_to_first(trial, dim, wish(dim))
            if sizes_of(trial) not in found:
                found.append(sizes_of(trial))
    return found[1:]


def swept_sizes(session: Session, ranges: Ranges) -> list[Sizes]:
    """Each dim in turn, from small to large, so that a fault is told at the smallest size that has it."""
    with reference_for(session.graph, session.inputs) as trial:
        for dim, (_, highest) in ranges.items():
            with suppress(NodeError):  # a dim or a size that the file lacks is refused now, and not after many runs
                trial.resize({dim: highest})
    return [{dim: size} for dim, sizes in sweep_sizes(session, ranges).items() for size in sorted(set(sizes))]


def spelled(sizes: Sizes) -> str:
    return ", ".join(f"{dim}={size}" for dim, size in sizes.items())


def sizes_of(session: Session) -> Sizes:
    return {dim.name: size for dim, size in session.dims.items()}


def _odd_first(dim: Dim) -> Iterable[int]:
    """From about half the bound, where a size that stays at the bound is plainly wrong."""
    below = range(max(dim.default // 2, 3) | 1, 1, -1)
    return sorted(islice((size for size in below if size < dim.default), _MOST_TRIES), key=lambda size: not size % 2)


def _resize_to_first(session: Session, dim: Dim, sizes: Iterable[int]) -> None:
    for size in islice(sizes, _MOST_TRIES):
        with suppress(InputError):
            session.resize({dim.name: size})
            return
