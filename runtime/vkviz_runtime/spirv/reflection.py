"""What a compute shader uses: descriptors, blocks of values, specialisation constants and its work group."""

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import NamedTuple

from vkviz_runtime.spirv.accesses import Effect, Usage, usage_of
from vkviz_runtime.spirv.capabilities import features_for
from vkviz_runtime.spirv.constants import Constants
from vkviz_runtime.spirv.instruction import Instruction, SpirvError, refusing_ill_typed
from vkviz_runtime.spirv.module import Module
from vkviz_runtime.spirv.types import aligned
from vkviz_runtime.tensor import Extents
from vkviz_runtime.trace.descriptors import DescriptorType

MOST_BLOCK_BYTES = 16384  # Vulkan's least maxUniformBufferRange
_ARRAYS = ("OpTypeArray", "OpTypeRuntimeArray")


class BlockMember(NamedTuple):
    name: str  # with a dot for each struct that it lies in
    code: str  # of `struct`; nothing unless it is a number, a vector or an array of them, within MOST_BLOCK_BYTES
    offsets: tuple[int, ...]  # of each of its numbers
    is_used: bool


class DescriptorBinding(NamedTuple):
    variable: int
    set: int
    binding: int
    name: str
    effect: Effect
    is_array: bool  # of descriptors
    type: DescriptorType = DescriptorType.OTHER
    element: str = ""  # a `struct` code, or nothing for a buffer of structs
    stride: int = 1  # bytes of an item in a storage buffer
    members: tuple[BlockMember, ...] = ()  # of a uniform buffer
    dim: str = ""  # of an image, such as "3D" or "2DArray"
    image_format: str = ""  # in lower case, if it states one

    @property
    def writes(self) -> bool:
        return Effect.WRITE in self.effect


class SpecConstant(NamedTuple):
    number: int
    name: str
    code: str
    default: float


class Interface(NamedTuple):
    """Only the descriptors that the entry point uses."""

    entry_point: str
    descriptors: tuple[DescriptorBinding, ...]
    push: tuple[BlockMember, ...]
    constants: tuple[SpecConstant, ...]  # those that are not the local size
    local_size: Extents
    local_ids: tuple[int | None, ...]  # the specialisation id of each axis that has one
    features: tuple[str, ...]

    @property
    def members(self) -> list[BlockMember]:
        return [*(member for each in self.descriptors for member in each.members), *self.push]


def entry_point_of(module: Module, name: str | None = None) -> Instruction:
    entries = [each for each in module.by_op["OpEntryPoint"] if each["execution_model"] == "GLCompute"]
    entries = [each for each in entries if name in (None, each["name"])]
    if len(entries) != 1:
        named = f" named {name}" if name else ""
        raise SpirvError(f"it has {len(entries)} compute entry points{named}, and must have one")
    if entries[0]["entry_point"] not in module.functions:
        raise SpirvError("it is damaged: its entry point is no function")
    return entries[0]


def reflect(
    module: Module, specialisation: Mapping[int, bytes] = MappingProxyType({}), entry_point: str | None = None
) -> Interface:
    """The local size and the arrays in blocks follow `specialisation`."""
    entry, values = entry_point_of(module, entry_point), Constants(module, specialisation)
    usage = usage_of(module, entry["entry_point"])
    descriptors = []
    push: tuple[BlockMember, ...] = ()
    for each in module.by_op["OpVariable"]:
        if used := usage.members.get(each["result"]):
            if each["storage_class"] == "PushConstant":
                push = _block(module, values, module.pointee(each["result"]), used)
            elif each["storage_class"] in ("UniformConstant", "Uniform", "StorageBuffer"):
                descriptors.append(_descriptor(module, values, usage, each["result"]))
    local_size, local_ids = work_group(module, values, entry["entry_point"])
    constants = tuple(each for each in _spec_constants(module) if each.number not in local_ids)
    features = features_for(each["capability"] for each in module.by_op["OpCapability"])
    return Interface(entry["name"], tuple(descriptors), push, constants, local_size, local_ids, features)


@refusing_ill_typed()
def shared_bytes(module: Module, specialisation: Mapping[int, bytes]) -> int:
    """Laid out as a storage buffer would be, which is the most that Vulkan lets a driver take."""
    constants = Constants(module, specialisation)

    @cache
    def check_lengths(type_id: int, variable: str) -> None:
        declared = module.definitions[type_id]
        if declared.op == "OpTypeArray":
            check_lengths(constants.parts(declared, variable)[0], variable)
        for member in declared.operands.get("member_types", ()):
            check_lengths(member, variable)

    end = 0
    for variable in (each["result"] for each in module.by_op["OpVariable"] if each["storage_class"] == "Workgroup"):
        check_lengths(module.pointee(variable)["result"], module.names.get(variable) or "a shared array")
        pointee = constants.types.pointee(variable)
        end = aligned(end, pointee.alignment) + pointee.room
    return end


def _struct_code(module: Module, declared: Instruction) -> str:
    """Of a number, or of a vector's components."""
    if declared.op == "OpTypeVector":
        declared = module.definitions[declared["component_type"]]
    if declared.op == "OpTypeFloat" and "floating_point_encoding" not in declared.operands:
        return {16: "e", 32: "f", 64: "d"}.get(declared["width"], "")
    if declared.op == "OpTypeInt":
        signed = {8: "b", 16: "h", 32: "i", 64: "q"}.get(declared["width"], "")
        return signed if declared["signedness"] else signed.upper()
    return "I" if declared.op == "OpTypeBool" else ""


