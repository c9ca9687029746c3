"""A cursor through the recording of one work group, and all that can be seen where it stands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vkviz.debug.debugger.fields import Masked
from vkviz.debug.debugger.history import Bits, Contents, History, lanes_of
from vkviz.debug.debugger.places import TensorPlace
from vkviz.debug.debugger.recording import GroupRecording, history_around
from vkviz.debug.debugger.stops import Stops, Stride
from vkviz.debug.debugger.symbols import Symbol
from vkviz.debug.debugger.timeline import LineCounts
from vkviz.debug.progress import Progress
from vkviz.wording import sizes
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.interpreter.events import AccessKind
from vkviz_runtime.interpreter.pointers import VariablePointer
from vkviz_runtime.kernel.ownership import unravelled
from vkviz_runtime.spirv.lines import SourceLine
from vkviz_runtime.spirv.values import extracted
from vkviz_runtime.tensor import Array, Extents


class StackFrame(NamedTuple):
    function: str
    line: SourceLine | None
    position: int  # among the module's instructions


@dataclass(frozen=True, eq=False)
class Variable:
    """One that each invocation has for itself. What was never set, or comes from such a value, is masked."""

    symbol: Symbol
    _history: History
    _time: int
    _lane: int
    _invocations: int

    @property
    def type(self) -> str:
        """As GLSL spells it."""
        return self.symbol.field.spelling

    @cached_property
    def value(self) -> Masked:
        """For the debugger's invocation."""
        own: Masked = self._gathered(1 << self._lane)[self._lane, ...]
        return own

    @cached_property
    def values(self) -> Masked:
        """For each invocation, by gl_LocalInvocationIndex."""
        return self._gathered(2**self._invocations - 1)

    def _gathered(self, wanted: Bits) -> Masked:
        field, history = self.symbol.field, self._history
        found = field.unset(self._invocations)
        for who, (_, _, value) in history.latest(self.symbol.key, self._time, wanted):
            held = [(who, value)]
            if isinstance(value, VariablePointer):  # a parameter
                changes = history.latest(value.slot, self._time, who)
                held = [(bits, extracted(whole, value.path)) for bits, (_, _, whole) in changes]
            for bits, content in held:
                field.copy(content, np.flatnonzero(lanes_of(bits, self._invocations)), found)
        return found


