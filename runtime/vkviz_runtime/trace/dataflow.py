"""Work out a trace's values from its commands, by keeping the last writer of each byte."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.tensor import LANES, Array, Layout, Storage, Tensor, TensorSpec
from vkviz_runtime.trace.commands import Binding, Command, Dispatch
from vkviz_runtime.trace.trace import Resource, Trace, Upload, Value
from vkviz_runtime.trace.validation import validate


def traced(resources: Mapping[str, Array | Resource], commands: Iterable[Command]) -> Trace:
    """An array is a buffer that starts with that content, and whose values have its shape. A Resource starts as zeros.

    A resource's first value has its name. Those of `x` that follow are `x.1`, `x.2`, unless a binding names them.
    """
    commands = list(commands)
    flow = _Flow({name: _initial(name, each) for name, each in resources.items()}, len(commands))
    for command in commands:
        op = command.op or (command.shader.name if isinstance(command, Dispatch) else type(command).__name__.lower())
        labelled = replace(command, node=command.node or f"{op}_{len(flow.commands)}", op=op)
        try:
            validate(labelled, flow.resources)
            flow.add(labelled)
        except RejectedError as error:
            raise error.at(labelled.node, op) from None
    return Trace(flow.resources, flow.commands, flow.values, list(flow.uploads.values()), flow.reads, flow.writes)


class _Piece(NamedTuple):
    """Bytes of a resource, and the value that they belong to."""

    start: int
    stop: int
    value: str

    def overlaps(self, start: int, stop: int) -> bool:
        return self.start < stop and start < self.stop


class _Flow:
    def __init__(self, uploads: Mapping[str, Upload], end: int) -> None:
        self.uploads = uploads
        self.resources = {name: Resource.holding(each.tensor) for name, each in uploads.items()}
        self.values = {name: Value(each.tensor, name, 0, end, each) for name, each in uploads.items()}
        self.commands: list[Command] = []
        self.reads: list[tuple[str, ...]] = []
        self.writes: list[tuple[str, ...]] = []
        self._end = end
        self._versions = Counter[str]()
        self._last_written = {name: [_Piece(0, each.nbytes, name)] for name, each in self.resources.items()}
        self._intact = {name: pieces.copy() for name, pieces in self._last_written.items()}  # the values still whole

    def add(self, command: Command) -> None:
        index, accesses = len(self.commands), command.accesses
        read = (piece.value for each in accesses if each.reads for piece in self._sources(each))
        self.reads.append(tuple(dict.fromkeys(read)))
        bindings = command.bindings if isinstance(command, Dispatch) else ()
        names = {each: self._view(each) for each in bindings if not each.writes}
        written = [each for each in dict.fromkeys(accesses) if each.writes]
        for each in written:  # all before any new value, as a command's own results do not end each other
            self._end_values(each, index)
        names |= {each: self._write(each, index + 1) for each in written}
        self.writes.append(tuple(names[each] for each in written))
        if isinstance(command, Dispatch):
            command = replace(command, bindings=tuple(each._replace(value=names[each]) for each in bindings))
        self.commands.append(command)

    def _range(self, binding: Binding) -> tuple[int, int]:
        return binding.offset, binding.offset + self.resources[binding.resource].part(
            binding.offset, binding.size
        ).nbytes

    def _sources(self, binding: Binding) -> list[_Piece]:
        start, stop = self._range(binding)
        return [each for each in self._last_written[binding.resource] if each.overlaps(start, stop)]

    def _view(self, binding: Binding) -> str:
        """The value that is just this range. A part of one, or several together, is a further value."""
        for each in self._intact[binding.resource]:
            if (each.start, each.stop) == self._range(binding) and binding.value in ("", each.value):
                return each.value
        return self._new_value(binding, max(self.values[each.value].ready for each in self._sources(binding))).value

    def _end_values(self, binding: Binding, index: int) -> None:
        (start, stop), intact = self._range(binding), self._intact[binding.resource]
        for each in [each for each in intact if each.overlaps(start, stop)]:
            self.values[each.value] = self.values[each.value]._replace(lasts=index)
            intact.remove(each)

    def _write(self, binding: Binding, ready: int) -> str:
        new, old = self._new_value(binding, ready), self._last_written[binding.resource]
        before = [each._replace(stop=min(each.stop, new.start)) for each in old if each.start < new.start]
        after = [each._replace(start=max(each.start, new.stop)) for each in old if each.stop > new.stop]
        self._last_written[binding.resource] = [*before, new, *after]
        return new.value

    def _new_value(self, binding: Binding, ready: int) -> _Piece:
        resource, name = binding.resource, binding.value
        if name in self.values:
            raise RejectedError(f"there is already a value named {name}")
        while not name or name in self.values:
            self._versions[resource] += 1
            name = f"{resource}.{self._versions[resource]}"
        tensor, part = self.uploads[resource].tensor, self.resources[resource].part(binding.offset, binding.size)
        shape = tensor.shape if part == self.resources[resource] else part.raw_shape
        self.values[name] = Value(
            tensor._replace(name=name, shape=shape), resource, ready, self._end, None, binding.offset
        )
        self._intact[resource].append(piece := _Piece(*self._range(binding), name))
        return piece


def _initial(name: str, given: Array | Resource) -> Upload:
    if isinstance(given, Resource):
        width, height, depth = given.extents
        shape = (width,) if given.storage is Storage.BUFFER else (depth, height, width * LANES)
        tensor = Tensor(name, shape, given.dtype, Layout(given.storage), given.dtype)
        return Upload(tensor, partial(np.zeros, shape, given.dtype))
    spec = TensorSpec.of(given)
    return Upload(Tensor(name, spec.shape, spec.dtype, Layout(), spec.dtype), given.copy().view)
