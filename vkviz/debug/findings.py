"""Everything that is wrong with a model is a Finding."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from vkviz_runtime.graph import Graph


class Kind(StrEnum):
    WRONG_VALUES = "wrong-values"
    WRONG_SHAPE = "wrong-shape"
    NAN = "nan"
    OVERFLOW = "overflow"
    PRECISION = "precision"
    UNWRITTEN = "unwritten"
    OUT_OF_BOUNDS = "out-of-bounds"
    RACE = "race"
    UNSTABLE = "unstable"
    LIMIT = "limit"
    UNSUPPORTED = "unsupported"
    MALFORMED = "malformed"
    CRASH = "crash"
    HANG = "hang"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    severity: Severity
    node: str  # or the input or constant at fault; empty if it is the file as a whole
    op: str  # as the file spells it
    message: str
    advice: str = ""  # something to try
    tensor: str | None = None  # the place to look
    element: tuple[int, ...] | None = None
    pattern: str | None = None  # how the wrong elements lie
    dims: Mapping[str, int] = field(default_factory=dict, hash=False)  # the sizes at which a sweep found it


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.ERROR]


def in_running_order(findings: Iterable[Finding], graph: Graph) -> list[Finding]:
    """Those that belong to no node come first."""
    order = {node.name: number for number, node in enumerate(graph.nodes)}
    return sorted(findings, key=lambda finding: order.get(finding.node, -1))
