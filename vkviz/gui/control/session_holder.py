"""The open Session, and the keywords that it started with. Only the worker changes it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from vkviz.debug.captures.program import Program
from vkviz.debug.linked.runner import Captured
from vkviz.debug.probe import ExecuTorchRunner
from vkviz.debug.probe.device import TappedRunner, as_device
from vkviz.debug.session import Session
from vkviz.formats.capture_dumps import DumpedCapture
from vkviz.formats.dumps import recording_of
from vkviz.formats.pte import is_pte
from vkviz.gui.control.document import Subject
from vkviz.gui.control.state import AppState, Selection, Snapshot, TensorView
from vkviz.gui.control.worker import Worker
from vkviz_runtime.errors import SetupError, VkvizError
from vkviz_runtime.graph import Graph
from vkviz_runtime.trace.compiler import find_compiler
from vkviz_runtime.trace.executor import INTERPRETER
from vkviz_runtime.trace.replay import Replay
from vkviz_runtime.trace.trace import Trace

Action = Callable[[Session], object]

WHOLE_GRAPH_OVERRIDES = "precision", "storage", "packing"


class ActionResult(NamedTuple):
    snapshot: Snapshot
    selection: Selection | None  # None keeps the user's
    view: TensorView | None
    error: Exception | None
    result: Any


class SessionHolder:
    def __init__(self, settings: dict[str, Any], state: AppState, worker: Worker) -> None:
        self._settings, self._state, self._worker = settings, state, worker
        self._session: Session | None = None
        self.tapped: TappedRunner | None = None  # while the device is the user's ExecuTorch runner
        # Of this machine, and so of every file. All other settings end with their file.
        self._limits = {"timeout": settings["timeout"]} if "timeout" in settings else {}
        self._vulkan_device: str | None = None

    @property
    def session(self) -> Session:
        assert self._session
        return self._session

    @property
    def in_users_shader(self) -> Replay | None:
        """The runner, while it waits for one. Any thread may ask."""
        runner = self._session.runner.replay if self._session else None
        return runner if runner and runner.is_in_users_shader else None

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot.of(self.session, self._settings.get("seed", 0), self._state.snapshot)

    def open(self, subject: Subject, prepare: Action, **settings: Any) -> None:
        """Another file. Only the first gets the command line's settings."""
        lasting = self._limits | {"device": None if _is_dump(subject) else self._vulkan_device}
        self._adopt(subject, prepare, (lasting if self._session else self._settings) | settings)

    def linking(self, program: Program) -> Captured:
        """The device on which a model stands for a capture's dispatches."""
        return Captured(program, device=self._vulkan_device, **self._limits)

    def replace(self, subject: Subject, prepare: Action, **changes: Any) -> None:
        """The same file, read again or on another device."""
        self._adopt(subject, prepare, self._settings | changes)

    def _adopt(self, subject: Subject, prepare: Action, settings: dict[str, Any]) -> None:
        """If the new session cannot start or be prepared, the old one stays."""
        session, settings, tapped = self._start(subject, settings)
        if replay := session.runner.replay:
            replay.is_timing = True
        try:
            prepare(session)
            Snapshot.of(session, 0)
        except BaseException:
            session.close()
            raise
        self.close()
        self._session, self._settings = session, settings | {"live": not session.runner.is_recorded}
        self.tapped = tapped
        if replay and settings.get("device") != INTERPRETER:
            self._vulkan_device = self._vulkan_device if session.linked else settings.get("device")
            self._state.devices = tuple(each.name for each in replay.executor.devices)
            self._state.notes.pop("device", None)

    def configure(self, **overrides: str | None) -> None:
        """Those that are left out stay."""
        options = self.session.options
        self.session.configure(**({name: getattr(options, name) for name in WHOLE_GRAPH_OVERRIDES} | overrides))
        self._settings |= overrides

    def outcome(
        self, action: Action, reselect: Callable[[Snapshot], Selection | None] = lambda _: None
    ) -> ActionResult:
        """A failed action still gives the state that it left."""
        error = view = result = None
        try:
            result = action(self.session)
        except Exception as failure:
            error = failure
        snapshot = self.snapshot
        selection = reselect(snapshot)
        try:
            if name := (selection or self._state.selection).tensor:
                view = TensorView.of(self.session, name)
        except (VkvizError, MemoryError) as failure:
            error = error or failure
        return ActionResult(snapshot, selection, view, error, result)

    def close(self) -> None:
        if self._session:
            self._state.other_run.close()
            self._session.close()

    def _start(self, graph: Subject, settings: dict[str, Any]) -> tuple[Session, dict[str, Any], TappedRunner | None]:
        """With the settings that hold from now on."""
        if not isinstance(graph, Graph):
            return *self._start_replay(graph, settings), None
        if isinstance(runner := settings.get("device"), ExecuTorchRunner):
            settings = self._limits | {"seed": settings.get("seed", 0)}
            if is_pte(graph):  # it runs the file as it is
                tapped = as_device(graph, runner, lambda: self._worker.progress)
                return Session(graph, device=tapped, **settings), settings | {"device": runner}, tapped
            settings["device"] = self._vulkan_device
        if settings.get("device") is not None:
            return Session(graph, isolated=True, **settings), settings, None
        try:
            if not recording_of(graph):
                find_compiler()
            return Session(graph, isolated=True, **settings), settings, None
        except SetupError as error:
            settings = settings | {"device": "reference"}
            session = Session(graph, **settings)
            self._state.notes["device"] = f"Running on the NumPy reference, as {error}"
            return session, settings, None

    def _start_replay(self, subject: Program | Trace, settings: dict[str, Any]) -> tuple[Session, dict[str, Any]]:
        try:
            return Session(subject, **settings), settings
        except SetupError as error:
            if settings.get("device") is not None:
                raise
            self._state.notes["device"] = f"Running on the interpreter, as {error}"
            settings = settings | {"device": INTERPRETER}
            return Session(subject, **settings), settings


def _is_dump(subject: Subject) -> bool:
    if isinstance(subject, Program):
        return isinstance(subject.capture, DumpedCapture) and subject.capture.recording is not None
    return isinstance(subject, Graph) and recording_of(subject) is not None
