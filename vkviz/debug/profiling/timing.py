"""Time a session's whole call, and each of its dispatches."""

import statistics
import time
from typing import NamedTuple

import numpy as np

from vkviz.debug.captures.program import Program
from vkviz.debug.compare.baselines import REFERENCE, Baseline
from vkviz.debug.profiling.costs import dispatch_cost
from vkviz.debug.profiling.peaks import Peaks, device_peaks
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz_runtime.errors import InputError
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.trace.commands import Dispatch
from vkviz_runtime.trace.executor import INTERPRETER
from vkviz_runtime.trace.trace import Trace

_FEWEST_RUNS = 3
_MOST_RUNS = 200
_CALLS_FOR_EACH_TIMED = 8


class Profile(NamedTuple):
    latency_ms: float  # from setting the inputs to holding the outputs on the host
    runs: int
    gpu_ms: dict[Dispatch, float]  # with a barrier after each, so their sum may pass the latency
    plan: Plan | None  # without one, nothing says what a dispatch must move or compute
    device: str
    peaks: Peaks | None
    program: Program | None = None  # if the dispatches are those of a capture

    @property
    def trace(self) -> Trace:
        source = self.plan or self.program
        assert source
        return source.trace


def profile(
    session: Session, seconds: float = 1.0, progress: Progress | None = None, *, measure_peaks: bool = False
) -> Profile:
    """Medians over about `seconds` of runs, after a warm-up. The session is left as it was."""
    runner, progress = session.runner.replay, progress or Progress()
    if runner is None:
        raise InputError("only a live run has dispatches to time; choose a Vulkan device")
    if runner.device.name == INTERPRETER:
        raise InputError("the interpreter's times say nothing of a GPU's; choose a Vulkan device")
    if session.captured:
        return _profile_capture(session, seconds, progress)
    was_timing = runner.is_timing
    latencies: list[float] = []
    samples = []
    with session.calling_again() as call:
        try:
            runner.is_timing = False
            call()
            while len(latencies) < _FEWEST_RUNS or (sum(latencies) < seconds and len(latencies) < _MOST_RUNS):
                progress.reach(min(len(latencies) / _FEWEST_RUNS, sum(latencies) / seconds))
                started = time.perf_counter()
                call()
                latencies.append(time.perf_counter() - started)
            runner.is_timing = True
            for _ in range(max(len(latencies) // _CALLS_FOR_EACH_TIMED, _FEWEST_RUNS)):
                call()
                samples.append(list(runner.gpu_ms.values()))
        finally:
            runner.is_timing = was_timing
        medians = dict(zip(runner.gpu_ms, np.median(samples, axis=0).tolist(), strict=True))
    plan = session.plan
    gpu_ms = {plan.dispatches[index]: ms for index, ms in medians.items()}
    seen = ((dispatch_cost(plan, index), ms) for index, ms in medians.items())
    peaks = device_peaks(runner, seen, afresh=measure_peaks)
    return Profile(statistics.median(latencies) * 1e3, len(latencies), gpu_ms, plan, session.device.name, peaks)


def _profile_capture(session: Session, seconds: float, progress: Progress) -> Profile:
    """Without a model, a whole replay is its call. That may take minutes, so the first counts, but for the latency."""
    replay, cursor, linked = session.replay, session.cursor, session.linked
    commands = linked.call.commands if linked else session.steps
    dispatches = {index: each for index, each in session.trace.dispatches.items() if index in commands}
    was_timing, samples, latencies = replay.is_timing, list[list[float]](), list[float]()

    def timed_replay(*, each_dispatch: bool) -> float:
        if not linked:
            session.capture_run.replay.start_afresh()
        session.reset()
        replay.seek(commands.start)
        replay.is_timing = each_dispatch
        started = time.perf_counter()
        session.seek(session.steps.stop, progress)
        replay.seek(commands.stop)
        return time.perf_counter() - started

    try:
        if linked:  # it is set beside vkviz's kernels, and so is timed as they are
            timed_replay(each_dispatch=False)
        fewest, deadline = _FEWEST_RUNS if linked else 1, time.perf_counter() + seconds
        while len(latencies) < fewest or (time.perf_counter() < deadline and len(latencies) < _MOST_RUNS):
            timed_replay(each_dispatch=True)
            samples.append([replay.gpu_ms[index] for index in dispatches])
            latencies.append(timed_replay(each_dispatch=False))
    finally:
        replay.is_timing = was_timing
    session.seek(cursor)
    gpu_ms = dict(zip(dispatches.values(), np.median(samples, axis=0).tolist(), strict=True))
    latency_ms = statistics.median(latencies) * 1e3
    plan = session.plan if linked else None
    return Profile(latency_ms, len(latencies), gpu_ms, plan, replay.device.name, None, session.captured)


def profile_of(run: Baseline, session: Session, progress: Progress | None = None) -> Profile:
    """The session's call, as another Run makes it."""
    if run.title == REFERENCE or not (twin := run.following(session)):
        raise InputError(f"{run.title} has no dispatches to time; name a precision, storage, packing or device=NAME")
    return profile(twin, progress=progress)
