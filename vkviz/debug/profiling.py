"""Time a session's whole call, and each of its dispatches."""

import json
import statistics
import time
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from vkviz.debug.session import Session
from vkviz.formats.tensor_files import replacing
from vkviz_runtime.errors import InputError
from vkviz_runtime.kernel.program import Dispatch
from vkviz_runtime.runner import DeviceRunner

_FEWEST_RUNS = 3
_MOST_RUNS = 200


class Profile(NamedTuple):
    latency_ms: float  # from setting the inputs to holding the outputs on the host
    runs: int
    gpu_ms: dict[Dispatch, float]  # with a barrier after each, so their sum may pass the latency


def profile(session: Session, seconds: float = 1.0) -> Profile:
    """Medians over about `seconds` of runs, after a warm-up. State is not committed."""
    runner = session.runner
    if not isinstance(runner, DeviceRunner):
        raise InputError("the reference has no dispatches to time; choose a Vulkan device")
    session.outputs()
    inputs = dict(runner.inputs)

    def call() -> float:
        started = time.perf_counter()
        session.set_inputs(inputs)
        session.outputs()
        return time.perf_counter() - started

    was_timing, runner.is_timing = runner.is_timing, False
    latencies: list[float] = []
    while len(latencies) < _FEWEST_RUNS or (sum(latencies) < seconds and len(latencies) < _MOST_RUNS):
        latencies.append(call())
    runner.is_timing = True
    samples = []
    for _ in range(len(latencies) // 8 + 1):
        call()
        samples.append(runner.gpu_ms)
    runner.is_timing = was_timing
    dispatches = session.plan.dispatches
    gpu_ms = {dispatches[index]: statistics.median(each[index] for each in samples) for index in samples[0]}
    return Profile(statistics.median(latencies) * 1e3, len(latencies), gpu_ms)


def write_trace(path: Path, measured: Profile) -> None:
    """Chrome's trace format, with the dispatches laid end to end."""
    starts = accumulate(measured.gpu_ms.values(), initial=0.0)
    events = [
        {"name": each.node, "cat": each.shader.name, "ph": "X", "ts": start * 1e3, "dur": ms * 1e3, "pid": 1, "tid": 1}
        for (each, ms), start in zip(measured.gpu_ms.items(), starts, strict=False)
    ]
    with replacing(path) as draft:
        draft.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
