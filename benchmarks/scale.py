"""Show that the time for each node stays the same as a graph grows, or with a model, what memory it takes.

python benchmarks/scale.py [--nodes 500 5000 50000] [--budget MB]
python benchmarks/scale.py --model FILE [--call INPUTS.npz EXPECTED.npz ...] [--budget MB]
"""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from common import argument_parser, judged, scratch_folder

import vkviz
from vkviz.cli.printing import print_table
from vkviz_runtime.trace.trace import Resource

MOST_GROWTH = 2  # of the time for a node, from the smallest graph to the largest
MOST_TIMES_THE_WEIGHTS = 1.5
MODEL_BUDGET_MB = 256
STEPS = 100
SESSION_OPTIONS = "device", "precision", "storage", "packing"


def layered_graph(nodes: int) -> dict[str, Any]:
    """Residual layers of five nodes, each with a weight. Their widths differ, and every tenth is an output."""
    graph: dict[str, Any] = {"vkviz_graph": 1, "inputs": [{"name": "x0", "shape": [4, 8]}]}
    graph |= {"constants": [], "nodes": [], "outputs": [f"x{layer}" for layer in range(10, nodes // 5 + 1, 10)]}
    for layer in range(nodes // 5):
        x, weight, wide, bent, narrow, joined = (f"{name}{layer}" for name in "xwhtnj")
        graph["constants"].append({"name": weight, "shape": [8, 4 + 4 * (layer % 7)], "random": layer})
        graph["nodes"] += [
            {"name": wide, "op": "matmul", "inputs": [x, weight]},
            {"name": bent, "op": "tanh", "inputs": [wide]},
            {"name": narrow, "op": "matmul", "inputs": [bent, weight], "attributes": {"transpose_b": True}},
            {"name": joined, "op": "add", "inputs": [narrow, x]},
            {"name": f"x{layer + 1}", "op": "softmax", "inputs": [joined]},
        ]
    return graph


def stage_seconds(nodes: int, folder: Path, **settings: Any) -> dict[str, float]:
    """This thread's own, so that a driver that computes on the CPU does not count."""
    seconds = {}

    def stage(title: str, action: Callable[[], Any]) -> Any:
        started = time.thread_time()
        result = action()
        seconds[title] = time.thread_time() - started
        return result

    (path := folder / "graph.json").write_text(json.dumps(layered_graph(nodes)), encoding="utf-8")
    with vkviz.Session(stage("load", lambda: vkviz.load(path)), **settings) as session:
        stage("plan", lambda: session.plan)
        stage("allocate, record and run", session.outputs)
        stage("health", session.health)
        findings = stage("compare", session.compare)
        names = stage("dump", lambda: session.dump(folder / "dump.npz"))
    dumped = stage("open the dump", lambda: vkviz.load(folder / "dump.npz"))
    if findings or len(names) < nodes or len(dumped.nodes) != nodes:
        sys.exit(f"{nodes} nodes: WRONG, with {len(names)} tensors and the findings {findings}")
    return seconds


def growth(counts: list[int], **settings: Any) -> bool:
    with scratch_folder() as folder:
        stage_seconds(50, folder, **settings)  # imports and shaders
        measured = [stage_seconds(nodes, folder, **settings) for nodes in counts]
    rows, is_linear = [], True
    for title in measured[0]:
        each = [seconds[title] / nodes * 1e6 for seconds, nodes in zip(measured, counts, strict=True)]
        rows.append([title, *(f"{value:.0f}" for value in each), f"{each[-1] / each[0]:.2f}"])
        is_linear &= each[-1] / each[0] < MOST_GROWTH
    header = ["µs for each node", *(f"{nodes:,}" for nodes in counts), "growth"]
    print_table(header, rows, right=header[1:])
    return is_linear


def exercise(session: vkviz.Session, calls: list[list[Path]]) -> Iterator[tuple[str, bool]]:
    """What was done, and whether it came out right."""
    for inputs, expected in calls:
        session.set_input_file(inputs)
        verdict = judged(session, session.run()["output_0"], expected)
        yield f"{inputs.name}: error {verdict.max_error:.1e} {verdict.complaint}", verdict.ok
    for dim, size in session.dims.items():
        session.resize({dim.name: max(size - 1, dim.lowest)})
    whole = session.outputs()
    yield f"resized to {list(session.shapes.values())}", True
    session.set_inputs(session.inputs)
    for dispatch in filter(None, (session.step() for _ in range(STEPS))):
        session.runner.read([each.value for each in dispatch.accesses if each.writes][:1])
    session.step_back()
    stepped = session.outputs()
    yield (
        f"{STEPS} steps, each with a read, and on",
        all(stepped[key].tobytes() == whole[key].tobytes() for key in whole),
    )


def footprint(model: Path, calls: list[list[Path]], **settings: Any) -> bool:
    with vkviz.Session(vkviz.load(model), **settings) as session:
        rows, all_right, device, started = [], True, 0, time.perf_counter()
        for title, is_right in exercise(session, calls):
            device = max(device, session.replay.executor.counts().bytes_allocated)
            rows.append([title, "right" if is_right else "WRONG", f"{time.perf_counter() - started:.1f}"])
            all_right, started = all_right and is_right, time.perf_counter()
        print_table([f"{model.name} on {session.device.name}", "", "s"], rows, right=["s"])
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if session.device.limits.is_cpu:  # its memory is the host's, and at least the uploads are resident
            host -= sum(Resource.holding(each.tensor).nbytes for each in session.plan.trace.uploads)
        arrays = [each.read() for each in session.graph.constants.values()]
    weights = sum({array.ctypes.data: array.nbytes for array in arrays}.values())  # tied ones count once
    most = MOST_TIMES_THE_WEIGHTS * weights + settings["memory_budget"]
    print(
        f"\nWeights {weights / 1e6:.0f} MB, budget {settings['memory_budget'] / 1e6:.0f} MB: {most / 1e6:.0f} MB each"
    )
    for title, nbytes in (("Host, at its peak", host), ("Device, as allocated", device)):
        verdict = "met" if nbytes < most else "MISSED"
        print(f"{title}: {nbytes / 1e6:.0f} MB, {nbytes / max(weights, 1):.2f} times the weights; {verdict}")
    return all_right and max(host, device) < most


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000, 50000])
    parser.add_argument("--model", type=Path)
    parser.add_argument("--call", type=Path, nargs=2, action="append", default=[], metavar=("INPUTS", "EXPECTED"))
    parser.add_argument("--budget", type=float, metavar="MB", help=f"for intermediates; a model's is {MODEL_BUDGET_MB}")
    for option in SESSION_OPTIONS:
        parser.add_argument(f"--{option}")
    options = parser.parse_args()
    budget = MODEL_BUDGET_MB if options.model and options.budget is None else options.budget
    settings = {option: getattr(options, option) for option in SESSION_OPTIONS}
    settings["memory_budget"] = None if budget is None else int(budget * 1e6)
    is_met = footprint(options.model, options.call, **settings) if options.model else growth(options.nodes, **settings)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
