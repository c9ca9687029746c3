"""What the findings of `compare`, `check` or `probe` are worth, given what was not judged."""

from collections.abc import Iterable
from enum import StrEnum

from vkviz.debug.findings import Finding, errors_in


class Verdict(StrEnum):
    CLEAN = "clean"  # all that was asked for was judged, sharply enough to see a real fault
    FAULTY = "faulty"
    INCOMPLETE = "incomplete"


class Report(list[Finding]):
    """Findings in running order. Only `verdict` says whether having none means that all is well."""

    def __init__(self, findings: Iterable[Finding], unjudged: Iterable[str] = (), coverage: Iterable[str] = ()) -> None:
        """Both hold sentences: `unjudged` on what was asked for and not judged, `coverage` on what was, and how."""
        super().__init__(findings)
        self.unjudged, self.coverage = list(unjudged), list(coverage)

    @classmethod
    def joined(cls, parts: Iterable["Report"]) -> "Report":
        whole = cls([])
        for part in parts:
            whole.extend(part)
            whole.unjudged += part.unjudged
            whole.coverage += part.coverage
        return whole

    @property
    def verdict(self) -> Verdict:
        if errors_in(self):
            return Verdict.FAULTY
        return Verdict.INCOMPLETE if self.unjudged else Verdict.CLEAN

    @property
    def headline(self) -> str:
        if errors := errors_in(self):
            return (
                f"The first fault is at {errors[0].node}."
                if errors[0].node
                else "There is a fault, but no one node is named."
            )
        return "Incomplete: not all could be judged." if self.unjudged else "No fault found."
