"""What the program's host wrote and read back, straight from the capture. No device is needed."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from vkviz.executorch.linking.work import Held
from vkviz.formats.gfxr.capture import Capture, ReadBack, Span
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.commands import Dispatch, HostWrite
from vkviz_runtime.trace.descriptors import DescriptorType


class _Piece(NamedTuple):
    offset: int
    size: int
    read: Callable[[], Array]


class HostMemory:
    def __init__(self, capture: Capture) -> None:
        self._trace = trace = capture.trace
        self._writes: dict[str, list[int]] = defaultdict(list)
        self._read_backs: dict[str, list[ReadBack]] = defaultdict(list)
        for index, command in enumerate(trace.commands):
            if isinstance(command, HostWrite):
                self._writes[command.target].append(index)
        for each in capture.read_backs:
            self._read_backs[each.span.resource].append(each)

    def written(self, span: Span, position: int) -> Array | None:
        """The bytes as the host had last written them, if it has written them all."""
        content, is_known = self._written(span, position)
        return content if is_known.all() else None

    def read_back(self, held: Held, size: int, *, sure: bool) -> Array | None:
        """The first bytes of a buffer as the recording device left them, if the host has looked at them all."""
        seen = (each for each in self._read_backs[held.resource] if held.ready <= each.position <= held.lasts)
        pieces = (_Piece(*each.span[1:], each.read) for each in seen if each.is_sure or not sure)
        content, is_known = _assembled(Span(held.resource, held.offset, size), pieces)
        return content if is_known.all() else None

    def metadata(self, index: int) -> list[Array]:
        """The push constants and each uniform buffer of a command, as words."""
        if not isinstance(command := self._trace.commands[index], Dispatch):
            return []
        blocks = [
            np.frombuffer(each, np.uint8) for each in (command.arguments.push, *command.arguments.uniforms.values())
        ]
        for each in command.bindings:
            if each.type is DescriptorType.UNIFORM_BUFFER:
                size = self._trace.resources[each.resource].part(each.offset, each.size).nbytes
                blocks.append(self._written(Span(each.resource, each.offset, size), index)[0])
        return [each[: each.size // 4 * 4].view("<i4") for each in blocks]

    def _written(self, span: Span, position: int) -> tuple[Array, Array]:
        indices = self._writes[span.resource]
        commands = (self._trace.commands[at] for at in reversed(indices[: bisect_left(indices, position)]))
        writes = (each for each in commands if isinstance(each, HostWrite))
        return _assembled(span, (_Piece(each.offset, each.content.nbytes, each.read) for each in writes))


def _assembled(span: Span, pieces: Iterable[_Piece]) -> tuple[Array, Array]:
    """The bytes, each from the first piece that has it, and which of them any piece has."""
    content, is_known = np.zeros(span.size, np.uint8), np.zeros(span.size, bool)
    for offset, size, read in pieces:
        start, stop = max(offset, span.offset), min(offset + size, span.offset + span.size)
        if start < stop:
            part = slice(start - span.offset, stop - span.offset)
            np.copyto(
                content[part], read().reshape(-1).view(np.uint8)[start - offset : stop - offset], where=~is_known[part]
            )
            is_known[part] = True
            if is_known.all():
                break
    return content, is_known
