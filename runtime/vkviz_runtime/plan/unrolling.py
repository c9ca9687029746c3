"""Put the branch that a call takes, and each round that it runs, in place of a graph's control nodes.

The result is an ordinary graph, for which all else is written. Its nodes are inferred as they are added, since a
condition may rest on shapes. `x` of round 3 is `x@3`, and of an inner loop's round 0 within that, `x@3@0`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.errors import BeyondLimitError, RejectedError
from vkviz_runtime.graph import Graph, Node, Ref, Region, Turn
from vkviz_runtime.graph.graph import BRANCHES, with_refs
from vkviz_runtime.limits import MAX_OPEN_ROUNDS, MAX_ROUNDS, MAX_UNROLLED_NODES
from vkviz_runtime.ops import control
from vkviz_runtime.ops.control import CONTROL
from vkviz_runtime.ops.operator import with_attributes
from vkviz_runtime.ops.rules import require, wrap_dim
from vkviz_runtime.plan.inference import MAX_HOST_ELEMENTS, Inference, Inferrer, has_control, infer
from vkviz_runtime.tensor import Array, DType, Shape, TensorSpec

Bound = str | tuple[str, ...]  # the name of a tensor, or those of a sequence's tensors

_GROWTH = 4  # times their size that carried values may reach in rounds that are only guessed to run


def unroll(graph: Graph, shapes: Mapping[str, Shape], known: Mapping[str, Array], guessing: bool = False) -> Inference:
    """As `infer`, for the unrolled graph, which the result holds. A node that cannot be unrolled stays as one node.

    With `guessing`, a condition that only a run can tell is taken to come out as it did a round before, for as many
    conditions as are `known`. A loop of n rounds then takes log n plans instead of n.
    """
    if not has_control(graph):
        return infer(graph, shapes, known)
    return _Unroller(graph, shapes, known, len(known) if guessing else 0).unrolled()


class _UnknownError(Exception):
    """A value is needed that is still to be computed, or that cannot be."""

    def __init__(self, value: str) -> None:
        self.value = value


class _TooManyNodesError(Exception):
    pass


class _RoundsError(BeyondLimitError):
    suffix = ""  # a loop that never ends is the model's fault


class _Place(NamedTuple):
    suffix: str = ""
    within: tuple[Turn, ...] = ()


class _Unroller:
    def __init__(self, graph: Graph, shapes: Mapping[str, Shape], known: Mapping[str, Array], guesses: int) -> None:
        self.graph, self.guesses = graph, guesses
        self.inferrer = Inferrer(graph, shapes, known)
        self.result = self.inferrer.result
        self.nodes: list[Node] = []
        self.rounds = 0
        self.aliases = dict(graph.aliases)
        self.bound: dict[str, Bound] = {}  # names are unique across regions, so each has only its latest meaning
        self.taken: dict[str, bool] = {}  # by branching node, the last time
        self.names = {*graph.values, *(node.name for node in graph.all_nodes)}
        self.mark = "@"
        while any(self.mark in name for name in self.names):
            self.mark += "@"

    def unrolled(self) -> Inference:
        graph = self.graph
        for node in graph.nodes:
            undo = self._checkpoint() if node.regions else None
            try:
                self._visit(node, _Place())
            except _TooManyNodesError:
                assert undo
                undo()
                reason = f"it unrolls to more than {MAX_UNROLLED_NODES:,} nodes, which is vkviz's limit"
                self._refuse(node, _Place(), _RoundsError(reason))
        for value in dict.fromkeys(port.value for port in graph.outputs):
            if isinstance(tensors := self.bound.get(value), tuple):
                refusal = "it is a sequence, and vkviz gives only tensors"
                self._add(Node(self._free(value), "output", None, tensors, (value,), refusal=refusal))
        sources = {name: self.inferrer.source_of(name) for name in self.result.given}
        sources |= {name: self.inferrer.source_of(name) for node in self.nodes for name in node.outputs}
        self.result.graph = replace(
            graph,
            nodes=tuple(self.nodes),
            formats={name: graph.formats[source] for name, source in sources.items() if source in graph.formats},
            symbolic=frozenset(name for name, source in sources.items() if source in graph.symbolic),
            aliases={alias: name for alias, name in self.aliases.items() if name in sources},
        )
        return self.result

    def _visit(self, node: Node, place: _Place) -> None:
        if node.kind == "copy" and node.inputs and isinstance(tensors := self.bound.get(node.reads[0]), tuple):
            self.bound.update(dict.fromkeys(node.outputs, tensors))
            return
        try:
            if node.kind in CONTROL:
                self._expand(node, place)
            elif node.kind is None:
                self._add(self._stand_in(node, place, node.reads))
            else:
                self._add(self._renamed(node, place))
        except _UnknownError as error:
            is_waiting = error.value in self.result.specs
            stand_in = self._stand_in(node, place, () if is_waiting else node.reads)
            self.nodes.append(replace(stand_in, inputs=(*stand_in.inputs, error.value)))
            if is_waiting:
                self.result.waiting[stand_in.name] = error.value
        except RejectedError as error:
            self._refuse(node, place, error)

    def _expand(self, node: Node, place: _Place) -> None:
        declared = CONTROL[str(node.kind)]
        if node.refusal:
            raise BeyondLimitError(node.refusal)
        declared.check(node)
        for name in node.refs:
            self._await(self._tensor(name), self.taken.get(node.name))
        attributes = self.inferrer.resolved(with_refs(dict(node.attributes), self._tensor))
        match with_attributes(declared, attributes):
            case control.If(condition):
                self._branch(node, place, condition)
            case control.Loop() as loop:
                self._loop(node, place, loop)
            case control.ScanLoop() as scan:
                self._scan(node, place, scan)
            case operation:
                self._on_sequences(node, place, operation)

    # Branches and loops

    def _branch(self, node: Node, place: _Place, condition: bool) -> None:
        self.taken[node.name], taken = condition, 0 if condition else 1
        self.result.conditions.update((self._tensor(name), node.name + place.suffix) for name in node.refs)
        inside = _Place(place.suffix, (*place.within, Turn(node.name + place.suffix, BRANCHES[taken])))
        self._yield(node, place, self._run(node.regions[taken], inside, ()))

    def _loop(self, node: Node, place: _Place, loop: control.Loop) -> None:
        (body,), name = node.regions, node.name + place.suffix
        self.result.conditions.update((self._tensor(each), name) for each in node.refs)
        given = node.attributes.get("condition")
        condition: Bound | None = self._tensor(given.value) if isinstance(given, Ref) else None
        carried = [self._meaning(str(each)) for each in node.inputs]

        def run_round(inside: _Place, number: int) -> list[Bound]:
            counter = self._number(node, inside, body.inputs[0], number)
            holds = condition or self._number(node, inside, body.inputs[1], True)
            return self._run(body, inside, [counter, holds, *carried])

        is_counted = loop.rounds is not None and loop.rounds <= MAX_ROUNDS
        goes_on, rounds, room = loop.condition, list[list[Bound]](), 0
        while goes_on and (loop.rounds is None or len(rounds) < loop.rounds):
            if len(rounds) == MAX_OPEN_ROUNDS and not is_counted:
                raise _RoundsError(
                    f"it has not ended after {MAX_OPEN_ROUNDS:,} rounds, and may never. That is vkviz's limit, "
                    f"but for a loop with a trip count of at most {MAX_ROUNDS:,}"
                )
            condition, *results = run_round(self._round(node, place, len(rounds)), len(rounds))
            carried = results[: len(carried)]
            rounds.append(results[len(carried) :])
            if len(rounds) != loop.rounds:
                size = self._size(carried)
                room = room if self.result.guesses and room else _GROWTH * size + MAX_HOST_ELEMENTS
                goes_on = self._holds(_one_tensor(condition), guess=True if size <= room else None)
                self.result.conditions[_one_tensor(condition)] = name
        specs = [] if rounds else self._tried(node, place, lambda inside: run_round(inside, 0))[1 + len(carried) :]
        self._yield(node, place, carried, rounds, specs)

    def _scan(self, node: Node, place: _Place, scan: control.ScanLoop) -> None:
        (body,), kept = node.regions, len(node.inputs) - len(scan.dims)
        require(scan.dims and 0 <= kept <= len(body.outputs), f"it cannot scan {len(scan.dims)} of its operands")
        require(len(scan.backwards) in (0, len(scan.dims)), "its dims and directions differ in number")
        for listed in (scan.stacked_dims, scan.stacked_backwards):
            require(len(listed) in (0, len(body.outputs) - kept), "it must have a dim and direction for each stack")
        carried = [self._meaning(str(each)) for each in node.inputs[:kept]]
        scanned = [self._tensor(str(each)) for each in node.inputs[kept:]]
        specs = list(map(self._spec, scanned))
        require(all(each.rank for each in specs), "a scalar cannot be scanned")
        dims = [wrap_dim(dim, spec.rank) for dim, spec in zip(scan.dims, specs, strict=True)]
        length, *others = sorted({spec.shape[dim] for dim, spec in zip(dims, specs, strict=True)})
        require(not others, f"the tensors that it scans have different lengths: {[length, *others]}")
        if length > MAX_ROUNDS:
            raise BeyondLimitError(f"it has {length:,} rounds, and the most is {MAX_ROUNDS:,}")

        def piece(inside: _Place, number: int, at: int) -> str:
            port, (shape, dtype), dim = body.inputs[kept + at], specs[at], dims[at]
            if not length:
                return self._make(node, inside, port, "full", shape=shape[:dim] + shape[dim + 1 :], dtype=dtype)
            index = length - 1 - number if scan.backwards and scan.backwards[at] else number
            return self._make(node, inside, port, "select", scanned[at], dim=dim, index=index)

        def run_round(inside: _Place, number: int) -> list[Bound]:
            return self._run(body, inside, [*carried, *(piece(inside, number, at) for at in range(len(scanned)))])

        rounds = []
        for number in range(length):
            results = run_round(self._round(node, place, number), number)
            carried = results[:kept]
            rounds.append(results[kept:])
        empty = [] if rounds else self._tried(node, place, lambda inside: run_round(inside, 0))[kept:]
        self._yield(node, place, carried, rounds, empty, scan.stacked_dims, scan.stacked_backwards)

    def _round(self, node: Node, place: _Place, number: int) -> _Place:
        self.rounds += 1
        if max(len(self.nodes) - len(self.graph.nodes), self.rounds) > MAX_UNROLLED_NODES:
            raise _TooManyNodesError
        turn = Turn(node.name + place.suffix, f"round {number}")
        return _Place(f"{place.suffix}{self.mark}{number}", (*place.within, turn))

    def _run(self, region: Region, place: _Place, arguments: Sequence[Bound]) -> list[Bound]:
        self.result.entered[region] = None
        self.bound.update(zip(region.inputs, arguments, strict=True))
        for node in region.nodes:
            self._visit(node, place)
        for alias, name in (*zip(region.inputs, region.inputs, strict=True), *region.aliases.items()):
            if isinstance(tensor := self._meaning(name), str) and tensor != alias + place.suffix:
                self.aliases[alias + place.suffix] = tensor
        return list(map(self._meaning, region.outputs))

    def _tried(self, node: Node, place: _Place, run: Callable[[_Place], list[Bound]]) -> list[TensorSpec | None]:
        """What a round would give, for the empty stacks of a loop that has none."""
        if len(node.outputs) <= len(node.inputs) and node.kind == "loop":
            return []
        undo = self._checkpoint()
        results = run(self._round(node, place, 0))
        specs = [self.result.specs.get(each) if isinstance(each, str) else None for each in results]
        undo()
        return specs

    def _yield(
        self,
        node: Node,
        place: _Place,
        given: Sequence[Bound],
        rounds: Sequence[Sequence[Bound]] = (),
        empty: Sequence[TensorSpec | None] = (),
        dims: Sequence[int] = (),
        backwards: Sequence[bool] = (),
    ) -> None:
        """The node's results: first those `given`, then stacks. They are made last first, so its own name ends it."""
        self.result.unrolled[node.name] = None
        place = place._replace(within=(*place.within, Turn(node.name + place.suffix, "")))
        for number, result in reversed(list(enumerate(node.outputs))):
            at = number - len(given)
            dim = dims[at] if dims and at >= 0 else 0
            if at < 0 and isinstance(value := given[number], tuple):
                self.bound[result] = value
            elif at < 0:
                self._make(node, place, result, "copy", *self._tensors([given[number]]))
            elif rounds:
                parts = [_one_tensor(each[at]) for each in rounds]
                self._make(node, place, result, "stack", *parts[:: -1 if backwards and backwards[at] else 1], dim=dim)
            else:
                stated = self.graph.formats.get(result)
                shape, dtype = empty[at] or TensorSpec((), (stated and stated.dtype) or DType.FLOAT32)
                dim = wrap_dim(dim, len(shape) + 1) if shape else 0
                self._make(node, place, result, "full", shape=(*shape[:dim], 0, *shape[dim:]), dtype=dtype)

    # Sequences are lists of names, so most operations on them leave no node.

    def _on_sequences(self, node: Node, place: _Place, operation: control.Control) -> None:
        (result,), operands = node.outputs, list(map(str, node.inputs))
        match operation:
            case control.MakeSequence():
                self.bound[result] = tuple(map(self._tensor, operands))
            case control.SequenceInsert(position):
                tensors = self._sequence(operands[0])
                at = len(tensors) if position in (None, len(tensors)) else _position(position, tensors)
                self.bound[result] = (*tensors[:at], self._tensor(operands[1]), *tensors[at:])
            case control.SequenceErase(position):
                tensors = self._sequence(operands[0])
                at = _position(position, tensors)
                self.bound[result] = tensors[:at] + tensors[at + 1 :]
            case control.SequenceAt(position):
                tensors = self._sequence(operands[0])
                self._make(node, place, result, "copy", tensors[_position(position, tensors)])
            case control.SequenceLength():
                self._make(node, place, result, "item", values=(len(self._sequence(operands[0])),))
            case control.SequenceJoin(dim, new_dim):
                self._make(node, place, result, "stack" if new_dim else "cat", *self._sequence(operands[0]), dim=dim)
            case control.SequenceSplit():
                self._split(node, place, operation)

    def _split(self, node: Node, place: _Place, split: control.SequenceSplit) -> None:
        (result,), whole = node.outputs, self._tensor(str(node.inputs[0]))
        shape = self._spec(whole).shape
        require(shape, "a scalar cannot be split")
        length, size = shape[wrap_dim(split.dim, len(shape))], 1 if split.sizes is None else split.sizes
        require(isinstance(size, tuple) or size > 0, f"a piece cannot have the size {size}")
        if (len(size) if isinstance(size, tuple) else length // size) > MAX_ROUNDS:
            raise BeyondLimitError(f"it makes more than {MAX_ROUNDS:,} pieces")
        sizes = size if isinstance(size, tuple) else tuple(min(size, length - at) for at in range(0, length, size))
        pieces = tuple(self._free(f"{result}{place.suffix}[{number}]") for number in range(len(sizes)))
        self.inferrer.sources.update(dict.fromkeys(pieces, result))
        attributes = {"dim": split.dim, "sizes": sizes, "squeeze": split.sizes is None and not split.keep}
        if pieces or length:
            self._add(self._like(node, place, "split", (whole,), pieces, attributes))
        self.bound[result] = pieces

    # What names mean

    def _meaning(self, name: str) -> Bound:
        return self.bound.get(name, name)

    def _tensor(self, name: str) -> str:
        return _one_tensor(self.bound.get(name, name))

    def _tensors(self, values: Iterable[Bound]) -> Iterator[str]:
        for value in values:
            yield from (value,) if isinstance(value, str) else value

    def _sequence(self, name: str) -> tuple[str, ...]:
        if isinstance(value := self._meaning(name), str):
            raise RejectedError(f"it takes a sequence, and {value} is {self._spec(value)}")
        return value

    def _spec(self, tensor: str) -> TensorSpec:
        if tensor not in self.result.specs:
            raise _UnknownError(tensor)
        return self.result.specs[tensor]

    def _size(self, values: Iterable[Bound]) -> int:
        specs = self.result.specs
        return sum(specs[each].numel for each in values if isinstance(each, str) and each in specs)

    def _await(self, tensor: str, guess: bool | None) -> None:
        spec, result = self._spec(tensor), self.result
        require(spec.numel <= MAX_HOST_ELEMENTS, f"an attribute comes from {tensor}, which is too large: {spec}")
        if not self.inferrer.is_on_host(tensor):
            if guess is None or result.waiting or len(result.guesses) >= self.guesses:
                raise _UnknownError(tensor)
            result.guesses[tensor] = np.full(spec.shape, guess)

    def _holds(self, condition: str, guess: bool | None) -> bool:
        self._await(condition, guess)
        return bool(self.inferrer.resolved(Ref(condition, as_list=False)))

    def _free(self, name: str) -> str:
        while name in self.names:
            name += "'"
        return name

    # Adding nodes

    def _add(self, node: Node) -> None:
        self.nodes.append(node)
        self.inferrer.visit(node)

    def _results(self, names: Iterable[str], place: _Place) -> tuple[str, ...]:
        sources = {name + place.suffix: name for name in names}
        self.inferrer.sources.update(sources)
        self.bound.update(zip(sources.values(), sources, strict=True))
        return tuple(sources)

    def _like(self, node: Node, place: _Place, kind: str | None, inputs: Any, outputs: Any, attributes: Any) -> Node:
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

    def _renamed(self, node: Node, place: _Place) -> Node:
        inputs = tuple(name and self._tensor(name) for name in node.inputs)
        attributes = with_refs(dict(node.attributes), self._tensor) if node.refs else node.attributes
        if not place.within:
            return node
        return self._like(node, place, node.kind, inputs, self._results(node.outputs, place), attributes)

    def _stand_in(self, node: Node, place: _Place, reads: Iterable[str]) -> Node:
        """For one that does not run."""
        inputs = dict.fromkeys(self._tensors(map(self._meaning, reads)))
        stand_in = self._like(node, place, node.kind, inputs, self._results(node.outputs, place), {})
        return replace(stand_in, refusal="it was not unrolled") if node.kind else stand_in

    def _refuse(self, node: Node, place: _Place, error: RejectedError) -> None:
        self.nodes.append(stand_in := self._stand_in(node, place, node.reads))
        self.result.problems[stand_in.name] = error.at(stand_in.name, node.op)

    def _make(self, node: Node, place: _Place, value: str, kind: str, *inputs: str, **attributes: Any) -> str:
        """One of a control node's results, or an input of its region."""
        name = node.name if (value,) == node.outputs[:1] else value
        outputs = self._results([value], place)
        self._add(self._like(replace(node, name=name, shader=None), place, kind, inputs, outputs, attributes))
        return outputs[0]

    def _number(self, node: Node, place: _Place, port: str, number: int) -> Bound:
        return self._make(node, place, port, "item", values=(number,)) if port in node.regions[0].reads else ()

    def _checkpoint(self) -> Callable[[], None]:
        """Returns a function that takes back all that was added since."""
        records = [self.aliases, *(each for each in vars(self.result).values() if isinstance(each, dict))]
        lengths, nodes = list(map(len, records)), len(self.nodes)

        def undo() -> None:
            del self.nodes[nodes:]
            for record, length in zip(records, lengths, strict=True):
                while len(record) > length:
                    record.popitem()

        return undo


def _one_tensor(value: Bound) -> str:
    if not isinstance(value, str):
        raise RejectedError("it is given a sequence where a tensor belongs")
    return value


def _position(position: int | None, tensors: Sequence[str]) -> int:
    if position is None or not -len(tensors) <= position < len(tensors):
        raise RejectedError(f"a sequence of {len(tensors)} has no position {position}")
    return position % len(tensors)
