"""Find the nodes that a runner gets wrong, for one set of inputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from vkviz.debug.compare.agreement import agreement, default_tolerance
from vkviz.debug.compare.judging import Comparison, judge
from vkviz.debug.compare.rounding import Slack
from vkviz.debug.findings import Finding, Kind, errors_in
from vkviz.debug.probe import blame
from vkviz.debug.probe.bench import Bench, Taps, Trial, layered
from vkviz.debug.probe.experiments import Experiments
from vkviz.debug.probe.jobs import Ending, Outputs
from vkviz_runtime.graph import Array

_SOURCE = "the runner"


class Hunt:
    def __init__(self, experiments: Experiments, bench: Bench, slack: Slack) -> None:
        self.experiments = experiments
        self.findings: list[Finding] = []  # at any time, the best that is known
        self.tensors: Mapping[str, Array] = {}
        self.failure: Ending | None = None  # of the whole file
        self._bench, self._slack = bench, slack
        self._graph, self._steps = experiments.graph, experiments.steps

    def run(self, *, always_tap: bool, explained: Sequence[Ending]) -> None:
        """A failure that is like one of those `explained` is not searched for again."""
        job, title, repeat = self.experiments.whole, self.experiments.title, self._bench.repeat
        whole = self._bench.trial(job)
        ran = (
            "Ran the file"
            + " unchanged" * job.is_original
            + f" at {title}" * bool(title)
            + f" {repeat} times" * (repeat > 1)
        )
        if whole.ending.failed:
            self.failure = whole.ending
            is_known = any(map(whole.ending.is_like, explained))
            self._bench.note(f"{ran}: the runner {whole.ending.manner}{', as before' * is_known}.")
            if not is_known:
                self._find_failure(whole.ending)
            return
        outputs = self.tensors = whole.ending.outputs
        complaint = self._complaint(outputs)
        if whole.varying:
            self._bench.note(f"{ran}: its outputs differ from run to run.")
        else:
            verdict = "its outputs are right" if self._can_judge(outputs) else "vkviz cannot judge its outputs"
            self._bench.note(f"{ran}: {complaint or verdict}.")
        if whole.ending.status:
            self._bench.note(f"After writing them, the runner {whole.ending.manner}.{whole.ending.quoted}")
        if whole.varying:
            self._find_instability(whole)
        elif complaint or not self._can_judge(outputs):
            self._find_wrong_values(outputs, complaint)
        elif always_tap:
            self.findings = list(map(blame.harmless, self._judged_taps(len(self._steps))[1]))

    def _find_wrong_values(self, outputs: Outputs, complaint: str) -> None:
        unplaced = [blame.wrong_outputs(complaint)] if complaint else []
        self.findings = unplaced
        taps, found = self._judged_taps(len(self._steps))
        if errors := errors_in(found):
            # A tensor that is too large can be cropped again later, and something else make the small difference.
            only_shapes = complaint and all(each.kind is Kind.WRONG_SHAPE for each in errors)
            is_harmless = only_shapes and not errors_in(self._judge(outputs).findings)
            self.findings = list(map(blame.harmless, found)) if is_harmless else found
        elif not (complaint and taps.failure) and not self._spoiled(outputs, taps):
            self.findings = [blame.drift(complaint)] if complaint and not found else found
        elif culprit := self._search(lambda trial: trial.ending.failed or self._spoiled(trial.ending.outputs, taps)):
            at, ending = culprit[0], culprit[1].ending
            if ending.failed:
                self.findings = [*unplaced, *found, self._failure_at(at, ending)]
            else:
                self.tensors = layered(ending.outputs, taps.tensors)
                seen = self._spoiled(ending.outputs, taps)[0]
                self.findings = [*found, blame.hidden_fault(self._steps[at], seen, is_mended_by_taps=not taps.failure)]
        else:
            self.findings = [*unplaced, *found]

    def _find_instability(self, whole: Trial) -> None:
        is_wrong = any(map(self._complaint, (whole.ending.outputs, *whole.others)))
        self.findings = [blame.instability(None, min(whole.varying), self._bench.repeat, is_wrong)]
        taps, found = self._judged_taps(len(self._steps))
        inheritors = self._after(taps.varying)
        sources = {self._graph.producers[name]: name for name in sorted(taps.varying, reverse=True)}
        sources = {node: name for node, name in sources.items() if node.name not in inheritors}
        if not sources and (culprit := self._search(lambda trial: trial.varying)):
            sources = {self._steps[culprit[0]]: min(culprit[1].varying)}
        unstable = [blame.instability(node, name, self._bench.repeat, is_wrong) for node, name in sources.items()]
        blamed = {each.node for each in unstable}
        self.findings = (unstable or self.findings) + [each for each in found if each.node not in blamed]

    def _find_failure(self, whole: Ending) -> None:
        self.findings = [blame.failure_of_file(whole, "The node at fault is not known yet.")]
        self._bench.check_runner(self.experiments)
        first = self._search(lambda trial: trial.ending.failed)
        if first is None:
            remark = "No prefix of the file fails, not even the one with every node, so the fault may come and go."
            self.findings = [blame.failure_of_file(whole, remark)]
            return
        at, ending = first[0], first[1].ending
        node = self._steps[at]
        self.findings = [self._failure_at(at, ending)]
        if later_nodes := len(self._steps) - at - 1:
            self._bench.note(
                f"No values were judged in the {later_nodes} node(s) after {node.name}; "
                "`vkviz check` lists the known faults among them."
            )
        # A later node can fail at load, before this one runs.
        if not ending.is_like(whole) and (
            later := self._search(lambda trial: trial.ending.failed and trial.ending.is_like(whole), start=at + 1)
        ):
            remark = "It is the failure that the whole file shows."
            self.findings.append(blame.failure_at(self._graph, self._steps[later[0]], later[1].ending, remark))
        found = self._judged_taps(at)[1]
        self.findings += found
        misshapen = [each.tensor or each.node for each in found if each.kind is Kind.WRONG_SHAPE]
        may_inherit = node.name in self._after(misshapen) and self._can_judge(node.reads)
        if may_inherit and not self._bench.trial(self.experiments.alone(node)).ending.failed:
            self._bench.note(
                f"It fails at {node.name}, which runs alone, and only inherits a wrong shape.{ending.quoted}"
            )
            del self.findings[0]

    def _failure_at(self, at: int, ending: Ending) -> Finding:
        remark = f"It runs the file cut after {self._steps[at - 1].name}." if at else "It is the first node."
        return blame.failure_at(self._graph, self._steps[at], ending, remark)

    def _search(self, is_bad: Callable[[Trial], object], start: int = 0) -> tuple[int, Trial] | None:
        return self._bench.first_bad(self.experiments.prefixes, is_bad, start)

    def _judged_taps(self, count: int) -> tuple[Taps, list[Finding]]:
        taps = self._bench.tap(self.experiments, count)
        if not taps.tensors:
            return taps, []
        self.tensors = layered(taps.tensors, self.tensors)
        scope = "" if count == len(self._steps) else f" up to {self._steps[count - 1].name}"
        comparison = self._judge(taps.tensors)
        judged = f"judged {len(comparison.errors)} node(s) on their own inputs"
        self._bench.note(f"Tapped {len(taps.tensors)} tensor(s){scope}, and {judged}.")
        return taps, [blame.advised(self._graph, each) for each in comparison.findings]

    def _complaint(self, outputs: Outputs) -> str:
        """How they differ from the reference, much as `run --expect` would say. It blames no node."""
        right, tolerance = self.experiments.right_outputs, default_tolerance(self.experiments.reference.plan)
        for port in self._graph.outputs:
            if port.value in outputs and port.value in right:
                expected = right[port.value]
                scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)  # all may be tiny
                atol, rtol = tolerance * min(scale or 1, 1) + self._slack.atol, tolerance + self._slack.rtol
                verdict = agreement(outputs[port.value], expected, atol, rtol)
                if not verdict.ok:
                    return f"{port.name} is not the reference's ({verdict.complaint})"
        return ""

    def _spoiled(self, outputs: Outputs, taps: Taps) -> list[Finding]:
        """What is wrong with outputs of a file that was not tapped, although it was right when it was."""

        def is_as_tapped(name: str) -> bool:
            source = self.experiments.wiring.viewed(name)
            return source in taps.tensors and np.array_equal(
                taps.tensors[source].ravel(), outputs[name].ravel(), equal_nan=True
            )

        changed = {name for name in outputs if not is_as_tapped(name)}
        found = self._judge(layered(outputs, taps.tensors)).findings if changed else []
        return [each for each in errors_in(found) if each.tensor in changed]

    def _judge(self, tensors: Mapping[str, Array]) -> Comparison:
        return judge(self.experiments.reference, tensors, _SOURCE, self._bench.aside, self._slack)

    def _can_judge(self, names: Iterable[str]) -> bool:
        return self.experiments.reference.plan.inference.specs.keys() >= set(names)

    def _after(self, names: Iterable[str]) -> set[str]:
        """The nodes that depend on any of these values."""
        reached, nodes = set(names), set()
        for node in self._graph.nodes:
            if not reached.isdisjoint(node.reads):
                reached.update(node.outputs)
                nodes.add(node.name)
        return nodes
