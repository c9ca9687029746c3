"""Bind a user's shader to a node's tensors. Whatever does not match is refused here, before a driver sees it."""

import math
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.errors import RejectedError, refusing_damage, unknown_name
from vkviz_runtime.graph import UserShader
from vkviz_runtime.kernel.conventions import Numbers
from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.kernel.source import GLSL_TYPES, Assembled
from vkviz_runtime.kernel.user_module import IMAGE_DIMS, UserModule, usable_interface
from vkviz_runtime.kernel.user_values import Values, with_own_bindings
from vkviz_runtime.spirv.instruction import SpirvError
from vkviz_runtime.spirv.queries import with_answers
from vkviz_runtime.spirv.reflection import BlockMember, DescriptorBinding, Interface, shared_bytes
from vkviz_runtime.tensor import DType, Extents, Storage, Tensor, ceil_div
from vkviz_runtime.trace.commands import Access, Arguments, Binding, Parameter, Shader
from vkviz_runtime.trace.descriptors import DescriptorType
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.trace import Resource

_AS_BITS = {DType.BOOL: DType.UINT8, DType.BFLOAT16: DType.UINT16}
_RAW_WORDS = "I"  # a shader may take any buffer as uints, and unpack them itself


class UserKernel(NamedTuple):
    """One use of a user's shader."""

    module: UserModule
    shader: UserShader
    results: Sequence[Tensor]
    inputs: Sequence[Tensor]
    attributes: Mapping[str, Any]
    local_size: Extents | None  # the user's choice

    def operands(self) -> list[tuple[str, Tensor, bool]]:
        """Name, tensor and whether it is written, for each binding that the shader uses."""
        return [(each.name, self.tensors[each.number], each.writes) for each in self.bindings]

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.results, *self.inputs]

    @property
    def bindings(self) -> list[Binding]:
        slots = {slot.binding: slot for slot in _slots(self.module.interface) if slot.binding < len(self.tensors)}
        return [
            Binding(
                name,
                Access.only(number < len(self.results)),
                number,
                name=slot.name,
                value=name,
                type=slot.type,
            )
            for number, slot in sorted(slots.items())
            for name in [self.tensors[number].name]
        ]


def assemble_user(
    kernel: UserKernel, limits: Limits, extra: Mapping[int, Resource] | None = None
) -> tuple[Assembled, Grid]:
    """`extra` holds bindings that are vkviz's own."""
    module, interface = kernel.module, kernel.module.interface
    kernel = kernel._replace(shader=with_own_bindings(kernel.shader, module.source))
    slots = _slots(interface)
    held = {slot.variable: (extra or {}).get(slot.binding) or _checked(kernel, slot) for slot in slots}
    if not any(slot.binding == 0 and slot.writes for slot in slots):
        raise RejectedError(f"{module.path.name} never writes binding 0, the result. {_convention(kernel)}")
    if shared := {each.binding for each in interface.descriptors if each.members} & {slot.binding for slot in slots}:
        raise RejectedError(f"in {module.path.name}, a uniform block and a tensor share binding {min(shared)}")
    values = Values(kernel.shader, _named_tensors(kernel), kernel.attributes, module.conventions)
    constants: dict[str, Any] = {
        each.name: (values.of(each.name) or (each.default,))[0] for each in interface.constants
    }
    specialisation = {each.number: _number(each.name, each.code, constants[each.name]) for each in interface.constants}
    grid = _grid(kernel, _specialised(module, specialisation), values)
    local = zip(interface.local_ids, grid.local_size, strict=True)
    specialisation |= {number: struct.pack("<I", size) for number, size in local if number is not None}
    interface = _specialised(module, specialisation)
    parameters: dict[str, Parameter] = {}
    uniforms = {
        each.binding: _packed(each.members, values, parameters) for each in interface.descriptors if each.members
    }
    push = _packed(interface.push, values, parameters)
    _check_names(kernel, constants)
    with refusing_damage("use the shader", module.path, (SpirvError,)):
        shared_size = shared_bytes(module.spirv, specialisation)
        spirv = with_answers(module.spirv, {key: each.queried_size for key, each in held.items()}, grid.groups)
    if excess := next(limits.broken_by(grid.groups, grid.local_size, shared_size, len(push)), None):
        allowed = f"this device allows {excess.limit:,}"
        raise RejectedError(f"{module.path.name} needs {excess.need:,} {excess.what}, and {allowed}")
    if lacking := [each for each in interface.features if limits.features is not None and each not in limits.features]:
        raise RejectedError(f"{module.path.name} needs {lacking[0]}, which this device does not offer")
    shader = Shader(module.path.name, module.source, spirv, interface.entry_point, shared_bytes=shared_size)
    return Assembled(shader, constants, parameters, Arguments(uniforms, push, specialisation)), grid


def _slots(interface: Interface) -> list[DescriptorBinding]:
    """The descriptors that take tensors."""
    return [each for each in interface.descriptors if each.type is not DescriptorType.UNIFORM_BUFFER]


def _specialised(module: UserModule, specialisation: Mapping[int, bytes]) -> Interface:
    with refusing_damage("use the shader", module.path, (SpirvError,)):
        return usable_interface(module.spirv, specialisation) if specialisation else module.interface


