"""Put the branch that a call takes, and each round that it runs, in place of a graph's control nodes.

The result is an ordinary graph, for which all else is written. `x` of round 3 is `x@3`, and of an inner loop's round 0
within that, `x@3@0`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from vkviz_runtime.errors import BeyondLimitError, RejectedError
from vkviz_runtime.graph import Graph, Node, Ref, Region
from vkviz_runtime.graph.graph import BRANCHES, with_refs
from vkviz_runtime.limits import MAX_OPEN_ROUNDS, MAX_ROUNDS, MAX_UNROLLED_NODES
from vkviz_runtime.ops import control
from vkviz_runtime.ops.control import CONTROL
from vkviz_runtime.ops.operator import with_attributes
from vkviz_runtime.ops.rules import require, wrap_dim
from vkviz_runtime.plan.inference import MAX_HOST_ELEMENTS, Inference, has_control, infer
from vkviz_runtime.plan.sequences import apply_to_sequences
from vkviz_runtime.plan.unrolled import Bound, Place, UnknownValueError, Unrolled, one_tensor
from vkviz_runtime.tensor import Array, DType, Shape, TensorSpec

_GROWTH = 4  # times their size that carried values may reach in rounds that are only guessed to run

_Round = Callable[[Place, int], list[Bound]]  # adds the round with that number, and gives its outputs


def unroll(graph: Graph, shapes: Mapping[str, Shape], known: Mapping[str, Array], guessing: bool = False) -> Inference:
    """As `infer`, for the unrolled graph, which the result holds. A node that cannot be unrolled stays as one node.

    With `guessing`, a condition that only a run can tell is taken to come out as it did a round before, for as many
    conditions as are `known`. A loop of n rounds then takes log n plans instead of n.
    """
    if not has_control(graph):
        return infer(graph, shapes, known)
    return _Unroller(Unrolled(graph, shapes, known), len(known) if guessing else 0).unrolled()


class _TooManyNodesError(Exception):
    pass


class _EndlessError(BeyondLimitError):
    suffix = ""  # it may well be the model's fault


class _Stack(NamedTuple):
    parts: list[str]  # one from each round
    dim: int = 0
    part_spec: TensorSpec | None = None  # where there is no round


class _Unroller:
    def __init__(self, to: Unrolled, guesses: int) -> None:
        self.to, self.result, self.guesses = to, to.result, guesses
        self.rounds = 0
        self.last_taken: dict[str, bool] = {}  # by branching node
        self.is_trying = False  # only shapes are wanted, so any guess will do
        self.mark = "@"
        while any(self.mark in name for name in to.names):
            self.mark += "@"

    def unrolled(self) -> Inference:
        for node in self.to.graph.nodes:
            undo = self.to.checkpoint() if node.regions else None
            try:
                self._visit(node, Place())
            except _TooManyNodesError:
                assert undo
                undo()
                reason = f"it unrolls to more than {MAX_UNROLLED_NODES:,} nodes, which is vkviz's limit"
                self.to.refuse(node, Place(), _EndlessError(reason))
        return self.to.finish()

    def _visit(self, node: Node, place: Place) -> None:
        to = self.to
        try:
            if node.kind in CONTROL:
                self._expand(node, place)
            elif node.kind == "copy" and node.reads and isinstance(tensors := to.meaning(node.reads[0]), tuple):
                to.bound.update(dict.fromkeys(node.outputs, tensors))
            else:
                to.place(node, place)
        except UnknownValueError as error:
            to.postpone(node, place, error.value)
        except RejectedError as error:
            to.refuse(node, place, error)

    def _expand(self, node: Node, place: Place) -> None:
        to, declared = self.to, CONTROL[str(node.kind)]
        if node.refusal:
            raise BeyondLimitError(node.refusal)
        declared.check(node)
        for tensor in map(to.tensor, node.refs):
            to.consult(tensor, 1 if self.is_trying and node.regions else self._allowed(self.last_taken.get(node.name)))
            if node.regions:
                self.result.conditions[tensor] = node.name + place.suffix
        match with_attributes(declared, to.inferrer.resolved(with_refs(dict(node.attributes), to.tensor))):
            case control.If(condition):
                self.last_taken[node.name], taken = condition, 0 if condition else 1
                inside = place.inside(node, BRANCHES[taken], condition=next(map(to.tensor, node.refs), ""))
                self._yield(node, place, self._run(node.regions[taken], inside, ()))
            case control.Loop() as loop:
                self._loop(node, place, loop)
            case control.ScanLoop() as scan:
                self._scan(node, place, scan)
            case operation:
                apply_to_sequences(to, node, place, operation)

    def _allowed(self, guess: bool | None) -> bool | None:
        """A plan ends at the first node that waits, so no run could confirm a later guess."""
        return guess if len(self.result.guesses) < self.guesses and not self.result.waiting else None

    def _loop(self, node: Node, place: Place, loop: control.Loop) -> None:
        to, (body,) = self.to, node.regions
        first = node.attributes.get("condition")
        condition = to.tensor(first.value) if isinstance(first, Ref) else ""
        carried = [to.meaning(str(each)) for each in node.inputs]

        def number_for(port: str, inside: Place, number: int) -> Bound:
            return to.make(node, inside, port, "item", values=(number,)) if port in body.reads else ()

        def run_round(inside: Place, number: int) -> list[Bound]:
            counter, flag = body.inputs[:2]
            given = number_for(counter, inside, number), condition or number_for(flag, inside, True)
            return self._run(body, inside, [*given, *carried])

        goes_on, rounds, room = loop.condition, list[list[Bound]](), 0
        while goes_on and (loop.rounds is None or len(rounds) < loop.rounds):
            _check_rounds(len(rounds), loop.rounds)
            following, *results = run_round(self._round(node, place, len(rounds), condition), len(rounds))
            condition, carried = one_tensor(following), results[: len(carried)]
            rounds.append(results[len(carried) :])
            if len(rounds) != loop.rounds:
                size = self._size(carried)
                room = room if room and self.result.guesses else _GROWTH * size + MAX_HOST_ELEMENTS
                to.consult(condition, False if self.is_trying else self._allowed(True if size <= room else None))
                goes_on = bool(to.inferrer.resolved(Ref(condition, as_list=False)))
                self.result.conditions[condition] = node.name + place.suffix
        stacks = self._stacks(node, place, len(node.outputs) - len(carried), rounds, run_round, 1 + len(carried))
        self._yield(node, place, carried, stacks)

    def _scan(self, node: Node, place: Place, scan: control.ScanLoop) -> None:
        to, (body,), kept = self.to, node.regions, len(node.inputs) - len(scan.dims)
        require(scan.dims and 0 <= kept <= len(body.outputs), f"it cannot scan {len(scan.dims)} of its operands")
        require(len(scan.backwards) in (0, len(scan.dims)), "its dims and directions differ in number")
        for listed in (scan.stacked_dims, scan.stacked_backwards):
            require(len(listed) in (0, len(body.outputs) - kept), "it must have a dim and direction for each stack")
        carried = [to.meaning(str(each)) for each in node.inputs[:kept]]
        scanned = [to.tensor(str(each)) for each in node.inputs[kept:]]
        specs = list(map(to.spec, scanned))
        require(all(each.rank for each in specs), "a scalar cannot be scanned")
        dims = [wrap_dim(dim, spec.rank) for dim, spec in zip(scan.dims, specs, strict=True)]
        length, *others = sorted({spec.shape[dim] for dim, spec in zip(dims, specs, strict=True)})
        require(not others, f"the tensors that it scans have different lengths: {[length, *others]}")
        if length > MAX_ROUNDS:
            raise BeyondLimitError(f"it has {length:,} rounds, and the most is {MAX_ROUNDS:,}")

        def piece(inside: Place, number: int, at: int) -> str:
            port, (shape, dtype), dim = body.inputs[kept + at], specs[at], dims[at]
            if not length:
                return to.make(node, inside, port, "full", shape=shape[:dim] + shape[dim + 1 :], dtype=dtype)
            index = length - 1 - number if scan.backwards and scan.backwards[at] else number
            return to.make(node, inside, port, "select", scanned[at], dim=dim, index=index)

        def run_round(inside: Place, number: int) -> list[Bound]:
            return self._run(body, inside, [*carried, *(piece(inside, number, at) for at in range(len(scanned)))])

        rounds = []
        for number in range(length):
            results = run_round(self._round(node, place, number), number)
            carried = results[:kept]
            rounds.append(results[kept:])
        stacks = self._stacks(node, place, len(node.outputs) - kept, rounds, run_round, kept)
        for at, stack in enumerate(stacks):
            parts = stack.parts[::-1] if scan.stacked_backwards and scan.stacked_backwards[at] else stack.parts
            stacks[at] = stack._replace(parts=parts, dim=scan.stacked_dims[at] if scan.stacked_dims else 0)
        self._yield(node, place, carried, stacks)

    def _round(self, node: Node, place: Place, number: int, condition: str = "") -> Place:
        self.rounds += 1
        if max(len(self.to.nodes) - len(self.to.graph.nodes), self.rounds) > MAX_UNROLLED_NODES:
            raise _TooManyNodesError
        return place.inside(node, f"round {number}", f"{self.mark}{number}", condition)

    def _run(self, region: Region, place: Place, arguments: Sequence[Bound]) -> list[Bound]:
        to = self.to
        self.result.entered[region] = None
        to.bound.update(zip(region.inputs, arguments, strict=True))
        for node in region.nodes:
            self._visit(node, place)
        for alias, name in (*zip(region.inputs, region.inputs, strict=True), *region.aliases.items()):
            if isinstance(tensor := to.meaning(name), str) and tensor != alias + place.suffix:
                to.aliases[alias + place.suffix] = tensor
        return list(map(to.meaning, region.outputs))

    def _size(self, values: Iterable[Bound]) -> int:
        specs = self.result.specs
        return sum(specs[each].numel for each in values if isinstance(each, str) and each in specs)

    def _stacks(
        self, node: Node, place: Place, count: int, rounds: list[list[Bound]], run_round: _Round, first: int
    ) -> list[_Stack]:
        """With no round, one is tried and taken back, for the shapes of its outputs from the `first` on."""
        if rounds or count <= 0:
            return [_Stack([one_tensor(each[at]) for each in rounds]) for at in range(count)]
        undo, was_trying, self.is_trying = self.to.checkpoint(), self.is_trying, True
        try:
            parts = run_round(self._round(node, place, 0), 0)[first:]
            return [_Stack([], part_spec=self.result.specs.get(one_tensor(each))) for each in parts[:count]]
        finally:
            undo()
            self.is_trying = was_trying

    def _yield(self, node: Node, place: Place, given: Sequence[Bound], stacks: Sequence[_Stack] = ()) -> None:
        """The node's results are made last first, so that all are there once the node of its own name has run."""
        to, place = self.to, place.inside(node, "")
        self.result.unrolled[node.name] = None
        for result, value in reversed(list(zip(node.outputs, (*given, *stacks), strict=False))):
            if isinstance(value, str):
                to.make(node, place, result, "copy", value)
            elif not isinstance(value, _Stack):
                to.bound[result] = value
            elif value.parts:
                to.make(node, place, result, "stack", *value.parts, dim=value.dim)
            else:
                shape, dtype = value.part_spec or TensorSpec((), DType.FLOAT32)
                dim = wrap_dim(value.dim, len(shape) + 1) if shape else 0
                to.make(node, place, result, "full", shape=(*shape[:dim], 0, *shape[dim:]), dtype=dtype)


def _check_rounds(done: int, stated: int | None) -> None:
    """Exporters state the largest integer for a loop that has no trip count."""
    if done < MAX_OPEN_ROUNDS or (stated is not None and stated <= MAX_ROUNDS):
        return
    if stated is not None and stated < 2**31 - 1:
        raise BeyondLimitError(f"it has up to {stated:,} rounds, and the most is {MAX_ROUNDS:,}")
    raise _EndlessError(f"it has not ended after {MAX_OPEN_ROUNDS:,} rounds, which is vkviz's limit, and may never")
