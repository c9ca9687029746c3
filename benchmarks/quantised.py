"""Time quantised layers beside their float twins, and check their answers against the reference.

python benchmarks/quantised.py [--device ...]
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from common import argument_parser

import vkviz
from vkviz.cli.printing import print_table
from vkviz.debug.profiling import device_peaks, node_cost
from vkviz_runtime.tensor import Array

SECONDS = 0.3  # a GPU that has been idle takes a moment to raise its clock
GROUP = 32
LINEAR = [(1, 576, 1536), (1, 576, 49152), (1, 4096, 14336), (12, 576, 1536), (128, 576, 1536), (512, 2048, 2048)]
CONVOLUTION = [(3, 224, 64, 7, 1), (64, 56, 64, 3, 1), (512, 7, 512, 3, 1), (256, 56, 64, 1, 1), (144, 56, 144, 3, 144)]

Layers = dict[str, Any]
random = np.random.default_rng(0)


def codes(*shape: int) -> Array:
    return random.integers(-127, 128, shape, np.int8)


def scales(*shape: int) -> Array:
    return (random.random(shape, np.float32) + 1) / 1000


def linear_layers(graph: Any, rows: int, depth: int, outputs: int) -> Layers:
    x, weight = graph.input("x", (rows, depth)).neg(), codes(outputs, depth)
    four_bit = codes(outputs, depth // 2).view(np.uint8), scales(depth // GROUP, outputs)
    whole = x.quantize(0.03, dtype="int8")
    return {
        "float": x.matmul(weight.astype(np.float32), transpose_b=True),
        "int8": whole.int8_linear(weight, scales(outputs), x_scale=0.03, x_zero=3, out_scale=0.1),
        "int8 weight": x.quantized_linear(weight, scales(outputs)),
        "int4 weight": x.quantized_linear(*four_bit, bits=4, group=GROUP, low_first=True),
        "8da4w": x.dynamic_linear(*four_bit, None, 2**-5, 3, group=GROUP),
    }


def convolutions(graph: Any, channels: int, size: int, outputs: int, kernel: int, groups: int) -> Layers:
    x, weight = graph.input("x", (1, channels, size, size)).neg(), codes(outputs, channels // groups, kernel, kernel)
    how = {"pads": (kernel // 2,), "groups": groups}
    stored = weight[:, 0].transpose(1, 2, 0) if groups > 1 else weight.transpose(0, 2, 3, 1).reshape(outputs, -1)
    whole = x.quantize(0.03, dtype="int8")
    return {
        "float": x.convolution(weight.astype(np.float32), **how),
        "int8": whole.int8_convolution(stored, scales(outputs), kernel=(kernel,), x_scale=0.03, out_scale=0.1, **how),
    }


def measure(build: Callable[..., Layers], sizes: tuple[int, ...], device: str | None) -> Iterator[tuple[str, str]]:
    """For each layer its microseconds, and its share of the limit that binds."""
    graph = vkviz.Graph(packing="channels" if build is convolutions else "width")
    layers = build(graph, *sizes)
    graph.output(layers["float"].max())
    with vkviz.Session(graph, device=device) as session:
        replay = session.replay
        peaks, replay.is_timing = device_peaks(replay), True
        session.run()
        samples: list[dict[int, float]] = []
        until = time.perf_counter() + SECONDS
        while not samples or time.perf_counter() < until:
            session.seek(session.steps.start)
            session.seek(len(session.plan.dispatches))
            samples.append(dict(replay.gpu_ms))
        assert not (wrong := [each for each in session.compare() if each.severity == "error"]), wrong
        for name, result in layers.items():
            node = session.graph.producers[result.name]
            ms = min(sum(each.get(index, 0) for index in session.plan.spans[node.name]) for each in samples)
            yield name, f"{ms * 1e3:.1f} ({max(peaks.least_ms(node_cost(session.plan, node)).values()) / ms:.0%})"


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--device")
    device = parser.parse_args().device
    tables: list[tuple[str, Callable[..., Layers], Sequence[tuple[int, ...]]]] = [
        ("rows, depth, outputs", linear_layers, LINEAR),
        ("channels, size, outputs, kernel, groups", convolutions, CONVOLUTION),
    ]
    for title, build, cases in tables:
        rows = [{title: ", ".join(map(str, sizes)), **dict(measure(build, sizes, device))} for sizes in cases]
        print_table(list(rows[0]), [list(row.values()) for row in rows], right=list(rows[0])[1:])
        print()
    return 0


if __name__ == "__main__":
    sys.exit(main())
