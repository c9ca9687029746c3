"""Time the layout of a whole unfolded graph, against Netron's if the `netron` package and Node are installed.

Neither time includes the start of a process.
"""

import json
import shutil
import subprocess
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from vkviz.drawing.arrange import arrange
from vkviz.drawing.blocks import find_blocks, folded_at_first
from vkviz.drawing.scene import Scene
from vkviz.drawing.structure import structure
from vkviz_runtime.graph import Graph, Input, Node, Output
from vkviz_runtime.tensor import DType, TensorSpec
from vkviz_runtime.trace.commands import Access, Binding, Dispatch, Shader
from vkviz_runtime.trace.dataflow import traced
from vkviz_runtime.trace.trace import Trace

_SIZES = 2000, 5000, 20000, 50000
_DISPATCHES, _LAYERS = 50000, 24
_RUNS = 3
_LARGEST_FOR_NETRON = 5000
_QUICK_RANKER_FROM = 3000  # as Netron chooses

# A transformer layer's wiring: how many nodes back each of a node's operands is.
_LAYER = [(1,), (1,), (2,), (3,), (3,), (3,), (2, 1), (1,), (1,), (1, 6), (1,), (1, 12), (1,), (1,), (2,), (2,), (1, 2)]
_LAYER += [(1,), (1,), (1, 8)]

_DAGRE = """
import { readFileSync } from "node:fs";
const dagre = await import(process.argv[1]);
const { nodes, edges, layout } = JSON.parse(readFileSync(0));
const start = performance.now();
dagre.layout(nodes, edges, layout, {});
console.log((performance.now() - start) / 1000);
"""


def transformer_like(size: int) -> Graph:
    names, nodes = ["x"], []
    for number in range(size):
        operands = tuple(names[-back] for back in _LAYER[number % len(_LAYER)])
        kind = "add" if len(operands) == 2 else "abs"
        names.append(f"{kind}_{number}")
        nodes.append(Node(names[-1], kind, kind, operands, (names[-1],)))
    return Graph((Input("x", TensorSpec((4, 8), DType.FLOAT32)),), tuple(nodes), (Output("y", names[-1]),), {})


def capture_like(size: int) -> Trace:
    """Calls of one model, whose dispatches pass a few buffers round, each with a weight of its own."""
    call = ["embed", *[f"step{number}" for number in range(len(_LAYER))] * _LAYERS, "head"]
    buffers, commands = [f"buffer{number}" for number in range(4)], []
    for number in range(size):
        reads = buffers[number % 4], f"weight{number % len(call)}"
        bindings = (
            Binding(buffers[(number + 1) % 4], Access.WRITE, 0),
            *(Binding(name, Access.READ, at) for at, name in enumerate(reads, 1)),
        )
        commands.append(Dispatch(Shader(call[number % len(call)], ""), bindings, (4, 1, 1), (4, 1, 1)))
    names = [*buffers, *(f"weight{number}" for number in range(len(call)))]
    return traced(dict.fromkeys(names, np.zeros(4, np.float32)), commands)


def opening_seconds(trace: Trace) -> float:
    """From the trace to its first scene, with blocks folded."""
    start = time.perf_counter()
    root = find_blocks(trace)
    Scene(arrange(structure(trace, root, folded_at_first(root))))
    return time.perf_counter() - start


def vkviz_seconds(graph: Graph) -> tuple[float, float]:
    """From nodes and edges to places, which is what dagre does; and from the model to a scene."""
    start = time.perf_counter()
    boxes = structure(graph, find_blocks(graph))
    ready = time.perf_counter()
    drawing = arrange(boxes)
    placed = time.perf_counter()
    Scene(drawing)
    return placed - ready, time.perf_counter() - start


def netron_seconds(graph: Graph) -> float | None:
    package, node = find_spec("netron"), shutil.which("node")
    if not (package and package.origin and node) or len(graph.nodes) > _LARGEST_FOR_NETRON:
        return None
    label = {"minlen": 1, "weight": 1, "width": 0, "height": 0, "labeloffset": 10, "labelpos": "r"}
    task = {
        "nodes": [{"v": name, "width": 120, "height": 36, "parent": None} for name in ("x", *graph.nodes_by_name)],
        "edges": [{"v": source, "w": each.name, **label} for each in graph.nodes for source in each.inputs],
        "layout": {"nodesep": 20, "ranksep": 20}
        | ({"ranker": "longest-path"} if len(graph.nodes) > _QUICK_RANKER_FROM else {}),
    }
    dagre = Path(package.origin).with_name("dagre.js").as_uri()
    command = [node, "--experimental-default-type=module", "--input-type=module", "-e", _DAGRE, dagre]
    return float(subprocess.run(command, input=json.dumps(task), stdout=subprocess.PIPE, text=True, check=True).stdout)


def main() -> None:
    print(f"{'nodes':>7} {'layout s':>8} {'in all s':>9} {'µs a node':>10} {'Netron s':>9} {'ratio':>6}")
    for size in _SIZES:
        graph = transformer_like(size)
        own, whole = min(vkviz_seconds(graph) for _ in range(_RUNS))
        theirs = min(netron_seconds(graph) or 0 for _ in range(_RUNS))
        peer = f"{theirs:9.2f} {theirs / own:6.1f}" if theirs else ""
        print(f"{size:7} {own:8.3f} {whole:9.3f} {whole / size * 1e6:10.0f} {peer}")
    trace = capture_like(_DISPATCHES)
    print(f"A trace of {_DISPATCHES:,} dispatches, folded: {min(opening_seconds(trace) for _ in range(_RUNS)):.2f} s")


if __name__ == "__main__":
    main()
