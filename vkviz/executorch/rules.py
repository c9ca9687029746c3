"""A rule is one known fault, declared once: `check`'s findings and the list in its manual both come from it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from typing import NamedTuple

from vkviz.executorch.export import Export
from vkviz.executorch.releases import Evidence
from vkviz.formats.pte.stated import StatedCall


class Outcome(Enum):
    ABORTS = "aborts at load"
    ABORTS_IN_A_CALL = "aborts at the first call"
    ABORTS_RESIZED = "aborts at any size but the largest"
    MISSHAPES = "gives a wrong shape, or aborts, at any size but the largest"
    WRONG = "gives wrong values, and no error"
    MALFORMED = "cannot run the file"
    OVERWRITES = "overwrites a tensor that is yet to be read"
    # Approximations, and faults that only some data shows.
    MAY_BE_WRONG = "may give wrong values"
    MAY_BE_NAN = "may give NaN"
    MAY_OVERFLOW = "may overflow"
    MAY_OVERRUN = "may write out of bounds"

    @property
    def is_error(self) -> bool:
        return self not in (Outcome.MAY_BE_WRONG, Outcome.MAY_BE_NAN, Outcome.MAY_OVERFLOW, Outcome.MAY_OVERRUN)


class Rule(NamedTuple):
    what: str  # in Markdown
    outcome: Outcome
    evidence: Evidence | None  # None if it differs by operator

    def __call__(self, reason: str, advice: str = "", evidence: Evidence | None = None) -> "Fault":
        evidence = self.evidence or evidence
        assert evidence
        return Fault(self.outcome, evidence, reason, advice)


RULES: list[Rule] = []


def declare(what: str, outcome: Outcome, evidence: Evidence | None) -> Rule:
    RULES.append(declared := Rule(what, outcome, evidence))
    return declared


class Fault(NamedTuple):
    """A rule, as it applies to one call."""

    outcome: Outcome
    evidence: Evidence
    reason: str
    advice: str  # by default, to keep the operator on the CPU


class Sighting(NamedTuple):
    fault: Fault
    node: str
    op: str


class Prediction(NamedTuple):
    """A sighting, weighed for some releases and put into words."""

    outcome: Outcome
    node: str
    op: str
    message: str
    advice: str
    is_certain: bool = True
    tensor: str | None = None


ANY_OPERATOR = "*"

Detector = Callable[[StatedCall, Export], Iterator[Fault]]


class Detectors:
    def __init__(self) -> None:
        self._by_operator: dict[str, list[Detector]] = defaultdict(list)

    def of(self, *operators: str) -> Callable[[Detector], Detector]:
        def register(detector: Detector) -> Detector:
            for operator in operators:
                self._by_operator[operator].append(detector)
            return detector

        return register

    def faults(self, call: StatedCall, export: Export) -> Iterator[Fault]:
        for detector in (*self._by_operator[ANY_OPERATOR], *self._by_operator.get(call.op, ())):
            yield from detector(call, export)
