"""`probe`."""

import shlex
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vkviz.cli.options import File, Json, SessionOptions, with_session_options
from vkviz.cli.printing import print_json
from vkviz.cli.progress_bar import showing_progress
from vkviz.cli.reporting import FailOn, Threshold, exit_for, findings_as_json, print_findings, print_paragraph
from vkviz_runtime.errors import InputError

if TYPE_CHECKING:
    from vkviz.debug.probe import Probed

_RUNNER_HELP = (
    "A command with {model}, {inputs} and {outputs}, and if need be {method} and {data}; "
    "or only the path of a stock executor_runner."
)


@with_session_options
def probe(
    file: File,
    options: SessionOptions,
    serial: Annotated[str | None, typer.Argument(metavar="[SERIAL]", help="After --adb: which phone.")] = None,
    runner: Annotated[str | None, typer.Option(metavar="COMMAND", help=_RUNNER_HELP)] = None,
    adb: Annotated[bool, typer.Option("--adb", help="Run it on a phone; a SERIAL may follow.")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="A run that takes longer is a hang.")] = 120,
    sweep: Annotated[bool, typer.Option("--sweep", help="Try many sizes of each dynamic dim.")] = False,
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="Run each file so often, to find races.")] = 1,
    memory_budget: Annotated[int, typer.Option(min=0, metavar="MB", help="Of tensors to tap in one run.")] = 256,
    emit: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the files and a script for others.")] = None,
    collect: Annotated[Path | None, typer.Option(metavar="DIR", help="Judge what that script left.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DUMP", help="Save the runner's tensors.")
    ] = None,
    fail_on: FailOn = Threshold.ERROR,
    as_json: Json = False,
) -> None:
    """Find the nodes that your own ExecuTorch runtime gets wrong, here or on a phone."""
    from vkviz.debug import probe as probing
    from vkviz.formats.tensor_files import check_writable

    if serial is not None and not adb:
        raise InputError(f"did not expect {serial}; put the runner's whole command in quotes")
    if serial and serial.lower().endswith((".pte", ".bpte")):  # --adb SERIAL came before the file
        file, serial = serial, file
    _check_one_fresh_call(options, sweep)
    if output:
        check_writable(output, sources=[*(options.inputs or ()), *([collect / "inputs.npz"] if collect else ())])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runner is ended too

    if collect:
        given = {"emit": emit, "repeat": repeat > 1, "sweep": sweep, "shape": options.shape}
        _refuse("--collect", "it follows what --emit wrote", given)
        with showing_progress("Judging") as progress:
            probed = probing.collect(file, collect, progress)
    else:
        if runner is None and not emit:
            raise InputError("name your runner with --runner; for the stock one, its path is enough")
        with options.open(file, default_device="reference") as session, showing_progress("Probing") as progress:
            options.go_to_last_call(session, takes_ranges=True)
            sizes = probing.swept_sizes(session, options.ranges()) if sweep else [] if options.shape else None
            settings: dict[str, Any] = {"sizes": sizes, "memory_budget": memory_budget * 2**20}
            if emit:
                given = {"adb": adb, "repeat": repeat > 1, "output": output}
                _refuse("--emit", "it only writes a script, which runs each file once", given)
                script = probing.emit(session, runner or "executor_runner", emit, progress, timeout=timeout, **settings)
            else:
                chosen = probing.make_runner(str(runner), adb=(serial or "") if adb else None, timeout=timeout)
                probed = probing.probe(session, chosen, progress, repeat=repeat, **settings)
    if emit:
        _report_script(script, file, as_json)
        return
    _report(probed, as_json)
    if output:
        probed.dump(output)
        print(f"Saved the runner's {len(probed.tensors)} tensor(s) to {output}", file=sys.stderr)
    exit_for(probed.findings, fail_on)


def _check_one_fresh_call(options: SessionOptions, sweep: bool) -> None:
    overrides = {
        name: getattr(options, name) for name in ("device", "precision", "storage", "packing", "shader", "bind")
    }
    _refuse("probe", "the file runs as it is, in your runner", overrides)
    if len(options.inputs or ()) > 1:
        raise InputError("each run is a fresh process, so probe makes one call and takes --inputs once")
    if options.ranges() and not sweep:
        raise InputError("a range of sizes needs --sweep")


def _refuse(what: str, reason: str, options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if value:
            raise InputError(f"{what} does not take --{name}: {reason}")


def _report_script(script: Path, file: str, as_json: bool) -> None:
    if as_json:
        print_json({"script": str(script)})
    else:
        print_paragraph(f"Wrote {script}, which says how to run it on a phone. When the folder comes back:")
        print(" ", shlex.join(["vkviz", "probe", file, "--collect", str(script.parent)]))


def _report(probed: "Probed", as_json: bool) -> None:
    if as_json:
        findings = findings_as_json(probed.findings)
        report = {"runner": probed.runner, "findings": findings, "tried": probed.tried, "runs": probed.runs}
        print_json(report | {"is_finished": not probed.awaited})
        return
    print_findings(probed.findings)
    runs = f"{probed.runs} run{'s' * (probed.runs != 1)} of {probed.runner}"
    print_paragraph(f"After {runs}:" if probed.findings else f"No fault found in {runs}:")
    for sentence in probed.tried:
        print_paragraph(sentence, indent="  ")
