"""`--emit` and `--collect`: jobs go out in a folder with a script, for someone else to run, and come back in it."""

import hashlib
import math
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from vkviz.debug.compare.foreign import Reference
from vkviz.debug.compare.rounding import NO_SLACK, Slack
from vkviz.debug.probe.harness import Harness
from vkviz.debug.probe.jobs import DATA, RESULTS, Exit, Job, NotRunYetError, Outputs
from vkviz.debug.probe.judging import Expect
from vkviz.debug.probe.probing import Probed, at_each_size, diagnose, expected_of, variants_for
from vkviz.debug.probe.runners import CANNOT_START, DEFAULT_TIMEOUT, CommandLine, ExecuTorchRunner
from vkviz.debug.probe.sizes import Guess, Sizes, usual_sizes
from vkviz.debug.probe.variants import DEFAULT_BUDGET, Variants
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.executorch.stock_runner import last_words
from vkviz.formats.loading import load
from vkviz.formats.pte.container import whole
from vkviz.formats.saving import check_place, replacing
from vkviz.formats.tensor_files import read_tensors, write_tensors
from vkviz_runtime.errors import InputError, SetupError
from vkviz_runtime.graph import Graph
from vkviz_runtime.graph.weights import MappedFile

SCRIPT = "run.sh"
_HERE = "\0"  # stands for the folder, wherever it will be; no argument can hold it
_PREFIX_BYTES, _FEWEST_PREFIXES, _MOST_PREFIXES, _PREFIXES_IN_A_LATER_ROUND = 2**27, 3, 400, 31

_PREAMBLE = """#!/bin/sh
# Runs the .pte files beside this script, and leaves the results in their folders. For a phone:
#   adb push FOLDER /data/local/tmp/vkviz
#   adb shell sh /data/local/tmp/vkviz/run.sh
#   adb pull /data/local/tmp/vkviz DONE
#   adb shell rm -r /data/local/tmp/vkviz
# Then send DONE back.
here=$(dirname "$0")

run() {{
  echo "$1"
  results="$here/$1/{results}"
  shift
  mkdir -p "$results"
  began=$(date +%s)
  timeout -s KILL {timeout} "$@" >"$results/log" 2>&1 </dev/null
  status=$?
  echo $status $(($(date +%s) - began)) >"$results/status"
  return $status
}}
"""

_SEARCH = """
  low=0
  high={count}
  while [ $low -lt $high ]; do
    middle=$(((low + high) / 2))
    if prefix $middle; then low=$((middle + 1)); else high=$middle; fi
  done"""

INPUTS, EXPECTED = "inputs.npz", "expected.npz"
_MANIFEST = "probe.json"
_VERSION = 2  # a job's label stands for its sizes, so it changes with the way in which they are chosen


