"""Ranges of a trace's resources, and sets of bytes within them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vkviz.formats.gfxr.capture import Span
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.commands import Binding
from vkviz_runtime.trace.trace import Trace


def bound_span(trace: Trace, binding: Binding) -> Span:
    size = trace.resources[binding.resource].nbytes - binding.offset if binding.size is None else binding.size
    return Span(binding.resource, binding.offset, size)


def value_span(trace: Trace, name: str) -> Span:
    value = trace.values[name]
    return Span(value.resource, value.offset, value.tensor.nbytes)


def results_of(trace: Trace, index: int) -> dict[str, Span]:
    return {name: span for name in trace.writes[index] if (span := value_span(trace, name)).size}


def overlap(a: Span, b: Span) -> Span | None:
    start, stop = max(a.offset, b.offset), min(a.offset + a.size, b.offset + b.size)
    return Span(a.resource, start, stop - start) if a.resource == b.resource and start < stop else None


def within(part: Span, whole: Span) -> slice:
    """Where the bytes of `part` are among those of `whole`."""
    return slice(part.offset - whole.offset, part.offset - whole.offset + part.size)


def merged(spans: Iterable[Span]) -> list[Span]:
    """Those that overlap or touch become one."""
    joined: list[Span] = []
    for each in sorted(spans):
        last = joined[-1] if joined else None
        if last and last.resource == each.resource and each.offset <= last.offset + last.size:
            joined[-1] = last._replace(size=max(last.size, each.offset + each.size - last.offset))
        else:
            joined.append(each)
    return joined


def described(span: Span) -> str:
    return f"bytes {span.offset:,} to {span.offset + span.size:,} of {span.resource}"


class Footprint(NamedTuple):
    """The bytes of a range that a command really writes."""

    span: Span
    edges: Array  # offsets in the resource: where each run of them starts, and where it stops

    @classmethod
    def of(cls, span: Span, is_written: Array) -> "Footprint":
        return cls(span, span.offset + np.flatnonzero(np.diff(is_written, prepend=False, append=False)))

    @classmethod
    def whole(cls, span: Span) -> "Footprint":
        return cls(span, np.array([span.offset, span.offset + span.size]))

    @property
    def hull(self) -> Span:
        """From the first byte to the last."""
        start, stop = (int(self.edges[0]), int(self.edges[-1])) if len(self.edges) else (self.span.offset,) * 2
        return Span(self.span.resource, start, stop - start)

    @property
    def is_solid(self) -> bool:
        return len(self.edges) == 2

    def mask(self, span: Span) -> Array:
        """For each byte of any range of the same resource."""
        inner = self.edges.clip(span.offset, span.offset + span.size)
        lengths = np.diff(inner, prepend=span.offset, append=span.offset + span.size)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
