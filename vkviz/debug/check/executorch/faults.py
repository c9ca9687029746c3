"""The ways in which a call fails, and the table that holds the rules."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vkviz.debug.check.advice import blocklist_advice
from vkviz.debug.check.subject import Subject
from vkviz.debug.executorch_geometry import VERSION
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.formats.pte.stated import StatedCall


class Fault(NamedTuple):
    kind: Kind
    severity: Severity
    message: str
    advice: str = ""  # by default, to keep the operator on the CPU

    def finding(self, node: str, op: str) -> Finding:
        return Finding(self.kind, self.severity, node, op, self.message, self.advice or blocklist_advice(op))


MALFORMED = Fault(
    Kind.MALFORMED, Severity.ERROR, "Its arguments do not fit its operator.", "exporting the model again."
)


def aborts(reason: str, advice: str = "", when: str = "at load") -> Fault:
    return Fault(Kind.UNSUPPORTED, Severity.ERROR, f"{VERSION} aborts {when}: {reason}.", advice)


def wrong(reason: str, advice: str = "") -> Fault:
    return Fault(Kind.WRONG_VALUES, Severity.ERROR, f"{VERSION} gives wrong values, and no error: {reason}.", advice)


def caution(reason: str, advice: str = "", kind: Kind = Kind.WRONG_VALUES) -> Fault:
    """An approximation, or a fault that only some data shows."""
    return Fault(kind, Severity.WARNING, f"In {VERSION}, {reason}.", advice)


ANY_OPERATOR = "*"

Rule = Callable[[StatedCall, Subject], Iterator[Fault]]


class Rules:
    def __init__(self) -> None:
        self._by_operator: dict[str, list[Rule]] = defaultdict(list)

    def about(self, *operators: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for operator in operators:
                self._by_operator[operator].append(rule)
            return rule

        return register

    def faults(self, call: StatedCall, subject: Subject) -> Iterator[Fault]:
        for rule in (*self._by_operator[ANY_OPERATOR], *self._by_operator.get(call.op, ())):
            yield from rule(call, subject)