class OfflineRunner(ExecuTorchRunner):
    """It runs nothing, and gives the results that are in its folder."""

    def __init__(self, command: CommandLine, timeout: float, folder: Path) -> None:
        super().__init__(command, timeout)
        self.folder = folder

    def run(self, job: Job, progress: Progress) -> Exit:
        if not self._has(job):
            raise NotRunYetError([job])
        results = self.folder / job.label / RESULTS
        try:
            status, seconds = map(int, (results / "status").read_text(encoding="utf-8").split())
            message = last_words(results / "log")
        except (OSError, ValueError) as error:
            raise InputError(f"the results in {results} are damaged; run {SCRIPT} again") from error
        if status in CANNOT_START:
            raise SetupError(f"{SCRIPT} could not start {self.command.words[0]}: {message}")
        hung = status != 0 and seconds >= self.timeout
        return Exit(Outputs(job, self.folder / job.label), None if hung else status, message)

    def choose(self, jobs: Sequence[Job]) -> int:
        if done := [at for at, job in enumerate(jobs) if self._has(job)]:
            return min(done, key=lambda at: abs(at - len(jobs) // 2))
        raise NotRunYetError(_spread(jobs, _PREFIXES_IN_A_LATER_ROUND))

    def write_first_round(self, sizes: Sequence[Variants], progress: Progress) -> None:
        """All that a diagnosis is likely to want. The script taps a file that runs, and searches one that does not."""
        lines: list[str] = []
        jobs: list[Job] = []
        for each in sizes:
            taps = each.taps(len(each.steps))
            floats = each.fewer_taps(len(each.steps))
            prefixes = _spread(each.prefixes, _MOST_PREFIXES) if each is sizes[0] else []
            jobs += [each.whole, *taps, *floats, *prefixes, each.echo]
            if prefixes:
                cases = (f"    {at}) {self._line(job)} ;;" for at, job in enumerate(prefixes))
                lines += ["prefix() {", "  case $1 in", *cases, "  esac", "}", ""]
            lines += [f"if {self._line(each.whole)}; then", "  tapped=yes"]
            lines += [f"  {self._line(job)} || tapped=no" for job in taps]
            lines += [*(f"  [ $tapped = yes ] || {self._line(job)}" for job in floats), "else"]
            lines += [f"  {self._line(each.echo)}{_SEARCH.format(count=len(prefixes)) if prefixes else ''}", "fi", ""]
        self._write(jobs, lines, progress)

    def write_next_round(self, jobs: Sequence[Job], progress: Progress) -> None:
        self._write(jobs, [self._line(job) for job in jobs], progress)

    def _write(self, jobs: Sequence[Job], lines: Sequence[str], progress: Progress) -> None:
        for job in progress.through(jobs, len(jobs)):
            job.write(self.folder / job.label)
        script = [_PREAMBLE.format(results=RESULTS, timeout=math.ceil(self.timeout)), *lines, 'echo "Done."', ""]
        try:
            if jobs[0].data and not (self.folder / DATA).exists():
                shutil.copyfile(jobs[0].data, self.folder / DATA)
            (self.folder / SCRIPT).unlink(missing_ok=True)
            (self.folder / SCRIPT).write_text("\n".join(script), encoding="utf-8", newline="\n")
            (self.folder / SCRIPT).chmod(0o755)
        except OSError as error:
            raise InputError(f"cannot write in {self.folder}: {error.strerror}") from error

    def _line(self, job: Job) -> str:
        words = self.command.arguments(job, f"{_HERE}/{job.label}", f"{_HERE}/{DATA}")
        quoted = ('"$here"'.join(piece and shlex.quote(piece) for piece in word.split(_HERE)) for word in words)
        return " ".join(["run", job.label, *(word or "''" for word in quoted)])

    def _has(self, job: Job) -> bool:
        return (self.folder / job.label / RESULTS / "status").exists()


def _spread(prefixes: Sequence[Job], most: int) -> list[Job]:
    """Evenly, and as many as are worth sending: each may hold all the weights."""
    if not prefixes:
        return []
    affordable = _PREFIX_BYTES // prefixes[0].program.source.data.span.size
    count = min(max(affordable, _FEWEST_PREFIXES), most)
    if count >= len(prefixes):
        return list(prefixes)
    return [prefixes[len(prefixes) * (number + 1) // (count + 1)] for number in range(count)]


class _Manifest(msgspec.Struct):
    """All that `collect` needs to ask for the same jobs."""

    vkviz_probe: int
    model_sha256: str
    method: str
    runner: str
    timeout: float
    memory_budget: int
    sizes: list[dict[str, int]] | None
    are_sizes_guessed: bool = False
    made_up_inputs: tuple[str, ...] = ()


def emit(
    session: Session,
    template: str,
    folder: Path,
    progress: Progress | None = None,
    *,
    expect: Expect | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    sizes: Sequence[Sizes] | None = None,
    memory_budget: int = DEFAULT_BUDGET,
) -> Path:
    """Write the files to run, and a script that runs them. Returns the script."""
    progress = progress or Progress()
    check_place(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"cannot write {folder}: it is not an empty folder")
    with replacing(folder) as draft:
        runner = OfflineRunner(CommandLine(template), timeout, draft)
        harness = Harness(runner, progress)
        first = variants_for(session, runner, memory_budget, harness.cancellation)
        expected = expected_of(expect, first).arrays
        others = usual_sizes(first.reference) if sizes is None else sizes
        runner.write_first_round([each for _, each in at_each_size(first, others, harness)], progress)
        write_tensors(draft / INPUTS, first.inputs.items(), {})
        if expected:
            write_tensors(draft / EXPECTED, expected.items(), {})
        listed = None if sizes is None else list(map(dict, sizes))
        manifest = _Manifest(
            _VERSION,
            _digest(session.graph),
            session.graph.method,
            template,
            timeout,
            memory_budget,
            listed,
            are_sizes_guessed=any(isinstance(each, Guess) for each in others),
            made_up_inputs=tuple(session.made_up_inputs),
        )
        (draft / _MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    return folder / SCRIPT


def collect(
    file: str | Path,
    folder: Path,
    progress: Progress | None = None,
    *,
    expect: Expect | None = None,
    slack: Slack = NO_SLACK,
) -> Probed:
    """Judge what the script left. If that does not settle it, the folder gets more files and a new script.

    `expect` takes the place of the outputs that `emit` was given.
    """
    progress = progress or Progress()
    try:
        manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder} is not a folder that --emit wrote: {_MANIFEST} is missing or damaged") from error
    if manifest.vkviz_probe != _VERSION:
        raise InputError(
            f"{folder} was written by another version of vkviz; collect it with that one, or emit it again"
        )
    if manifest.model_sha256 != _digest(graph := load(file)):
        raise InputError(f"{folder} was made from another file than {file}")
    graph = graph if graph.method == manifest.method else load(file, manifest.method)
    runner = OfflineRunner(CommandLine(manifest.runner), manifest.timeout, folder)
    if expect is None and (folder / EXPECTED).exists():
        expect = read_tensors(folder / EXPECTED).arrays
    sizes: Sequence[Sizes] | None = manifest.sizes
    if sizes and manifest.are_sizes_guessed:
        sizes = [Guess(each) for each in sizes]
    harness = Harness(runner, progress)
    with Reference(graph, read_tensors(folder / INPUTS).arrays, manifest.made_up_inputs) as session:
        first = variants_for(session, runner, manifest.memory_budget, harness.cancellation)
    probed = diagnose(first, harness, sizes, slack, expected_of(expect, first))
    if not probed.runs:
        raise InputError(f"{folder} holds no results; its {SCRIPT} has not been run")
    if probed.awaited:
        runner.write_next_round(probed.awaited, progress)
        probed.tried.append(f"To go further, run {folder / SCRIPT} again, which now has more files, and collect.")
    return probed


def _digest(graph: Graph) -> str:
    return hashlib.sha256(whole(MappedFile(graph.path)).view()).hexdigest() if graph.path else ""
