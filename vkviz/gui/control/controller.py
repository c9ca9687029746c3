"""Every action that the user can take. Each becomes a job for the worker, and its result a new state."""

import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from vkviz.debug.breakpoints import Condition, Stop
from vkviz.debug.compare.runs import Run
from vkviz.debug.probe import Runner as ExecuTorchRunner
from vkviz.debug.probe.device import TappedRunner
from vkviz.debug.progress import CancelledError
from vkviz.debug.session import Session
from vkviz.debug.shapes import ShapeRequest
from vkviz.formats.editing import EMPTY
from vkviz.formats.loading import is_pte, load
from vkviz.gui.control.document import Document
from vkviz.gui.control.opening import carry_over, private_copy, read_again
from vkviz.gui.control.selecting import dispatch_selection, last_written, renumbered, writer
from vkviz.gui.control.state import Message, Selection, Snapshot, State, TensorView
from vkviz.gui.control.worker import Worker
from vkviz_runtime.errors import SetupError, VkvizError
from vkviz_runtime.graph import Array, Graph, Layout
from vkviz_runtime.graph.packing import Extents
from vkviz_runtime.kernel.program import Phase
from vkviz_runtime.kernel.user_module import CompileError
from vkviz_runtime.runner import DeviceRunner, RecordedRunner

Action = Callable[[Session], object]
Result = TypeVar("Result")

_EDIT, _RERUN = "edit", "Running the edit"


class _Outcome(NamedTuple):
    snapshot: Snapshot
    selection: Selection | None  # None keeps the user's
    view: TensorView | None
    error: VkvizError | None
    result: Any = None


