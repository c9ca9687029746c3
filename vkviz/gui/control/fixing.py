"""The actions that follow a finding: try float32, check the outputs, and save what a bug report needs."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vkviz.debug import cutting
from vkviz.debug.captures.saving import commands_between, cut_capture
from vkviz.debug.compare.baselines import REFERENCE
from vkviz.debug.compare.comparing import compare
from vkviz.debug.float32 import Float32Trial, try_float32
from vkviz.debug.outputs import OutputMatch, match_outputs, reference_outputs
from vkviz.debug.probe.cut import cut_pte
from vkviz.debug.report_page import runs_of, save_page
from vkviz.debug.session import Session
from vkviz.debug.tensor_source import TensorSource
from vkviz.debug.verdict import Verdict
from vkviz.formats.graph_json.files import save_graph
from vkviz.formats.pte import is_pte
from vkviz.formats.saving import check_place
from vkviz.formats.tensor_files import check_writable
from vkviz.gui.control.controller import EXPORT, Controller
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.control.file_watch import stamps_of
from vkviz.gui.control.worker import Computed
from vkviz.wording import listing
from vkviz_runtime.errors import InputError, NodeError


class OutputsCheck(NamedTuple):
    against: str
    matches: list[OutputMatch]
    notes: list[str]
    is_trivial: bool  # the reference was set against itself

    @property
    def verdict(self) -> Verdict:
        if any(each.verdict is Verdict.FAULTY for each in self.matches):
            return Verdict.FAULTY
        is_whole = self.matches and all(each.verdict is Verdict.CLEAN for each in self.matches) and not self.is_trivial
        return Verdict.CLEAN if is_whole else Verdict.INCOMPLETE

    @property
    def headline(self) -> str:
        return {
            Verdict.CLEAN: f"The outputs match {self.against}.",
            Verdict.FAULTY: f"The outputs do not match {self.against}.",
            Verdict.INCOMPLETE: f"Not all outputs could be checked against {self.against}.",
        }[self.verdict]


def cut_suffixes(is_from_pte: bool) -> tuple[str, ...]:
    return (".pte", ".json") if is_from_pte else (".json",)


class Fixing:
    def __init__(self, controller: Controller, faults: FaultFinding) -> None:
        self._controller, self._state, self._faults = controller, controller.state, faults
        self._trial: tuple[object, Float32Trial] | None = None  # with what it is about
        self._inputs: object = None  # of that trial
        self._expected: tuple[object, Path] | None = None  # with the model's file
        self.outputs = Computed[OutputsCheck](controller.worker, "Checking the outputs")

    # Float32

    @property
    def trial(self) -> Float32Trial | None:
        """The last, while it is about this model and these inputs."""
        return self._trial[1] if self._trial and self._trial[0] == self._subject() else None

    @property
    def is_applied(self) -> bool:
        if not (self.trial and (model := self._state.model)):
            return False
        nodes = (model.graph.nodes_by_name[name] for name in self.trial.nodes)
        return model.options.float32_nodes == {node.written_as or node.name for node in nodes}

    def try_float32(self, smallest: bool = False) -> None:
        """What is enough stays as an override, and is judged afresh."""
        judgement = self._state.judgement
        suspects = list(judgement.comparison.must_stay_float32) if judgement else []
        suspects += self.trial.nodes if self.trial else ()

        def work(session: Session) -> Float32Trial:
            progress = self._controller.worker.progress
            named = suspects or compare(session, progress=progress).must_stay_float32
            trial = try_float32(session, named, progress, smallest=smallest)
            if trial.nodes:
                session.keep_in_float32(trial.nodes)
            return trial

        def done(trial: Float32Trial) -> None:
            self._trial, self._inputs = (self._subject(), trial), self._state.model and self._state.model.inputs
            if trial.nodes:
                self._faults.find_first(goes_to_warnings=False)

        self._controller.act("Trying float32", work, "float32", done)

    def keep_in_float32(self, nodes: Collection[str]) -> None:
        self._controller.act("Planning", lambda session: session.keep_in_float32(nodes))

    def _subject(self) -> object:
        if not (snapshot := self._state.snapshot) or not (model := snapshot.model):
            return None
        inputs = {name: id(array) for name, array in model.inputs.items()}  # `_inputs` keeps the ids in use
        return model.source, inputs, model.options.of_whole_graph, list(model.options.edits), snapshot.device

    # Outputs

    @property
    def expected_file(self) -> Path | None:
        """None for the reference. It ends with the model's file."""
        return self._expected[1] if self._expected and self._expected[0] == self._state.document.file else None

    def expect(self, path: Path | None) -> None:
        """Inputs that the file holds too replace those that were made up."""

        if path is None:
            self._expected = None
            return

        def read(session: Session) -> None:
            source = TensorSource(path)
            if session.made_up_inputs and source.holds_inputs(session.graph):
                session.set_input_file(path)
            source.outputs(session.graph, session.plan)

        def done(_: None) -> None:
            self._expected = self._state.document.file, path

        self._controller.act("Reading", read, then=done)

    def check_outputs(self) -> OutputsCheck | None:
        """Worked out again whenever the run or the file changes."""
        snapshot, path = self._state.snapshot, self.expected_file
        if not (snapshot and snapshot.model):
            return None

        def check(session: Session) -> OutputsCheck:
            if path:
                expected, notes = TensorSource(path).outputs(session.graph, session.plan)
                if session.made_up_inputs:
                    notes = [*notes, f"vkviz made up {listing(session.made_up_inputs)}; load the file's inputs"]
            else:
                expected, notes = reference_outputs(session), []
            matches = match_outputs(session, expected, self._controller.worker.progress)
            against = path.name if path else f"the {REFERENCE}"
            return OutputsCheck(against, matches, list(notes), not path and session.runner.is_reference)

        key = snapshot.call, stamps_of([path] if path else [])
        return self.outputs.follow(key, self._controller.asking(snapshot, check))

    # For a bug report

    def save_report(self, path: Path) -> None:
        judgement, other, trial = self._state.current_judgement, self._state.other_run, self.trial

        def save(session: Session) -> None:
            if not judgement:
                raise InputError("There is no current verdict to report; F8 makes one.")
            with suppress(NodeError):  # the pictures need the tensors, as far as the run gets
                session.seek(session.steps.stop, self._controller.worker.progress)
            save_page(path, session, judgement.comparison, runs_of(session, other), trial)

        self._controller.act(EXPORT, save, then=lambda _: self._controller.say(f"Saved the report to {path}"))

    def cut(self, nodes: Collection[str], path: Path) -> None:
        """From the first of these nodes to the last, with the inputs that they have."""

        def save(session: Session) -> list[Path]:
            names = [node.name for node in session.nodes if node.name in nodes]
            if session.has_capture:
                kept = commands_between(session.program, names[0], names[-1])
                check_writable(path, sources=filter(None, [session.program.capture.path]))
                cut_capture(session.capture_run, kept, path)
                return [path]
            check_place(path, sources=filter(None, [session.graph.path]))
            if not names or path.suffix.lower() not in cut_suffixes(is_pte(session.graph)):
                raise InputError(f"cannot write {path}: cut nodes to a .json, or those of a .pte to a .pte")
            if path.suffix.lower() == ".pte":
                return cut_pte(session, names[0], names[-1], path)
            return save_graph(cutting.cut(session, names[0], names[-1]), path)

        def done(files: list[Path]) -> None:
            beside = f", with {listing(each.name for each in files[1:])}" if files[1:] else ""
            self._controller.say(f"Saved {path}{beside}")

        self._controller.act(EXPORT, save, then=done)
