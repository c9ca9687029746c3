"""The open Session, and the settings that carry over to the next. Only the worker changes it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from vkviz.debug.probe import Runner as ExecuTorchRunner
from vkviz.debug.probe.device import TappedRunner
from vkviz.debug.session import Session
from vkviz.formats.dumps import DumpedGraph
from vkviz.formats.loading import is_pte
from vkviz.gui.control.state import Selection, Snapshot, State, TensorView
from vkviz.gui.control.worker import Worker
from vkviz_runtime.errors import SetupError, VkvizError
from vkviz_runtime.graph import Graph
from vkviz_runtime.kernel.compiler import find_compiler
from vkviz_runtime.runner import DeviceRunner

Action = Callable[[Session], object]


class Outcome(NamedTuple):
    snapshot: Snapshot
    selection: Selection | None  # None keeps the user's
    view: TensorView | None
    error: Exception | None
    result: Any


class SessionHolder:
    def __init__(self, settings: dict[str, Any], state: State, worker: Worker) -> None:
        self._settings, self._state, self._worker = settings, state, worker
        self._session: Session | None = None

    @property
    def session(self) -> Session:
        assert self._session
        return self._session

    @property
    def in_users_shader(self) -> DeviceRunner | None:
        """The runner, while it waits for one. Any thread may ask."""
        runner = self._session and self._session.runner
        return runner if isinstance(runner, DeviceRunner) and runner.is_in_users_shader else None

    def replace(self, graph: Graph, prepare: Action, **changes: Any) -> None:
        """If the new session cannot start or be prepared, the old one stays."""
        session, settings = self._start(graph, self._settings | changes)
        session.runner.is_timing = True
        try:
            prepare(session)
            Snapshot.of(session)
        except BaseException:
            session.close()
            raise
        self.close()
        self._session, self._settings = session, settings | {"live": False}  # that was for the first file
        if isinstance(session.runner, DeviceRunner):
            self._state.devices = tuple(each.name for each in session.runner.executor.devices)
            self._state.notes.pop("device", None)

    def configure(self, **overrides: str | None) -> None:
        self.session.configure(**overrides)
        self._settings |= overrides

    def outcome(self, action: Action, reselect: Callable[[Snapshot], Selection | None] = lambda _: None) -> Outcome:
        """A failed action still gives the state that it left."""
        error = view = result = None
        try:
            result = action(self.session)
        except Exception as failure:
            error = failure
        snapshot = Snapshot.of(self.session)
        selection = reselect(snapshot)
        try:
            if name := (selection or self._state.selection).tensor:
                view = TensorView.of(self.session, name)
        except (VkvizError, MemoryError) as failure:
            error = error or failure
        return Outcome(snapshot, selection, view, error, result)

    def close(self) -> None:
        if self._session:
            self._state.other_run.close()
            self._session.close()

    def _start(self, graph: Graph, settings: dict[str, Any]) -> tuple[Session, dict[str, Any]]:
        """With the settings that hold from now on."""
        if isinstance(runner := settings.get("device"), ExecuTorchRunner):
            if is_pte(graph):  # it runs the file as it is
                tapped = TappedRunner(graph, runner, lambda: self._worker.progress)
                return Session(graph, device=tapped), {"device": runner}
            settings = {}
        if settings.get("device") is not None:
            return Session(graph, isolated=True, **settings), settings
        try:
            if not (isinstance(graph, DumpedGraph) and graph.recording):
                find_compiler()
            return Session(graph, isolated=True, **settings), settings
        except SetupError as error:
            settings = settings | {"device": "reference"}
            session = Session(graph, **settings)
            self._state.notes["device"] = f"Running on the NumPy reference, as {error}"
            return session, settings