def _convention(kernel: UserKernel) -> str:
    listed = ", ".join(f"{number} is {tensor.name}" for number, tensor in enumerate(kernel.tensors))
    return f"Results come first and then inputs: {listed}"


def _checked(kernel: UserKernel, slot: DescriptorBinding) -> Resource:
    where = f"in {kernel.module.path.name}, binding {slot.binding} ({slot.name})"
    if slot.binding >= len(kernel.tensors):
        raise RejectedError(f"{where} has no tensor. {_convention(kernel)}")
    tensor = kernel.tensors[slot.binding]
    if slot.writes and slot.binding >= len(kernel.results):
        raise RejectedError(f"{where} is written, but it is an input. {_convention(kernel)}")
    if (wanted := IMAGE_DIMS.get(slot.dim, Storage.BUFFER)) is not tensor.layout.storage:
        kind = f"{slot.dim} {slot.type}".strip()
        raise RejectedError(
            f"{where} is a {kind}, but {tensor.name} is a {tensor.layout.storage}; try --storage {wanted}"
        )
    glsl, stored = GLSL_TYPES[tensor.stored], np.dtype(_AS_BITS.get(tensor.stored, tensor.stored))
    if slot.dim:
        fits = np.dtype(slot.element or "V").kind == stored.kind and slot.image_format in ("", glsl.image_format)
    else:
        fits = slot.element in ("", _RAW_WORDS) or np.dtype(slot.element) == stored
    if not fits:
        declared = slot.image_format or np.dtype(slot.element or "V").name
        right = glsl.image_format if slot.dim else glsl.element
        raise RejectedError(f"{where} holds {declared}, but {tensor.name} is stored as {tensor.stored} ({right})")
    return Resource.holding(tensor)


def _named_tensors(kernel: UserKernel) -> dict[str, Tensor]:
    """By role, and by the names that the shader gives them."""
    names = {"out": kernel.results[0], **dict(zip(("in", "other"), kernel.inputs, strict=False))}
    names |= {f"out{number}": each for number, each in enumerate(kernel.results) if number}
    names |= {f"in{number}": each for number, each in enumerate(kernel.inputs)}
    declared = {name: tensor for name, tensor, _ in kernel.operands() if name}
    return declared | names


def _grid(kernel: UserKernel, interface: Interface, values: Values) -> Grid:
    out = kernel.results[0]
    stated = None if kernel.shader.global_size is None else _extents(values.resolved(kernel.shader.global_size))
    usual = kernel.module.conventions.grid(interface, values.of, out, stated or Resource.holding(out).extents)
    is_open = interface.local_size == (1, 1, 1) and None not in interface.local_ids
    wanted = kernel.local_size or (usual.local_size if is_open else interface.local_size)
    for axis, (size, own, number) in enumerate(zip(wanted, interface.local_size, interface.local_ids, strict=True)):
        if size != own and number is None:
            name = f"local_size_{'xyz'[axis]}"
            raise RejectedError(f"{kernel.module.path.name} fixes {name} at {own}; declare {name}_id to vary it")
    if min(wanted) < 1:
        raise RejectedError(f"{kernel.module.path.name} has an empty work group")
    return Grid(stated or usual.global_size, wanted)


def _extents(numbers: Numbers) -> Extents:
    x, y, z, *rest = (*numbers, 1, 1, 1)
    if not numbers or math.prod(rest) != 1 or any(not 0 <= each < 2**32 or each % 1 for each in numbers):
        raise RejectedError(f"a global size is one to three whole numbers, unlike {list(numbers)}")
    return int(x), int(y), int(z)


def _packed(fields: Sequence[BlockMember], values: Values, shown: dict[str, Parameter]) -> bytes:
    block = bytearray(
        ceil_div(max((max(each.offsets) + struct.calcsize(each.code) for each in fields), default=0), 4) * 4
    )
    for name, code, offsets, is_used in fields:
        numbers = values.of(name)
        if numbers is None and is_used:
            raise RejectedError(
                f"the shader needs a value for {name}: add a line such as `// bind {name} = out.numel`, or use --bind"
            )
        if numbers is None:
            continue
        if len(numbers) < len(offsets):
            raise RejectedError(f"{name} takes {len(offsets)} numbers, and has {len(numbers)}")
        for offset, number in zip(offsets, numbers, strict=False):
            block[offset : offset + struct.calcsize(code)] = _number(name, code, number)
        shown[name] = numbers[: len(offsets)] if len(offsets) > 1 else numbers[0]  # type: ignore[assignment]
    return bytes(block)


def _number(name: str, code: str, number: float) -> bytes:
    try:
        return struct.pack(f"<{code}", int(number) if code not in "efd" and number % 1 == 0 else number)
    except (struct.error, OverflowError):
        raise RejectedError(f"{number} does not fit {name}, which is a {np.dtype(code).name}") from None


def _check_names(kernel: UserKernel, constants: Mapping[str, Any]) -> None:
    declared = [*constants, *(member.name for member in kernel.module.interface.members)]
    for name in kernel.shader.values:
        if name not in declared and not re.search(rf"\b{re.escape(name)}\b", _without_comments(kernel.module.source)):
            raise RejectedError(f"in {kernel.module.path.name}, {unknown_name('value', name, declared)}")


def _without_comments(source: str) -> str:
    """A block that the shader no longer uses is not reflected, and binding its members is no mistake."""
    return re.sub("//.*", "", source)
