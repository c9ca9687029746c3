"""Every way in which a stretch of commands can be a delegate's stages, by order, dataflow and extents alone.

A stage takes the next few commands. They may read only its operands, each other's results, and what was there before
the delegate began, and the last of them writes a result. The ways share their parts, and so make a lattice.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from vkviz.executorch.linking.stages import Stage, Task
from vkviz.executorch.linking.work import Held, Work

_MOST_SCRATCH = 12  # objects of one node
_MOST_ORDERS = 256  # in which like results are given to like objects
_MOST_STATES = 64  # after one stage
_BEAM = 2  # misfits beyond the best way so far

Links = tuple[tuple[str, Held], ...]


class _State(NamedTuple):
    position: int  # among the work
    # Each tensor that is still to be read, with itself, or with what it was made from if it has no storage.
    live: frozenset[tuple[str, Links]]


class Move(NamedTuple):
    """One way for one stage."""

    work: range
    operands: Links
    results: Links
    misfits: int = 0  # a stage with no command, a command with no stage, or a read that the model does not have
    disorder: int = 0  # none if like results are written in the order that the node lists them

    @property
    def is_alias(self) -> bool:
        return bool(self.results) and not self.work


class _Edge(NamedTuple):
    source: _State
    target: _State
    move: Move


class Lattice(NamedTuple):
    """The ways with the fewest misfits. If none gets through, `layers` ends before the stage that stops them."""

    layers: list[list[_Edge]]  # by stage
    misfits: int = 0
    stop: int | None = None  # the position after it

    @property
    def moves(self) -> list[list[Move]]:
        """For each stage."""
        return [list(dict.fromkeys(edge.move for edge in layer)) for layer in self.layers]

    def cheapest(self, cost: Callable[[int, Move], int]) -> "Lattice":
        """Only the ways that cost least. The cost of a stage's move is asked for only if it has a choice."""
        costs = [
            {each: cost(number, each) if moves[1:] else 0 for each in moves} for number, moves in enumerate(self.moves)
        ]
        totals = [{edge.source: 0 for edge in self.layers[0]}]
        for layer, own in zip(self.layers, costs, strict=True):
            totals.append(_reached(totals[-1], layer, own.__getitem__))
        least = min(totals[-1].values())
        wanted, kept = {state for state, total in totals[-1].items() if total == least}, []
        for number in reversed(range(len(self.layers))):
            before, after, own = totals[number], totals[number + 1], costs[number]
            leading = (edge for edge in self.layers[number] if edge.target in wanted)
            kept.append([edge for edge in leading if before[edge.source] + own[edge.move] == after[edge.target]])
            wanted = {edge.source for edge in kept[-1]}
        return self._replace(layers=kept[::-1])


def align(stages: Sequence[Stage], work: Sequence[Work], start: int, stop: int, most_misfits: int) -> Lattice:
    """Of the work from `start` on, and before `stop`."""
    aligner = _Aligner(stages, work, start, stop, is_lenient=most_misfits > 0)
    states, layers = {_State(start, frozenset()): 0}, list[list[_Edge]]()
    for number in range(len(stages)):
        edges = [edge for state in states for edge in aligner.edges(number, state)]
        reached = _reached(states, edges, lambda move: move.misfits)
        ranked = sorted(reached, key=lambda state: (reached[state], state.position))[:_MOST_STATES]
        states = {
            each: reached[each] for each in ranked if reached[each] <= min(reached[ranked[0]] + _BEAM, most_misfits)
        }
        if not states:
            return Lattice(layers)
        layers.append([edge for edge in edges if edge.target in states])
    best = Lattice(layers).cheapest(lambda _, move: move.misfits)
    return Lattice(best.layers, min(states.values()), max(edge.target.position for edge in best.layers[-1]))


def _reached(costs: dict[_State, int], edges: list[_Edge], cost: Callable[[Move], int]) -> dict[_State, int]:
    reached: dict[_State, int] = {}
    for source, target, move in edges:
        total = costs[source] + cost(move)
        reached[target] = min(total, reached.get(target, total))
    return reached


