"""The ways in which a call fails, and the table that holds the rules."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from vkviz.executorch.export import Export
from vkviz.executorch.releases import RUN, Evidence, holds
from vkviz.formats.pte.stated import StatedCall


class Outcome(Enum):
    ABORTS = auto()
    MALFORMED = auto()
    OVERWRITES = auto()
    WRONG = auto()
    MISSHAPES = auto()
    # Approximations, and faults that only some data shows.
    MAY_BE_WRONG = auto()
    MAY_BE_NAN = auto()
    MAY_OVERFLOW = auto()
    MAY_OVERRUN = auto()

    @property
    def is_error(self) -> bool:
        return not self.name.startswith("MAY_")


class Prediction(NamedTuple):
    outcome: Outcome
    node: str
    op: str
    message: str
    advice: str
    is_certain: bool = True  # for the releases that were asked about
    tensor: str | None = None


class Fault(NamedTuple):
    outcome: Outcome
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
    Outcome.MALFORMED,
    "In {},",
    "its arguments do not fit its operator",
    "exporting the model again.",
    holds(RUN),
)


def aborts(reason: str, advice: str = "", when: str = "at load") -> Fault:
    return Fault(Outcome.ABORTS, f"{{}} aborts {when}:", reason, advice)


def wrong(reason: str, advice: str = "") -> Fault:
    return Fault(Outcome.WRONG, "{} gives wrong values, and no error:", reason, advice)


def caution(reason: str, advice: str = "", outcome: Outcome = Outcome.MAY_BE_WRONG) -> Fault:
    """An approximation, or a fault that only some data shows."""
    return Fault(outcome, "In {},", reason, advice)


ANY_OPERATOR = "*"

Rule = Callable[[StatedCall, Export], Iterator[Fault]]


class Rules:
    def __init__(self) -> None:
        self._by_operator: dict[str, list[tuple[Rule, Evidence]]] = defaultdict(list)

    def about(self, *operators: str, evidence: Evidence) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for operator in operators:
                self._by_operator[operator].append((rule, evidence))
            return rule

        return register

    def faults(self, call: StatedCall, export: Export) -> Iterator[Fault]:
        for rule, evidence in (*self._by_operator[ANY_OPERATOR], *self._by_operator.get(call.op, ())):
            yield from (fault.known(fault.evidence or evidence) for fault in rule(call, export))
