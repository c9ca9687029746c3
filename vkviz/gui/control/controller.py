"""An action becomes a job for a worker, and its result a new state."""

import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from vkviz.debug.compare.baselines import Baseline, LiveBaseline, open_baseline
from vkviz.debug.dumping import dump_session
from vkviz.debug.session import Session
from vkviz.gui.control.experiment import Experiment
from vkviz.gui.control.file_watch import FileWatch
from vkviz.gui.control.second_replay import SecondReplay
from vkviz.gui.control.selecting import command_selection, renumbered, writer
from vkviz.gui.control.session_holder import WHOLE_GRAPH_OVERRIDES, ActionResult, SessionHolder
from vkviz.gui.control.state import AppState, Message, Selection, Snapshot, TensorView, Tone
from vkviz.gui.control.worker import Worker, explained, is_internal
from vkviz_runtime.errors import CancelledError, VkvizError
from vkviz_runtime.graph import Graph
from vkviz_runtime.kernel.user_module import CompileError

_EDIT, _RERUN, EXPORT = "edit", "Running the edit", "Exporting"


class Controller:
    def __init__(self, settings: dict[str, Any]) -> None:
        """`settings` are Session keywords, for the first file."""
        self.state = AppState()
        self.worker = Worker(self.show_error)  # for all that needs the session
        self.layout_worker = Worker(self.show_error)
        self.sheet_worker = Worker(self.show_error)
        self.file_worker = Worker(self.show_error)
        self.workers = self.worker, self.layout_worker, self.sheet_worker, self.file_worker
        self.holder = SessionHolder(settings, self.state, self.worker)
        # It is given what the user is doing, and the action that would lose unsaved work.
        self.confirm: Callable[[str, Callable[[], object]], object] = lambda _, action: action()
        self.forget_typing: Callable[[], object] = lambda: None  # about a file that is no longer open
        self.is_opening = False  # an edit now would be lost
        self.last_error: Exception | None = None
        self.selections_made = 0
        self._scratch = tempfile.TemporaryDirectory(prefix="vkviz-")
        self.scratch = Path(self._scratch.name)

    @property
    def is_busy(self) -> bool:
        return any(worker.is_busy for worker in self.workers)

    def cancel(self) -> None:
        self.worker.cancel()
        if runner := self.holder.in_users_shader:
            runner.stop_shader()

    def close(self) -> None:
        self.worker.cancel()
        self.holder.close()
        self._scratch.cleanup()

    # The session

    def act[Result](
        self,
        title: str,
        action: Callable[[Session], Result],
        tag: str | None = None,
        then: Callable[[Result], None] | None = None,
    ) -> None:
        """Run an action on the worker, and show the state that it leaves. If it succeeds, `then` gets its result."""

        def work() -> tuple[Graph | None, ActionResult]:
            session = self.holder.session
            return session.model.source if session.has_model else None, self.holder.outcome(action)

        def done(result: tuple[Graph | None, ActionResult]) -> None:
            before, outcome = result
            self.apply(outcome)
            if tag != _EDIT and before and (model := outcome.snapshot.model) and model.source is not before:
                self.state.document.follow_shaders(before, model.source)
                if self.state.document.graph is not model.source and not self.is_opening:  # it was edited meanwhile
                    self.follow_document()
            if then and not outcome.error:
                then(outcome.result)

        if self.state.snapshot:
            self.worker.submit(title, work, done, tag)

    def asking[Result](self, snapshot: Snapshot, question: Callable[[Session], Result]) -> Callable[[], Result | None]:
        """A job that gives None if the session has moved on from the snapshot."""
        return lambda: question(self.holder.session) if self.holder.session.trace is snapshot.trace else None

    def apply(self, outcome: ActionResult) -> None:
        state = self.state
        if outcome.selection:
            state.selection = outcome.selection
        elif state.snapshot and state.snapshot.trace is not outcome.snapshot.trace:
            command = renumbered(state.selection, state.snapshot, outcome.snapshot)
            state.selection = state.selection._replace(command=command)
        before, state.snapshot, state.message = state.snapshot, outcome.snapshot, None
        self._show_view(outcome.view)
        if (model := outcome.snapshot.model) and state.document.is_unrolled:
            state.document.follow_unrolling(model.graph)
            selected = state.selection.node
            if before and selected in before.outline.nodes and selected not in model.graph.nodes_by_name:
                self.select(Selection())  # its round or branch is gone
        if outcome.error:
            self.show_error(outcome.error)

    def follow_document(self) -> None:
        """Plan the edited graph, and run what is valid of it."""
        graph = self.state.document.graph

        def change(old: Session) -> None:
            def go_live(new: Session) -> None:
                with suppress(VkvizError):
                    new.set_inputs(old.inputs)

            if old.runner.is_recorded:
                self.holder.replace(replace(old.model.source, path=None), go_live)
            self.holder.session.set_graph(graph)

        def run(session: Session) -> None:
            with suppress(CancelledError):
                session.seek(session.steps.stop, self.worker.progress)

        def planned(_: None) -> None:
            if graph is self.state.document.graph and not self.is_opening:
                self.act(_RERUN, run, _RERUN)

        self.worker.cancel(_RERUN)
        self.act("Planning", change, _EDIT, planned)

    def make_overrides_own(self, graph: Graph, then: Callable[[], None]) -> None:
        """The graph has just been saved with the overrides in it, so they are overrides no more."""

        def change(session: Session) -> None:
            edits, cursor = session.options.edits, session.cursor
            session.set_graph(graph)
            session.keep_in_float32(())
            self.holder.configure(**dict.fromkeys(WHOLE_GRAPH_OVERRIDES))
            Experiment(edits={name: array for name, array in edits.items() if name in graph.producers}).repeat(session)
            session.seek(cursor, self.worker.progress)

        self.state.document.adopt_saved(graph)
        self.act("Planning", change, _EDIT, lambda _: then())

    def configure(self, **overrides: str | None) -> None:
        self.act("Planning", lambda _: self.holder.configure(**overrides), f"configure {sorted(overrides)}")

    def compare_with(self, against: str | Path) -> None:
        """A model, a file of tensors, or the choices of a second run. For a capture, a dump or a device."""

        def read() -> tuple[FileWatch, Baseline]:
            watch = FileWatch(against) if isinstance(against, Path) else FileWatch()
            if self.state.capture:
                return watch, SecondReplay(against)
            return watch, open_baseline(against, self.state.document.graph.method)

        def done(result: tuple[FileWatch, Baseline]) -> None:
            self._use_other_run(*result)
            self.say(f"Errors and differences are now against {self.state.other_run.title}.")

        self.worker.submit("Reading", read, done)

    def end_comparison(self) -> None:
        self._use_other_run(FileWatch(), LiveBaseline())

    def _use_other_run(self, file: FileWatch, run: Baseline) -> None:
        self.worker.submit("Closing", self.state.other_run.close)
        self.state.other_file, self.state.other_run = file, run

    # Writing files

    def save(self, write: Callable[[Path], None], path: Path) -> None:
        self.file_worker.submit("Saving", lambda: write(path), lambda _: self.say(f"Saved {path}"))

    def export(self, path: Path) -> None:
        def dump(session: Session) -> list[str]:
            session.seek(session.steps.stop, self.worker.progress)
            return dump_session(session, path, progress=self.worker.progress, inner=True)

        self.act(EXPORT, dump, then=lambda names: self.say(f"Saved {len(names)} tensors to {path}"))

    def after_writing(self, action: Callable[[], object]) -> None:
        """Once the files that were asked for are written, and not if one fails."""
        worker, error = self.worker if self.worker.has(EXPORT) else self.file_worker, self.last_error
        worker.submit("Saving", lambda: None, lambda _: self.last_error is error and action(), "after writing")

    # Selecting

    def select(self, selection: Selection) -> None:
        self.state.selection = selection
        self.selections_made += 1
        if name := selection.tensor:
            self.worker.submit("Reading", lambda: TensorView.of(self.holder.session, name), self._show_view, "read")
        else:
            self.state.view = None

    def select_node(self, name: str, tensor: str | None = None) -> None:
        if snapshot := self.state.snapshot:
            # The document may be an edit ahead of the snapshot.
            node = self.state.document.graph.nodes_by_name.get(name) or snapshot.outline.nodes.get(name)
            tensor = tensor or (node.outputs[0] if node and node.outputs else None)
            self.select(Selection(name, writer(snapshot, name, tensor), tensor))

    def select_command(self, index: int) -> None:
        if snapshot := self.state.snapshot:
            self.select(command_selection(snapshot, index))

    def _show_view(self, view: TensorView | None) -> None:
        if view is None or view.name == self.state.selection.tensor:
            self.state.view = view

    # Messages

    def say(self, text: str) -> None:
        self.state.message = Message(text)

    def caution(self, sentences: list[str]) -> None:
        if sentences:
            self.state.message = Message(" ".join(sentences), Tone.CAUTION)

    def show_error(self, error: Exception) -> None:
        self.last_error = error
        self.is_opening &= self.worker.is_busy
        if isinstance(error, CompileError):
            self.state.compile_error = error
        if is_internal(error):
            traceback.print_exception(error)
        tone = Tone.NOTE if isinstance(error, CancelledError) else Tone.ERROR
        self.state.message = Message(explained(error), tone, getattr(error, "node", None))
