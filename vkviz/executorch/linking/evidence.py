"""Where dataflow and extents allow several links, values decide. They only ever speak for a link."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from vkviz.executorch.linking.alignment import Lattice, Move
from vkviz.executorch.linking.computing import computed
from vkviz.executorch.linking.sizes import is_within
from vkviz.executorch.linking.stages import Stage, Task
from vkviz.executorch.linking.work import Held, Link, ReadRaw
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.tensor import Array

_ALIKE = 0.02  # of the root mean square: beyond the rounding of float16, and far below what another tensor gives
_TIES = 0.05  # the share of codes that may have been rounded the other way


class Evidence:
    def __init__(self, stages: Sequence[Stage], inference: Inference, read: ReadRaw, known: dict[object, int]) -> None:
        """`known` is kept from call to call, as a runtime binds the same objects in each."""
        self._stages, self._inference, self._read, self._known = stages, inference, read, known
        self._largest = {each.name: each for stage in stages for each in stage.results}
        self._raw: dict[object, Array] = {}

    def narrowed(self, lattice: Lattice) -> Lattice:
        """To the ways with most right results. Of those, the ones where views are copied, and then where order is kept.

        Any view could be its operand's storage, and its copy a scratch tensor of the next node. Testing the copies is
        cheap, and spares computing nearly every node.
        """
        plain = lattice.cheapest(lambda _, move: move.is_alias)
        views = [number for number, moves in enumerate(lattice.moves) if any(each.is_alias for each in moves)]
        choices = plain.moves
        copies = [(number, move) for number in views for move in choices[number] if move.work]
        self._weigh(copies)
        if all(self._confirmed(*each) for each in copies):
            lattice = plain
        self._weigh((number, move) for number, moves in enumerate(lattice.moves) if moves[1:] for move in moves)
        lattice = lattice.cheapest(lambda number, move: -self._confirmed(number, move))
        return lattice.cheapest(lambda _, move: move.is_alias).cheapest(lambda _, move: move.disorder)

    def _confirmed(self, number: int, move: Move) -> int:
        return self._known.get(self._key(number, move), 0)

    def _key(self, number: int, move: Move) -> object:
        links = ((name, held.object, held.layout) for name, held in (*move.operands, *move.results))
        return self._stages[number].name, len(move.work), *links

    def _weigh(self, moves: Iterable[tuple[int, Move]]) -> None:
        """Note how many results of each are what the reference makes of its operands."""
        open_moves = [each for each in moves if self._key(*each) not in self._known and self._can_tell(*each)]
        wanted = {held.version: held for _, move in open_moves for _, held in (*move.operands, *move.results)}
        for held in sorted(wanted.values(), key=lambda each: each.writer):  # or the replay would go back and forth
            if held.version not in self._raw:
                self._raw[held.version] = self._read(held)
        states = {each.name: each.initial.read for each in self._inference.graph.states}
        for number, move in open_moves:
            operands = {name: partial(self._tensor, name, held) for name, held in move.operands}
            expected = computed(self._inference, dict(move.results), LazyArrays(states | operands))
            results = ((self._tensor(name, held), expected[name]) for name, held in move.results if name in expected)
            self._known[self._key(number, move)] = sum(_are_alike(*each) for each in results)

    def _can_tell(self, number: int, move: Move) -> bool:
        specs, links = self._inference.specs, (*move.operands, *move.results)
        is_computed = self._stages[number].task is Task.COMPUTE and bool(move.work)
        return is_computed and all(
            name in specs and is_within(specs[name].shape, self._largest[name].shape) for name, _ in links
        )

    def _tensor(self, name: str, held: Held) -> Array:
        return Link.at(self._inference.specs[name].shape, self._largest[name], held).unpacked(self._raw[held.version])


def _are_alike(got: Array, expected: Array) -> bool:
    """Where the expected values are finite."""
    if expected.dtype.kind != "f":
        return bool(np.mean(got != expected) <= _TIES)
    is_finite = np.isfinite(expected)
    wanted = expected[is_finite].astype(np.float64)
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(got[is_finite] - wanted) <= _ALIKE * np.linalg.norm(wanted))
