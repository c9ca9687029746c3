"""Put a shader of the user's in place of a captured one, with the same bindings, constants and group counts."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

from vkviz.debug.captures.constants import interface_of
from vkviz_runtime.errors import InputError, refusing_damage, unknown_name
from vkviz_runtime.kernel.user_module import read_shader
from vkviz_runtime.spirv.accesses import Effect
from vkviz_runtime.spirv.instruction import SpirvError
from vkviz_runtime.spirv.module import module_of
from vkviz_runtime.spirv.reflection import Interface, entry_point_of
from vkviz_runtime.trace.commands import Access, Binding, Dispatch, Shader, Skipped
from vkviz_runtime.trace.trace import Trace


def dispatches_named(trace: Trace, name: str) -> list[int]:
    """One node, or else every dispatch of an operator."""
    by_node = [index for index, each in trace.dispatches.items() if each.node == name]
    if found := by_node or [index for index, each in trace.dispatches.items() if each.op == name]:
        return found
    if name in trace.spans:
        raise InputError(f"{name} has no shader, as it is not a dispatch")
    operators = dict.fromkeys(each.op for each in trace.dispatches.values())
    raise unknown_name("dispatch or shader", name, [*operators, *(each.node for each in trace.dispatches.values())])


def shader_from(path: Path) -> Shader:
    source, spirv = read_shader(path)
    with refusing_damage("use the shader", path, (SpirvError,)):
        return Shader(path.name, source, spirv, entry_point_of(module_of(spirv))["name"])


def with_shaders(trace: Trace, shaders: Mapping[int, Shader], left_out: Iterable[int]) -> Trace:
    commands = list(trace.commands)
    for index in left_out:
        write = commands[index]
        commands[index] = Skipped(
            "it repeats a result that the host read", write.accesses, node=write.node, op=write.op
        )
    for index, shader in shaders.items():
        original = trace.dispatches[index]
        with refusing_damage(f"run {original.node} with", Path(shader.name)):
            commands[index] = _with_shader(original, shader)
    return trace.with_commands(commands)


def _with_shader(original: Dispatch, shader: Shader) -> Dispatch:
    # A decompiler leaves out the defaults of a local size, and some programs patch theirs in there.
    sized = zip(interface_of(original).local_ids, original.local_size, strict=True)
    defaults = {number: size.to_bytes(4, "little") for number, size in sized if number is not None}
    arguments = original.arguments._replace(specialisation=defaults | dict(original.arguments.specialisation or {}))
    changed = dataclasses.replace(original, shader=shader, arguments=arguments)
    interface = interface_of(changed)
    _check_fit(original, interface)
    read = {(each.set, each.binding) for each in interface.descriptors if Effect.READ in each.effect}

    def rebound(each: Binding) -> Binding:
        return each._replace(access=Access.READ_WRITE) if each.writes and (each.set, each.number) in read else each

    x, y, z = map(int.__mul__, original.groups, interface.local_size)
    bindings = tuple(map(rebound, original.bindings))
    return dataclasses.replace(changed, bindings=bindings, global_size=(x, y, z), local_size=interface.local_size)


def _check_fit(original: Dispatch, new: Interface) -> None:
    """A capture holds only what the program's own shader uses."""
    old = interface_of(original)
    for each in new.descriptors:
        place = f"set {each.set}, binding {each.binding}"
        olds = [one for one in old.descriptors if (one.set, one.binding) == (each.set, each.binding)]
        if not olds:
            raise InputError(f"it uses {place}, and the program's shader does not")
        if (each.type, each.dim, each.is_array) != (olds[0].type, olds[0].dim, olds[0].is_array):
            raise InputError(f"its {each.type} at {place} is not declared as the program's {olds[0].type} is")
        if each.writes and not any(one.writes for one in olds):
            raise InputError(f"it writes {place}, which the program's shader only reads")
    pushed = len(original.arguments.push)
    if beyond := [each.name for each in new.push if each.offsets[-1] >= pushed]:
        raise InputError(f"its push constant {beyond[0]} lies beyond the {pushed} bytes that the program pushed")
