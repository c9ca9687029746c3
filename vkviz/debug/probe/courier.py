"""For a phone that someone else holds: jobs go out in a folder with a script, and come back in it."""

import math
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from vkviz.debug.probe.experiments import Experiments
from vkviz.debug.probe.jobs import DATA, RESULTS, Ending, Job, Outputs, last_words
from vkviz.debug.probe.runners import CANNOT_START, Command, Runner
from vkviz.debug.progress import Progress
from vkviz_runtime.errors import InputError, SetupError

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


class NotRunYetError(Exception):
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs


class Courier(Runner):
    """It runs nothing, and gives the results that are in its folder."""

    def __init__(self, command: Command, timeout: float, folder: Path) -> None:
        super().__init__(command, timeout)
        self.folder = folder

    def run(self, job: Job, progress: Progress) -> Ending:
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
        return Ending(Outputs(job, self.folder / job.label), None if hung else status, message)

    def choose(self, jobs: Sequence[Job]) -> int:
        if done := [at for at, job in enumerate(jobs) if self._has(job)]:
            return min(done, key=lambda at: abs(at - len(jobs) // 2))
        raise NotRunYetError(_spread(jobs, _PREFIXES_IN_A_LATER_ROUND))

    def send_first(self, sizes: Sequence[Experiments], progress: Progress) -> None:
        """All that a hunt is likely to want. The script taps a file that runs, and searches one that does not."""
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
        self._send(jobs, lines, progress)

    def send_more(self, jobs: Sequence[Job], progress: Progress) -> None:
        self._send(jobs, [self._line(job) for job in jobs], progress)

    def _send(self, jobs: Sequence[Job], lines: Sequence[str], progress: Progress) -> None:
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