class ShaderDebugger:
    """It stands before a line, for one invocation. Each step returns whether it has not come to the end."""

    def __init__(self, recording: GroupRecording, inputs: Sequence[TensorPlace], lane: int, time: int | None) -> None:
        """With no time, it stands at the invocation's first line."""
        self.run, self.inputs, self.timeline = recording.run, inputs, recording.timeline
        self.dispatch, self.group, self.listing = self.run.specimen.dispatch, self.run.group, self.run.listing
        self.breakpoints: set[SourceLine] = set()
        self.progress = Progress()  # of running again, which a long run needs for times that are far apart
        self._history, self._shared = recording.history, recording.shared
        self._uniforms, self._halt = recording.uniforms, recording.halt
        self._everybody = 2**self.run.invocations - 1
        self.lane = lane
        self.time = self._moved(-1, Stride.INTO, back=False) if time is None else time

    def __str__(self) -> str:
        where = f"{self.line.file}:{self.line.line}: {self.code}" if self.line else self.listing.main_file
        return f"{self.dispatch.node}, group {self.group}, invocation {self.invocation}, at {where}"

    # Who and where

    @property
    def lane(self) -> int:
        """The invocation's gl_LocalInvocationIndex."""
        return self._lane

    @lane.setter
    def lane(self, lane: int) -> None:
        self._lane, self._stops = lane, Stops(self.timeline, self.listing, lane)
        self._touches = self.timeline.touches(lane)
        self.counts = self.timeline.counts(1 << lane)  # of its whole run

    @property
    def invocation(self) -> Extents:
        """Its gl_LocalInvocationID. Setting it leaves the time as it is."""
        return unravelled(self.lane, self.run.shader.local_size)

    @invocation.setter
    def invocation(self, local_id: Sequence[int]) -> None:
        self.lane = number_in("invocation", local_id, self.run.shader.local_size)

    @property
    def at_end(self) -> bool:
        return self.time == len(self.timeline)

    @property
    def halt(self) -> str:
        """Why the recording ends before the group does, if it does."""
        if not self._halt:
            return ""
        place = self.listing.place(getattr(self._halt, "position", None) or -1)
        return f"The recording ends{f' at line {place.line} of {place.file}' if place else ' early'}, as {self._halt}."

    @property
    def active(self) -> Array:
        """For each invocation, whether it is at this line too."""
        return lanes_of(0 if self.at_end else self.timeline.mask_at(self.time), self.run.invocations)

    @property
    def stack(self) -> list[StackFrame]:
        """From the innermost call. At the end, that of the invocation's last line."""
        time = self.time if not self.at_end else int(self._stops.times[-1]) if len(self._stops.times) else 0
        positions = *self.timeline.calls_at(time), self.timeline.stretch_at(time).positions[-1]
        function_at = self.run.symbols.function_at
        return [StackFrame(function_at(each), self.listing.place(each), each) for each in reversed(positions)]

    @property
    def line(self) -> SourceLine | None:
        return self.stack[0].line

    @property
    def code(self) -> str:
        return self.listing.text(self.line) if self.line else ""

    # Moving

    def step_into(self, *, back: bool = False) -> bool:
        return self.move(Stride.INTO, back=back)

    def step_over(self, *, back: bool = False) -> bool:
        return self.move(Stride.OVER, back=back)

    def step_out(self, *, back: bool = False) -> bool:
        return self.move(Stride.OUT, back=back)

    def resume(self, *, back: bool = False) -> bool:
        """To the next breakpoint that this invocation comes to."""
        return self.move(Stride.RUN, back=back)

    def move(self, stride: Stride, *, back: bool = False) -> bool:
        """Going back, the end is the invocation's first line."""
        before, self.time = self.time, self._moved(self.time, stride, back=back)
        return self.time != before and not self.at_end

    def _moved(self, time: int, stride: Stride, *, back: bool) -> int:
        depth = len(self.timeline.calls_at(time)) if 0 <= time < len(self.timeline) else 0
        return self._stops.after(time, depth, stride, self.breakpoints, back)

    def break_at(self, line: int, file: str | None = None) -> None:
        """By default in the shader's main file."""
        if (file := file or self.listing.main_file) not in self.listing.files:
            raise unknown_name("file", file, self.listing.files)
        if SourceLine(file, line) not in self.group_counts:
            raise InputError(f"no invocation of this group runs line {line} of {file}")
        self.breakpoints.add(SourceLine(file, line))

    # Looking

    def variables(self, frame: int = 0) -> dict[str, Variable]:
        """Those in scope in a frame of `stack`, the latest first. A struct has one for each member."""
        symbols, history = self.run.symbols.in_scope(self.stack[frame].position), self._present()
        return {each.name: Variable(each, history, self.time, self.lane, self.run.invocations) for each in symbols}

    def __getitem__(self, name: str) -> Masked:
        """A variable's value for this invocation, a shared one, or a constant."""
        variables = self.variables()
        if name in variables:
            return variables[name].value
        if name not in (others := self.constants | self.shared()):
            raise unknown_name("variable", name, [*variables, *others])
        return others[name]

    def shared(self) -> dict[str, Masked]:
        history = self._present()
        contents = {key: history.contents(memory, self.time) for key, memory in self._shared.items()}
        return _read(self.run.symbols.shared, contents)

    @cached_property
    def constants(self) -> dict[str, Masked]:
        """The push constants, the uniforms and the specialisation constants."""
        named = (Variable(each, self._history, len(self.timeline), 0, 1) for each in self.run.symbols.constants)
        return _read(self.run.symbols.uniforms, self._uniforms) | {each.symbol.name: each.value for each in named}

    def read_so_far(self) -> dict[str, Array]:
        """For each input, the indices of the elements that this invocation has loaded, as [count, rank]."""
        touches, found = self._touches.where(self._touches.times < self.time), {}
        for place in self.inputs:
            parts = [
                place.elements_in(touches.starts[touches.ports == number], port.width)
                for number, port in enumerate(self.timeline.ports)
                if port.memory.resource == place.resource and port.kind is not AccessKind.WRITE
            ]
            shape = place.tensor.shape
            indices = np.concatenate([np.zeros((0, len(shape)), int), *parts])
            numbers = indices @ np.array([math.prod(shape[dim + 1 :]) for dim in range(len(shape))], int)
            found[place.tensor.name] = indices[np.unique(numbers, return_index=True)[1]]
        return found

    @cached_property
    def group_counts(self) -> dict[SourceLine, LineCounts]:
        """Summed over all invocations."""
        return self.timeline.counts(self._everybody)

    def _present(self) -> History:
        if not self._history.holds(self.time):
            self._history, self._shared = history_around(self.run, self.time, self.progress)
        return self._history


def _read(symbols: Sequence[Symbol], contents: Mapping[int, Contents]) -> dict[str, Masked]:
    return {each.name: each.field.read(*contents[each.key]) for each in symbols}


def number_in(what: str, given: Sequence[int], counts: Extents) -> int:
    """Of an id of up to three numbers, counting x first."""
    x, y, z, *more = *given, *(0,) * (3 - len(given))
    if more or not all(0 <= at < count for at, count in zip((x, y, z), counts, strict=True)):
        raise InputError(f"there is no {what} {(x, y, z, *more)} among {sizes(counts)}")
    return x + counts[0] * (y + counts[1] * z)
