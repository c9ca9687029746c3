"""Which of a capture's values are the program's outputs."""

from collections.abc import Iterator

from vkviz.debug.captures.spans import overlap, results_of
from vkviz.formats.gfxr.capture import Capture
from vkviz_runtime.tensor import Storage
from vkviz_runtime.trace.commands import Dispatch
from vkviz_runtime.trace.trace import Trace


def outputs_of(capture: Capture) -> list[str]:
    """Results of dispatches, or copies of those, that the host read or may have read, and that no later command used.

    The recording has whole pages, with whatever else lies in them. It lacks what the host read after its last submit,
    unless it then unmapped the memory.
    """
    trace, seen = capture.trace, [each for each in capture.read_backs if not each.is_likely_input]
    recorded = {
        name for each in seen for name, span in results_of(trace, each.writer).items() if overlap(span, each.span)
    }
    unrecorded_from = max((each.position for each in seen), default=0)

    def may_be_read(index: int, name: str) -> bool:
        value = trace.values[name]
        is_buffer = trace.resources[value.resource].storage is Storage.BUFFER
        return index >= unrecorded_from and is_buffer and value.lasts == len(trace.commands)

    unused = list(_unused(trace))
    outputs = [name for index, name in unused if name in recorded or may_be_read(index, name)]
    return outputs or [name for _, name in unused[-1:]]


def _unused(trace: Trace) -> Iterator[tuple[int, str]]:
    used, computed = set[str](), set[str]()
    for reads, possible in zip(trace.reads, trace.only_possible, strict=True):
        used.update(set(reads) - set(possible))
    for index, command in enumerate(trace.commands):
        if isinstance(command, Dispatch) or not computed.isdisjoint(trace.reads[index]):
            computed.update(trace.writes[index])
            # Of two bindings of one range, later commands read the last.
            by_span = {span: name for name, span in results_of(trace, index).items()}
            yield from ((index, name) for name in by_span.values() if name not in used)
