"""Run jobs for a probe: count them, repeat them, search through them, and keep the account."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from vkviz.debug.probe.experiments import Experiments
from vkviz.debug.probe.jobs import Ending, Job, Outputs
from vkviz.debug.probe.runners import Runner
from vkviz.debug.progress import Progress
from vkviz.wording import counted
from vkviz_runtime.errors import SetupError
from vkviz_runtime.tensor import Array

_SHARE_LEFT_BY_A_RUN = 0.75  # a size takes two runs or a dozen, so the bar closes in on the end of its part


class Trial(NamedTuple):
    """A job, run as often as was asked, or until it failed."""

    ending: Ending  # the failure, or else the first
    others: list[Outputs]  # of the runs that gave something else
    varying: set[str]


class Taps(NamedTuple):
    tensors: Mapping[str, Array]
    varying: set[str]
    failure: Ending | None


class _Aside(Progress):
    """For a part of the work, which can be cancelled and leaves the share as it is."""

    def __init__(self, whole: Progress) -> None:
        super().__init__()
        self._whole = whole

    def reach(self, share: float) -> None:
        self._whole.reach(self._whole.share or 0)


class Bench:
    def __init__(self, runner: Runner, progress: Progress, repeat: int = 1) -> None:
        self.repeat = repeat
        self.aside = _Aside(progress)
        self.runs = 0
        self.tried: list[str] = []
        self.runner = runner
        self._progress = progress
        self._end = 1.0

    def note(self, sentence: str) -> None:
        self.tried.append(sentence)

    def begin_part(self, number: int, count: int) -> None:
        self._progress.reach(number / count)
        self._end = (number + 1) / count

    def trial(self, job: Job) -> Trial:
        first = self._run(job)
        others, varying = [], set()
        for _ in range(0 if first.failed else self.repeat - 1):
            again = self._run(job)
            if again.failed:
                return Trial(again, [], set())
            if differing := first.outputs.differing(again.outputs):
                others.append(again.outputs)
                varying |= differing
        self._progress.reach(self._end - (self._end - (self._progress.share or 0)) * _SHARE_LEFT_BY_A_RUN)
        return Trial(first, others, varying)

    def tap(self, experiments: Experiments, count: int) -> Taps:
        """Every tensor of the first `count` steps, or as many as the runner will give."""
        taps = self._tap(experiments.taps(count), "all tensors")
        if taps.failure and not taps.failure.hung and (floats := experiments.fewer_taps(count)):
            fewer = self._tap(floats, "only floats")
            return Taps(layered(fewer.tensors, taps.tensors), fewer.varying | taps.varying, fewer.failure)
        return taps

    def first_bad(
        self, prefixes: Sequence[Job], is_bad: Callable[[int, Trial], object], start: int
    ) -> tuple[int, Trial] | None:
        """By halving: a prefix that is bad while the one before it is good."""
        low, high, found, runs_before = start, len(prefixes), None, self.runs
        while low < high:
            at = low + self.runner.choose(prefixes[low:high])
            trial = self.trial(prefixes[at])
            if is_bad(at, trial):
                high, found = at, (at, trial)
            else:
                low = at + 1
        searched, runs = counted(len(prefixes) - start, "prefix", "es"), counted(self.runs - runs_before, "run")
        self.note(f"Searched {searched} of the file in {runs}.")
        return found

    def check_runner(self, experiments: Experiments) -> None:
        """Before a failure is laid on the model."""
        echo = self.trial(experiments.echo).ending
        if not echo.failed:
            return
        shortest = next((job for job in experiments.prefixes if job.program.outputs), None)
        if shortest is None or self.trial(shortest).ending.failed:
            hint = " Output i is read from {outputs}-i.bin." if echo.status == 0 else ""
            raise SetupError(
                f"the runner {echo.manner} even on a file that only copies its input to its output, "
                f"so the fault is not the model's.{echo.quoted}{hint}"
            )

    def _tap(self, jobs: Sequence[Job], what: str) -> Taps:
        found: list[Outputs] = []
        varying: set[str] = set()
        for job in jobs:
            ending, _, differing = self.trial(job)
            if ending.failed:
                self.note(f"With {what} tapped, the runner {ending.manner}.{ending.quoted}")
                return Taps(layered(*found), varying, ending)
            found.append(ending.outputs)
            varying |= differing
        return Taps(layered(*found), varying, None)

    def _run(self, job: Job) -> Ending:
        self.aside.reach(0)
        ending = self.runner.run(job, self.aside)
        self.runs += 1
        return ending


def layered(*tensors: Mapping[str, Array]) -> Mapping[str, Array]:
    """The first that has a name gives it. None is read before it is asked for."""
    return ChainMap(*tensors)  # type: ignore[arg-type]
