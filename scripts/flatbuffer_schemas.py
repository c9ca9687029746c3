"""Compare an exporter's .fbs files with the dataclasses that vkviz decodes into."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from vkviz.formats.pte import container, delegate, schema, writer
from vkviz.formats.pte.flatbuffer import Span

ROOTS = {
    "schema/program.fbs": (schema.Program, container.PROGRAM_MAGIC),
    "backends/vulkan/serialization/schema.fbs": (schema.VulkanGraph, writer.GRAPH_MAGIC),
    "extension/flat_tensor/serialize/flat_tensor.fbs": (schema.DataFile, container.DATA_MAGIC),
    "devtools/bundled_program/schema/bundled_program_schema.fbs": (schema.Bundle, container.BUNDLE_MAGIC),
}
UNDERSTANDS: dict[str, Callable[[int], bool]] = {  # the other enums are only copied, or hold their one value
    "ScalarType": lambda code: code in container.SCALAR_TYPES,
    "VkDataType": lambda code: code in (*delegate.DATA_TYPES, schema.SAME_AS_TYPE),
    "VkStorageType": lambda code: code in delegate.STORAGES,
    "VkMemoryLayout": lambda code: code in (*delegate.PACKINGS, *delegate.INT8_PACKINGS, schema.UNSET_CHOICE),
}
_SPELLINGS = {
    "b": "byte int8",
    "B": "ubyte uint8",
    "i": "int int32",
    "I": "uint uint32",
    "q": "long int64",
    "Q": "ulong uint64",
    "d": "double float64",
    "?": "bool",
}
_CODES = {name: code for code, names in _SPELLINGS.items() for name in names.split()}


class Stated:
    """The declarations of an .fbs file, and of those that it includes."""

    def __init__(self, path: Path) -> None:
        own = _without_comments(path)
        text = own + "".join(_without_comments(path.with_name(each)) for each in re.findall(r'include "(.*?)"', own))
        self.root = re.findall(r"root_type\s+(\w+)", own)[0]
        self.magic = re.findall(r'file_identifier\s+"(.*?)"', own)[0].encode()
        self.tables = {
            name: re.findall(r"(\w+)\s*:\s*(\[?[\w.]+\]?)\s*(?:=\s*([\w.-]+))?[^;]*;", body)
            for name, body in re.findall(r"table\s+(\w+)\s*\{(.*?)\}", text, re.DOTALL)
        }
        self.unions = {
            name: re.findall(r"\w+", body) for name, body in re.findall(r"union\s+(\w+)\s*\{(.*?)\}", text, re.DOTALL)
        }
        enums = re.findall(r"enum\s+(\w+)\s*:\s*(\w+)\s*\{(.*?)\}", text, re.DOTALL)
        self.underlying = {name: number_type for name, number_type, _ in enums}
        self.enums = {name: dict(_numbered(body)) for name, _, body in enums}

    def gaps(self, root: type, magic: bytes) -> Iterator[str]:
        if self.magic != magic:
            yield f"the identifier of {self.root} is {self.magic.decode()}, not {magic.decode()}"
        yield from dict.fromkeys(self._table_gaps(self.root, root))
        for name in sorted(self.enums.keys() & UNDERSTANDS.keys()):
            yield from (
                f"{name} {key} = {code}" for key, code in self.enums[name].items() if not UNDERSTANDS[name](code)
            )

    def _table_gaps(self, table: str, ours: Any) -> Iterator[str]:
        hints, fields = get_type_hints(ours, include_extras=True), dataclasses.fields(ours)
        for (name, kind, default), field in zip(self.tables[table], fields, strict=False):
            yield from self._type_gaps(f"{table}.{name}", kind, hints[field.name])
            if isinstance(field.default, int | float) and field.default != self._number(kind, default):
                yield f"the field {table}.{name} has the default {default or 0}, not {field.default}"
        yield from (f"the field {table}.{name}: {kind}" for name, kind, _ in self.tables[table][len(fields) :])

    def _type_gaps(self, field: str, kind: str, hint: Any) -> Iterator[str]:
        members = [each for each in get_args(hint) if each is not NoneType] if isinstance(hint, UnionType) else [hint]
        ours, kind = members[0], kind if kind.startswith("[") else kind.rpartition(".")[2]
        if kind in self.unions:
            for theirs, member in zip(self.unions[kind], members, strict=False):
                yield from self._table_gaps(theirs, member)
            yield from (f"the member {each} of the union {kind}" for each in self.unions[kind][len(members) :])
        elif kind in self.tables and dataclasses.is_dataclass(ours):
            yield from self._table_gaps(kind, ours)
        elif kind.startswith("[") and get_origin(ours) is tuple:
            yield from self._type_gaps(field, kind[1:-1], get_args(ours)[0])
        elif not self._is_same_plain_type(kind, ours):
            yield f"the field {field} has another type: {kind}"

    def _is_same_plain_type(self, kind: str, ours: Any) -> bool:
        if get_origin(ours) is Annotated:
            return bool(get_args(ours)[1] == _CODES.get(self.underlying.get(kind, kind)))
        return (ours is str and kind == "string") or (ours is Span and _CODES.get(kind.strip("[]")) in ("b", "B"))

    def _number(self, kind: str, default: str) -> float:
        named = self.enums.get(kind.rpartition(".")[2], {"true": 1, "false": 0})
        return named[default] if default in named else float(default or 0)


def _without_comments(path: Path) -> str:
    return re.sub("//.*", "", path.read_text("utf-8"))


def _numbered(enum: str) -> Iterator[tuple[str, int]]:
    code = -1
    for name, stated in re.findall(r"(\w+)\s*(?:=\s*(-?\d+))?\s*(?:,|$)", enum):
        code = int(stated) if stated else code + 1
        yield name, code


def schema_gaps(package: Path) -> Iterator[str]:
    for name, expected in ROOTS.items():
        if (package / name).exists():
            yield from Stated(package / name).gaps(*expected)
        else:
            yield f"the schema {name} is no longer there"
