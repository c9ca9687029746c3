"""Find out what a number depends on, by changing parts of its operands and computing it again."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from vkviz.debug.agreement import is_same
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.tensor import Array

Operands = Sequence[Array | None]
Probe = Callable[[Operands], float]
_Change = Callable[[Array], Any]

_NOISE = 1e-11  # of a float64 reference, relative to its result
_AFFORDABLE = 2**23  # operands' elements, summed over all the trials of one run of positions
_SAMPLES = 5
_MOST_TRIED_SINGLY = 512
_VAST = 1e30


def gap(a: float, b: float) -> float:
    """Two NaNs are equal, and a NaN is infinitely far from all else."""
    if a == b or (math.isnan(a) and math.isnan(b)):
        return 0
    return math.inf if math.isnan(a - b) else abs(a - b)


def influential(probe: Probe, operands: Operands, number: int, *, jumps: bool = False) -> tuple[Array, bool]:
    """The indices of those elements of one operand that matter, and whether samples stood for some of them."""
    if not math.isfinite(probe(operands)):  # a NaN would absorb every change
        operands = [
            None if each is None else np.where(np.isfinite(each), each, each.dtype.type(1)) for each in operands
        ]
    search = (_SearchOfJumps if jumps else _Search)(probe, operands, number)
    return search.indices(), search.is_sampled


class _Search:
    def __init__(self, probe: Probe, operands: Operands, number: int) -> None:
        original = np.asarray(operands[number])
        self._shape, self._array = original.shape, np.array(original, order="C", ndmin=1)
        self._compute = partial(probe, [*operands[:number], self._array.reshape(self._shape), *operands[number + 1 :]])
        self._result = self._compute()
        self._random = np.random.default_rng(0)
        self._longest_run = max(_AFFORDABLE // sum(np.size(each) + 1 for each in operands if each is not None), 16)
        self._changes: Sequence[_Change] = ()
        self.is_sampled = False

    def indices(self) -> Array:
        """Whole slabs narrow each dim down. What is left need not be a box, so its elements are tried too."""
        if not self._array.size or not self._choose_changes():
            return np.zeros((0, len(self._shape)), int)
        box = [np.arange(size) for size in self._array.shape]

        def slab(dim: int, positions: Array) -> object:
            return np.ix_(*box[:dim], positions, *box[dim + 1 :])

        for dim in range(len(box)):
            box[dim] = self._narrowed(box[dim], partial(slab, dim))
        found = np.stack(np.meshgrid(*box, indexing="ij"), axis=-1).reshape(-1, len(box))
        if sum(len(each) > 1 for each in box) > 1:
            found = self._narrowed(found, lambda some: tuple(some.T))
        return found[:, : len(self._shape)]

    def _narrowed(self, suspects: Array, place: Callable[[Array], object]) -> Array:
        """Those that matter, of some that do together."""
        if len(suspects) == 1:
            return suspects
        if len(suspects) > self._longest_run:
            samples = [0, len(suspects) - 1, *self._random.integers(len(suspects), size=_SAMPLES - 2)]
            if all(self._matters(place(suspects[[each]])) for each in samples):
                self.is_sampled = True
                return suspects
        halves = [half for half in np.array_split(suspects, 2) if self._matters(place(half))]
        return np.concatenate([self._narrowed(half, place) for half in halves]) if halves else suspects

    def _choose_changes(self) -> bool:
        """The gentlest pair that has an effect. If the two effects mirror each other, one of them will do."""
        for pair in self._pairs_of_changes():
            up, down = (self._changed(..., change) for change in pair)
            if self._differs(up) or self._differs(down):
                is_linear = math.isclose(up - self._result, self._result - down, rel_tol=1e-9)
                self._changes = pair[:1] if is_linear and self._array.dtype.kind == "f" else pair
                return True
        return False

    def _pairs_of_changes(self) -> Iterator[tuple[_Change, _Change]]:
        """Up and down, as a maximum or a threshold feels only one of them."""
        array = self._array
        if array.dtype.kind == "f":
            for step in (_reach(array), _VAST):
                yield partial(_shifted, step), partial(_shifted, -step)
            yield _to(math.nan), _to(0)
        elif array.dtype.kind == "b":
            yield _to(True), _to(False)
        else:  # values that it holds already are valid as indices too
            low, high, limits = int(array.min()), int(array.max()), np.iinfo(array.dtype)
            for step in (0, 1, 2**20):
                yield _to(min(high + step, limits.max)), _to(max(low - step, limits.min))

    def _matters(self, place: object) -> bool:
        return any(self._differs(self._changed(place, change)) for change in self._changes)

    def _differs(self, result: float) -> bool:
        is_rough = isinstance(result, float) and math.isfinite(self._result)
        return gap(result, self._result) > (_NOISE * abs(self._result) if is_rough else 0)

    def _changed(self, place: Any, change: _Change) -> float:
        kept = self._array[place].copy()
        self._array[place] = change(kept)
        try:
            return self._compute()
        except RejectedError:
            return self._when_refused(kept)
        finally:
            self._array[place] = kept

    def _when_refused(self, changed: Array) -> float:
        """Such as for an index beyond its table, which tells nothing of these elements."""
        return self._result


class _SearchOfJumps(_Search):
    """Where a result jumps, a change of several elements may do nothing although that of one would.

    So it tries changes of every size, and each element of a small operand by itself.
    """

    def indices(self) -> Array:
        if not self._array.size or self._array.size > min(self._longest_run, _MOST_TRIED_SINGLY):
            return super().indices()
        self._choose_changes()
        found = [index for index in np.ndindex(self._array.shape) if self._matters(index)]
        return np.array(found, int).reshape(len(found), self._array.ndim)[:, : len(self._shape)]

    def _choose_changes(self) -> bool:
        array = self._array
        if array.dtype.kind == "f":  # without a NaN, which would get past the zero weight of what was not chosen
            steps = [*(_reach(array) / 2**halvings for halvings in (0, 2, 3, 5)), _VAST]
            shifts = (partial(_shifted, sign * step) for step in steps for sign in (1, -1))
            self._changes = [*shifts, partial(np.add, 1), partial(np.add, -1), _to(0)]
        else:
            self._changes = [change for pair in self._pairs_of_changes() for change in pair]
        return self._matters(...)

    def _when_refused(self, changed: Array) -> float:
        """One bad element must not hide the others, so they all stay suspects."""
        return self._result if changed.size == 1 else math.inf


def _reach(array: Array) -> float:
    """A step that takes any element past all the others."""
    return 1 + 2 * float(np.abs(array).max(where=np.isfinite(array), initial=0))


def _shifted(step: float, values: Array) -> Array:
    """Unevenly, as a norm or a softmax does not feel an even shift."""
    steps = np.resize(step * np.random.default_rng(0).uniform(1, 2, 1009), values.shape)
    return np.asarray(np.where(np.isfinite(values), values, 0) + steps)


def _to(value: float) -> _Change:
    return lambda _: value


def most_to_blame(probe: Probe, wrong: Operands, right: Operands) -> tuple[int, tuple[int, ...]]:
    """The operand's number and the index of the element whose own error moves the result most, found by halving."""
    pairs = {
        number: (ours.reshape(-1), np.array(theirs, order="C"))
        for number, (ours, theirs) in enumerate(zip(wrong, right, strict=True))
        if ours is not None and theirs is not None
    }
    trial = [pairs[number][1] if number in pairs else None for number in range(len(right))]
    result = probe(trial)

    def spoil(number: int, offsets: Array) -> Array:
        ours, flat = pairs[number][0], pairs[number][1].reshape(-1)
        kept, flat[offsets] = flat[offsets], ours[offsets]
        return kept

    def effect(suspect: tuple[int, Array]) -> float:
        kept = spoil(*suspect)
        try:
            return gap(probe(trial), result)
        except RejectedError:
            return 0
        finally:
            pairs[suspect[0]][1].reshape(-1)[suspect[1]] = kept

    def worst(suspects: list[tuple[int, Array]]) -> tuple[int, Array]:
        """If none has an effect alone, one stays wrong while the others are tried again."""
        while len(suspects) > 1 and not any(effects := [effect(each) for each in suspects]):
            spoil(*suspects.pop(0))
        return suspects[int(np.argmax(effects)) if len(suspects) > 1 else 0]

    differing = (
        (number, np.flatnonzero(~is_same(ours, theirs.reshape(-1)))) for number, (ours, theirs) in pairs.items()
    )
    number, offsets = worst([each for each in differing if len(each[1])])
    while len(offsets) > 1:
        _, offsets = worst([(number, half) for half in np.array_split(offsets, 2)])
    return number, tuple(map(int, np.unravel_index(offsets[0], pairs[number][1].shape)))
