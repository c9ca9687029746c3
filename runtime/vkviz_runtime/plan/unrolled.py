"""An unrolled graph under construction. Each node is inferred as it is added, since a condition may rest on shapes."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Graph, Node, Turn
from vkviz_runtime.graph.graph import with_refs
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.ops.rules import require
from vkviz_runtime.plan.inference import MAX_HOST_ELEMENTS, Inference, Inferrer
from vkviz_runtime.tensor import Array, Shape, TensorSpec

Bound = str | tuple[str, ...]  # the name of a tensor, or those of a sequence's tensors


class UnknownValueError(Exception):
    """A value is needed that is still to be computed, or that cannot be."""

    def __init__(self, value: str) -> None:
        self.value = value


class Place(NamedTuple):
    suffix: str = ""  # of the names there
    within: tuple[Turn, ...] = ()

    def inside(self, node: Node, label: str, suffix: str = "", condition: str = "") -> "Place":
        return Place(self.suffix + suffix, (*self.within, Turn(node.name + self.suffix, label, condition)))


def one_tensor(value: Bound) -> str:
    if not isinstance(value, str):
        raise RejectedError("it is given a sequence where a tensor belongs")
    return value


class Unrolled:
    def __init__(self, graph: Graph, shapes: Mapping[str, Shape], known: Mapping[str, Array]) -> None:
        self.graph = graph
        self.inferrer = Inferrer(graph, shapes, known)
        self.result = self.inferrer.result
        self.nodes: list[Node] = []
        self.aliases = dict(graph.aliases)
        self.bound: dict[str, Bound] = {}  # names are unique across regions, so each has only its latest meaning
        self.names = {*graph.values, *(node.name for node in graph.all_nodes)}

    def finish(self) -> Inference:
        graph = self.graph
        for value in dict.fromkeys(port.value for port in graph.outputs):
            if isinstance(tensors := self.bound.get(value), tuple):
                refusal = "it is a sequence, and vkviz gives only tensors"
                self.add(Node(self.free(value), "output", None, tensors, (value,), refusal=refusal))
        values = (*self.result.given, *(name for node in self.nodes for name in node.outputs))
        sources = {name: self.inferrer.sources.get(name, name) for name in values}
        self.result.graph = replace(
            graph,
            nodes=tuple(self.nodes),
            formats={name: graph.formats[source] for name, source in sources.items() if source in graph.formats},
            symbolic=frozenset(name for name, source in sources.items() if source in graph.symbolic),
            aliases={alias: name for alias, name in self.aliases.items() if name in sources},
        )
        return self.result

    # What names mean

    def meaning(self, name: str) -> Bound:
        return self.bound.get(name, name)

    def tensor(self, name: str) -> str:
        return one_tensor(self.bound.get(name, name))

    def _tensors(self, values: Iterable[Bound]) -> Iterator[str]:
        for value in values:
            yield from (value,) if isinstance(value, str) else value

    def sequence(self, name: str) -> tuple[str, ...]:
        if isinstance(value := self.meaning(name), str):
            raise RejectedError(f"it takes a sequence, and {value} is {self.spec(value)}")
        return value

    def spec(self, tensor: str) -> TensorSpec:
        if tensor not in self.result.specs:
            raise UnknownValueError(tensor)
        return self.result.specs[tensor]

    def consult(self, tensor: str, guess: int | None) -> None:
        """Make sure that the host has its content, or else this guess of it."""
        spec = self.spec(tensor)
        require(spec.numel <= MAX_HOST_ELEMENTS, f"an attribute comes from {tensor}, which is too large: {spec}")
        if not self.inferrer.is_on_host(tensor):
            if guess is None:
                raise UnknownValueError(tensor)
            self.result.guesses[tensor] = np.full(spec.shape, guess)

    def free(self, name: str) -> str:
        while name in self.names:
            name += "'"
        return name

    # Adding nodes

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self.inferrer.visit(node)

    def _results(self, names: Iterable[str], place: Place) -> tuple[str, ...]:
        sources = {name + place.suffix: name for name in names}
        self.inferrer.sources.update(sources)
        self.bound.update(zip(sources.values(), sources, strict=True))
        return tuple(sources)

    def node_like(
        self,
        node: Node,
        place: Place,
        kind: str | None,
        inputs: Iterable[str | None],
        outputs: tuple[str, ...],
        attributes: Mapping[str, Any],
    ) -> Node:
        return replace(
            node,
            name=node.name + place.suffix,
            kind=kind,
            inputs=tuple(inputs),
            outputs=outputs,
            attributes=attributes,
            regions=(),
            within=place.within,
            written_as=node.name if place.suffix else "",
        )

    def place(self, node: Node, place: Place) -> None:
        """An ordinary node, with the names that its values have there."""
        if node.kind is None:
            self.add(self._stand_in(node, place, node.reads))
            return
        inputs = tuple(name and self.tensor(name) for name in node.inputs)
        attributes = with_refs(dict(node.attributes), self.tensor) if node.refs else node.attributes
        if place.suffix and declaration(node.kind).is_random:  # each round draws its own numbers
            attributes = {**attributes, "seed": zlib.crc32(f"{attributes.get('seed')}{place.suffix}".encode())}
        outputs = self._results(node.outputs, place)
        self.add(self.node_like(node, place, node.kind, inputs, outputs, attributes) if place.within else node)

    def _stand_in(self, node: Node, place: Place, reads: Iterable[str]) -> Node:
        """For one that does not run."""
        inputs = dict.fromkeys(self._tensors(map(self.meaning, reads)))
        stand_in = self.node_like(node, place, node.kind, inputs, self._results(node.outputs, place), {})
        return replace(stand_in, refusal="it was not unrolled") if node.kind else stand_in

    def postpone(self, node: Node, place: Place, value: str) -> None:
        """Until a run has given the value. If that has no spec, it waits for a node that cannot run."""
        is_waiting = value in self.result.specs
        stand_in = self._stand_in(node, place, () if is_waiting else node.reads)
        self.nodes.append(replace(stand_in, inputs=(*stand_in.inputs, value)))
        if is_waiting:
            self.result.waiting[stand_in.name] = value

    def refuse(self, node: Node, place: Place, error: RejectedError) -> None:
        self.nodes.append(stand_in := self._stand_in(node, place, node.reads))
        self.result.problems[stand_in.name] = error.at(stand_in.name, node.op)

    def make(self, node: Node, place: Place, value: str, kind: str, *inputs: str, **attributes: Any) -> str:
        """One of a control node's results, or an input of its region."""
        name = node.name if (value,) == node.outputs[:1] else value
        outputs = self._results([value], place)
        self.add(self.node_like(replace(node, name=name, shader=None), place, kind, inputs, outputs, attributes))
        return outputs[0]

    def checkpoint(self) -> Callable[[], None]:
        """Returns a function that takes back all that was added since."""
        records = [self.aliases, *(each for each in vars(self.result).values() if isinstance(each, dict))]
        lengths, nodes = list(map(len, records)), len(self.nodes)

        def undo() -> None:
            del self.nodes[nodes:]
            for record, length in zip(records, lengths, strict=True):
                while len(record) > length:
                    record.popitem()

        return undo
