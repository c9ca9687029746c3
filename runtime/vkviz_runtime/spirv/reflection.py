"""What a compute shader declares: bindings, blocks of values, specialisation constants and its work group."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import cache
from types import MappingProxyType
from typing import NamedTuple

from vkviz_runtime.spirv.constants import Constants
from vkviz_runtime.spirv.module import Decoration, Module, Op, text_of
from vkviz_runtime.tensor import Extents, ceil_div

_COMPUTE, _LOCAL_SIZE_MODE, _WORK_GROUP_SIZE, _LOCAL_SIZE_ID_MODE = 5, 17, 25, 38
_UNIFORM_CONSTANT, _UNIFORM, _SHARED, _PUSH_CONSTANT, _STORAGE_BUFFER = 0, 2, 4, 9, 12
_ATOMIC_UPDATES = range(229, 243)
_IMAGE_DIMS = {1: 2, 2: 3}
_IMAGE_FORMATS = {0: "", 1: "rgba32f", 2: "rgba16f", 21: "rgba32i", 23: "rgba8i", 32: "rgba8ui"}
_MOST_BLOCK_BYTES = 16384  # Vulkan's least maxUniformBufferRange

# The device feature that each capability needs, beyond those that every device has.
_FEATURES = {
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
    22: "shaderInt16",
    39: "shaderInt8",
    55: "shaderStorageImageReadWithoutFormat",
    56: "shaderStorageImageWriteWithoutFormat",
    4433: "storageBuffer16BitAccess",
    4434: "uniformAndStorageBuffer16BitAccess",
    4448: "storageBuffer8BitAccess",
    4449: "uniformAndStorageBuffer8BitAccess",
    5055: "shaderSubgroupClock",
}
_ALWAYS_THERE = {0, 1, 49, 50, *range(61, 69)}  # matrices, image formats and queries, and subgroup operations


class Access(StrEnum):
    BUFFER = "storage buffer"
    IMAGE = "storage image"
    SAMPLED = "sampled image"


class Slot(NamedTuple):
    """A binding for a tensor."""

    variable: int
    binding: int
    name: str
    access: Access
    element: str  # a `struct` code, or nothing for a buffer of structs
    is_written: bool
    stride: int = 1  # bytes of an item in a buffer
    dims: int = 0  # of an image
    image_format: str = ""


class Field(NamedTuple):
    name: str  # with a dot for each struct that it lies in
    code: str  # of `struct`
    offsets: tuple[int, ...]  # of each of its numbers
    is_used: bool


class Constant(NamedTuple):
    number: int
    name: str
    code: str
    default: float


class Interface(NamedTuple):
    """Only what the shader uses."""

    entry_point: str
    slots: tuple[Slot, ...]
    uniforms: Mapping[int, tuple[Field, ...]]  # by binding
    push: tuple[Field, ...]
    constants: tuple[Constant, ...]  # those that are not the local size
    local_size: Extents
    local_ids: tuple[int | None, ...]  # the specialisation id of each axis that has one
    features: tuple[str, ...]


def reflect(code: Module, specialisation: Mapping[int, bytes] = MappingProxyType({})) -> Interface:
    """The local size and the arrays in blocks follow `specialisation`."""
    entries = [words for words in code.by_op[Op.ENTRY_POINT] if words[0] == _COMPUTE]
    if len(entries) != 1:
        raise ValueError(f"it has {len(entries)} compute entry points, and must have one")
    used, written = _uses(code)
    values = Constants(code, specialisation)
    slots, uniforms = [], {}
    push: tuple[Field, ...] = ()
    for _, variable, storage, *_ in code.by_op[Op.VARIABLE]:
        if variable not in used:
            continue
        if storage == _PUSH_CONSTANT:
            push = _block(code, values, variable, used[variable])
        elif storage in (_UNIFORM_CONSTANT, _UNIFORM, _STORAGE_BUFFER):
            binding = code.decoration(variable, Decoration.BINDING) or 0
            if code.decoration(variable, Decoration.SET):
                raise ValueError(f"{_name(code, variable)} is not in set 0")
            if storage == _UNIFORM and not code.decoration(code.pointee(variable), Decoration.BUFFER_BLOCK):
                uniforms[binding] = _block(code, values, variable, used[variable])
            else:
                slots.append(_slot(code, variable, binding, variable in written))
    local_size, local_ids = _work_group(code, values)
    constants = tuple(each for each in _constants(code) if each.number not in local_ids)
    capabilities = (words[0] for words in code.by_op[Op.CAPABILITY] if words[0] not in _ALWAYS_THERE)
    features = tuple(_FEATURES.get(each, f"SPIR-V capability {each}") for each in capabilities)
    return Interface(text_of(entries[0][2:]), tuple(slots), uniforms, push, constants, local_size, local_ids, features)


def shared_bytes(code: Module, specialisation: Mapping[int, bytes]) -> int:
    """Laid out as a storage buffer would be, which is the most that Vulkan lets a driver take."""
    constants = Constants(code, specialisation)

    @cache
    def size_and_alignment(kind: int, variable: str) -> tuple[int, int]:
        op, (_, *operands) = code.definitions[kind]
        if op == Op.STRUCT:
            members = [size_and_alignment(each, variable) for each in operands]
            alignment = max((each for _, each in members), default=1)
            return _aligned(_end_of(members), alignment), alignment
        if op in (Op.MATRIX, Op.ARRAY):
            size, alignment = size_and_alignment(operands[0], variable)
            count = constants.length(operands[1], variable) if op == Op.ARRAY else operands[1]
            return count * _aligned(size, alignment), alignment
        size, count = struct.calcsize(_scalar(code, kind)), operands[1] if op == Op.VECTOR else 1
        return size * count, size * (4 if count == 3 else count)

    shared = (variable for _, variable, storage, *_ in code.by_op[Op.VARIABLE] if storage == _SHARED)
    return _end_of(size_and_alignment(code.pointee(each), code.names.get(each) or "a shared array") for each in shared)


def _end_of(members: Iterable[tuple[int, int]]) -> int:
    end = 0
    for size, alignment in members:
        end = _aligned(end, alignment) + size
    return end


def _aligned(offset: int, alignment: int) -> int:
    return ceil_div(offset, alignment) * alignment


def _uses(code: Module) -> tuple[dict[int, set[int | None]], set[int]]:
    """The members of each variable that are touched (None for all), and the variables that are written."""
    used: dict[int, set[int | None]] = {}
    written: set[int] = set()
    for op, words in code.instructions:
        if op in (Op.STORE, Op.IMAGE_WRITE, Op.ATOMIC_STORE) or op in _ATOMIC_UPDATES:
            written |= code.origins(words[2 if op in _ATOMIC_UPDATES else 0])
        elif op in (Op.LOAD, Op.ACCESS, Op.ARRAY_LENGTH, Op.TEXEL_POINTER):
            first = code.definitions.get(words[3]) if op == Op.ACCESS and len(words) > 3 else None
            for variable in code.origins(words[2]) if words[2] not in code.definitions else {words[2]}:
                used.setdefault(variable, set()).add(first.words[2] if first and first.op == Op.CONSTANT else None)
    return used, written


def _name(code: Module, variable: int) -> str:
    """A block with no name of its own goes by its last member's."""
    kind = code.pointee(variable)
    return code.names.get(variable) or code.names.get((kind, len(code.definitions[kind].words) - 2), "")


