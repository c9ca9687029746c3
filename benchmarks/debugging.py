"""What finding faults costs: health beside a run, a whole comparison, and a saved shader.

python benchmarks/debugging.py [NAME]
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from common import MODELS, argument_parser, scratch_folder, unpacked

import vkviz
from vkviz.cli.printing import print_table
from vkviz.debug.shaders.starters import starter_shader
from vkviz_runtime.kernel.user_module import UserModule


def median_ms(action: Callable[[], object], seconds: float = 1) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def saved_shader(session: vkviz.Session, path: Path) -> list[tuple[str, float]]:
    """From a changed file to the last node's new values."""
    adds = [node for node in session.graph.nodes if node.kind == "add" and session.plan.spans[node.name]]
    node = adds[len(adds) // 2]
    source = starter_shader(session.plan, node)
    path.write_text(source, encoding="utf-8")
    session.set_shader(node.name, path)

    def save() -> None:
        path.write_text(source.replace("alpha * b", f"alpha * b + {time.perf_counter() % 1}"), encoding="utf-8")
        session.reload_shaders()
        session.outputs()

    return [
        ("a saved shader, to new outputs", median_ms(save)),
        ("  its compile", median_ms(lambda: UserModule.read(path))),
    ]


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("name", nargs="?", default="resnet50")
    name = parser.parse_args().name
    with scratch_folder() as folder, vkviz.Session(vkviz.load(unpacked(name, folder))) as session:
        session.set_input_file(MODELS / name / "inputs.npz")
        inputs = dict(session.inputs)
        session.run()
        started = time.perf_counter()
        findings = session.compare()
        rows = [("a first compare", (time.perf_counter() - started) * 1e3)]
        session.health()
        rows.append(("a run", plain := median_ms(lambda: session.run(inputs))))
        rows.append(("a run, and all health", surveyed := median_ms(lambda: (session.run(inputs), session.health()))))
        rows += saved_shader(session, folder / "add.comp")
    print_table([f"{name} on {session.device.name}", "ms"], ([title, f"{ms:.2f}"] for title, ms in rows), right=["ms"])
    print(f"Health adds {surveyed / plain - 1:.0%}. Compare gave {len(findings)} findings.")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
