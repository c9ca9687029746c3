"""Time each family of operators in every storage and packing, on four kinds of shape, against the device's limits.

python benchmarks/width.py [NAME ...] [--shapes small large odd skinny] [--all] [--device ...]
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from common import argument_parser

import vkviz
from vkviz.cli.printing import print_table
from vkviz.debug.profiling import device_peaks, node_cost
from vkviz_runtime.graph import Layout, Packing, Shape, Storage
from vkviz_runtime.graph.health import Health
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.elementwise import Elementwise
from vkviz_runtime.runner import DeviceRunner

SHAPES = {"small": (2, 8, 12, 16), "large": (4, 64, 256, 256), "odd": (3, 61, 251, 259), "skinny": (8, 4096, 96, 4)}
LAYOUTS = [Layout(storage, packing) for storage, packing in itertools.product(Storage, Packing)]
FLOOR = 0.5
RUNS = 3

Call = Callable[[Any, Any, Any], Any]  # the graph and two operands of one shape


def along_each(name: str, call: Callable[[Any, Any, int], Any]) -> dict[str, Call]:
    def along(dim: int) -> Call:
        return lambda _, x, y: call(x, y, dim)

    return {f"{name} {dim}": along(dim) for dim in (1, 2, 3)}


def per_channel(graph: Any, x: Any, count: int) -> list[Any]:
    return [graph.ramp((x.shape[1],), start=1, step=1e-4) for _ in range(count)]


def shuffled(graph: Any, count: int) -> Any:
    return graph.constant(np.random.default_rng(0).permutation(count).astype(np.int32))


def convolve(graph: Any, x: Any, kernel: int, *, depthwise: bool = False) -> Any:
    channels = x.shape[1]
    weight = graph.random((channels, 1, kernel, kernel) if depthwise else (64, channels, kernel, kernel))
    return x.convolution(weight, pads=(kernel // 2,), groups=channels if depthwise else 1)


# Every other operator is made of these kernels.
CALLS: dict[str, Call] = {
    "add, broadcast": lambda graph, x, _: x + graph.random((x.shape[1], 1, 1)),
    "cast": lambda _, x, y: x.cast("int32"),
    "reshape": lambda _, x, y: x.reshape((x.shape[0], x.shape[2], x.shape[1], x.shape[3])),
    "transpose 1 2": lambda _, x, y: x.transpose(1, 2),
    "transpose 2 3": lambda _, x, y: x.transpose(2, 3),
    "permute": lambda _, x, y: x.permute((0, 2, 3, 1)),
    "slice": lambda _, x, y: x[:, 1:, 1:],
    "pad": lambda _, x, y: x.pad(pads=(1, 1, 1, 1), dims=(2, 3)),
    "full": lambda _, x, y: x.full(value=1),
    "index": lambda graph, x, _: x.index(shuffled(graph, x.shape[1]), dims=(1,)),
    "resize": lambda _, x, y: x.resize(scales=(2, 2), dims=(2, 3)),
    "mean, spatial": lambda _, x, y: x.mean(dims=(2, 3)),
    "layer_norm": lambda _, x, y: x.layer_norm(),
    "rms_norm": lambda _, x, y: x.rms_norm(),
    "group_norm": lambda graph, x, _: x.group_norm(*per_channel(graph, x, 2), groups=1 if x.shape[1] % 8 else 8),
    "batch_norm": lambda graph, x, _: x.batch_norm(*per_channel(graph, x, 4)),
    "max_pool": lambda _, x, y: x.max_pool(kernel=(3, 3), stride=(2,), pads=(1,)),
    "average_pool": lambda _, x, y: x.average_pool(kernel=(2, 2), stride=(2,)),
    "depthwise 3x3": lambda graph, x, _: convolve(graph, x, 3, depthwise=True),
    "convolution 1x1": lambda graph, x, _: convolve(graph, x, 1),
    "convolution 3x3": lambda graph, x, _: convolve(graph, x, 3),
    "matmul": lambda graph, x, _: x @ graph.random((x.shape[3], x.shape[3])),
    **along_each("sum", lambda x, _, dim: x.sum(dims=(dim,))),
    **along_each("softmax", lambda x, _, dim: x.softmax(dim=dim)),
    **along_each("scan", lambda x, _, dim: x.scan(dim=dim)),
    **along_each("cat", lambda x, y, dim: x.cat(y, dim=dim)),
    **along_each("split", lambda x, _, dim: x.split(dim=dim, sizes=(x.shape[dim] // 2, (x.shape[dim] + 1) // 2))),
}
COMMON_FUNCTIONS = ("add", "relu", "gelu", "pow")


def function_call(kind: str) -> Call:
    operands = len(REGISTRY[kind].cases[0].operands)
    return lambda graph, x, y: graph.call(kind, *(x, y, y)[:operands])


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
    # The operands are results, so that they lie in the layout and in the device's own memory.
    x, y = (graph.input(name, SHAPES[shape]).abs() for name in inputs)
    results = {name: call(graph, x, y) for name, call in calls.items()}
    graph.output(x.max())
    with vkviz.Session(graph, **options) as session:
        runner = session.runner
        assert isinstance(runner, DeviceRunner)
        peaks, runner.is_timing, samples = device_peaks(runner), True, []
        session.set_inputs(inputs)
        with session.calling_again() as call_again:
            for _ in range(RUNS):
                call_again()
                samples.append(dict(runner.gpu_ms))
        session.run()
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
    parser.add_argument("names", nargs="*", help="families or elementwise operators")
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    parser.add_argument("--all", action="store_true", help="every elementwise function of floats, not only four")
    parser.add_argument("--device")
    parser.add_argument("--precision")
    options = vars(parser.parse_args())
    names, shapes, every_function = (options.pop(each) for each in ("names", "shapes", "all"))
    functions = [
        kind
        for kind, each in REGISTRY.items()
        if (issubclass(each, Elementwise) and each.dtypes[0].is_float if every_function else kind in COMMON_FUNCTIONS)
    ]
    calls = {kind: function_call(kind) for kind in functions} | CALLS
    calls = {name: call for name, call in calls.items() if not names or name.split()[0].rstrip(",") in names}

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
    print_table([f"{title} {list(shape)}", "limit", "µs", *layouts, ""], rows, right=["µs", *layouts])
    bound = [each for each in timings if each.limit == "memory"]
    print(f"{sum(each.share < FLOOR for each in bound)} of {len(bound)} memory-bound cases are below half the limit\n")
    return all_right


if __name__ == "__main__":
    sys.exit(main())
