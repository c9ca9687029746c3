"""Time a session's whole call, and each of its dispatches."""

import statistics
import time
from typing import NamedTuple

import numpy as np

from vkviz.debug.compare.baselines import REFERENCE, Baseline
from vkviz.debug.profiling.costs import dispatch_cost
from vkviz.debug.profiling.peaks import Peaks, device_peaks
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz_runtime.errors import InputError
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.trace.commands import Dispatch
from vkviz_runtime.trace.executor import INTERPRETER

_FEWEST_RUNS = 3
_MOST_RUNS = 200
_CALLS_FOR_EACH_TIMED = 8


class Profile(NamedTuple):
    latency_ms: float  # from setting the inputs to holding the outputs on the host
    runs: int
    gpu_ms: dict[Dispatch, float]  # with a barrier after each, so their sum may pass the latency
    plan: Plan
    device: str
    peaks: Peaks


def profile(
    session: Session, seconds: float = 1.0, progress: Progress | None = None, *, measure_peaks: bool = False
) -> Profile:
    """Medians over about `seconds` of runs, after a warm-up. The session is left as it was."""
    runner, progress = session.runner.replay, progress or Progress()
    if runner is None:
        raise InputError("only a live run has dispatches to time; choose a Vulkan device")
    if runner.device.name == INTERPRETER:
        raise InputError("the interpreter's times say nothing of a GPU's; choose a Vulkan device")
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


def profile_of(run: Baseline, session: Session, progress: Progress | None = None) -> Profile:
    """The session's call, as another Run makes it."""
    if run.title == REFERENCE or not (twin := run.following(session)):
        raise InputError(f"{run.title} has no dispatches to time; name a precision, storage, packing or device=NAME")
    return profile(twin, progress=progress)
