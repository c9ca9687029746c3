"""A shader's text, and the line in it of each instruction."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from vkviz_runtime.spirv.decompiling import decompiled, disassembled
from vkviz_runtime.spirv.instruction import Instruction
from vkviz_runtime.spirv.module import Module, module_of
from vkviz_runtime.trace.commands import Shader
from vkviz_runtime.trace.compiler import compile_with_lines

_PIPED = "<stdin>"  # what glslc calls the text that vkviz gives it
_OPTIONS = re.compile(r"\A(// OpModuleProcessed .*\n)+#line 1\n")  # glslang puts these before the text
_CONSTANT = re.compile(r"(layout\s*\(.*\)\s*)?const\s")  # outside any function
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
    if shader.source and shader.file_name in files:
        files[shader.file_name] = shader.source  # the module's has vkviz's preamble in it
    if files and (places := dict(_stated_lines(module, shader.file_name, files))):
        return Listing(spirv, shader.file_name if shader.file_name in files else next(iter(files)), files, places)
    glsl = decompiled(module, shader.entry_point)
    name = f"{shader.name} ({'decompiled' if glsl else 'disassembled'})"
    text, lines = glsl or disassembled(module)
    places = {position: SourceLine(name, line) for position, line in lines.items()}
    return Listing(spirv, name, {name: text}, places, is_decompiled=True)


@lru_cache(maxsize=256)
def spirv_with_lines(shader: Shader) -> bytes:
    """Its own module, or if it has only a source, that compiled with debug information."""
    return compile_with_lines(shader) if shader.spirv is None else shader.spirv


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


def _stated_lines(module: Module, piped_file: str, files: Mapping[str, str]) -> Iterator[tuple[int, SourceLine]]:
    """A line holds until the next, also into another block: compilers state none for a loop's own branches.

    Where a specialisation constant is used, glslang states the line that declares it, which is passed over.
    """
    lines = ((name, *each) for name, text in files.items() for each in enumerate(text.split("\n"), 1))
    constants = {(name, number) for name, number, line in lines if _CONSTANT.match(line)}
    place = None

    def stated(file: int, line: int) -> SourceLine | None:
        found = SourceLine(piped_file if (name := _string(module, file)) == _PIPED else name, line)
        return place if found in constants else found

    for position, each in enumerate(module.instructions):
        if each.op == "OpLine":
            place = stated(each["file"], each["line"])
        elif len(operands := _debug_operands(module, each, _DEBUG_LINE)) > 1:
            source, line = (module.definitions.get(operand, each) for operand in operands[:2])
            if file := _debug_operands(module, source, _DEBUG_SOURCE):
                place = stated(file[0], line.operands.get("value", 0))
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
