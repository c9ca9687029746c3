"""Save a capture with all its values as a dump, or some of its commands with their data as a capture of their own."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from vkviz.debug.captures.program import Program
from vkviz.debug.captures.run import CaptureRun
from vkviz.debug.captures.spans import bound_span, merged
from vkviz.debug.captures.viewed_run import ViewedRun
from vkviz.debug.progress import Progress
from vkviz.formats.capture_dumps import Dumped, write_capture
from vkviz.formats.gfxr.capture import Capture, ReadBack, RecordingDevice
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.trace.commands import Command, Dispatch, HostWrite, Skipped
from vkviz_runtime.trace.dataflow import traced


def dump_capture(run: ViewedRun, path: Path, names: Iterable[str], progress: Progress, *, can_run: bool) -> list[str]:
    """Returns the names that it saved: not memory that nothing has written, nor the host's staging.

    If it `can_run`, it also holds all that the host wrote.
    """
    program, trace = run.program, run.program.raw
    writes = zip(trace.commands, trace.writes, strict=True)
    from_host = {name for command, own in writes if isinstance(command, HostWrite) for name in own}
    from_host -= {each.value for dispatch in trace.dispatches.values() for each in dispatch.bindings}
    saved = [name for name in names if trace.values[name].ready and not (can_run and name in from_host)]
    saved.sort(key=lambda name: trace.values[name].ready)
    health: dict[str, Health] = {}

    def tensors() -> Iterator[tuple[str, Array]]:
        for name in progress.through(saved, len(saved)):
            if measured := run.health_of(name):
                health[name] = measured
            yield name, run.read([name])[name]

    dumped = Dumped(tensors(), run.device, {name: program.view_of(name) for name in saved}, health, can_run)
    write_capture(path, dataclasses.replace(program.capture, trace=trace), program.whose_shaders, dumped)
    return saved


def commands_between(program: Program, first: str, last: str) -> range:
    spans = program.raw.spans
    for name in (first, last):
        if name not in spans:
            raise unknown_name("dispatch", name, spans)
    if spans[last].start < spans[first].start:
        raise InputError(f"{last} runs before {first}")
    return range(spans[first].start, spans[last].stop)


def cut_capture(run: CaptureRun, kept: range, path: Path) -> None:
    """The host writes all that the commands use. What they gave here is its read-back, for another device to match."""
    trace, commands = run.program.raw, run.program.raw.commands[kept.start : kept.stop]
    if skipped := next((each for each in commands if isinstance(each, Skipped)), None):
        raise InputError(f"{skipped.node} cannot be cut, as vkviz does not replay it: {skipped.reason}")
    accesses = [each for command in commands for each in command.accesses]
    used = [each for each in merged(bound_span(trace, each) for each in accesses) if each.size]
    written = [each for each in merged(bound_span(trace, each) for each in accesses if each.writes) if each.size]
    resources = {name: trace.resources[name].part(0, offset + size) for name, offset, size in used}  # the last counts
    uploads = [
        HostWrite(name, content.view(part.dtype.numpy).reshape(part.raw_shape), offset, node=f"input_{number}")
        for number, ((name, offset, size), content) in enumerate(
            zip(used, run.replay.peek(kept.start, used), strict=True)
        )
        for part in [trace.resources[name].part(offset, size)]
    ]
    alone = traced(resources, [*uploads, *map(_unnamed, commands)])
    end = len(alone.commands)
    read_backs = [
        ReadBack(end, span, partial(np.asarray, content), alone.writers[span.resource][-1])
        for span, content in zip(written, run.replay.peek(kept.stop, written), strict=True)
    ]
    device = RecordingDevice(run.device.name, run.device.api_version)
    capture = Capture(alone, devices=[device], program=run.program.capture.program, read_backs=read_backs)
    write_capture(path, capture, run.program.whose_shaders)


def _unnamed(command: Command) -> Command:
    if not isinstance(command, Dispatch):
        return command
    return dataclasses.replace(command, bindings=tuple(each._replace(value="") for each in command.bindings))
