"""Copies, fills and clears, as they are recorded."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from vkviz.formats.gfxr.capture import GapKind
from vkviz.formats.gfxr.decoding import Record
from vkviz.formats.gfxr.objects import ALL_THE_REST, WHOLE_SIZE, Objects
from vkviz.formats.gfxr.recording import Recorder
from vkviz.formats.gfxr.steps import StepMaker
from vkviz.formats.gfxr.timeline import Lack, LackError
from vkviz_runtime.tensor import Extents
from vkviz_runtime.trace.commands import Access, Binding, Command, Copy, Fill, HostWrite, RegionCopy, Rows

_WORD = struct.Struct("<I")
_QUERY_BYTES = 16  # a wide result, and whether it is available


class Transfers:
    def __init__(self, objects: Objects, recorder: Recorder, maker: StepMaker) -> None:
        self._objects, self._recorder, self._maker = objects, recorder, maker

    def copy_buffer(self, commands: int, source: int, target: int, regions: Sequence[Record]) -> None:
        with self._recording(commands, "vkCmdCopyBuffer", target):
            for each in regions:
                read = self._objects.bytes_of(source, each.source_offset, each.size)
                written = self._objects.bytes_of(target, each.target_offset, read.size)
                copy = Copy(read.resource, written.resource, read.size, read.offset, written.offset, op="copy")
                self._add(commands, copy, target, source)

    def copy_image(self, commands: int, source: int, target: int, regions: Sequence[Record]) -> None:
        with self._recording(commands, "vkCmdCopyImage", target):
            for each in regions:
                read, source_at, extents = self._box(source, each.source, each.source_at, each.extent)
                written, target_at, _ = self._box(target, each.target, each.target_at, each.extent)
                self._add(commands, RegionCopy(read, written, extents, source_at, target_at, op="copy"), target, source)

    def copy_to_image(self, commands: int, buffer: int, image: int, regions: Sequence[Record]) -> None:
        with self._recording(commands, "vkCmdCopyBufferToImage", image):
            for each in regions:
                written, at, extents = self._box(image, each.part, each.at, each.extent)
                read, rows = self._rows(buffer, each, written, extents)
                self._add(commands, RegionCopy(read, written, extents, rows, at, op="copy"), image, buffer)

    def copy_from_image(self, commands: int, image: int, buffer: int, regions: Sequence[Record]) -> None:
        with self._recording(commands, "vkCmdCopyImageToBuffer", buffer):
            for each in regions:
                read, at, extents = self._box(image, each.part, each.at, each.extent)
                written, rows = self._rows(buffer, each, read, extents)
                self._add(commands, RegionCopy(read, written, extents, at, rows, op="copy"), buffer, image)

    def update_buffer(self, commands: int, buffer: int, offset: int, content: bytes) -> None:
        with self._recording(commands, "vkCmdUpdateBuffer", buffer):
            resource, start, _ = self._objects.bytes_of(buffer, offset, len(content))
            self._add(commands, HostWrite(resource, np.frombuffer(content, np.uint8), start, op="update"), buffer)

    def fill_buffer(self, commands: int, buffer: int, offset: int, size: int, word: int) -> None:
        with self._recording(commands, "vkCmdFillBuffer", buffer):
            resource, start, nbytes = self._objects.bytes_of(buffer, offset, size)
            if nbytes := nbytes - nbytes % _WORD.size if size == WHOLE_SIZE else nbytes:
                self._add(commands, Fill(resource, 0, start, nbytes, _WORD.pack(word), op="fill"), buffer)

    def clear_image(self, commands: int, image: int, colour: bytes, parts: Sequence[Record]) -> None:
        with self._recording(commands, "vkCmdClearColorImage", image):
            for part in parts:
                for level in self._objects.levels_of(image, part.level, part.levels):
                    layers = self._objects.layers_of(level, part.layer, part.layers)
                    self._add(commands, Fill(level, pattern=colour, layers=layers, op="clear"), image)

    def blit_image(self, commands: int, source: int, target: int, regions: Sequence[Record]) -> None:
        with self._recording(commands, "vkCmdBlitImage", target):
            for each in regions:
                extent = _between(*each.source_corners)
                if extent != _between(*each.target_corners) or min(extent) < 1:
                    raise LackError(GapKind.UNSUPPORTED, "it scales or flips")
                read, source_at, extents = self._box(source, each.source, each.source_corners[0], extent)
                written, target_at, _ = self._box(target, each.target, each.target_corners[0], extent)
                blit = RegionCopy(read, written, extents, source_at, target_at, is_blit=True, op="blit")
                self._add(commands, blit, target, source)

    def resolve_image(self, commands: int, target: int) -> None:
        self._skip(commands, "vkCmdResolveImage", Lack(GapKind.UNSUPPORTED, "it is not replayed"), target)

    def copy_queries(self, commands: int, count: int, buffer: int, offset: int, stride: int) -> None:
        with self._recording(commands, "vkCmdCopyQueryPoolResults", buffer):
            resource, start, rest = self._objects.bytes_of(buffer, offset, WHOLE_SIZE)
            written = Binding(resource, Access.WRITE, offset=start, size=min(count * stride or _QUERY_BYTES, rest))
            lack = Lack(GapKind.UNSUPPORTED, "vkCmdCopyQueryPoolResults: queries are not replayed")
            self._recorder.add(commands, self._maker.skipped("queries", lack, [written], [buffer]))

    @contextmanager
    def _recording(self, commands: int, call: str, target: int) -> Iterator[None]:
        try:
            yield
        except LackError as error:
            self._skip(commands, call, error.lack, target)

    def _skip(self, commands: int, call: str, lack: Lack, target: int) -> None:
        """It may have written all of its target."""
        spans = self._objects.bound[target].spans if target in self._objects.bound else []
        written = [Binding(resource, Access.WRITE, offset=offset, size=size) for resource, offset, size in spans]
        named = Lack(lack.kind, f"{call}: {lack.reason}")
        self._recorder.add(commands, self._maker.skipped(call, named, written, [target] * len(written)))

    def _add(self, commands: int, command: Command, *handles: int) -> None:
        self._recorder.add(commands, self._maker.step(command, handles))

    def _box(self, image: int, part: Record, at: Extents, extent: Extents) -> tuple[str, Extents, Extents]:
        """A level's resource, a first texel and extents. Below three dims, z counts layers."""
        (name,) = self._objects.levels_of(image, part.level, 1)
        resource = self._objects.resources[name]
        if resource.dims == 3:
            return name, at, extent
        layers = resource.layers - part.layer if part.layers == ALL_THE_REST else part.layers
        return name, (at[0], at[1], part.layer), (extent[0], extent[1], layers)

    def _rows(self, buffer: int, region: Record, image: str, extents: Extents) -> tuple[str, Rows]:
        texel_bytes = self._objects.resources[image].format.nbytes
        row_bytes = (region.row_length or extents[0]) * texel_bytes
        rows = Rows(0, texel_bytes, row_bytes, (region.image_height or extents[1]) * row_bytes)
        span = self._objects.bytes_of(buffer, region.offset, rows.size(extents))
        return span.resource, rows._replace(offset=span.offset)


def _between(first: Extents, last: Extents) -> Extents:
    x, y, z = map(int.__sub__, last, first)
    return x, y, z
