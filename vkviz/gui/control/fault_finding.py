"""The actions that look for faults, and that lead to one."""

import dataclasses
from collections.abc import Callable

import numpy as np

from vkviz.debug import verdict
from vkviz.debug.check import check, find_target
from vkviz.debug.compare.judging import Comparison, judge
from vkviz.debug.compare.searching import Search, find_faults
from vkviz.debug.findings import Finding
from vkviz.debug.probe import probe, swept_sizes
from vkviz.debug.probe.device import TappedRunner
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import Elements, Report, Selection
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Array

REPEATS = 20


class FaultFinding:
    def __init__(self, controller: Controller, show: Callable[[Finding], None]) -> None:
        """`show` brings a finding that is selected into view."""
        self._controller, self._show = controller, show

    def find_first(self, sweeps: bool = False, repeat: int = 1) -> None:
        search = Search(self._controller.state.other_run, {} if sweeps else None, repeat)

        def work(session: Session) -> Comparison:
            progress = self._controller.worker.progress
            if isinstance(session.runner, TappedRunner):
                return _probed(session, session.runner, search, progress)
            return find_faults(session, search, progress)

        self._controller.act("Looking for faults", work, "find", self._report)

    def check_against(self, name: str) -> None:
        def work(session: Session) -> Comparison:
            return Comparison(check(session.graph, find_target(name), session.options), {})

        self._controller.act("Checking", work, "find", self._report)

    def go_to(self, finding: Finding) -> None:
        controller, snapshot = self._controller, self._controller.state.snapshot
        if snapshot and any(finding.dims.get(dim.name, size) != size for dim, size in snapshot.dims.items()):
            controller.act(
                "Resizing", lambda session: session.resize(finding.dims), then=lambda _: self._follow(finding)
            )
        elif snapshot and finding.node:
            if finding.node in snapshot.graph.nodes_by_name:
                controller.select_node(finding.node, finding.tensor)
            else:
                controller.select(Selection(finding.node, None, finding.tensor))
            if finding.tensor and finding.element is not None:
                controller.state.picked = Elements(finding.tensor, np.array([finding.element], int))
            self._show(finding)

    def edit(self, name: str, make: Callable[[Session], Array | float]) -> None:
        self._controller.act("Editing", lambda session: session.edit(name, make(session)))

    def use_counterpart(self, name: str) -> None:
        """Give a tensor the other Run's values."""

        def counterpart(session: Session) -> Array:
            if (array := other.tensor(session, name)) is None:
                raise InputError(f"{other.title} has no tensor named {name}.")
            return array

        other = self._controller.state.other_run
        self.edit(name, counterpart)

    def undo_edits(self) -> None:
        self._controller.act("Editing", Session.undo_edits)

    def _report(self, comparison: Comparison) -> None:
        state = self._controller.state
        assert state.snapshot
        state.report = Report(comparison, state.snapshot)
        if comparison.findings:
            self.go_to(comparison.findings[0])

    def _follow(self, finding: Finding) -> None:
        """The report is about every size that was tried, so it holds at this one too."""
        state = self._controller.state
        if state.report and state.snapshot:
            state.report = dataclasses.replace(state.report, snapshot=state.snapshot)
        self.go_to(dataclasses.replace(finding, dims={}))


def _probed(session: Session, runner: TappedRunner, search: Search, progress: Progress) -> Comparison:
    swept = swept_sizes(session, {})
    probed = probe(
        session, runner.executorch, progress, sizes=None if search.sweep is None else swept, repeat=search.repeat
    )
    errors = {}
    if any(probed.inputs[name].shape != shape for name, shape in session.shapes.items()):
        session.set_inputs(probed.inputs)
    session.seek(len(session.plan.dispatches))
    if probed.tensors:
        runner.remember(probed.tensors)
        errors = dict(judge(session, probed.tensors, runner.title, progress).errors)
    found = probed.findings
    return Comparison(verdict.Report(found, found.unjudged, [*found.coverage, *probed.tried]), errors)
