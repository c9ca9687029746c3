"""A SPIR-V module as instructions, with the tables that link them."""

import struct
from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

_MAGIC = 0x07230203
_NEWEST_VERSION = 0x00010300  # what Vulkan 1.1 takes
_HEADER_WORDS = 5


class Op(IntEnum):
    UNDEF = 1
    NAME = 5
    MEMBER_NAME = 6
    STRING = 7
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    BOOL = 20
    INT = 21
    FLOAT = 22
    VECTOR = 23
    MATRIX = 24
    IMAGE = 25
    SAMPLED_IMAGE = 27
    ARRAY = 28
    RUNTIME_ARRAY = 29
    STRUCT = 30
    POINTER = 32
    CONSTANT_TRUE = 41
    CONSTANT = 43
    COMPOSITE = 44
    CONSTANT_NULL = 46
    SPECIALISED_TRUE = 48
    SPECIALISED_FALSE = 49
    SPECIALISED = 50
    SPECIALISED_COMPOSITE = 51
    SPECIALISED_OPERATION = 52
    FUNCTION = 54
    PARAMETER = 55
    CALL = 57
    VARIABLE = 59
    TEXEL_POINTER = 60
    LOAD = 61
    STORE = 62
    ACCESS = 65
    ARRAY_LENGTH = 68
    DECORATE = 71
    DECORATE_MEMBER = 72
    PICK_COMPONENT = 77
    COPY = 83
    IMAGE_WRITE = 99
    IMAGE_OF = 100
    IMAGE_SIZE_AT_LEVEL = 103
    IMAGE_SIZE = 104
    ATOMIC_STORE = 228
    EXECUTION_MODE_ID = 331


class Decoration(IntEnum):
    SPECIALISATION_ID = 1
    BUFFER_BLOCK = 3
    ARRAY_STRIDE = 6
    BUILT_IN = 11
    BINDING = 33
    SET = 34
    OFFSET = 35


_TYPES = range(19, 34)
_CONSTANTS = range(41, 53)
_DERIVED = (Op.TEXEL_POINTER, Op.LOAD, Op.ACCESS, Op.COPY, Op.IMAGE_OF)  # from their first operand


class Instruction(NamedTuple):
    op: int
    words: tuple[int, ...]


def text_of(words: Iterable[int]) -> str:
    return b"".join(word.to_bytes(4, "little") for word in words).partition(b"\0")[0].decode(errors="replace")


class Module:
    """Damage shows as a ValueError or a LookupError, here or in a later query."""

    def __init__(self, binary: bytes) -> None:
        if len(binary) % 4 or len(binary) < 4 * _HEADER_WORDS or int.from_bytes(binary[:4], "little") != _MAGIC:
            raise ValueError("it is not a whole SPIR-V module")
        words = struct.unpack(f"<{len(binary) // 4}I", binary)
        if words[1] > _NEWEST_VERSION:
            raise ValueError("it is newer than SPIR-V 1.3; compile it with --target-env=vulkan1.1")
        self.header = words[:_HEADER_WORDS]
        self.instructions: list[Instruction] = []
        self.by_op: dict[int, list[tuple[int, ...]]] = defaultdict(list)
        at = _HEADER_WORDS
        while at < len(words):
            length, op = divmod(words[at], 2**16)
            if not 0 < length <= len(words) - at:
                raise ValueError("it ends within an instruction")
            self.instructions.append(Instruction(op, words[at + 1 : at + length]))
            self.by_op[op].append(self.instructions[-1].words)
            at += length

    @cached_property
    def definitions(self) -> dict[int, Instruction]:
        """Types, constants, variables and what is derived from a variable, by id."""
        has_type = {*_CONSTANTS, *_DERIVED, Op.VARIABLE, Op.UNDEF}
        return {
            each.words[each.op in has_type]: each
            for each in self.instructions
            if each.op in _TYPES or each.op in has_type
        }

    @cached_property
    def names(self) -> dict[int | tuple[int, int], str]:
        """By id, or by a struct's id and a member's number."""
        members = {(words[0], words[1]): text_of(words[2:]) for words in self.by_op[Op.MEMBER_NAME]}
        return {**{words[0]: text_of(words[1:]) for words in self.by_op[Op.NAME]}, **members}  # type: ignore[dict-item]

    @cached_property
    def _decorations(self) -> dict[tuple[int, ...], int]:
        whole = {words[:2]: (*words, 1)[2] for words in self.by_op[Op.DECORATE]}
        return whole | {words[:3]: (*words, 1)[3] for words in self.by_op[Op.DECORATE_MEMBER]}

    def decoration(self, target: int, kind: Decoration, member: int | None = None) -> int | None:
        return self._decorations.get((target, kind) if member is None else (target, member, kind))

    def built_in(self, number: int) -> int | None:
        return next((words[0] for words in self.by_op[Op.DECORATE] if words[1:] == (Decoration.BUILT_IN, number)), None)

    def pointee(self, variable: int) -> int:
        return self.definitions[self.definitions[variable].words[0]].words[2]

    def origins(self, target: int) -> set[int]:
        """The variables that a pointer or an image may come from."""
        found, waiting, seen = set(), [target], set()
        while waiting:
            if (current := waiting.pop()) not in seen:
                seen.add(current)
                op, words = self.definitions.get(current, (None, ()))
                found |= {current} if op == Op.VARIABLE else set()
                waiting += words[2:3] if op in _DERIVED else self._arguments.get(current, ())
        return found

    @cached_property
    def _arguments(self) -> dict[int, list[int]]:
        """What is passed for each parameter."""
        parameters: dict[int, list[int]] = {}
        latest: list[int] = []
        for op, words in self.instructions:
            if op == Op.FUNCTION:
                latest = parameters[words[1]] = []
            elif op == Op.PARAMETER:
                latest.append(words[1])
        passed = defaultdict(list)
        for _, _, function, *arguments in self.by_op[Op.CALL]:
            for parameter, argument in zip(parameters[function], arguments, strict=True):
                passed[parameter].append(argument)
        return passed


def binary_of(header: Iterable[int], instructions: Iterable[Instruction]) -> bytes:
    words = [*header, *(word for op, rest in instructions for word in (len(rest) + 1 << 16 | op, *rest))]
    return struct.pack(f"<{len(words)}I", *words)
