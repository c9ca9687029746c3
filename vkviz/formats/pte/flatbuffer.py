"""Decode a flatbuffer into dataclasses, whose fields in order are the schema."""

import dataclasses
import struct
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from flatbuffers.table import Table

# The annotation is the `struct` code of the stored number.
I8 = Annotated[int, "b"]
U8 = Annotated[int, "B"]
I32 = Annotated[int, "i"]
U32 = Annotated[int, "I"]
I64 = Annotated[int, "q"]
U64 = Annotated[int, "Q"]
F64 = Annotated[float, "d"]
Flag = Annotated[bool, "?"]

Root = TypeVar("Root")


class Span(NamedTuple):
    """Where a run of bytes lies in the file. Weights stay there until they are needed."""

    start: int = 0
    size: int = 0

    def part(self, start: int, size: int) -> "Span":
        if start + size > self.size:
            raise ValueError(f"{size:,} bytes at {self.start + start:,} lie past the end of their section")
        return Span(self.start + start, size)

    def rest(self, start: int) -> "Span":
        return self.part(start, max(self.size - start, 0))


def decode(schema: type[Root], file: memoryview, span: Span) -> Root:
    """Raises ValueError if the bytes are not a whole flatbuffer."""
    decoder = _Decoder(file, span)
    try:
        root: Root = decoder.table(schema, decoder.follow(0))
    except (struct.error, TypeError) as error:
        raise ValueError("a table points outside the data") from error
    return root


class _Decoder:
    def __init__(self, file: memoryview, span: Span) -> None:
        self.span = span
        self.data = file[span.start : span.start + span.size]
        # Tables can share children, so a small file could otherwise unfold without end.
        self.items_left = span.size

    def follow(self, position: int) -> int:
        return position + int(struct.unpack_from("<I", self.data, position)[0])

    def table(self, schema: Any, position: int) -> Any:
        table = Table(self.data, position)
        found = {}
        for name, slot, read in _fields(schema):
            if offset := table.Offset(slot):
                found[name] = read(self, table, slot, position + offset)
        return schema(**found)

    def vector(self, position: int) -> tuple[int, int]:
        """The position of the first item, and the count."""
        start = self.follow(position)
        return start + 4, struct.unpack_from("<I", self.data, start)[0]

    def items(self, position: int) -> tuple[int, int]:
        start, count = self.vector(position)
        self.items_left -= count
        if self.items_left < 0:
            raise ValueError("a list is longer than the data that holds it")
        return start, count

    def numbers(self, code: str, position: int) -> tuple[Any, ...]:
        start, count = self.items(position)
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def tables(self, schema: Any, position: int) -> tuple[Any, ...]:
        start, count = self.items(position)
        return tuple(self.table(schema, self.follow(start + 4 * index)) for index in range(count))

    def text(self, position: int) -> str:
        start, count = self.vector(position)
        self.span.part(start, count)
        return str(self.data[start : start + count], "utf-8")

    def union(self, members: tuple[Any, ...], table: Table, slot: int, position: int) -> Any:
        tag_offset = table.Offset(slot - 2)
        tag = struct.unpack_from("B", self.data, table.Pos + tag_offset)[0] if tag_offset else 0
        if not 1 <= tag <= len(members):
            raise ValueError(f"a value has the unknown type tag {tag}")
        return self.table(members[tag - 1], self.follow(position))


_Read = Callable[[_Decoder, Table, int, int], Any]


@cache
def _fields(schema: Any) -> list[tuple[str, int, _Read]]:
    """Each field's name, its place in the vtable, and how to read it."""
    hints = get_type_hints(schema, include_extras=True)
    fields = []
    slot = 4
    for field in dataclasses.fields(schema):
        members = _members(hints[field.name])
        if len(members) > 1:
            slot += 2  # a union's tag takes the slot before its table
        fields.append((field.name, slot, _reader(members)))
        slot += 2
    return fields


def _members(hint: Any) -> tuple[Any, ...]:
    if isinstance(hint, UnionType):
        return tuple(member for member in get_args(hint) if member is not NoneType)
    return (hint,)


def _reader(members: tuple[Any, ...]) -> _Read:
    if len(members) > 1:
        return lambda decoder, table, slot, at: decoder.union(members, table, slot, at)
    (hint,) = members
    if hint is str:
        return lambda decoder, _table, _slot, at: decoder.text(at)
    if hint is Span:
        return lambda decoder, _table, _slot, at: decoder.span.part(*decoder.vector(at))
    if get_origin(hint) is Annotated:
        number = struct.Struct("<" + get_args(hint)[1])
        return lambda decoder, _table, _slot, at: number.unpack_from(decoder.data, at)[0]
    if get_origin(hint) is not tuple:
        return lambda decoder, _table, _slot, at: decoder.table(hint, decoder.follow(at))
    item = get_args(hint)[0]
    if get_origin(item) is Annotated:
        code = get_args(item)[1]
        return lambda decoder, _table, _slot, at: decoder.numbers(code, at)
    return lambda decoder, _table, _slot, at: decoder.tables(item, at)
