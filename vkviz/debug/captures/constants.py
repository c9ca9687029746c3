"""A captured dispatch's specialisation, push and uniform constants, by the names that its shader has for them."""

import struct
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from vkviz_runtime.spirv.lines import spirv_with_lines
from vkviz_runtime.spirv.module import module_of
from vkviz_runtime.spirv.reflection import BlockMember, Interface, reflect
from vkviz_runtime.trace.commands import Binding, Dispatch, Shader
from vkviz_runtime.trace.descriptors import DescriptorType

Number = int | float


class ConstantKind(StrEnum):
    SPECIALISATION = "specialisation"
    PUSH = "push"
    UNIFORM = "uniform"


class Constant(NamedTuple):
    kind: ConstantKind
    name: str
    numbers: tuple[Number, ...]  # several for a vector or an array


def interface_of(dispatch: Dispatch) -> Interface:
    return _interface(dispatch.shader, tuple((dispatch.arguments.specialisation or {}).items()))


@lru_cache(maxsize=1024)
def _interface(shader: Shader, specialisation: tuple[tuple[int, bytes], ...]) -> Interface:
    return reflect(module_of(spirv_with_lines(shader)), dict(specialisation), shader.entry_point)


def uniform_bindings(dispatch: Dispatch) -> list[Binding]:
    return [each for each in dispatch.bindings if each.type is DescriptorType.UNIFORM_BUFFER]


def constants_of(dispatch: Dispatch, content_of: Callable[[Binding], bytes]) -> Iterator[Constant]:
    """`content_of` gives what a uniform buffer holds, or nothing if that is not known."""
    interface, specialisation = interface_of(dispatch), dispatch.arguments.specialisation or {}
    for number, name, code, default in sorted(interface.constants):
        given = specialisation.get(number, b"")
        is_given = len(given) >= struct.calcsize(code)
        yield Constant(
            ConstantKind.SPECIALISATION, name, struct.unpack_from(f"<{code}", given) if is_given else (default,)
        )
    yield from _members(ConstantKind.PUSH, "", interface.push, dispatch.arguments.push)
    for binding in uniform_bindings(dispatch):
        for block in interface.descriptors:
            if (block.set, block.binding) == (binding.set, binding.number):
                is_named = block.members and block.name == block.members[-1].name
                prefix = "" if is_named else f"{block.name or f'binding_{block.binding}'}."
                yield from _members(ConstantKind.UNIFORM, prefix, block.members, content_of(binding))


def _members(kind: ConstantKind, prefix: str, members: Sequence[BlockMember], content: bytes) -> Iterator[Constant]:
    for name, code, offsets, _ in members:
        if code and offsets[-1] + struct.calcsize(code) <= len(content):
            yield Constant(kind, prefix + name, tuple(struct.unpack_from(f"<{code}", content, at)[0] for at in offsets))
