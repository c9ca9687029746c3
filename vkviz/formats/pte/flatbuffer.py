"""Decode and encode flatbuffers as dataclasses, whose fields in order are the schema."""

import dataclasses
import itertools
import struct
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from flatbuffers import Builder, number_types

from vkviz_runtime.limits import MAX_NODES, MAX_VALUES, check_limit

# The annotation is the `struct` code of the stored number.
I8 = Annotated[int, "b"]
U8 = Annotated[int, "B"]
I32 = Annotated[int, "i"]
U32 = Annotated[int, "I"]
I64 = Annotated[int, "q"]
U64 = Annotated[int, "Q"]
F64 = Annotated[float, "d"]
Flag = Annotated[bool, "?"]

_NUMBER_TYPES = {
    "b": number_types.Int8Flags,
    "B": number_types.Uint8Flags,
    "i": number_types.Int32Flags,
    "I": number_types.Uint32Flags,
    "q": number_types.Int64Flags,
    "Q": number_types.Uint64Flags,
    "d": number_types.Float64Flags,
    "?": number_types.BoolFlags,
}
_LONGEST_LISTS = {"calls": MAX_NODES, "instructions": MAX_NODES, "values": MAX_VALUES}  # by field


class UnknownFieldError(ValueError):
    """A table holds more than its schema, so encoding it again would lose something."""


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


def decode[Root](schema: type[Root], file: memoryview, span: Span, *, lossless: bool = False) -> Root:
    """Raises ValueError if the bytes are not a whole flatbuffer or, with `lossless`, hold an unknown field."""
    decoder = _Decoder(file, span, lossless)
    try:
        root: Root = decoder.table(schema, decoder.follow(0))
    except (struct.error, IndexError, TypeError) as error:
        raise ValueError("a table points outside the data") from error
    return root


def root_offsets(schema: type, file: memoryview, span: Span) -> dict[str, int]:
    """Where each field lies within a root table that `decode` has taken. It is 0 for one that is left out."""
    decoder = _Decoder(file, span, lossless=False)
    offsets = decoder.offsets(decoder.follow(0))
    return {each.name: offsets.get(each.id, 0) for each in _fields(schema)}


def encode(root: object, magic: bytes, file: memoryview) -> bytearray:
    """`file` is what the Spans in it refer to."""
    encoder = _Encoder(file)
    encoder.builder.Finish(encoder.table(root), magic)
    return bytearray(encoder.builder.Output())


