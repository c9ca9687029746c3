"""A profile for other programs: as JSON, and as a trace that Perfetto opens."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vkviz.debug.profiling.tables import Grouping, Line, lines
from vkviz.debug.profiling.timing import Profile
from vkviz.formats.saving import replacing
from vkviz_runtime.trace.commands import Dispatch


def as_json(measured: Profile) -> dict[str, Any]:
    def totals(grouping: Grouping, title: str) -> list[dict[str, Any]]:
        return [
            {title: line.name, "dispatches": len(line.dispatches), **_figures(line)}
            for line in lines(measured, grouping)
        ]

    return {
        "device": measured.device,
        "latency_ms": measured.latency_ms,
        "limits": measured.peaks and measured.peaks._asdict(),
        "dispatches": list(_dispatches(measured)),
        "operators": totals(Grouping.OPERATOR, "op"),
        "layout_changes": totals(Grouping.LAYOUT, "change"),
    }


def write_trace(path: Path, runs: Mapping[str, Profile]) -> None:
    """Chrome's trace format: a process for each Run, by its title, with the dispatches laid end to end."""
    events = [
        event | {"pid": process, "tid": process}
        for process, (title, measured) in enumerate(runs.items(), start=1)
        for event in _events(title, measured)
    ]
    with replacing(path) as draft:
        draft.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def _events(title: str, measured: Profile) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "args": {"name": title}}
    yield {"ph": "M", "name": "thread_name", "args": {"name": "dispatches"}}
    now = 0  # in whole nanoseconds, or rounding would make neighbours overlap
    for each in _dispatches(measured):
        start, length = now / 1e3, round(each["gpu_ms"] * 1e6)
        yield {"ph": "X", "name": each["node"], "cat": each["shader"], "ts": start, "dur": length / 1e3, "args": each}
        yield {
            "ph": "C",
            "name": "rate",
            "ts": start,
            "args": {"GB/s": each["gb_per_s"], "GFLOP/s": each["gflop_per_s"]},
        }
        now += length


def _dispatches(measured: Profile) -> Iterator[dict[str, Any]]:
    for line in lines(measured, Grouping.DISPATCH):
        each = measured.trace.commands[line.dispatches[0]]
        assert isinstance(each, Dispatch)
        sizes = {"global": each.global_size, "local": each.local_size}
        yield {"node": each.node, "op": each.op, "shader": each.shader.name, **sizes, **_figures(line)}


def _figures(line: Line) -> dict[str, Any]:
    rates = {name: getattr(line, name) for name in ("gb_per_s", "gflop_per_s", "share_of_limit", "bound")}
    return {"gpu_ms": line.ms, "bytes": line.cost.nbytes, "flops": line.cost.flops, **rates}
