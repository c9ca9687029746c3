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
from vkviz_runtime.kernel.program import Dispatch, Phase
from vkviz_runtime.runner import DeviceRunner

_FEWEST_RUNS = 3
_MOST_RUNS = 200


class Profile(NamedTuple):
    latency_ms: float  # from setting the inputs to holding the outputs on the host
    runs: int
    gpu_ms: dict[Dispatch, float]  # with a barrier after each, so their sum may pass the latency


def profile(session: Session, seconds: float = 1.0) -> Profile:
    """Medians over about `seconds` of runs, after a warm-up. State is not committed."""
    session.outputs()
    inputs = dict(session.runner.inputs)
    latencies: list[float] = []
    while len(latencies) < _FEWEST_RUNS or (sum(latencies) < seconds and len(latencies) < _MOST_RUNS):
        started = time.perf_counter()
        session.set_inputs(inputs)
        session.outputs()
        latencies.append(time.perf_counter() - started)
    return Profile(
        statistics.median(latencies) * 1e3, len(latencies), time_dispatches(session, len(latencies) // 8 + 1)
    )


def time_dispatches(session: Session, runs: int = 1) -> dict[Dispatch, float]:
    """The median milliseconds of each dispatch, uploads and downloads of a call included."""
    if not isinstance(session.runner, DeviceRunner):
        raise InputError("the reference has no dispatches to time; choose a Vulkan device")
    plan = session.plan
    samples = zip(*(session.runner.time_dispatches() for _ in range(runs)), strict=True)
    return dict(zip(plan.dispatches[plan.start_of(Phase.INPUT) :], map(statistics.median, samples), strict=False))


def write_trace(path: Path, measured: Profile) -> None:
    """Chrome's trace format, with the dispatches laid end to end."""
    starts = accumulate(measured.gpu_ms.values(), initial=0.0)
    events = [
        {"name": each.node, "cat": each.shader.name, "ph": "X", "ts": start * 1e3, "dur": ms * 1e3, "pid": 1, "tid": 1}
        for (each, ms), start in zip(measured.gpu_ms.items(), starts, strict=False)
    ]
    with replacing(path) as draft:
        draft.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
