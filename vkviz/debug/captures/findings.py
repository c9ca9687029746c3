"""A finding about one command of a capture."""

import numpy as np

from vkviz.debug.captures.program import Program
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.wording import counted, listing


def finding_at(
    program: Program,
    index: int,
    kind: Kind,
    severity: Severity,
    message: str,
    advice: str = "",
    *,
    value: str | None = None,
    byte: int | None = None,
) -> Finding:
    """`byte` is the place to look within the value's range."""
    command, labels = program.raw.commands[index], program.capture.labels.get(index, ())
    element = None if value is None or byte is None else _element_at(program, value, byte)
    return Finding(kind, severity, command.node, command.op, message, advice, value, element, module=" / ".join(labels))


def dispatches_listed(program: Program, indices: list[int]) -> str:
    """A count and the first few names, or for one only its name."""
    names = listing((program.raw.commands[index].node for index in indices), most=3)
    return names if len(indices) == 1 else f"{counted(len(indices), 'dispatch', 'es')} ({names})"


def _element_at(program: Program, name: str, byte: int) -> tuple[int, ...] | None:
    part = program.part(name)
    is_chosen = np.zeros(part.nbytes, bool)
    is_chosen[byte] = True
    found = np.argwhere(program.view_of(name).by_element(is_chosen, part))
    return tuple(found[0].tolist()) if len(found) else None
