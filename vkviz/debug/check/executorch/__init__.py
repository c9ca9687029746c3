"""What ExecuTorch 1.4.1's Vulkan runtime refuses or gets wrong, call by call. Another version needs its own tables."""

from collections.abc import Iterator

from vkviz.debug.check.advice import blocklist_advice
from vkviz.debug.check.executorch import arguments, resizing, shaders
from vkviz.debug.check.executorch.faults import MALFORMED
from vkviz.debug.check.subject import Subject
from vkviz.debug.findings import Finding
from vkviz.formats.pte.stated import StatedCall


def call_findings(call: StatedCall, subject: Subject) -> Iterator[Finding]:
    try:
        faults = [*shaders.faults(call)] or [
            *arguments.RULES.faults(call, subject),
            *resizing.RULES.faults(call, subject),
        ]
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError):
        faults = [MALFORMED]
    for fault in faults:
        advice = fault.advice or blocklist_advice(call.op)
        yield Finding(fault.kind, fault.severity, call.node, call.op, fault.message, advice)
