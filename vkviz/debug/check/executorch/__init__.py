"""What ExecuTorch 1.4.1 refuses or gets wrong, call by call. Another version needs tables of its own."""

from collections.abc import Iterator

from vkviz.debug.check.executorch import arguments, resizing, shaders, windows
from vkviz.debug.check.executorch.faults import MALFORMED
from vkviz.debug.check.subject import Subject
from vkviz.debug.findings import Finding
from vkviz.formats.pte.stated import StatedCall

_TABLES = (arguments.RULES, windows.RULES, resizing.RULES)


def call_findings(call: StatedCall, subject: Subject) -> Iterator[Finding]:
    try:
        faults = [*shaders.faults(call)] or [fault for table in _TABLES for fault in table.faults(call, subject)]
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError):  # rules unpack by the schema
        faults = [MALFORMED]
    return (fault.finding(call.node, call.op) for fault in faults)
