"""What the user has changed about a run without changing its graph, so that another session can take it over."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from vkviz.debug.session import Session
from vkviz.debug.session.carrying import with_stated_local_sizes
from vkviz_runtime.errors import InputError, VkvizError
from vkviz_runtime.graph import Graph
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.tensor import Array, Extents, Layout, Shape


@dataclass(frozen=True, eq=False)
class Experiment:
    """Precision, storage, packing and seed are not in it, as a session starts with those."""

    inputs: Mapping[str, Array] = field(default_factory=dict)  # those that are not made up
    sizes: Mapping[str, int] = field(default_factory=dict)  # by `input.index`
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    local_sizes: Mapping[tuple[str, int], Extents | None] = field(default_factory=dict)  # None undoes the graph's
    edits: Mapping[str, Array] = field(default_factory=dict)
    float32_nodes: frozenset[str] = frozenset()
    given_shapes: Mapping[str, Shape] = field(default_factory=dict)  # of the inputs, before any resize

    @classmethod
    def of(
        cls, graph: Graph, options: Options, shapes: Mapping[str, Shape], inputs: Mapping[str, Array]
    ) -> "Experiment":
        sizes = {
            f"{port.name}.{index}": size
            for port in graph.inputs
            for index, size in enumerate(shapes[port.name])
            if size != (port.example or port).spec.shape[index]
        }
        stated = with_stated_local_sizes(options._replace(local_sizes={}), graph).local_sizes
        chosen = dict.fromkeys(stated) | dict(options.local_sizes)
        local_sizes = {key: size for key, size in chosen.items() if size != stated.get(key)}
        return cls(inputs, sizes, options.layouts, local_sizes, options.edits, options.float32_nodes)

    def repeat(self, session: Session) -> list[str]:
        """As far as the session can take it. Returns a sentence for each part that it cannot."""
        refusals = []
        for part, change in self._changes(session):
            try:
                change()
            except VkvizError as error:
                refusals.append(f"Could not keep {part}: {error}.")
        session.model.choices.recall_shapes(self.given_shapes)
        return refusals

    def _changes(self, session: Session) -> Iterator[tuple[str, Callable[[], None]]]:
        if self.inputs and len(self.inputs) == len(session.graph.inputs):
            yield "your inputs", partial(session.set_inputs, self.inputs)
        else:
            if self.sizes:
                yield "your sizes", partial(session.resize, self.sizes)
            for name, array in self.inputs.items():
                yield f"your {name}", partial(session.set_input, name, array)
        if self.float32_nodes:
            yield "the nodes in float32", partial(session.keep_in_float32, self.float32_nodes)
        for name, layout in self.layouts.items():
            yield f"the layout of {name}", partial(session.set_layout, name, layout)
        for (node, number), size in self.local_sizes.items():
            yield f"the local size of {node}", partial(_set_local_size, session, node, number, size)
        for name, array in self.edits.items():
            yield f"the edit of {name}", partial(session.edit, name, array)


def _set_local_size(session: Session, node: str, number: int, size: Extents | None) -> None:
    if number >= len(span := session.plan.spans.get(node, ())):
        raise InputError("that dispatch is gone")
    session.set_local_size(span[number], size)
