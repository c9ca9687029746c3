"""Atomic operations. Invocations that meet at one place take their turns in order of their index."""

from collections.abc import Callable, Sequence

import numpy as np

from vkviz_runtime.interpreter.batch import Strand
from vkviz_runtime.interpreter.events import AccessKind, MemoryAccess, Sink
from vkviz_runtime.interpreter.pointers import as_read, each_target, in_memory, located
from vkviz_runtime.spirv.actions import Action, Form, Preparer
from vkviz_runtime.spirv.values import SOUND, Handle, Scalar, Value, choose, marks_of, plain, tainted, unsigned
from vkviz_runtime.tensor import Array

_MOST_ROUNDS = 32  # beyond these, a place's remaining turns are accumulated in one call

_Update = Callable[..., Scalar]


def _swapped_if_equal(old: Scalar, new: Scalar, expected: Scalar) -> Scalar:
    return choose(old == expected, new, old)


_UPDATES: dict[str, tuple[_Update, str]] = {  # and how it reads integers
    "OpAtomicLoad": (np.positive, ""),
    "OpAtomicStore": (lambda _, new: new, ""),
    "OpAtomicExchange": (lambda _, new: new, ""),
    "OpAtomicCompareExchange": (_swapped_if_equal, ""),
    "OpAtomicCompareExchangeWeak": (_swapped_if_equal, ""),
    "OpAtomicIIncrement": (np.add, ""),
    "OpAtomicIDecrement": (np.subtract, ""),
    "OpAtomicIAdd": (np.add, ""),
    "OpAtomicISub": (np.subtract, ""),
    "OpAtomicSMin": (np.minimum, "i"),
    "OpAtomicUMin": (np.minimum, "u"),
    "OpAtomicSMax": (np.maximum, "i"),
    "OpAtomicUMax": (np.maximum, "u"),
    "OpAtomicAnd": (np.bitwise_and, ""),
    "OpAtomicOr": (np.bitwise_or, ""),
    "OpAtomicXor": (np.bitwise_xor, ""),
    "OpAtomicFAddEXT": (np.add, ""),
    "OpAtomicFMinEXT": (np.fmin, ""),
    "OpAtomicFMaxEXT": (np.fmax, ""),
}
_OVERWRITING = ("OpAtomicStore", "OpAtomicExchange")


def _in_turn(cells: Array, places: Array, update: _Update, operands: Sequence[Array]) -> Array:
    """Update the cells, and return what each turn found there."""
    order = np.argsort(places, kind="stable")
    places, operands = places[order], [each[order] for each in operands]
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    ends, found = np.append(starts[1:], len(places)), np.empty(len(places), cells.dtype)
    for _ in range(_MOST_ROUNDS):
        if len(starts) <= 1:
            break
        found[starts] = cells[places[starts]]
        cells[places[starts]] = update(found[starts], *(each[starts] for each in operands))
        is_left = starts + 1 < ends
        starts, ends = starts[is_left] + 1, ends[is_left]
    for start, end in zip(starts, ends, strict=True):
        history = _accumulated(update, cells[places[start]], [each[start:end] for each in operands])
        found[start:end], cells[places[start]] = history[:-1], history[-1]
    in_order = np.empty_like(found)
    in_order[order] = found
    return in_order


def _accumulated(update: _Update, first: Scalar, operands: Sequence[Array]) -> Array:
    if isinstance(update, np.ufunc):
        return np.asarray(update.accumulate(np.append(first, operands[0]), dtype=first.dtype))
    history = [first]
    for turn in zip(*operands, strict=True):
        history.append(update(history[-1], *turn))
    return np.array(history, first.dtype)


def _atomic(form: Form) -> Action:
    update, reads = _UPDATES[form.name]
    pointee = form.types.pointee(form.operands[0])
    declared, leaves = pointee.number, pointee.leaves
    dtype = np.dtype(f"{reads}{declared.itemsize}") if reads else declared
    count = len({"value", "comparator"} & form.instruction.operands.keys())
    is_load, overwrites = form.name == "OpAtomicLoad", form.name in _OVERWRITING

    def at(strand: Strand, target: Handle, operands: Sequence[Value]) -> Value:
        pointer, batch = in_memory(strand, target), strand.batch
        offset, lanes, stray_marks = located(strand, pointer, pointee.size, AccessKind.ATOMIC)
        if not lanes.any():
            return tainted(pointee.zero, stray_marks)
        memory = pointer.memory
        strand.observer.accessed(strand, MemoryAccess(memory, AccessKind.ATOMIC, lanes, offset, leaves, []))
        before = memory.load(offset, leaves)[0]
        before = before if form.name == "OpAtomicStore" else as_read(strand, before, memory.name)
        batch.polls += 1
        if is_load:
            return tainted(choose(lanes, before, pointee.zero), stray_marks)
        marks = marks_of(list(operands))
        if not memory.is_shared:
            strand.use(list(operands), Sink.STORE)
        cells, chosen = memory.view(dtype), batch.spread(lanes)
        index = offset // dtype.itemsize + (batch.rows * cells.shape[1] if memory.is_shared else 0)
        places = batch.spread(index)[chosen]
        given = [batch.spread(plain(each).view(dtype))[chosen] for each in operands or [dtype.type(1)]]
        found = np.zeros(batch.shape, dtype)
        found[chosen] = _in_turn(cells.reshape(-1), places, update, given)
        batch.updates += not np.array_equal(unsigned(found[chosen]), unsigned(cells.reshape(-1)[places]))
        kept = marks if overwrites else marks_of([before, tainted(SOUND, marks)])
        memory.mark(offset, leaves[0], kept if memory.is_shared else None, lanes)
        return tainted(tainted(found.view(declared), marks_of(before)), stray_marks)

    def act(strand: Strand, pointer: Value, *rest: Value) -> Value:
        return each_target(strand, pointer, lambda each: at(strand, each, rest[len(rest) - count :]))

    return act


ATOMICS: dict[str, Preparer] = dict.fromkeys(_UPDATES, _atomic)
