"""Which invocation has which element, and what another local size would change."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vkviz.debug.agreement import DEFAULT_TOLERANCE, HALF_TOLERANCE, Agreement, agreement
from vkviz.debug.captures.groups import GroupBench
from vkviz.debug.group_writers import trace_by_group
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.debug.shader_bench import ShaderBench
from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.kernel.ownership import Ownership
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.names import Derived
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.plan.planner import make_plan
from vkviz_runtime.plan.trials import OWNERS, KernelTrial, node_trial, traced_operand, tracing_trial
from vkviz_runtime.tensor import Array, Extents, Tensor

_TIMED_RUNS = 5


def trace(session: Session, index: int) -> Ownership:
    """Measured on the device, with the dispatch's own shader."""
    if session.captured:
        bench, shown = captured_bench(session, index)
        return bench.ownership(shown)
    if not (session.has_model and isinstance(kernel := session.plan.kernels[index], Kernel)):
        return trace_by_group(ShaderBench(session.replay, index))
    plan, dispatch = session.plan, session.plan.dispatches[index]
    _, seen_as = traced_operand(plan, index)
    tensor = plan.trace.values[seen_as.name].tensor
    owners = tracing_trial(plan, index).run(session.replay)[1][OWNERS].reshape(seen_as.shape)
    if seen_as != tensor:  # the shader sees the same storage under another shape
        owners = tensor.layout.unpack(seen_as.layout.pack(owners), tensor.shape)
    rule = kernel.sharing or f"An invocation for each {'texel' if tensor.layout.is_texture else 'four neighbours'}."
    return Ownership(tensor, Grid(dispatch.global_size, dispatch.local_size), owners, rule)


def captured_bench(session: Session, index: int) -> tuple[GroupBench, Tensor]:
    """With the result that it measures, as the session shows that."""
    bench = GroupBench(session.linked.capture_run if session.linked else session.capture_run, index)
    pairs = zip(bench.dispatch.bindings, session.trace.dispatches[index].bindings, strict=True)
    shown = {raw.value: each.value for raw, each in pairs}
    return bench, session.trace.values[shown.get(bench.value, bench.value)].tensor


class Tried(NamedTuple):
    local_size: Extents
    milliseconds: float  # of the whole node
    max_error: float  # against the current local size
    changes_result: bool  # by more than rounding


def sweep_local_sizes(session: Session, index: int, progress: Progress) -> list[Tried]:
    """The current size first, then the others that the kernel takes."""
    tried: list[Tried] = []
    expected: dict[str, Array] = {}
    for local_size, trial in _trials(session, index, progress):
        milliseconds, written = trial.run(session.replay, _TIMED_RUNS)
        expected = (
            expected or {name: array for name, array in written.items() if not isinstance(name, Derived)} or written
        )
        verdicts = [_within_rounding(written[name], array) for name, array in expected.items() if name in written]
        worst = max((each.max_error for each in verdicts), default=0)
        tried.append(Tried(local_size, milliseconds, worst, not all(each.ok for each in verdicts)))
    return tried


def steady_local_sizes(session: Session, index: int, runs: int) -> list[Extents]:
    """The other local sizes at which a node gives the same bits in each of so many runs."""
    runner, current = session.replay, session.plan.dispatches[index].local_size

    def is_steady(trial: KernelTrial) -> bool:
        results = ([each.tobytes() for each in trial.run(runner)[1].values()] for _ in range(runs))
        return all(a == b for a, b in itertools.pairwise(results))

    return [size for size, trial in _trials(session, index, Progress()) if size != current and is_steady(trial)]


def _trials(session: Session, index: int, progress: Progress) -> Iterator[tuple[Extents, KernelTrial]]:
    plan, dispatch = session.plan, session.plan.dispatches[index]
    candidates = list(dict.fromkeys([dispatch.local_size, *_candidates(plan, index)]))
    for local_size in progress.through(candidates, len(candidates)):
        options = session.model.with_local_size(index, local_size)
        variant = make_plan(session.graph, plan.inference, options, session.device.limits, None)
        if dispatch.node in variant.spans:  # or else the kernel refuses this size
            yield local_size, node_trial(plan, variant, dispatch.node)


def _within_rounding(got: Array, expected: Array) -> Agreement:
    tolerance = HALF_TOLERANCE if expected.dtype == np.float16 else DEFAULT_TOLERANCE
    return agreement(got, expected, tolerance, tolerance)


def _candidates(plan: Plan, index: int) -> list[Extents]:
    if isinstance(kernel := plan.kernels[index], Kernel) and kernel.local_sizes:
        return list(kernel.local_sizes)
    lines = [(count, 1, 1) for count in (8, 16, 32, 64, 128, 256, 512, 1024)]
    bricks = [(8, 8, 1), (16, 4, 1), (32, 8, 1), (1, 64, 1), (4, 4, 4), (8, 4, 2), (4, 8, 8), (8, 8, 8)]
    return lines[1::2] + bricks if traced_operand(plan, index)[1].layout.is_texture else lines
