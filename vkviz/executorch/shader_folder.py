"""Names and sources for a capture's shaders, from the folder in which a build has compiled them.

A release build strips its modules. Its generator leaves each as NAME.spv beside NAME.glsl.
"""

import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path

from vkviz.formats.gfxr.capture import Capture
from vkviz_runtime.errors import InputError, refusing_damage
from vkviz_runtime.trace.commands import Dispatch, Shader


def with_built_shaders(capture: Capture, folder: Path) -> tuple[Capture, list[Shader]]:
    """Also the shaders that the folder lacks. Only the very bytes count, as another compiler gives others."""
    trace = capture.trace
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder; name the one with the build's .spv files")
    with refusing_damage("read", folder):
        files = dict(_modules(folder, {each.spirv for each in trace.shaders if each.spirv}))
        named = {each: _named(each, files[each.spirv]) for each in trace.shaders if each.spirv in files}
    if trace.shaders and not named:
        raise InputError(f"no .spv file in {folder} is a shader of this capture; name the folder of the build that ran")
    commands = [
        _relabelled(each, named[each.shader]) if isinstance(each, Dispatch) and each.shader in named else each
        for each in trace.commands
    ]
    unnamed = [each for each in trace.shaders if each not in named]
    return dataclasses.replace(capture, trace=dataclasses.replace(trace, commands=commands)), unnamed


def _modules(folder: Path, wanted: Collection[bytes]) -> Iterator[tuple[bytes, Path]]:
    """Variants may compile to the same bytes. The shortest name comes last."""
    sizes = set(map(len, wanted))
    for path in sorted(folder.rglob("*.spv"), key=lambda each: (len(each.name), each.name), reverse=True):
        if path.is_file() and path.stat().st_size in sizes and (spirv := path.read_bytes()) in wanted:
            yield spirv, path


def _named(shader: Shader, module: Path) -> Shader:
    beside = module.with_suffix(".glsl")
    source = beside.read_text(encoding="utf-8", errors="replace") if beside.is_file() else shader.source
    return shader._replace(name=module.stem, source=source)


def _relabelled(dispatch: Dispatch, shader: Shader) -> Dispatch:
    """Its node keeps its name, so that commands and remembered choices mean the same with and without the folder."""
    return dataclasses.replace(dispatch, shader=shader, op=shader.name)
