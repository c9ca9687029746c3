"""What the line debugger shows where it stands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vkviz.debug.debugger.cursor import ShaderDebugger, StackFrame, Variable
from vkviz.debug.debugger.fields import Masked
from vkviz.debug.debugger.timeline import LineCounts
from vkviz.debug.findings import Finding
from vkviz_runtime.spirv.lines import SourceLine
from vkviz_runtime.tensor import Array, Extents


class Occasion(NamedTuple):
    """What it was opened for."""

    subject: str
    finding: Finding | None = None
    side: int = 0  # among that finding's sites


@dataclass(frozen=True, eq=False)
class Pause:
    debugger: ShaderDebugger  # the window reads only what moving does not change
    occasion: Occasion
    lane: int
    invocation: Extents
    at_end: bool
    active: Array
    stack: list[StackFrame]
    frame: int  # whose variables these are
    variables: Mapping[str, Variable]
    shared: Mapping[str, Masked]
    constants: Mapping[str, Masked]
    reads: Mapping[str, Array]
    counts: Mapping[SourceLine, LineCounts]
    group_counts: Mapping[SourceLine, LineCounts]

    @classmethod
    def of(cls, debugger: ShaderDebugger, occasion: Occasion, frame: int = 0) -> "Pause":
        stack = debugger.stack
        frame = min(frame, len(stack) - 1)
        return cls(
            debugger=debugger,
            occasion=occasion,
            lane=debugger.lane,
            invocation=debugger.invocation,
            at_end=debugger.at_end,
            active=debugger.active,
            stack=stack,
            frame=frame,
            variables=debugger.variables(frame),
            shared=debugger.shared(),
            constants=debugger.constants,
            reads=debugger.read_so_far(),
            counts=debugger.counts,
            group_counts=debugger.group_counts,
        )

    @property
    def line(self) -> SourceLine | None:
        return self.stack[self.frame].line

    @property
    def code(self) -> str:
        return self.debugger.listing.text(self.line) if self.line else ""