def _descriptor(module: Module, constants: Constants, usage: Usage, variable: int) -> DescriptorBinding:
    declared, decorations = module.pointee(variable), module.decorations(variable)
    if is_array := declared.op in _ARRAYS:
        declared = module.definitions[declared["element_type"]]
    member_types = declared.operands.get("member_types", ())
    # A block with no name of its own goes by its last member's.
    name = module.names.get(variable) or module.names.get((declared["result"], len(member_types) - 1), "")
    place = decorations.get("DescriptorSet", 0), decorations.get("Binding", 0)
    found = DescriptorBinding(variable, *place, name, usage.accesses[variable], is_array)
    if member_types:
        is_uniform = module.definitions[variable]["storage_class"] == "Uniform"
        if is_uniform and "BufferBlock" not in module.decorations(declared["result"]):
            members = _block(module, constants, declared, {None} if is_array else usage.members[variable])
            return found._replace(type=DescriptorType.UNIFORM_BUFFER, members=members)
        last = module.definitions[member_types[-1]]
        element = _struct_code(module, module.definitions[last["element_type"]] if last.op in _ARRAYS else last)
        stride = module.decorations(member_types[-1]).get("ArrayStride") or 1
        return found._replace(type=DescriptorType.STORAGE_BUFFER, element=element, stride=stride)
    if declared.op == "OpTypeSampledImage":
        kind, image = DescriptorType.COMBINED_IMAGE_SAMPLER, module.definitions[declared["image_type"]]
    elif declared.op == "OpTypeImage":
        kind = DescriptorType.SAMPLED_IMAGE if declared["sampled"] == 1 else DescriptorType.STORAGE_IMAGE
        image = declared
    else:
        return found._replace(type=DescriptorType.SAMPLER) if declared.op == "OpTypeSampler" else found
    if image["dim"] == "Buffer":
        kind = DescriptorType.UNIFORM_TEXEL_BUFFER if image["sampled"] == 1 else DescriptorType.STORAGE_TEXEL_BUFFER
    return found._replace(
        type=kind,
        element=_struct_code(module, module.definitions[image["sampled_type"]]),
        dim=image["dim"] + ("Array" if image["arrayed"] else ""),
        image_format=image["image_format"].removeprefix("Unknown").lower(),
    )


def _block(module: Module, constants: Constants, block: Instruction, used: set[int | None]) -> tuple[BlockMember, ...]:
    visits = itertools.count()  # structs of structs multiply

    def flattened(parent: Instruction, member: int, prefix: str, base: int, is_used: bool) -> Iterator[BlockMember]:
        if next(visits) > MOST_BLOCK_BYTES:
            raise SpirvError(f"a block has more than {MOST_BLOCK_BYTES:,} members")
        declared = module.definitions[parent["member_types"][member]]
        name = prefix + module.names.get((parent["result"], member), f"member_{member}")
        offsets = [base + module.decorations((parent["result"], member)).get("Offset", 0)]
        if declared.op == "OpTypeStruct":
            for inner in range(len(declared["member_types"])):
                yield from flattened(declared, inner, f"{name}.", offsets[0], is_used)
            return
        while declared.op in ("OpTypeArray", "OpTypeVector"):
            part, count = constants.parts(declared, name)
            own_size = struct.calcsize(_struct_code(module, module.definitions[part]))
            step = module.decorations(declared["result"]).get("ArrayStride") or own_size
            if offsets[-1] + count * step > MOST_BLOCK_BYTES or len(offsets) * count > MOST_BLOCK_BYTES or not step:
                break
            offsets = [offset + step * index for offset in offsets for index in range(count)]
            declared = module.definitions[part]
        is_numbers = declared.op in ("OpTypeInt", "OpTypeFloat") and offsets[-1] < MOST_BLOCK_BYTES
        yield BlockMember(name, _struct_code(module, declared) if is_numbers else "", tuple(offsets), is_used)

    members = range(len(block["member_types"]))
    return tuple(each for member in members for each in flattened(block, member, "", 0, bool({member, None} & used)))


def work_group(module: Module, constants: Constants, entry_point: int) -> tuple[Extents, tuple[int | None, ...]]:
    declared = module.by_op["OpExecutionMode"] + module.by_op["OpExecutionModeId"]
    modes = {each["mode"]: each for each in declared if each["entry_point"] == entry_point}
    what = "the local size"
    axes: Sequence[int] = ()
    if (vector := module.built_in("WorkgroupSize")) is not None:
        axes = module.definitions[vector].operands.get("constituents", ())
        sizes = constants.components(vector, what)
    elif "LocalSizeId" in modes:
        axes = modes["LocalSizeId"]["extra_operands"]
        sizes = [constants.integer(each, what) for each in axes]
    else:
        sizes = modes["LocalSize"]["extra_operands"] if "LocalSize" in modes else []
    if len(sizes) != 3:
        raise SpirvError("it states no local size")
    x, y, z = sizes
    return (x, y, z), tuple(module.decorations(each).get("SpecId") for each in axes) or (None,) * 3


def _spec_constants(module: Module) -> Iterator[SpecConstant]:
    for op in ("OpSpecConstant", "OpSpecConstantTrue", "OpSpecConstantFalse"):
        for each in module.by_op[op]:
            number = module.decorations(each["result"]).get("SpecId")
            if number is not None and (code := _struct_code(module, module.type_of(each["result"]))):
                bits = each.operands.get("value", op == "OpSpecConstantTrue")
                (default,) = struct.unpack_from(f"<{code}", bits.to_bytes(8, "little"))
                yield SpecConstant(number, module.names.get(each["result"], f"constant_{number}"), code, default)