class Controller:
    def __init__(self, settings: dict[str, Any]) -> None:
        """`settings` are Session keywords, which hold for every file."""
        self.state = State()
        self.worker = Worker(self.show_error)  # for all that needs the session
        self.layout_worker = Worker(self.show_error)
        self.sheet_worker = Worker(self.show_error)
        self.autosave_worker = Worker(self.show_error)
        self.workers = self.worker, self.layout_worker, self.sheet_worker, self.autosave_worker
        # It is given what the user is doing, and the action that would lose unsaved work.
        self.confirm: Callable[[str, Callable[[], object]], object] = lambda _, action: action()
        self.is_opening = False  # an edit now would be lost
        self.last_error: Exception | None = None
        self._settings = settings
        self._choices = 0
        self._scratch = tempfile.TemporaryDirectory(prefix="vkviz-")
        self.scratch = Path(self._scratch.name)
        self._session: Session | None = None  # the worker's alone

    @property
    def is_busy(self) -> bool:
        return any(worker.is_busy for worker in self.workers)

    def cancel(self) -> None:
        self.worker.progress.is_cancelled = True

    def close(self) -> None:
        if self._session and not self.worker.is_busy:  # a busy one's child process ends with this one
            self.state.other_run.close()
            self._session.close()
        self._scratch.cleanup()

    # Files and settings

    def open_file(
        self,
        file: str | Path,
        method: str | None = None,
        *,
        afresh: bool = False,
        then: Callable[[], None] | None = None,
    ) -> None:
        """With `afresh`, the file's own precision, storage and packing hold again."""

        def start() -> None:
            if afresh:
                self._settings = {"device": self._settings.get("device")}
            self._read(title, lambda: Document(load(file, method)), partial(self.open_document, then=then))

        self.confirm(title := f"Opening {Path(file).name}", start)

    def new_graph(self, then: Callable[[], None] | None = None) -> None:
        self.confirm("A new graph", lambda: self.open_document(Document(EMPTY), then=then))

    def open_graph(self, graph: Graph) -> None:
        self.open_document(Document(graph))

    def open_document(
        self, document: Document, prepare: Action = lambda _: None, then: Callable[[], None] | None = None
    ) -> None:
        def work() -> _Outcome:
            self._replace_session(private_copy(document, self.scratch), prepare)
            return self._outcome(show_recorded, last_written)

        def show_recorded(session: Session) -> None:
            if isinstance(session.runner, RecordedRunner) and session.cursor == session.first_step:
                session.seek(len(session.plan.dispatches))

        def done(outcome: _Outcome) -> None:
            state = self.state
            nodes = document.graph.nodes_by_name if document.file == state.document.file else {}
            state.breakpoints -= {each for each in state.breakpoints if isinstance(each, str) and each not in nodes}
            state.report = state.compile_error = None
            state.selection, state.picked, state.document = Selection(), None, document
            state.unsaved_shaders.clear()
            document.begin_with(outcome.snapshot.graph)
            self.is_opening = False
            self._apply(outcome)
            if then:
                then()

        self.is_opening = True
        self.worker.submit("Starting the device", work, done)

    def reload(self) -> None:
        """Open the file again, with the same inputs and at the same node where it still has them. It does not ask."""
        old = self.state.document

        def prepare(session: Session) -> None:
            carry_over(self._open_session, session, keeps_shaders=not old.is_modified)

        if old.file:
            self._read(f"Reloading {old.title}", partial(read_again, old), partial(self.open_document, prepare=prepare))

    def follow_document(self) -> None:
        """Plan the edited graph, and run what is valid of it."""
        graph = self.state.document.graph

        def change(old: Session) -> None:
            def go_live(new: Session) -> None:
                with suppress(VkvizError):
                    new.set_inputs(old.inputs)

            if isinstance(old.runner, RecordedRunner):
                self._replace_session(replace(old.graph, path=None), go_live)
            self._open_session.set_graph(graph)

        def run(session: Session) -> None:
            with suppress(CancelledError):
                session.seek(len(session.plan.dispatches), self.worker.progress)

        def planned(_: None) -> None:
            if graph is self.state.document.graph and not self.is_opening:
                self.act(_RERUN, run, _RERUN)

        if self.worker.activity == _RERUN:
            self.cancel()
        self.act("Planning", change, _EDIT, planned)

    def _read(self, title: str, read: Callable[[], Document], done: Callable[[Document], None]) -> None:
        self.is_opening = True
        self.worker.submit(title, read, done, "open")

    def choose_device(self, device: str | ExecuTorchRunner | None) -> None:
        def switch(old: Session) -> None:
            def go_on(new: Session) -> None:
                if old.plan.problem:
                    _ = new.plan  # inputs are not refused for a problem that it has had
                new.set_inputs(old.inputs)
                new.seek(old.cursor)

            self._replace_session(old.graph, go_on, device=device)

        self.act("Starting the device", switch)

    def configure(self, **overrides: str | None) -> None:
        def change(session: Session) -> None:
            session.configure(**overrides)
            self._settings |= overrides

        self.act("Planning", change, "configure")

    def resize(self, request: ShapeRequest) -> None:
        self.act("Resizing", lambda session: session.resize(request), f"resize {sorted(request)}")

    def load_inputs(self, path: Path) -> None:
        self.act("Reading inputs", lambda session: session.set_input_file(path))

    def fill_input(self, name: str, make: Callable[[Session], Array]) -> None:
        self.act("Filling", lambda session: session.set_input(name, make(session)))

    def set_layout(self, tensor: str, layout: Layout) -> None:
        self.act("Planning", lambda session: session.set_layout(tensor, layout))

    def set_local_size(self, dispatch: int, local_size: Extents | None) -> None:
        self.act("Planning", lambda session: session.set_local_size(dispatch, local_size))

    def compare_with(self, open_run: Callable[[], Run]) -> None:
        def done(run: Run) -> None:
            self.worker.submit("Closing", self.state.other_run.close, lambda _: None)
            self.state.other_run = run

        self.worker.submit("Reading", open_run, done)

    def save(self, path: Path, write: Callable[[], None]) -> None:
        self.layout_worker.submit("Saving", write, lambda _: self.say(f"Saved {path}"))

    def export(self, path: Path) -> None:
        def dump(session: Session) -> list[str]:
            session.seek(session.plan.start_of(Phase.OUTPUT), self.worker.progress)
            return session.dump(path, progress=self.worker.progress)

        self.act("Exporting", dump, then=lambda names: self.say(f"Saved {len(names)} tensors to {path}"))

    def say(self, text: str, node: str | None = None) -> None:
        self.state.message = Message(text, node=node)

    # Moving

    def restart(self) -> None:
        self._move(Session.reset)

    def step(self) -> None:
        self._move(Session.step)

    def step_back(self) -> None:
        self._move(Session.step_back)

    def run(self) -> None:
        breakpoints: set[str | Condition] = set(self.state.breakpoints)

        def resume(session: Session) -> Stop | None:
            if session.at_end:
                session.reset()
            session.breakpoints = breakpoints
            return session.resume(self.worker.progress)

        self._move(resume)

    def run_to(self, node: str) -> None:
        self.act("Running", lambda session: session.run_to(node))

    def seek(self, cursor: int) -> None:
        self._move(lambda session: session.seek(cursor))

    def next_call(self) -> None:
        def commit(session: Session) -> None:
            session.outputs(commit=True)
            session.next_call()

        self._move(commit)

    def reset_state(self) -> None:
        self._move(Session.reset_state)

    def toggle_breakpoint(self, node: str | None = None) -> None:
        node = node or self.state.selection.node
        if node and self.state.snapshot and node in self.state.snapshot.graph.nodes_by_name:
            self.state.breakpoints ^= {node}

    # Selecting

    def select(self, selection: Selection) -> None:
        self.state.selection = selection
        self._choices += 1
        if name := selection.tensor:
            self.worker.submit("Reading", lambda: TensorView.of(self._open_session, name), self._show_view, "read")
        else:
            self.state.view = None

    def select_node(self, name: str, tensor: str | None = None) -> None:
        if snapshot := self.state.snapshot:
            node = self.state.document.graph.nodes_by_name.get(name)
            tensor = tensor or (node.outputs[0] if node and node.outputs else None)
            self.select(Selection(name, writer(snapshot, name, tensor), tensor))

    def select_dispatch(self, index: int) -> None:
        if snapshot := self.state.snapshot:
            self.select(dispatch_selection(snapshot, index))

    # On the worker

    def asking(self, snapshot: Snapshot, question: Callable[[Session], Result]) -> Callable[[], Result | None]:
        """A job that gives None if the session has moved on from the snapshot."""
        return lambda: question(self._open_session) if self._open_session.plan is snapshot.plan else None

    @property
    def _open_session(self) -> Session:
        assert self._session
        return self._session

    def _replace_session(self, graph: Graph, prepare: Action, **changes: Any) -> None:
        settings = self._settings | changes
        keywords = settings
        if isinstance(runner := settings.get("device"), ExecuTorchRunner):  # it runs a .pte, and as it is
            settings = {"device": runner} if is_pte(graph) else {}
            keywords = settings and {"device": TappedRunner(graph, runner, lambda: self.worker.progress)}
        try:
            session = Session(graph, isolated=True, **keywords)
        except SetupError as error:
            if settings.get("device") is not None:
                raise
            settings["device"] = "reference"
            session = Session(graph, **settings)
            self.state.device_note = f"Running on the NumPy reference, as {error}"
        session.runner.is_timing = True
        try:
            prepare(session)
            Snapshot.of(session)
        except BaseException:
            session.close()
            raise
        if self._session:
            self._session.close()
            self.state.other_run.close()
        self._session, self._settings = session, settings
        if isinstance(session.runner, DeviceRunner):
            self.state.devices = tuple(each.name for each in session.runner.executor.devices)
        self._settings.pop("live", None)  # it was for the first file

    def _outcome(self, action: Action, reselect: Callable[[Snapshot], Selection | None]) -> _Outcome:
        """A failed action still gives the state that it left."""
        error = view = result = None
        try:
            result = action(self._open_session)
        except VkvizError as failure:
            error = failure
        snapshot = Snapshot.of(self._open_session)
        selection = reselect(snapshot)
        try:
            if name := (selection or self.state.selection).tensor:
                view = TensorView.of(self._open_session, name)
        except VkvizError as failure:
            error = error or failure
        return _Outcome(snapshot, selection, view, error, result)

    # On the main thread

    def act(
        self,
        title: str,
        action: Callable[[Session], Result],
        tag: str | None = None,
        then: Callable[[Result], None] | None = None,
    ) -> None:
        """Run an action on the worker, and show the state that it leaves. If it succeeds, `then` gets its result."""

        def work() -> tuple[Graph, _Outcome]:
            return self._open_session.graph, self._outcome(action, lambda _: None)

        def done(result: tuple[Graph, _Outcome]) -> None:
            before, outcome = result
            after = outcome.snapshot.graph
            self._apply(outcome)
            if tag != _EDIT and after is not before:
                self.state.document.follow_shaders(before, after)
                if self.state.document.graph is not after and not self.is_opening:  # it was edited meanwhile
                    self.follow_document()
            if then and not outcome.error:
                then(outcome.result)

        if self.state.snapshot:
            self.worker.submit(title, work, done, tag)

    def _move(self, action: Action) -> None:
        """An action after which the selection follows the cursor, unless the user has chosen another meanwhile."""
        chosen = self._choices

        def done(outcome: _Outcome) -> None:
            self._apply(outcome if chosen == self._choices else outcome._replace(selection=None))
            if isinstance(stop := outcome.result, Stop) and stop.reason:
                self.say(f"Stopped after {stop.node}: {stop.reason}")
                self.select_node(stop.node)

        if self.state.snapshot:
            self.worker.submit("Running", lambda: self._outcome(action, last_written), done)

    def _apply(self, outcome: _Outcome) -> None:
        state = self.state
        if outcome.selection:
            state.selection = outcome.selection
        elif state.snapshot and state.snapshot.plan is not outcome.snapshot.plan:  # dispatches were renumbered
            state.selection = state.selection._replace(
                dispatch=renumbered(state.selection, state.snapshot, outcome.snapshot)
            )
        state.snapshot, state.message = outcome.snapshot, None
        self._show_view(outcome.view)
        if outcome.error:
            self.show_error(outcome.error)

    def _show_view(self, view: TensorView | None) -> None:
        if view is None or view.name == self.state.selection.tensor:
            self.state.view = view

    def show_error(self, error: Exception) -> None:
        self.last_error = error
        self.is_opening &= self.worker.is_busy
        if isinstance(error, CompileError):
            self.state.compile_error = error
        if not isinstance(error, VkvizError):
            traceback.print_exception(error)
        text = str(error) if isinstance(error, VkvizError) else f"Internal error: {error!r}"
        self.state.message = Message(text, not isinstance(error, CancelledError), getattr(error, "node", None))
