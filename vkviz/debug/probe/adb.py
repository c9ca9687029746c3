"""Run jobs on a phone."""

import re
import shlex
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vkviz.debug.probe.jobs import DATA, MODEL, RESULTS, Ending, Job, Outputs, Scratch, last_words
from vkviz.debug.probe.runners import CANNOT_START, Command, Runner, execute
from vkviz.debug.progress import Progress
from vkviz_runtime.errors import SetupError

_HOME = "/data/local/tmp"
_STATUS = re.compile(r"vkviz-status=(\d+)")  # older versions of adb drop the exit status
_TRANSFER_SECONDS, _GRACE_SECONDS = 3600, 10


class AdbRunner(Runner):
    """Each job has a folder of its own on the phone, which is removed however the job ends."""

    def __init__(self, command: Command, timeout: float, serial: str) -> None:
        super().__init__(command, timeout)
        self._serial = serial
        self._adb = ["adb", *(["-s", serial] if serial else [])]

    @property
    def title(self) -> str:
        return f"{super().title} on {self._serial or 'the phone'}"

    def run(self, job: Job, progress: Progress) -> Ending:
        scratch = Scratch()
        sent, log = scratch.path / "sent", scratch.path / "log"
        job.write(sent)
        remote = f"{_HOME}/vkviz-{uuid.uuid4().hex[:12]}"
        self._call(["shell", f"mkdir -p {remote}/{RESULTS}"], log, progress)
        is_running = False
        try:
            for name in (MODEL, *job.input_files):
                self._call(["push", str(sent / name), f"{remote}/{name}"], log, progress)
            if job.data:
                self._call(["push", str(job.data.absolute()), f"{remote}/{DATA}"], log, progress)
            (sent / MODEL).unlink()
            is_running = True
            status, message = self._execute(job, remote, log, progress)
            is_running = status is None
            if not is_running:
                self._call(["pull", f"{remote}/{RESULTS}", str(scratch.path / RESULTS)], log, progress)
        finally:
            stop = f"kill -9 $(cat {remote}/pid); " if is_running else ""
            with suppress(SetupError):  # the error that brought us here says more
                execute([*self._adb, "shell", f"{stop}rm -rf {remote}"], log, _GRACE_SECONDS, Progress())
        return Ending(Outputs(job, scratch), status, message)

    def _execute(self, job: Job, remote: str, log: Path, progress: Progress) -> tuple[int | None, str]:
        arguments = self.command.arguments(job, remote, f"{remote}/{DATA}")
        line = f"{shlex.join(arguments)} 2>&1 & echo $! > {remote}/pid; wait $!; echo vkviz-status=$?"
        if execute([*self._adb, "shell", line], log, self.timeout, progress) is None:
            return None, last_words(log)
        text = log.read_text(errors="replace")
        if not (statuses := _STATUS.findall(text)):
            raise SetupError(f"adb lost the phone while the runner ran: {last_words(log) or 'it gave no reason'}")
        log.write_text(_STATUS.sub("", text))
        if int(statuses[-1]) in CANNOT_START:
            raise SetupError(f"cannot start {arguments[0]} on the phone: {last_words(log)}")
        return int(statuses[-1]), last_words(log)

    def _call(self, arguments: Sequence[str], log: Path, progress: Progress) -> None:
        if execute([*self._adb, *arguments], log, _TRANSFER_SECONDS, progress) != 0:
            raise SetupError(f"adb {arguments[0]} failed: {last_words(log) or 'it gave no reason'}")
