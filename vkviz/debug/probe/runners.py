"""The user's runner: its command line, and running it on this machine or through adb."""

import os
import re
import shlex
import signal
import subprocess
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from vkviz.debug.probe.jobs import DATA, MODEL, OUTPUTS, RESULTS, Exit, Job, Outputs, Scratch
from vkviz.debug.progress import Progress
from vkviz.executorch.stock_runner import STOCK_ARGUMENTS, last_words
from vkviz.recording.layer import find_layer, settings
from vkviz.recording.program import environment_for
from vkviz_runtime.errors import InputError, SetupError

DEFAULT_TIMEOUT = 120.0
CANNOT_START = (126, 127)  # as a shell reports it

_PLACEHOLDER = re.compile(r"\{(model|inputs|outputs|method|data)\}")
_POLL_SECONDS = 0.05

_HOME = "/data/local/tmp"
_STATUS = re.compile(r"vkviz-status=(\d+)")  # older versions of adb drop the exit status
_TRANSFER_SECONDS, _GRACE_SECONDS = 3600, 10


class CommandLine:
    """It is split into words once, so no path or name is ever read as shell syntax."""

    def __init__(self, template: str) -> None:
        try:
            self.words = shlex.split(template)
        except ValueError as error:
            raise InputError(f"cannot read the runner's command: {str(error).lower()}") from error
        if not self.words:
            raise InputError(f"the runner's command is empty; it is like 'executor_runner {STOCK_ARGUMENTS}'")
        if "{" not in template:
            self.words += STOCK_ARGUMENTS.split()
        if re.match(r"\w+=", self.words[0]):
            self.words.insert(0, "env")
        self.require("model", "the file to run")
        self.require("outputs", "the base name of the files that it writes")

    def has(self, placeholder: str) -> bool:
        return any(f"{{{placeholder}}}" in word for word in self.words)

    def require(self, placeholder: str, meaning: str) -> None:
        if not self.has(placeholder):
            raise InputError(
                f"the runner's command lacks {{{placeholder}}}, {meaning}; the stock runner takes {STOCK_ARGUMENTS}"
            )

    @property
    def takes_data(self) -> bool:
        return self.has("data") or any(word.lower().endswith(".ptd") for word in self.words)

    def arguments(self, job: Job, folder: str, data: str) -> list[str]:
        fillings = {
            "model": f"{folder}/{MODEL}",
            "inputs": ",".join(f"{folder}/{name}" for name in job.input_files),
            "outputs": f"{folder}/{OUTPUTS}",
            "method": job.program.method.name,
            "data": data if job.data else "",
        }
        return [_PLACEHOLDER.sub(lambda match: fillings[match[1]], word) for word in self.words]


class ExecuTorchRunner(ABC):
    """Each job runs in a fresh process."""

    def __init__(self, command: CommandLine, timeout: float) -> None:
        if not 0 < timeout < float("inf"):
            raise InputError(f"the timeout is a number of seconds above 0, not {timeout:g}")
        self.command = command
        self.timeout = timeout

    @property
    def title(self) -> str:
        return Path(self.command.words[0]).name

    @abstractmethod
    def run(self, job: Job, progress: Progress) -> Exit:
        """Raises SetupError if the runner cannot be started."""

    def choose(self, jobs: Sequence[Job]) -> int:
        """Which of these ever longer prefixes to run next."""
        return len(jobs) // 2


class LocalRunner(ExecuTorchRunner):
    def run(self, job: Job, progress: Progress) -> Exit:
        return self._run(job, Scratch(), None, progress)

    def record(self, job: Job, progress: Progress) -> tuple[Exit, Path | None]:
        """Under the capture layer. The capture lasts as long as the outputs do. Raises SetupError without a layer."""
        scratch = Scratch()
        chosen = settings(str(scratch.path / "run.gfxr"), find_layer(), None)
        exited = self._run(job, scratch, environment_for(chosen, scratch.path / "layer.log"), progress)
        return exited, max(scratch.path.glob("*.gfxr"), key=lambda each: each.stat().st_size, default=None)

    def _run(self, job: Job, scratch: Scratch, environment: Mapping[str, str] | None, progress: Progress) -> Exit:
        folder = scratch.path
        if "," in str(folder):
            raise SetupError(f"a runner cannot be given files in {folder.parent}, as it has a comma; set TMPDIR")
        job.write(folder)
        program, *arguments = self.command.arguments(job, str(folder), str(job.data))
        command = [os.path.expanduser(program), *arguments]  # noqa: PTH111
        status = execute(command, folder / "log", self.timeout, progress, environment)
        (folder / MODEL).unlink(missing_ok=True)
        return Exit(Outputs(job, scratch), status, last_words(folder / "log"))


def execute(
    arguments: Sequence[str],
    log: Path,
    timeout: float,
    progress: Progress,
    environment: Mapping[str, str] | None = None,
) -> int | None:
    """The exit status, or None if time ran out. However it ends, nothing that it started is left running."""
    is_abandoned = threading.Event()
    # A signal unwinds only the main thread, where it could come after the start and before the clean-up is set.
    with ThreadPoolExecutor(1) as pool:
        try:
            status = pool.submit(_supervise, arguments, log, timeout, progress, environment, is_abandoned)
            while wait([status], _POLL_SECONDS).not_done:
                pass  # an endless wait would sleep through a signal that the system gives to another thread
            return status.result()
        finally:
            is_abandoned.set()


def _supervise(
    arguments: Sequence[str],
    log: Path,
    timeout: float,
    progress: Progress,
    environment: Mapping[str, str] | None,
    is_abandoned: threading.Event,
) -> int | None:
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                arguments,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot start {arguments[0]}: {getattr(error, 'strerror', error)}") from error
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline and not is_abandoned.is_set():
            progress.reach(0)  # it raises when cancelled
            with suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_SECONDS)
        return None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class AdbRunner(ExecuTorchRunner):
    """Each job has a folder of its own on the phone, which is removed however the job ends."""

    def __init__(self, command: CommandLine, timeout: float, serial: str) -> None:
        super().__init__(command, timeout)
        self._serial = serial
        self._adb = ["adb", *(["-s", serial] if serial else [])]

    @property
    def title(self) -> str:
        return f"{super().title} on {self._serial or 'the phone'}"

    def run(self, job: Job, progress: Progress) -> Exit:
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
        return Exit(Outputs(job, scratch), status, message)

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
