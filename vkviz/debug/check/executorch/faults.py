"""The ways in which a call fails, and the table that holds the rules."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vkviz.debug.check.executorch.releases import RUN, Evidence, holds
from vkviz.debug.check.subject import Subject
from vkviz.debug.findings import Kind, Severity
from vkviz.formats.pte.stated import StatedCall


class Fault(NamedTuple):
    kind: Kind
    severity: Severity  # in a release that has it
    opening: str  # of its message, with {} for the runtime's name
    reason: str
    advice: str = ""  # by default, to keep the operator on the CPU
    evidence: Evidence | None = None  # by default, its rule's

    def known(self, evidence: Evidence) -> "Fault":
        """For a fault that other releases have than the rest of its rule."""
        return self._replace(evidence=evidence)


class Sighting(NamedTuple):
    fault: Fault
    node: str
    op: str


MALFORMED = Fault(
    Kind.MALFORMED,
    Severity.ERROR,
    "In {},",
    "its arguments do not fit its operator",
    "exporting the model again.",
    holds(RUN),
)


def aborts(reason: str, advice: str = "", when: str = "at load") -> Fault:
    return Fault(Kind.UNSUPPORTED, Severity.ERROR, f"{{}} aborts {when}:", reason, advice)


def wrong(reason: str, advice: str = "") -> Fault:
    return Fault(Kind.WRONG_VALUES, Severity.ERROR, "{} gives wrong values, and no error:", reason, advice)


def caution(reason: str, advice: str = "", kind: Kind = Kind.WRONG_VALUES) -> Fault:
    """An approximation, or a fault that only some data shows."""
    return Fault(kind, Severity.WARNING, "In {},", reason, advice)


ANY_OPERATOR = "*"

Rule = Callable[[StatedCall, Subject], Iterator[Fault]]


class Rules:
    def __init__(self) -> None:
        self._by_operator: dict[str, list[tuple[Rule, Evidence]]] = defaultdict(list)

    def about(self, *operators: str, evidence: Evidence) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for operator in operators:
                self._by_operator[operator].append((rule, evidence))
            return rule

        return register

    def faults(self, call: StatedCall, subject: Subject) -> Iterator[Fault]:
        for rule, evidence in (*self._by_operator[ANY_OPERATOR], *self._by_operator.get(call.op, ())):
            yield from (fault.known(fault.evidence or evidence) for fault in rule(call, subject))