def _scalar(code: Module, kind: int) -> str:
    op, (_, *operands) = code.definitions[kind]
    if op == Op.VECTOR:
        return _scalar(code, operands[0])
    if op == Op.FLOAT:
        return {16: "e", 32: "f", 64: "d"}[operands[0]]
    if op == Op.INT:
        signed = {8: "b", 16: "h", 32: "i", 64: "q"}[operands[0]]
        return signed if operands[1] else signed.upper()
    return "I" if op == Op.BOOL else ""


def _slot(code: Module, variable: int, binding: int, is_written: bool) -> Slot:
    name, (op, words) = _name(code, variable), code.definitions[code.pointee(variable)]
    if op == Op.STRUCT:
        last_op, last = code.definitions[words[-1]]
        element = _scalar(code, last[1] if last_op in (Op.ARRAY, Op.RUNTIME_ARRAY) else words[-1])
        stride = code.decoration(words[-1], Decoration.ARRAY_STRIDE) or 1
        return Slot(variable, binding, name, Access.BUFFER, element, is_written, stride)
    image_op, image = code.definitions[words[1]] if op == Op.SAMPLED_IMAGE else (op, words)
    if image_op != Op.IMAGE or image[2] not in _IMAGE_DIMS or image[4] or (op == Op.IMAGE and image[6] == 1):
        raise ValueError(f"{name} is neither a storage buffer, nor an image or a sampler of 2 or 3 dims")
    access = Access.IMAGE if op == Op.IMAGE else Access.SAMPLED
    image_format = _IMAGE_FORMATS.get(image[7], "another format")
    return Slot(
        variable, binding, name, access, _scalar(code, image[1]), is_written, 1, _IMAGE_DIMS[image[2]], image_format
    )


