"""Judge right runs by other runtimes, none of which may get an error.

    python benchmarks/right_runs.py FOLDER ...

A run of `model.onnx` is any `model.onnx.RUNTIME.npz` beside it, as tests/exporting/pretrained.py writes them.
Each is judged as it is, and then with its inputs and outputs alone.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import argument_parser, scratch_folder

import vkviz
from vkviz.cli.printing import print_table
from vkviz.cli.reporting import print_findings, print_verdict
from vkviz.debug.compare.baselines import FileBaseline
from vkviz.debug.verdict import Report, Verdict


def reports(model: Path, run: Path) -> Iterator[tuple[str, Report]]:
    with vkviz.Session(vkviz.load(model), device="reference") as session, scratch_folder() as folder:
        stored = FileBaseline(run)
        whole = session.compare(stored)
        values = {name: port.name for port in session.graph.outputs for name in [port.value]}
        if any(name in session.graph.producers and name not in values for name in stored.matching(session).keys):
            yield "many tensors", whole
            outputs = {
                port: array for name, port in values.items() if (array := stored.tensor(session, name)) is not None
            }
            np.savez(folder / run.name, allow_pickle=False, **session.inputs, **outputs)
            whole = session.compare(folder / run.name)
        yield "outputs alone", whole


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--verbose", action="store_true", help="print each report, and not only the faulty ones")
    options = parser.parse_args()
    counts: dict[tuple[str, str], Counter[Verdict]] = {}
    for run in sorted(each for folder in options.folders for each in folder.rglob("*.*.*.npz")):
        model, _, runtime = run.stem.rpartition(".")
        for given, report in reports(run.with_name(model), run):
            counts.setdefault((runtime, given), Counter())[report.verdict] += 1
            if options.verbose or report.verdict is Verdict.FAULTY:
                print(f"\n{run}, {given}:", flush=True)
                print_findings(report)
                print_verdict(report)
    rows = [[*key, *(counts[key][verdict] for verdict in Verdict)] for key in sorted(counts)]
    print_table(["runtime", "given", *Verdict], rows, right=list(Verdict))
    sys.exit(any(each[Verdict.FAULTY] for each in counts.values()))


if __name__ == "__main__":
    main()
