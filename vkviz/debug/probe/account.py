"""What the hunts at several sizes come to, as one report."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vkviz.debug.compare.explaining import listing
from vkviz.debug.findings import Finding, Severity, errors_in, in_running_order
from vkviz.debug.probe import blame
from vkviz.debug.probe.experiments import Experiments
from vkviz.debug.probe.hunt import Hunt
from vkviz.debug.probe.sizes import Guess, Sizes
from vkviz.debug.verdict import Report

_MOST_SIZES_TOLD = 3  # in sentences of their own; a sweep has dozens


class _Entry(NamedTuple):
    hunt: Hunt
    report: Report
    sizes: Sizes  # empty for the user's inputs as they are
    doubts: frozenset[str]  # the dims that were changed, and may be fixed


class Account:
    def __init__(self, first: Experiments, runner: str) -> None:
        self._graph, self._leeway = first.graph, first.leeway
        self._runner, self._made_up = runner, first.reference.made_up_inputs
        self._entries: list[_Entry] = []
        self._first_faulty: _Entry | None = None

    @property
    def hunts(self) -> list[Hunt]:
        return [each.hunt for each in self._entries]

    @property
    def is_faulty(self) -> bool:
        return self._first_faulty is not None

    @property
    def shown(self) -> Hunt:
        """The one whose tensors are kept."""
        return self._shown.hunt

    @property
    def _shown(self) -> _Entry:
        return self._first_faulty or self._entries[0]

    def add(self, hunt: Hunt, sizes: Sizes) -> None:
        self._entries.append(entry := _Entry(hunt, hunt.report, sizes, self._leeway.doubts(sizes)))
        if not self.is_faulty and errors_in(self._findings()[0]):
            self._first_faulty = entry
        if hunt is not self.shown:
            hunt.tensors = {}  # their files would pile up in a sweep

    def report(self, planned: Sequence[Sizes]) -> Report:
        findings, doubts = self._findings()
        unjudged = [*self._unjudged(), *doubts]
        blind = sorted(
            {dim for each in planned if self._leeway.is_blind_guess(each) for dim in self._leeway.doubts(each)}
        )
        if blind and not self._leeway.known and not self.is_faulty:
            unjudged.append(
                f"other sizes, as vkviz cannot tell which of {listing(blind)} may vary; name one with --shape."
            )
        return Report(in_running_order(findings, self._graph), unjudged, self._coverage())

    def _findings(self) -> tuple[list[Finding], list[str]]:
        """One for each node and kind, from the first size at which it is surest; and the doubts that are left."""
        sightings: dict[tuple[str, str], list[tuple[Finding, _Entry]]] = defaultdict(list)
        for entry in self._entries:
            for finding in entry.report:
                sightings[finding.node, finding.kind].append((finding, entry))
        findings, doubts = [], []
        for seen in sightings.values():
            errors = [(finding, entry) for finding, entry in seen if finding.severity is Severity.ERROR]
            finding, entry = min(errors or seen, key=lambda each: (bool(each[1].doubts), each[1] is not self._shown))
            if entry.sizes:
                message = f"At {entry.hunt.experiments.title}: {finding.message}"
                finding = dataclasses.replace(finding, message=message, dims=dict(entry.sizes))
            if errors and not self._leeway.is_real([each.doubts for _, each in errors]):
                dims = sorted(entry.doubts)
                options = " ".join(f"--shape {dim}={entry.sizes[dim]}" for dim in dims)
                finding = blame.doubted(finding, listing(dims), options)
                doubts.append(f"whether {listing(dims)} may vary; the runner is wrong if it does.")
            findings.append(finding)
        return findings, list(dict.fromkeys(doubts))

    def _unjudged(self) -> list[str]:
        first, *others = self._entries
        sentences, later = dict.fromkeys(first.report.unjudged), []
        for entry in others:
            new = [each for each in entry.report.unjudged if each not in sentences]
            if new and not (entry.doubts and errors_in(entry.report)):
                sentences |= dict.fromkeys(new)
                later.append((entry.hunt.experiments.title, new))
        told = [f"at {title}: {each}" for title, new in later[:_MOST_SIZES_TOLD] for each in new]
        if rest := [title for title, _ in later[_MOST_SIZES_TOLD:]]:
            told.append(f"the like at {'; '.join(rest)}.")
        return [*first.report.unjudged, *told]

    def _coverage(self) -> list[str]:
        shown = self._shown
        at = f"At {shown.hunt.experiments.title}: " if len(self._entries) > 1 else ""
        sentences = [f"The shaders and kernels that ran are those of {self._runner}, and not vkviz's."]
        sentences += [at + each for each in shown.report.coverage[:1]] + shown.report.coverage[1:]
        if self._made_up:
            sentences.append(f"vkviz made up the values of {listing(self._made_up)}; give your own with --inputs.")
        guessed = [each.hunt.experiments.title for each in self._entries if isinstance(each.sizes, Guess)]
        if guessed:
            sentences.append(
                f"vkviz chose these sizes, and cropped or repeated the inputs to them: {'; '.join(guessed)}."
            )
        return sentences
