"""Open the debugger at the store of an element, at a finding, or at the start of any invocation."""

import math
from collections.abc import Sequence
from dataclasses import replace

from vkviz.debug.debugger.cursor import ShaderDebugger, number_in
from vkviz.debug.debugger.places import inputs_of, is_planned
from vkviz.debug.debugger.recording import GroupRecording, GroupRun, record
from vkviz.debug.debugger.sites import Witnessed, times_of
from vkviz.debug.debugger.writers import writing_commands, writing_groups
from vkviz.debug.findings import Finding
from vkviz.debug.inputs import checked_index
from vkviz.debug.progress import Progress
from vkviz.debug.sanitiser import BY_DEFAULT
from vkviz.debug.sanitiser.specimen import Specimen, as_bound, as_tensors
from vkviz.debug.session import Session
from vkviz.wording import counted, listing
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.interpreter.running import InterpreterOptions
from vkviz_runtime.kernel.ownership import unravelled
from vkviz_runtime.spirv.lines import listing_of

STEP_LIMIT = BY_DEFAULT.step_limit  # so that it gets as far as the sanitiser


def debug_element(
    session: Session, name: str, index: Sequence[int], progress: Progress, step_limit: int = STEP_LIMIT
) -> ShaderDebugger:
    """Just before the last store to it, or where the recording ends if it cannot get that far."""
    replay, name = session.replay, session.model.value_name(name) if session.has_model else name
    if not session.has_model and name not in session.trace.values:
        raise unknown_name("tensor", name, session.trace.values)
    if name not in session.trace.values or not session.trace.values[name].resource:
        raise InputError(f"{name} is not on the device, so no shader wrote it")
    if not session.is_written(name):
        raise InputError(f"{name} has not been computed yet; run up to it first")
    element = checked_index(name, index, session.trace.values[name].tensor.shape)
    asked, tried = f"{name}{list(element)}", []
    for command, span in writing_commands(session, name, element):
        node = session.trace.commands[command].node
        if command not in replay.trace.dispatches:
            raise InputError(f"{asked} comes from {node}, which runs no shader")
        specimen = _specimen(session, command)
        options = _options(session, specimen, step_limit)
        for group in writing_groups(replay, specimen, span, options, progress):
            recording = record(GroupRun(specimen, group, options), math.inf, progress)
            store = recording.timeline.last_store(span.resource, span.offset, recording.run.invocations)
            if store or recording.halt:
                time, lane = store or (len(recording.timeline), 0)
                return ShaderDebugger(recording, inputs_of(session, command), lane, time)
        tried.append(node)
    if tried:
        raise InputError(f"no invocation of {listing(dict.fromkeys(tried))} writes {asked}")
    raise InputError(f"no shader wrote {asked}")


def debug_finding(session: Session, finding: Finding, side: int, progress: Progress) -> ShaderDebugger:
    """At one of its sites."""
    if not 0 <= side < len(finding.sites):
        raise InputError(f"this finding has {counted(len(finding.sites), 'site')} in a shader")
    first, dispatches = finding.sites[0], session.replay.trace.dispatches
    place = listing_of(dispatches[first.dispatch].shader).place if first.dispatch in dispatches else None
    if not place or (first.line and place(first.instruction) != (first.file, first.line)):
        raise InputError("the run has changed since this finding; look for faults again")
    specimen, suspects = _specimen(session, first.dispatch), [each.instruction for each in finding.sites]
    recordings: dict[object, GroupRecording] = {}
    witnessed = []
    for site in finding.sites:
        options = InterpreterOptions(site.subgroup_size, site.is_relaxed, STEP_LIMIT)
        if (site.group, options) not in recordings:
            recordings[site.group, options] = record(GroupRun(specimen, site.group, options, suspects), 0, progress)
        lane = number_in("invocation", site.invocation, specimen.dispatch.local_size)
        witnessed.append(Witnessed(recordings[site.group, options], lane, site.instruction))
    recording, lane, _ = witnessed[side]
    return ShaderDebugger(recording, inputs_of(session, first.dispatch), lane, times_of(finding.kind, witnessed)[side])


def debug_dispatch(
    session: Session,
    dispatch: int | str,
    group: Sequence[int],
    invocation: Sequence[int],
    progress: Progress,
    step_limit: int = STEP_LIMIT,
) -> ShaderDebugger:
    """At an invocation's first line. A node's name stands for its last dispatch."""
    dispatches = session.replay.trace.dispatches
    if isinstance(dispatch, str) and dispatch not in session.spans:
        raise unknown_name("node", dispatch, session.spans)
    commands = session.spans[dispatch] if isinstance(dispatch, str) else [dispatch]
    if (index := max((each for each in commands if each in dispatches), default=None)) is None:
        raise InputError(f"{dispatch} runs no shader")
    if index > session.cursor:
        session.seek(index, progress)
    specimen = _specimen(session, index)
    counts, (x, y, z) = specimen.dispatch.groups, specimen.first_group
    ends = counts[0] + x, counts[1] + y, counts[2] + z
    chosen = unravelled(number_in("group", group, ends), ends) if group else specimen.first_group
    lane = number_in("invocation", invocation, specimen.dispatch.local_size)
    recording = record(GroupRun(specimen, chosen, _options(session, specimen, step_limit)), 0, progress)
    return ShaderDebugger(recording, inputs_of(session, index), lane, None)


def _specimen(session: Session, index: int) -> Specimen:
    specimen = (as_tensors if is_planned(session) else as_bound)(session.replay, index)
    return replace(specimen, dispatch=replace(specimen.dispatch, node=session.trace.commands[index].node))


def _options(session: Session, specimen: Specimen, step_limit: int) -> InterpreterOptions:
    size = specimen.dispatch.arguments.subgroup_size or session.device.subgroup_size
    return InterpreterOptions(size, step_limit=step_limit)
