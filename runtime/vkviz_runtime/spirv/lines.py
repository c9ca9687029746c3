"""A shader's text, and the line in it of each instruction."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from vkviz_runtime import assets
from vkviz_runtime.errors import InputError
from vkviz_runtime.spirv.decompiling import decompiled, disassembled
from vkviz_runtime.spirv.instruction import Instruction
from vkviz_runtime.spirv.module import Module, module_of
from vkviz_runtime.trace.commands import Shader
from vkviz_runtime.trace.compiler import run_compiler

_PIPED = "<stdin>"  # what glslc calls the text that vkviz gives it
_OPTIONS = re.compile(r"\A(// OpModuleProcessed .*\n)+#line 1\n")  # glslang puts these before the text
_DEBUG_SET = "NonSemantic.Shader.DebugInfo.100"
_DEBUG_SOURCE, _DEBUG_SOURCE_CONTINUED, _DEBUG_LINE = 35, 102, 103


class SourceLine(NamedTuple):
    file: str
    line: int  # counted from 1


@dataclass(frozen=True, eq=False)
class Listing:
    spirv: bytes  # the module whose instructions are meant
    main_file: str
    files: Mapping[str, str]  # each one's text
    places: Mapping[int, SourceLine]  # by position among the module's instructions
    is_decompiled: bool = False

    @property
    def main_text(self) -> str:
        return self.files[self.main_file]

    def place(self, position: int) -> SourceLine | None:
        return self.places.get(position)

    def text(self, place: SourceLine) -> str:
        lines = self.files.get(place.file, "").split("\n")
        return lines[place.line - 1].strip() if 0 < place.line <= len(lines) else ""


@lru_cache(maxsize=256)
def listing_of(shader: Shader) -> Listing:
    """From the module's debug information if that has the text, and otherwise decompiled."""
    spirv = spirv_with_lines(shader)
    module = module_of(spirv)
    files = {shader.file_name if name == _PIPED else name: text for name, text in _texts(module).items() if text}
    places = {
        position: SourceLine(shader.file_name if file == _PIPED else file, line)
        for position, (file, line) in _stated_lines(module)
    }
    if shader.source and shader.file_name in files:
        files[shader.file_name] = shader.source  # the module's has vkviz's preamble in it
    if places and files:
        return Listing(spirv, shader.file_name if shader.file_name in files else next(iter(files)), files, places)
    glsl = decompiled(module, shader.entry_point)
    name = f"{shader.name} ({'decompiled' if glsl else 'disassembled'})"
    text, lines = glsl or disassembled(module)
    places = {position: SourceLine(name, line) for position, line in lines.items()}
    return Listing(spirv, name, {name: text}, places, is_decompiled=True)


@lru_cache(maxsize=256)
def spirv_with_lines(shader: Shader) -> bytes:
    """Its own module, or if it has only a source, that compiled with debug information."""
    if shader.spirv is not None:
        return shader.spirv
    arguments = ["-fshader-stage=compute", "-g", "-", "-o", "-"]
    result = run_compiler(arguments, assets.folder("shaders"), shader.source.encode())
    if result.returncode:
        raise InputError(f"glslc failed:\n{result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def _texts(module: Module) -> dict[str, str]:
    texts: dict[str, str] = {}
    name = ""
    for each in module.instructions:
        if each.op == "OpSource" and "source" in each.operands:
            name = _string(module, each["file"])
            texts[name] = _OPTIONS.sub("", each["source"])
        elif each.op == "OpSourceContinued" and name:
            texts[name] += each["continued_source"]
        elif len(operands := _debug_operands(module, each, _DEBUG_SOURCE)) == 2:
            name = _string(module, operands[0])
            texts[name] = _OPTIONS.sub("", _string(module, operands[1]))
        elif name and (operands := _debug_operands(module, each, _DEBUG_SOURCE_CONTINUED)):
            texts[name] += _string(module, operands[0])
    return texts


def _stated_lines(module: Module) -> Iterator[tuple[int, SourceLine]]:
    """A line holds until the next, also into another block: compilers state none for a loop's own branches."""
    place = None
    for position, each in enumerate(module.instructions):
        if each.op == "OpLine":
            place = SourceLine(_string(module, each["file"]), each["line"])
        elif len(operands := _debug_operands(module, each, _DEBUG_LINE)) > 1:
            source, line = (module.definitions.get(operand, each) for operand in operands[:2])
            if file := _debug_operands(module, source, _DEBUG_SOURCE):
                place = SourceLine(_string(module, file[0]), line.operands.get("value", 0))
        elif each.op == "OpFunctionEnd":
            place = None
        elif place:
            yield position, place


def _debug_operands(module: Module, each: Instruction, number: int) -> list[int]:
    """Those of an instruction of the debug set, if it is the one with this number."""
    if each.op != "OpExtInst" or module.definitions[each["set"]]["name"] != _DEBUG_SET:
        return []
    return list(each.words[5:]) if each.words[4] == number else []


def _string(module: Module, target: int) -> str:
    return str(module.definitions[target].operands.get("string", "")) if target in module.definitions else ""
