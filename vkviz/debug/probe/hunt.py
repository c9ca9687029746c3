"""Find the nodes that a runner gets wrong, for one set of inputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from vkviz.debug.compare.explaining import listing
from vkviz.debug.compare.rounding import Slack
from vkviz.debug.findings import Finding, Kind, errors_in
from vkviz.debug.probe import blame
from vkviz.debug.probe.bench import Bench, Taps, Trial, layered
from vkviz.debug.probe.courier import NotRunYetError
from vkviz.debug.probe.evidence import NOTHING_JUDGED, Judged, judged
from vkviz.debug.probe.expecting import Expectation
from vkviz.debug.probe.experiments import Experiments
from vkviz.debug.probe.jobs import Ending, Outputs
from vkviz.debug.probe.reach import nodes_after
from vkviz.debug.verdict import Report, Verdict
from vkviz.wording import counted
from vkviz_runtime.tensor import Array

# What is too large can be cropped again later, or be masked. Wrong values are a fault, whatever becomes of them.
_MAY_BE_HARMLESS = (Kind.WRONG_SHAPE, Kind.OVERFLOW)


class Hunt:
    def __init__(self, experiments: Experiments, bench: Bench, slack: Slack, expected: Mapping[str, Array]) -> None:
        self.experiments = experiments
        self.findings: list[Finding] = []  # at any time, the best that is known
        self.tensors: Mapping[str, Array] = {}
        self.failure: Ending | None = None  # of the whole file
        self._bench, self._slack = bench, slack
        self._expectation = Expectation(experiments, expected, slack)
        self._graph, self._steps = experiments.graph, experiments.steps
        self._judged = NOTHING_JUDGED
        self._untapped: list[str] = []

    @property
    def report(self) -> Report:
        own = self._judged.report
        # The judge would only add that it was given no outputs.
        unjudged = [*self._nodes_left(), *self._untapped, *([] if self.failure else own.unjudged)]
        return Report(self.findings, unjudged, own.coverage)

    def run(self, *, always_tap: bool, earlier: Sequence["Hunt"]) -> None:
        """A failure that is like one of an `earlier` hunt is not searched for again."""
        whole = self._bench.trial(self.experiments.whole)
        ran = self._what_ran()
        if whole.ending.failed:
            self.failure = whole.ending
            alike = next((each for each in earlier if each.failure and whole.ending.is_like(each.failure)), None)
            self._bench.note(f"{ran}: the runner {whole.ending.manner}{', as before' if alike else ''}.")
            if alike:
                self.findings = errors_in(alike.findings)
            else:
                self._find_failure(whole.ending)
            return
        outputs = self.tensors = whole.ending.outputs
        self._bench.note(f"{ran}: its outputs differ from run to run." if whole.varying else f"{ran}.")
        if whole.ending.status:
            self._bench.note(f"After writing its outputs, the runner {whole.ending.manner}.{whole.ending.quoted}")
        if whole.varying:
            self._find_instability(whole)
        elif always_tap or not self._is_settled_by(outputs):
            self._find_wrong_values(outputs)

    def _what_ran(self) -> str:
        words = ["Ran the file"]
        if self.experiments.whole.is_original:
            words.append("unchanged")
        if self.experiments.title:
            words.append(f"at {self.experiments.title}")
        if self._bench.repeat > 1:
            words.append(f"{self._bench.repeat} times")
        return " ".join(words)

    def _is_settled_by(self, outputs: Outputs) -> bool:
        self._judged = self._judge(outputs)
        return not self._judged.report and self.report.verdict is Verdict.CLEAN

    def _find_wrong_values(self, outputs: Outputs) -> None:
        try:
            taps = self._tap(len(self._steps))
        except NotRunYetError:
            self._adopt(self._expectation.added_to(self._judge(outputs), outputs))
            raise
        changed = self._changed(outputs, taps)
        as_tapped = {name: outputs[name] for name in outputs if name not in changed}
        self._adopt(self._judge(layered(taps.tensors, as_tapped)))
        if errors := errors_in(self.findings):
            if all(each.kind in _MAY_BE_HARMLESS for each in errors) and self._are_right(outputs):
                self.findings = list(map(blame.harmless, self.findings))
        elif changed:
            found = self.findings
            self._adopt(self._judge(layered(outputs, taps.tensors)))
            if errors_in(self.findings) and (hidden := self._find_hidden_fault(taps)):
                self.findings = [*found, hidden]
        self._adopt(self._expectation.added_to(self._judged.with_findings(self.findings), outputs))

    def _find_hidden_fault(self, taps: Taps) -> Finding | None:
        """The whole file runs, so a prefix that fails does so only for the outputs that it was given."""
        culprit = self._search(lambda _, trial: not trial.ending.failed and self._spoiled(trial.ending.outputs, taps))
        if culprit is None:
            return None
        node, outputs = self._steps[culprit[0]], culprit[1].ending.outputs
        self.tensors = layered(outputs, taps.tensors)
        seen = self._spoiled(outputs, taps)[0]
        return blame.hidden_fault(self._graph, node, seen, is_mended_by_taps=seen.tensor in taps.tensors)

    def _find_instability(self, whole: Trial) -> None:
        runs, repeat = (whole.ending.outputs, *whole.others), self._bench.repeat
        is_wrong = any(self._expectation.added_to(self._judge(each), each).errors for each in runs)
        self.findings = unplaced = [blame.instability(self._graph, None, min(whole.varying), repeat, is_wrong)]
        taps = self._tap(len(self._steps))
        self._judged = self._judge(layered(taps.tensors, whole.ending.outputs))
        inheritors = nodes_after(self._graph, taps.varying)
        sources = {self._graph.producers[name]: name for name in sorted(taps.varying, reverse=True)}
        sources = {node: name for node, name in sources.items() if node.name not in inheritors}
        if not sources and (culprit := self._search(lambda _, trial: trial.varying)):
            sources = {self._steps[culprit[0]]: min(culprit[1].varying)}
        unstable = [blame.instability(self._graph, node, name, repeat, is_wrong) for node, name in sources.items()]
        blamed = {each.node for each in unstable}
        others = [blame.advised(self._graph, each) for each in self._judged.report if each.node not in blamed]
        self.findings = (unstable or unplaced) + others

    def _find_failure(self, whole: Ending) -> None:
        def fails(at: int, trial: Trial) -> bool:
            """By its nodes, and not by copying out a tensor that is no output of the user's file."""
            ending = trial.ending
            if not ending.failed or ending.is_like(whole) or not ending.outputs.wanted:
                return ending.failed
            return self._bench.trial(self.experiments.silent_prefix(at + 1)).ending.failed

        self.findings = [blame.failure_of_file(whole, "The node at fault is not known yet.")]
        self._bench.check_runner(self.experiments)
        first = self._search(fails)
        if first is None:
            remark = "No prefix of the file fails, not even the one with every node, so the fault may come and go."
            self.findings = [blame.failure_of_file(whole, remark)]
            return
        at, ending = first[0], first[1].ending
        node = self._steps[at]
        remark = f"It runs the file cut after {self._steps[at - 1].name}." if at else "It is the first node."
        self.findings = [blame.failure_at(self._graph, node, ending, remark)]
        # A later node can fail at load, before this one runs.
        if not ending.is_like(whole) and (
            later := self._search(lambda _, trial: trial.ending.failed and trial.ending.is_like(whole), start=at + 1)
        ):
            remark = "It is the failure that the whole file shows."
            self.findings.append(blame.failure_at(self._graph, self._steps[later[0]], later[1].ending, remark))
        self._judged = self._judge(self._tap(at).tensors)
        self.findings += [blame.advised(self._graph, each) for each in self._judged.report]
        misshapen = [each.tensor or each.node for each in self._judged.report if each.kind is Kind.WRONG_SHAPE]
        may_inherit = node.name in nodes_after(self._graph, misshapen) and self._can_compute(node.reads)
        if may_inherit and not self._bench.trial(self.experiments.alone(node)).ending.failed:
            self._bench.note(
                f"It fails at {node.name}, which runs alone, and only inherits a wrong shape.{ending.quoted}"
            )
            del self.findings[0]

    def _search(self, is_bad: Callable[[int, Trial], object], start: int = 0) -> tuple[int, Trial] | None:
        return self._bench.first_bad(self.experiments.prefixes, is_bad, start)

    def _tap(self, count: int) -> Taps:
        taps = self._bench.tap(self.experiments, count)
        if taps.tensors:
            self.tensors = layered(taps.tensors, self.tensors)
            scope = "" if count == len(self._steps) else f" up to {self._steps[count - 1].name}"
            self._bench.note(f"Tapped {counted(len(taps.tensors), 'tensor')}{scope}.")
        if taps.failure:
            self._untapped = [
                f"the tensors between the nodes, each by itself: the runner {taps.failure.manner} when they are "
                "tapped, which is no fault of the model's."
            ]
        return taps

    def _judge(self, tensors: Mapping[str, Array]) -> Judged:
        return judged(self.experiments, tensors, self._slack, self._bench.aside)

    def _adopt(self, judgement: Judged) -> None:
        self._judged = judgement
        self.findings = [blame.advised(self._graph, each) for each in judgement.report]

    def _are_right(self, outputs: Outputs) -> bool:
        alone = self._judge(outputs).report
        can_tell = self._can_compute(self._graph.output_values.values())
        return can_tell and alone.verdict is Verdict.CLEAN and self._expectation.is_met(outputs)

    def _changed(self, outputs: Outputs, taps: Taps) -> set[str]:
        """The outputs of a file that was not tapped which are not as they were when it was."""

        def is_as_tapped(name: str) -> bool:
            source = self.experiments.wiring.viewed(name)
            return source in taps.tensors and np.array_equal(
                taps.tensors[source].ravel(), outputs[name].ravel(), equal_nan=True
            )

        return {name for name in outputs if not is_as_tapped(name)}

    def _spoiled(self, outputs: Outputs, taps: Taps) -> list[Finding]:
        changed = self._changed(outputs, taps)
        errors = self._judge(layered(outputs, taps.tensors)).errors if changed else []
        return [each for each in errors if each.tensor in changed]

    def _can_compute(self, names: Iterable[str]) -> bool:
        return self.experiments.reference.plan.inference.specs.keys() >= set(names)

    def _nodes_left(self) -> list[str]:
        needed = self.experiments.needed_for(self._graph.output_values.values())
        problems = self.experiments.reference.plan.problems
        left = [node for node in needed if node.name not in self._judged.nodes]
        uncomputed = [node for node in left if node.kind is None or node.name in problems]
        sentences = []
        if uncomputed:
            ops = listing(list(dict.fromkeys(node.op for node in uncomputed)))
            sentences.append(f"{listing([node.name for node in uncomputed])}, as vkviz cannot compute {ops}.")
        if unseen := [node.name for node in left if node not in uncomputed]:
            why = "the runner fails first" if self.failure else "an operand or a result could not be tapped"
            sentences.append(f"{listing(unseen)}, as {why}.")
        return sentences