class _Decoder:
    def __init__(self, file: memoryview, span: Span, lossless: bool) -> None:
        self.span = span
        self.lossless = lossless
        self.data = file[span.start : span.start + span.size]
        # Tables can share children, so a small file could otherwise unfold without end.
        self.items_left = span.size
        self.texts: dict[int, str] = {}  # shared too, so each is decoded once
        self.vtables: dict[int, dict[int, int]] = {}

    def follow(self, position: int) -> int:
        return position + int(struct.unpack_from("<I", self.data, position)[0])

    def offsets(self, table: int) -> dict[int, int]:
        """By id, where the fields that a table has lie within it."""
        vtable = table - struct.unpack_from("<i", self.data, table)[0]
        if vtable < 0:
            raise struct.error
        if vtable not in self.vtables:
            count = max(struct.unpack_from("<H", self.data, vtable)[0] // 2 - 2, 0)  # it begins with two sizes
            self.spend(count)
            offsets = struct.unpack_from(f"<{count}H", self.data, vtable + 4)
            self.vtables[vtable] = {field_id: offset for field_id, offset in enumerate(offsets) if offset}
        return self.vtables[vtable]

    def table(self, schema: Any, position: int) -> Any:
        offsets, found = self.offsets(position), {}
        for name, field_id, read, members, _ in _fields(schema):
            if offset := offsets.get(field_id):
                if name in _LONGEST_LISTS:
                    check_limit(self.vector(position + offset)[1], _LONGEST_LISTS[name], name)
                if read:
                    found[name] = read(self, position + offset)
                else:
                    tag = self.data[position + offsets[field_id - 1]] if field_id - 1 in offsets else 0
                    found[name] = self.union(members, tag, position + offset)
        if self.lossless and (last := next(reversed(offsets), -1)) >= _id_count(schema):
            field = f"field {last} of a {schema.__name__}"
            raise UnknownFieldError(f"it holds {field}, which vkviz does not know and would lose")
        return schema(**found)

    def vector(self, position: int) -> tuple[int, int]:
        """The position of the first item, and the count."""
        start = self.follow(position)
        return start + 4, struct.unpack_from("<I", self.data, start)[0]

    def items(self, position: int) -> tuple[int, int]:
        start, count = self.vector(position)
        self.spend(count)
        return start, count

    def spend(self, items: int) -> None:
        self.items_left -= items
        if self.items_left < 0:
            raise ValueError("a list is longer than the data that holds it")

    def numbers(self, code: str, position: int) -> tuple[Any, ...]:
        start, count = self.items(position)
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def tables(self, schema: Any, position: int) -> tuple[Any, ...]:
        start, count = self.items(position)
        return tuple(self.table(schema, self.follow(start + 4 * index)) for index in range(count))

    def text(self, position: int) -> str:
        start, count = self.vector(position)
        if start not in self.texts:
            self.span.part(start, count)
            self.texts[start] = str(self.data[start : start + count], "utf-8")
        return self.texts[start]

    def union(self, members: tuple[Any, ...], tag: int, position: int) -> Any:
        if not 1 <= tag <= len(members):
            raise ValueError(f"a value has the unknown type tag {tag}")
        return self.table(members[tag - 1], self.follow(position))


class _Encoder:
    def __init__(self, file: memoryview) -> None:
        self.file = file
        self.builder = Builder()

    def table(self, table: Any) -> int:
        builder, schema = self.builder, table.__class__
        present = [(each, value) for each in _fields(schema) if (value := getattr(table, each.name)) is not None]
        # Empty lists are written too: ExecuTorch takes a missing one for damage.
        children = {each.name: self.child(each, value) for each, value in present if not isinstance(value, int | float)}
        builder.StartObject(_id_count(schema))
        for (name, field_id, _, members, default), value in present:
            if name not in children:
                unwritten = None if isinstance(value, float) else default  # -0.0 equals the default
                builder.PrependSlot(_NUMBER_TYPES[get_args(members[0])[1]], field_id, value, unwritten)
                continue
            builder.PrependUOffsetTRelativeSlot(field_id, children[name], 0)
            if len(members) > 1:
                builder.PrependUint8Slot(field_id - 1, members.index(type(value)) + 1, 0)
        return int(builder.EndObject())

    def child(self, field: "_Field", value: Any) -> Any:
        builder = self.builder
        if isinstance(value, str):
            return builder.CreateSharedString(value)
        if isinstance(value, Span):
            return builder.CreateByteVector(bytes(self.file[value.start : value.start + value.size]))
        if not isinstance(value, tuple):
            return self.table(value)
        item = get_args(field.members[0])[0]
        if get_origin(item) is Annotated:
            return builder.CreateNumpyVector(np.array(value, get_args(item)[1]))
        tables = [self.table(each) for each in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()


_Read = Callable[[_Decoder, int], Any]


class _Field(NamedTuple):
    name: str
    id: int  # its place in the vtable
    read: _Read | None  # None for a union
    members: tuple[Any, ...]  # its type, or a union's types
    default: Any


@cache
def _fields(schema: Any) -> list[_Field]:
    hints = get_type_hints(schema, include_extras=True)
    fields, ids = [], itertools.count()
    for field in dataclasses.fields(schema):
        members = _members(hints[field.name])
        if is_union := len(members) > 1:
            next(ids)  # for its tag
        fields.append(_Field(field.name, next(ids), None if is_union else _reader(*members), members, field.default))
    return fields


def _id_count(schema: Any) -> int:
    return max((field.id + 1 for field in _fields(schema)), default=0)


def _members(hint: Any) -> tuple[Any, ...]:
    if isinstance(hint, UnionType):
        return tuple(member for member in get_args(hint) if member is not NoneType)
    return (hint,)


def _reader(hint: Any) -> _Read:
    if hint is str:
        return _Decoder.text
    if hint is Span:
        return lambda decoder, at: decoder.span.part(*decoder.vector(at))
    if get_origin(hint) is Annotated:
        number = struct.Struct("<" + get_args(hint)[1])
        return lambda decoder, at: number.unpack_from(decoder.data, at)[0]
    if get_origin(hint) is not tuple:
        return lambda decoder, at: decoder.table(hint, decoder.follow(at))
    item = get_args(hint)[0]
    if get_origin(item) is Annotated:
        code = get_args(item)[1]
        return lambda decoder, at: decoder.numbers(code, at)
    return lambda decoder, at: decoder.tables(item, at)
