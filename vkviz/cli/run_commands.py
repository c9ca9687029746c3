"""`run` and `dump`."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vkviz.cli.options import File, Json, SessionOptions, with_session_options
from vkviz.cli.printing import print_json, print_table
from vkviz_runtime.errors import InputError

if TYPE_CHECKING:
    from vkviz.debug.compare.agreement import Agreement
    from vkviz_runtime.graph import Array

Tolerance = Annotated[
    float | None, typer.Option(min=0, metavar="X", help="For --expect; 1e-4 by default, or 2e-2 if any tensor is fp16.")
]


@with_session_options
def run(
    file: File,
    options: SessionOptions,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="OUT.npz", help="Save the outputs.")] = None,
    expect: Annotated[
        Path | None, typer.Option(metavar="EXPECTED.npz", help="Compare the last call's outputs with these.")
    ] = None,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    as_json: Json = False,
) -> None:
    """Run a model and show its outputs."""
    from vkviz.debug.compare.agreement import compare_outputs, default_tolerance
    from vkviz.formats.loading import locate
    from vkviz.formats.tensor_files import check_writable, read_tensors, write_tensors

    if output:
        check_writable(output, sources=[locate(file), *(options.inputs or ()), *([expect] if expect else [])])
    expected = read_tensors(expect) if expect else None
    with options.open(file, live=True) as session:
        options.go_to_last_call(session)
        outputs = session.outputs()
        usual = default_tolerance(session.plan)
        facts = session.facts()
    if output:
        write_tensors(output, outputs.items(), facts)
    verdicts = {}
    if expected:
        tolerances = (usual if each is None else each for each in (atol, rtol))
        verdicts = compare_outputs(session.graph, outputs, expected, *tolerances)
    (_report_json if as_json else _report_table)(str(facts["device"]), outputs, verdicts)
    if not all(verdict.ok for verdict in verdicts.values()):
        raise typer.Exit(1)


def _report_json(device: str, outputs: dict[str, "Array"], verdicts: dict[str, "Agreement"]) -> None:
    entries: list[dict[str, Any]] = []
    for name, array in outputs.items():
        entries.append({"name": name, "shape": array.shape, "dtype": array.dtype.name})
        if verdict := verdicts.get(name):
            error = verdict.max_error if math.isfinite(verdict.max_error) else None
            entries[-1] |= {"max_error": error, "ok": verdict.ok, "complaint": verdict.complaint}
    print_json({"device": device, "outputs": entries})


def _report_table(device: str, outputs: dict[str, "Array"], verdicts: dict[str, "Agreement"]) -> None:
    from vkviz_runtime.graph.health import Health

    rows = []
    for name, array in outputs.items():
        health, verdict = Health.of(array), verdicts.get(name)
        numbers = (f"{number:.6g}" for number in (health.lowest, health.highest, health.mean))
        judged = [f"{verdict.max_error:.2g}", "ok" if verdict.ok else f"WRONG: {verdict.complaint}"] if verdict else []
        rows.append([name, list(array.shape), array.dtype, *numbers, health.oddities, *judged])
    print(f"Ran on {device}")
    header = ["output", "shape", "dtype", "min", "max", "mean", "", *(["error", ""] if verdicts else [])]
    print_table(header, rows, right=["min", "max", "mean", "error"])


@with_session_options
def dump(
    file: File,
    options: SessionOptions,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT", help="A .npz, a .safetensors or a folder.")],
    only: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only tensors with such a name.")] = None,
    as_json: Json = False,
) -> None:
    """Save every tensor (inputs, weights, intermediates and outputs) with the graph, so that vkviz opens it alone."""
    from vkviz.formats.loading import locate
    from vkviz.formats.tensor_files import check_writable

    check_writable(output, sources=[locate(file), *(options.inputs or ())])
    with options.open(file) as session:
        options.go_to_last_call(session)
        try:
            session.outputs()
        except InputError:
            if session.cursor > session.first_step:  # what came before the fault is what explains it
                print(f"Saved the {len(session.dump(output, only or ()))} tensors before the fault", file=sys.stderr)
            raise
        names = session.dump(output, only or ())
    if as_json:
        print_json({"path": str(output), "tensors": names})
    else:
        print(f"Saved {len(names)} tensors to {output}")