class _Aligner:
    def __init__(self, stages: Sequence[Stage], work: Sequence[Work], start: int, stop: int, is_lenient: bool) -> None:
        self._stages, self._work, self._stop, self._is_lenient = stages, work, stop, is_lenient
        self._first = work[start].command
        self._last_read = defaultdict(int, {name: at for at, stage in enumerate(stages) for name in stage.operands})
        self._uploads = [stage for stage in stages if stage.task is Task.UPLOAD]

    def edges(self, number: int, state: _State) -> Iterator[_Edge]:
        stage, live = self._stages[number], dict(state.live)
        operands = tuple(dict.fromkeys(link for name in stage.operands for link in live.get(name, ())))
        lasting = frozenset(each for each in state.live if self._last_read[each[0]] > number)
        for move in self._moves(stage, operands, state.position):
            made = {each.name: operands for each in stage.results} | {link[0]: (link,) for link in move.results}
            new = (each for each in made.items() if self._last_read[each[0]] > number)
            yield _Edge(state, _State(move.work.stop, lasting.union(new)), move)

    def _moves(self, stage: Stage, operands: Links, position: int) -> Iterator[Move]:
        nothing = range(position, position)
        if stage.may_alias:
            viewed, result = dict(operands).get(stage.operands[0]), stage.results[0]
            if viewed and not viewed.layout and viewed.fits(result):
                yield Move(nothing, operands, ((result.name, viewed),))
        take = self._computed if stage.task is Task.COMPUTE else self._copied
        yield from take(stage, operands, position)
        if self._is_lenient:
            yield from (move._replace(misfits=move.misfits + 1) for move in take(stage, operands, position + 1))
            yield Move(nothing, operands, (), misfits=1)

    def _copied(self, stage: Stage, operands: Links, position: int) -> Iterator[Move]:
        if position >= self._stop or len((work := self._work[position]).reads) != 1:
            return
        (source,), target, result = work.reads, work.writes[0], stage.results[0]
        if stage.task is Task.UPLOAD:
            targets = stage.placings(result, [target]) if work.is_upload else []
        else:  # a staging buffer has room for padding too
            operand = dict(operands).get(stage.name)
            is_operand = operand and operand.version == source.version if operands else source.writer < self._first
            is_staging = work.is_for_host and target.is_buffer and target.region.nbytes >= result.nbytes
            targets = [target] if is_operand and is_staging else []
        for each in targets:
            yield Move(range(position, position + 1), operands, ((result.name, each),))

    def _computed(self, stage: Stage, operands: Links, position: int) -> Iterator[Move]:
        allowed, misfits = {held.version for _, held in operands}, 0
        written: dict[object, Held] = {}
        for at in range(position, self._stop):
            work, first = self._work[at], self._work[position].command
            misfits += sum(self._first <= each.writer < first and each.version not in allowed for each in work.reads)
            # Or a weight that is uploaded just before an input of its size could be taken for that input.
            misfits += work.is_upload and any(each.placings(each.results[0], work.writes) for each in self._uploads)
            written.update((each.object, each) for each in work.writes)
            if misfits > self._is_lenient or len(written) > len(stage.results) + _MOST_SCRATCH:
                return
            if any(stage.placings(result, work.writes) for result in stage.results):
                for disorder, results in enumerate(_assignments(stage, list(written.values()), work)):
                    yield Move(range(position, at + 1), operands, results, misfits, disorder)


def _assignments(stage: Stage, written: list[Held], last: Work) -> Iterator[Links]:
    """Of objects to results, starting with the one that keeps their order. The last command must write a result."""
    if len(written) < len(stage.results) - len(stage.spare):
        return
    fitting = [stage.placings(result, written) for result in stage.results]
    choices = [
        [*held, None] if each.name in stage.spare else held for each, held in zip(stage.results, fitting, strict=True)
    ]
    for way in product(*choices) if math.prod(map(len, choices)) <= _MOST_ORDERS else _in_order(choices):
        links = tuple((result.name, held) for result, held in zip(stage.results, way, strict=True) if held)
        taken = {held.object for _, held in links}
        passed_over = (each for held, others in zip(way, fitting, strict=True) if not held for each in others)
        is_whole = len(taken) == len(links) and all(each.object in taken for each in passed_over)
        if is_whole and any(each.object in taken for each in last.writes):
            yield links


def _in_order(choices: Sequence[Sequence[Held | None]]) -> Iterator[list[Held | None]]:
    way, taken = list[Held | None](), set[object]()
    for options in choices:
        way += islice((each for each in options if each is None or each.object not in taken), 1)
        taken.update(each.object for each in way[-1:] if each)
    if len(way) == len(choices):
        yield way