def _block(code: Module, constants: Constants, variable: int, used: set[int | None]) -> tuple[Field, ...]:
    kind = code.pointee(variable)
    return tuple(
        field
        for member in range(len(code.definitions[kind].words) - 1)
        for field in _member(code, constants, kind, member, "", 0, is_used=bool({member, None} & used))
    )


def _member(
    code: Module, constants: Constants, parent: int, member: int, prefix: str, base: int, is_used: bool
) -> Iterator[Field]:
    kind = code.definitions[parent].words[1 + member]
    name = prefix + code.names.get((parent, member), f"member_{member}")
    offsets = [base + (code.decoration(parent, Decoration.OFFSET, member) or 0)]
    op, words = code.definitions[kind]
    if op == Op.STRUCT:
        for inner in range(len(words) - 1):
            yield from _member(code, constants, kind, inner, f"{name}.", offsets[0], is_used)
        return
    while op in (Op.ARRAY, Op.VECTOR):
        count = constants.length(words[2], name) if op == Op.ARRAY else words[2]
        step = code.decoration(kind, Decoration.ARRAY_STRIDE) or struct.calcsize(_scalar(code, words[1]))
        if offsets[-1] + count * step > _MOST_BLOCK_BYTES or len(offsets) * count > _MOST_BLOCK_BYTES or not step:
            break
        offsets, kind = [offset + step * index for offset in offsets for index in range(count)], words[1]
        op, words = code.definitions[kind]
    if op not in (Op.INT, Op.FLOAT) or not offsets or offsets[-1] >= _MOST_BLOCK_BYTES:
        raise ValueError(f"{name} must be a number, a vector or an array of them, within {_MOST_BLOCK_BYTES:,} bytes")
    yield Field(name, _scalar(code, kind), tuple(offsets), is_used)


def _work_group(code: Module, constants: Constants) -> tuple[Extents, tuple[int | None, ...]]:
    what = "the local size"
    axes: Sequence[int] = ()
    if (constant := code.built_in(_WORK_GROUP_SIZE)) is not None:
        op, words = code.definitions[constant]
        axes = words[2:] if op == Op.SPECIALISED_COMPOSITE else ()
        x, y, z = constants.components(constant, what)
    elif modes := [words[2:] for words in code.by_op[Op.EXECUTION_MODE_ID] if words[1] == _LOCAL_SIZE_ID_MODE]:
        axes = modes[0]
        x, y, z = (constants.integer(each, what) for each in axes)
    elif modes := [words[2:] for words in code.by_op[Op.EXECUTION_MODE] if words[1] == _LOCAL_SIZE_MODE]:
        x, y, z = modes[0]
    else:
        raise ValueError("it states no local size")
    return (x, y, z), tuple(code.decoration(each, Decoration.SPECIALISATION_ID) for each in axes) or (None,) * 3


def _constants(code: Module) -> Iterator[Constant]:
    for op in (Op.SPECIALISED, Op.SPECIALISED_TRUE, Op.SPECIALISED_FALSE):
        for kind, constant, *value in code.by_op[op]:
            if (number := code.decoration(constant, Decoration.SPECIALISATION_ID)) is not None:
                scalar = _scalar(code, kind)
                words = struct.pack(f"<{len(value)}I", *value) if value else bytes([op == Op.SPECIALISED_TRUE, 0, 0, 0])
                (default,) = struct.unpack_from(f"<{scalar}", words)
                yield Constant(number, code.names.get(constant, f"constant_{number}"), scalar, default)
