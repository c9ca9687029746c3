"""`compare`."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from vkviz.cli.options import File, Json, SessionOptions, with_session_options
from vkviz.cli.printing import print_json, print_table
from vkviz.cli.progress_bar import showing_progress
from vkviz.cli.reporting import (
    FailOn,
    Threshold,
    Tolerance,
    exit_for,
    findings_as_json,
    print_findings,
    print_verdict,
    report_as_json,
)

if TYPE_CHECKING:
    from vkviz.debug.compare.judging import Comparison


@with_session_options
def compare(
    file: File,
    options: SessionOptions,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="DUMP|MODEL|fp16|...",
            help="A file of tensors, another model, a precision, storage or packing, or device=NAME.",
        ),
    ] = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Try many sizes of each dynamic dim.")] = False,
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="Run N times, and find results that vary.")] = 1,
    nodes: Annotated[bool, typer.Option("--nodes", help="List each node's errors and float16 headroom.")] = False,
    atol: Tolerance = 0,
    rtol: Tolerance = 0,
    fail_on: FailOn = Threshold.ERROR,
    as_json: Json = False,
) -> None:
    """Find the first wrong node, and say why.

    \b
      vkviz compare fp16_overflow
      vkviz compare model.pte --inputs inputs.npz --against fp16
      vkviz compare first_block --sweep --shape input_0.2=3:5
    """
    from vkviz.debug.compare.searching import Search, find_faults
    from vkviz.debug.verdict import Report

    with showing_progress() as progress, options.open(file) as session:
        options.go_to_last_call(session, is_swept=sweep)
        progress.begin("Comparing")
        search = Search(against, options.ranges() if sweep else None, repeat, atol, rtol)
        comparison = find_faults(session, search, progress)
    if as_json:
        _report_json(session.device.name, comparison)
    else:
        _report_text(comparison, nodes)
    exit_for(Report([*comparison.findings, *comparison.predicted], comparison.findings.unjudged), fail_on)


def _report_json(device: str, comparison: "Comparison") -> None:
    errors = [
        {"node": node} | {name: value if math.isfinite(value) else None for name, value in each._asdict().items()}
        for node, each in comparison.errors.items()
    ]
    print_json(
        {
            "device": device,
            **report_as_json(comparison.findings),
            "check": findings_as_json(comparison.predicted),
            "coverage": comparison.findings.coverage,
            "must_stay_float32": comparison.must_stay_float32,
            "nodes": errors,
        }
    )


def _report_text(comparison: "Comparison", lists_nodes: bool) -> None:
    if lists_nodes:
        header = ["node", "own error", "accumulated", "rounding", "fp16 headroom"]
        rows = ([node, *(f"{value:.2g}" for value in each)] for node, each in comparison.errors.items())
        print_table(header, rows, right=header[1:])
        print()
    print_findings(comparison.findings)
    if comparison.predicted:
        print("From the file alone, for ExecuTorch's own runtime (see `vkviz check`):\n")
        print_findings(comparison.predicted)
    print_verdict(comparison.findings)
