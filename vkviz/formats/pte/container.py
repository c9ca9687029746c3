"""The outer layers of .pte, .bpte and .ptd files: headers, segments and where the weights are."""

import math
import re
import struct
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from vkviz.formats.beside import inside
from vkviz.formats.pte import schema
from vkviz.formats.pte.flatbuffer import Span, decode
from vkviz.formats.stored import BFLOAT16, StoredType, stored_type, stored_weight
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Shape, Weight
from vkviz_runtime.graph.weights import MappedFile

PROGRAM_MAGIC = b"ET12"
BUNDLE_MAGIC = b"BP08"
SEGMENTS_MAGIC = b"eh00"
BLOB_MAGIC = b"VH00"
_DATA_MAGIC = b"FT01"
_SHARD_PREFIX = "vulkan_constants"  # of the files that the Vulkan exporter names itself, whose keys are hashes

_SCALAR_TYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])),
    11: "bool",
    15: BFLOAT16,
}


def scalar_type(code: int) -> StoredType:
    return stored_type(_SCALAR_TYPES, code)


class Bytes(NamedTuple):
    file: MappedFile
    span: Span

    def view(self) -> memoryview:
        return self.file.bytes[self.span.start : self.span.start + self.span.size]

    def part(self, start: int, size: int) -> "Bytes":
        return Bytes(self.file, self.span.part(start, size))

    def rest(self, start: int) -> "Bytes":
        return Bytes(self.file, self.span.rest(start))

    def has(self, magic: bytes, at: int = 4) -> bool:
        return self.view()[at : at + len(magic)] == magic

    def numbers(self, layout: str, at: int) -> tuple[int, ...]:
        return struct.unpack(layout, self.part(at, struct.calcsize(layout)).view())

    def weight(self, stored: StoredType, shape: Shape, dim_order: Sequence[int] = ()) -> Weight:
        order = list(dim_order or range(len(shape)))
        strides = [math.prod(shape[inner] for inner in order[order.index(dim) + 1 :]) for dim in range(len(shape))]
        return stored_weight(self.view, self.span.size, stored, shape, strides)


def whole(file: MappedFile) -> Bytes:
    return Bytes(file, Span(0, len(file.bytes)))


class Container:
    def __init__(self, file: MappedFile, *, lossless: bool = False) -> None:
        self.file = file
        data = whole(file)
        self.bundle = decode(schema.Bundle, file.bytes, data.span) if data.has(BUNDLE_MAGIC) else None
        if self.bundle:
            data = Bytes(file, self.bundle.program)
        if not data.has(PROGRAM_MAGIC):
            if re.fullmatch(rb"ET\d\d", magic := bytes(data.view()[4:8])):
                raise InputError(f"its format is {magic.decode()}, and this vkviz reads {PROGRAM_MAGIC.decode()}")
            raise InputError(f"it is not an ExecuTorch program: bytes 4 to 7 are not {PROGRAM_MAGIC.decode()}")
        self.data = data
        self.program = decode(schema.Program, file.bytes, data.span, lossless=lossless)
        base = data.numbers("<Q", 24)[0] if data.has(SEGMENTS_MAGIC, at=8) else data.span.size
        self.segments = _segments(data, base, self.program.segments)
        self.named = {entry.key: self.segments[entry.segment] for entry in self.program.named_data}

    def in_pool(self, pool: schema.Pool, index: int) -> Bytes:
        return self.segments[pool.segment].rest(pool.offsets[index])

    def constant(self, index: int) -> Bytes:
        pool = self.program.constant_pool
        if pool and pool.offsets:
            return self.in_pool(pool, index)
        return Bytes(self.file, self.program.inline_constants[index].data)

    def blob(self, place: schema.BlobPlace) -> Bytes:
        if place.in_segment:
            return self.segments[place.index]
        return Bytes(self.file, self.program.inline_blobs[place.index].data)

    def vulkan_blob(self, place: schema.BlobPlace) -> tuple[Bytes, Bytes]:
        """A Vulkan delegate's graph, and the data of its constants that have no key."""
        blob = self.blob(place)
        if not blob.has(BLOB_MAGIC):
            return blob, blob.part(0, 0)
        graph_start, graph_size, data_start, data_size = blob.numbers("<IIIQ", 10)
        return blob.part(graph_start, graph_size), blob.rest(data_start if data_size else 0)

    def named_bytes(self, key: str) -> Bytes:
        """From the program or a .ptd beside it."""
        if data := self.named.get(key) or self.beside.get(key):
            return data
        path = self.file.path
        raise InputError(f"{path.name} keeps its weights in a .ptd file, and none in {path.parent} holds {key!r}")

    def named_weight(self, key: str, stored: StoredType, shape: Shape, dim_order: Sequence[int] = ()) -> Weight:
        """A missing one fails only when read, so the graph still opens."""
        if key in self.named or key in self.beside:
            return self.named_bytes(key).weight(stored, shape, dim_order)
        return stored_weight(lambda: self.named_bytes(key).view(), None, stored, shape)

    @cached_property
    def beside(self) -> dict[str, Bytes]:
        """A .pte does not name its .ptd. One of the same name keeps other models' out; the rest must not disagree."""
        path = self.file.path
        candidates = sorted(each for each in path.parent.iterdir() if each.suffix.lower() == ".ptd" and each.is_file())
        own = [each for each in candidates if each.stem == path.stem]
        shards = [each for each in candidates if each.stem.startswith(_SHARD_PREFIX)]
        found: dict[str, Bytes] = {}
        for candidate in [*own, *shards] if own else candidates:
            for key, data in _named_data(MappedFile(inside(path.parent, candidate.name, linked_to=path))).items():
                if key in found and found[key].view() != data.view():
                    raise InputError(
                        f"{found[key].file.path.name} and {candidate.name} both hold {key!r}; "
                        f"rename the right one to {path.stem}.ptd"
                    )
                found[key] = data
        return found


def _named_data(file: MappedFile) -> dict[str, Bytes]:
    data = whole(file)
    try:
        if not data.has(_DATA_MAGIC):
            raise ValueError(f"bytes 4 to 7 are not {_DATA_MAGIC.decode()}")
        table = decode(schema.DataFile, file.bytes, data.span)
        segments = _segments(data, data.numbers("<Q", 32)[0], table.segments)
        return {entry.key: segments[entry.segment] for entry in table.named_data}
    except (ValueError, IndexError) as error:
        raise InputError(f"{file.path.name} is damaged: {error}") from error


def _segments(data: Bytes, base: int, segments: Sequence[schema.Segment]) -> list[Bytes]:
    if any(each.size and base + each.offset + each.size > data.span.size for each in segments):
        raise ValueError(f"it ends after {data.span.size:,} bytes, before its data does")
    return [data.part(base + each.offset, each.size) if each.size else data.part(0, 0) for each in segments]
