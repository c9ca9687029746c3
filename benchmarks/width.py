"""Time every operator kind in every storage and packing, on four kinds of shape, against the device's limits.

python benchmarks/width.py [KIND ...] [--shapes small large odd skinny] [--device ...]
"""

import itertools
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from common import argument_parser
from operator_calls import CALLS, Call, Operands

import vkviz
from vkviz.cli.printing import print_table
from vkviz.debug.profiling import device_peaks, node_cost
from vkviz_runtime.tensor import Layout, Packing, Shape, Storage
from vkviz_runtime.tensor.health import Health

SHAPES = {"small": (2, 8, 12, 16), "large": (4, 64, 256, 256), "odd": (3, 61, 251, 259), "skinny": (8, 4096, 96, 4)}
LAYOUTS = [Layout(storage, packing) for storage, packing in itertools.product(Storage, Packing)]
FLOOR = 0.5
RUNS = 3
SECONDS = 0.3  # a GPU that has been idle takes a moment to raise its clock


class Timing(NamedTuple):
    name: str
    shape: str
    layout: Layout
    ms: float
    share: float  # of the limit that binds
    limit: str
    health: Health


def measure(calls: dict[str, Call], shape: str, layout: Layout, inputs: Any, **options: Any) -> Iterator[Timing]:
    graph = vkviz.Graph(storage=layout.storage, packing=layout.packing)
    operands = Operands.of(graph, SHAPES[shape])
    results = {name: call(operands) for name, call in calls.items()}
    graph.output(operands.x.max())
    with vkviz.Session(graph, **options) as session:
        runner = session.replay
        peaks, runner.is_timing = device_peaks(runner), True
        samples: list[dict[int, float]] = []
        session.set_inputs(inputs)
        session.run()
        until = time.perf_counter() + SECONDS
        while len(samples) < RUNS or time.perf_counter() < until:  # not whole calls, whose pauses lower a GPU's clock
            session.seek(session.steps.start)
            session.seek(len(session.plan.dispatches))
            samples.append(dict(runner.gpu_ms))
        health, plan = session.health(), session.plan
        if shape == "small":
            assert not (wrong := [each for each in session.compare() if each.severity == "error"]), wrong
        for name, result in results.items():
            node = next(each for each in session.graph.nodes if result.name in each.outputs)
            if ms := min(sum(each.get(index, 0) for index in plan.spans[node.name]) for each in samples):
                limit, least = max(peaks.least_ms(node_cost(plan, node)).items(), key=lambda item: item[1])
                yield Timing(name, shape, layout, ms, least / ms, limit, health[result.name])


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", help="operator kinds; all by default")
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    parser.add_argument("--device")
    parser.add_argument("--precision")
    options = vars(parser.parse_args())
    names, shapes = options.pop("names"), options.pop("shapes")
    calls = {name: call for name, call in CALLS.items() if not names or name.split()[0] in names}

    all_right = True
    for shape in shapes:
        random = np.random.default_rng(0)
        inputs = {name: random.random(SHAPES[shape], np.float32) for name in "xy"}
        timings = [each for layout in LAYOUTS for each in measure(calls, shape, layout, inputs, **options)]
        all_right &= report(shape, SHAPES[shape], timings)
    return 0 if all_right else 1


def report(title: str, shape: Shape, timings: list[Timing]) -> bool:
    """Whether every layout's results have the same range and mean."""
    rows, all_right = [], True
    for name in dict.fromkeys(each.name for each in timings):
        own = {each.layout: each for each in timings if each.name == name}
        first = next(iter(own.values()))
        agrees = all(np.allclose(each.health[:3], first.health[:3], 2e-3, 1e-5, True) for each in own.values())
        shares = [f"{own[layout].share:.0%}" if layout in own else "free" for layout in LAYOUTS]
        rows.append([name, first.limit, f"{first.ms * 1e3:.1f}", *shares, "" if agrees else "WRONG"])
        all_right &= agrees
    layouts = [f"{each.storage.replace('texture', '')[:3]}·{each.packing[0].upper()}" for each in LAYOUTS]
    bound = [each for each in timings if each.limit == "memory"]
    below = [sum(each.share < FLOOR for each in bound if each.layout == layout) for layout in LAYOUTS]
    rows.append([f"{sum(below)} of {len(bound)} memory-bound cases are below half", "", "", *map(str, below), ""])
    print_table([f"{title} {list(shape)}", "limit", "µs", *layouts, ""], rows, right=["µs", *layouts])
    print()
    return all_right


if __name__ == "__main__":
    sys.exit(main())
