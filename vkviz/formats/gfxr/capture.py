"""A Capture: a program's Trace, and all else that its recording says of the run.

A *position* is a number of commands that have run, and an *index* is a command's place among them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.trace import Trace


class Span(NamedTuple):
    """Bytes of one of the trace's resources."""

    resource: str
    offset: int
    size: int


class RecordingDevice(NamedTuple):
    name: str
    api_version: str = ""
    driver_version: int = 0
    vendor_id: int = 0
    device_id: int = 0


class ReadBack(NamedTuple):
    """What the recording device had left in memory when the host looked, with `position` commands run.

    A dispatch need not write all that it binds, so bytes that no command really wrote may hold anything.
    """

    position: int
    span: Span
    read: Callable[[], Array]  # the bytes, as uint8
    writer: int  # the last command that may have written them
    is_sure: bool = True  # if not, the host may have changed them: they can confirm a replay, but not accuse it
    host_write: int | None = None  # the command that feeds the same bytes in, for it may be a new input instead
    is_likely_input: bool = False  # the writer's result had been used already, and the host seems to reuse its place


class Scope(NamedTuple):
    """One side of a dependency, in the bits of VkPipelineStageFlags2 and VkAccessFlags2."""

    stages: int
    accesses: int = 0


class Barrier(NamedTuple):
    """One dependency of a pipeline barrier or of a wait for an event. It orders commands of its own queue only."""

    position: int
    queue: int
    source: Scope
    target: Scope
    span: Span | None  # the memory that its accesses cover, or None for all
    since: int  # it waits for the commands before this position: its own, or where its event was set


class SemaphoreWait(NamedTuple):
    """It makes all writes of its first scope visible to its second."""

    submit: int  # that signals; the first scope is its commands, and all before them on its queue
    source_stages: int
    target_stages: int


class Submit(NamedTuple):
    """One batch for a queue. They are in the trace's order: as they were submitted, unless one had to wait."""

    queue: int
    start: int  # its commands
    stop: int
    waits: tuple[SemaphoreWait, ...] = ()
    finished: Mapping[int, int] = {}  # by queue: the host had seen its commands before this position complete
    number: int = 0  # of the program's call that submitted it, counted from 1


class Allocated(NamedTuple):
    """A buffer or an image of the program's."""

    handle: int
    name: str  # that the program gave it, if any
    span: Span
    usage: int = 0  # VkBufferUsageFlags or VkImageUsageFlags
    is_host_visible: bool = False


class GapKind(StrEnum):
    UNSUPPORTED = "unsupported"  # vkviz cannot replay a call
    UNRECORDED = "unrecorded"  # the capture lacks what a command reads
    INVALID = "invalid"  # the program broke a rule of Vulkan's, so its own results are undefined
    ALIASED = "aliased"  # a command reads memory that was last written through another image or buffer


class Gap(NamedTuple):
    """Something that a replay cannot do as the recording device did."""

    kind: GapKind
    reason: str  # a sentence without its full stop, which names the call
    commands: tuple[int, ...]  # where it is; none if no command is affected


@dataclass(frozen=True, eq=False)
class Capture:
    trace: Trace
    path: Path | None = None
    devices: Sequence[RecordingDevice] = ()  # those that the program used
    layer: str = ""  # its version
    program: str = ""
    read_backs: Sequence[ReadBack] = ()  # in order of position
    submits: Sequence[Submit] = ()  # host writes lie between them
    barriers: Sequence[Barrier] = ()  # in order of position
    objects: Mapping[int, Allocated] = field(default_factory=dict)  # by handle; those that a command uses
    handles: Sequence[tuple[int, ...]] = ()  # for each command, the object behind each of its accesses, or 0
    labels: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # by command: its debug labels, outermost first
    gaps: Sequence[Gap] = ()
    affected: Mapping[int, int] = field(default_factory=dict)  # by command: the gap that its results depend on
    is_snapshot: bool = False  # it starts within the run, from saved contents
    is_cut_short: bool = False  # the file ends within a block

    def gap_behind(self, value: str) -> Gap | None:
        """The gap that makes a value differ from what the program had, if one may."""
        gap = self.affected.get(self.trace.values[value].ready - 1)
        return None if gap is None else self.gaps[gap]
