"""The names that a shader's listing has for its values, and the lines on which each is in scope.

Few modules state scopes, so these come from the text: from a name's declaration to the end of its block.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from vkviz.debug.debugger.fields import Field, fields_of
from vkviz_runtime.interpreter.program import PreparedShader
from vkviz_runtime.spirv.instruction import Instruction
from vkviz_runtime.spirv.lines import Listing, SourceLine

OWN = ("Function", "Private", "Input")  # the storage classes of which each invocation has its own

_COMMENT = re.compile(r"//[^\n]*|/\*[\s\S]*?\*/")
_DECLARED = re.compile(r"\b(?!return\b|else\b)[A-Za-z_]\w*\]?\s+(\w+)\s*(?=[=;,\[])|,\s*(\w+)\s*(?=[=;])")
_ASSIGNED = re.compile(r"\b(\w+)(?:\[[^=]*\]|\.\w+)* \S?= ")
_COUNTER = re.compile(r"\bfor\s*\([^;]*$")


class Symbol(NamedTuple):
    name: str
    key: int  # as in `Strand.values`; for a block in memory, its variable's id
    field: Field


class _Local(NamedTuple):
    symbols: list[Symbol]
    first_use: int
    file: str
    lines: range | None  # None if it is in scope throughout its function


class _Declaration(NamedTuple):
    line: int
    end: int  # of its block; for a loop's counter, its own line


class Symbols:
    def __init__(self, shader: PreparedShader, listing: Listing) -> None:
        self._shader, self._module, self._listing = shader, shader.module, listing
        placed = enumerate(self._module.instructions)
        self._starts = [position for position, each in placed if each.op == "OpFunction"]
        self._locals: dict[int, list[_Local]] = {}

    def name_of(self, result: int) -> str:
        """Nothing for a value that the listing does not name."""
        name = self._module.names.get(result, "")
        if not self._listing.is_decompiled:
            return name
        return next((each for each in (name, f"_{result}") if each in self._words), "")

    def function_at(self, position: int) -> str:
        function = self._module.instructions[self._start_of(position)]["result"]
        name = "main" if function == self._shader.main else self._module.names.get(function) or f"_{function}"
        return name.partition("(")[0]  # glslang adds the parameters' types

    def in_scope(self, position: int) -> list[Symbol]:
        """The latest first. A name hides an earlier one that is spelled alike."""
        if (start := self._start_of(position)) not in self._locals:
            self._locals[start] = sorted(self._locals_of(start), key=lambda each: each.first_use, reverse=True)
        file, line = self._listing.place(position) or ("", 0)
        seen = [each for each in self._locals[start] if not each.lines or each.file != file or line in each.lines]
        by_name: dict[str, Symbol] = {}
        for local in sorted(seen, key=lambda each: bool(each.lines and each.first_use > position)):
            by_name |= {each.name: each for each in local.symbols if each.name not in by_name}
        ordered = [each for local in seen for each in local.symbols if by_name[each.name] is each]
        return ordered + [each for each in self.globals if each.name not in by_name]

    @cached_property
    def globals(self) -> list[Symbol]:
        """With the built-in variables."""
        own = [each["result"] for _, each in self._shader.globals if each["storage_class"] in OWN]
        return [symbol for each in own for symbol in self._symbols(each, self._global_name(each), -each)]

    @cached_property
    def shared(self) -> list[Symbol]:
        variables = [each["result"] for _, each in self._shader.globals if each["storage_class"] == "Workgroup"]
        return [symbol for each in variables for symbol in self._symbols(each, self._global_name(each), each)]

    @cached_property
    def uniforms(self) -> list[Symbol]:
        """With the push constants."""
        blocks = [each["result"] for _, each in self._shader.globals if self._is_uniform(each)]
        return [symbol for each in blocks for symbol in self._symbols(each, self.name_of(each), each)]

    @cached_property
    def constants(self) -> list[Symbol]:
        """The specialisation constants, and what is computed from them."""
        named = {each: name for each in self._shader.constants if (name := self.name_of(each))}
        return [symbol for each, name in named.items() for symbol in self._symbols(each, name, each)]

    def _is_uniform(self, variable: Instruction) -> bool:
        block = self._shader.types.pointee(variable["result"]).declaration["result"]
        return variable["storage_class"] in ("Uniform", "PushConstant") and "Block" in self._module.decorations(block)

    def _global_name(self, variable: int) -> str:
        built_in = self._module.decorations(variable).get("BuiltIn", "")
        spelled = "gl_" + re.sub("Id$", "ID", built_in).replace("group", "Group").replace("SubGroup", "Subgroup")
        return self.name_of(variable) or (spelled if built_in else f"_{variable}")

    def _symbols(self, result: int, name: str, key: int) -> list[Symbol]:
        """The members of a block with no name go by their own."""
        types = self._shader.types
        is_pointer = types.of(result).op == "OpTypePointer" and types.of(result).dtype is None
        fields = fields_of(self._module, types.pointee(result) if is_pointer else types.of(result))
        return [Symbol((name + each.suffix).removeprefix("."), key, each) for each in fields]

    def _start_of(self, position: int) -> int:
        return self._starts[bisect_right(self._starts, position) - 1]

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self._listing.main_text))

    def _locals_of(self, start: int) -> Iterator[_Local]:
        body = self._module.functions[self._module.instructions[start]["result"]]
        uses: dict[int, list[int]] = defaultdict(list)
        for position, each in enumerate(body, start):
            is_made = each.op != "OpVariable" or "initializer" in each.operands
            for used in (*each.ids, each.operands.get("result", 0) if is_made else 0):
                uses[used].append(position)
        for each in body[1:]:
            result = each.operands.get("result", 0)
            if "result_type" not in each.operands or not uses[result] or not self._is_own(each):
                continue
            if name := self._local_name(each, uses[result]):
                symbols = self._symbols(result, name, -result if each.op == "OpVariable" else result)
                first, last = uses[result][0], uses[result][-1]
                place = None if each.op == "OpFunctionParameter" else self._listing.place(first)
                yield _Local(
                    symbols, first, place.file if place else "", place and self._scope(name, place, first, last)
                )

    def _is_own(self, each: Instruction) -> bool:
        declared = self._shader.types.of(each["result"])
        return declared.dtype is not None or declared.declaration.operands.get("storage_class", "Function") in OWN

    def _local_name(self, each: Instruction, uses: list[int]) -> str:
        name = self.name_of(each["result"])
        place = self._listing.place(uses[0])
        if not (name and place) or each.op == "OpFunctionParameter":
            return name
        if not self._listing.is_decompiled:  # glslang passes each argument in a variable of this name
            return "" if name == "param" and not self._declaration(name, place) else name
        # spirv-cross numbers the variables that share a name.
        assigned = _ASSIGNED.findall(self._listing.text(place))
        return next((word for word in assigned if re.sub(r"(?<=.)_\d+$", "", word) == name), name)

    def _declaration(self, name: str, use: SourceLine) -> _Declaration | None:
        earlier = reversed(_declarations(self._listing.files.get(use.file, "")).get(name, []))
        return next((each for each in earlier if each.line <= use.line <= each.end), None)

    def _scope(self, name: str, first_use: SourceLine, first: int, last: int) -> range:
        """A loop's counter, or what a macro declares, lasts from its first use to its last."""
        line, end = self._declaration(name, first_use) or (first_use.line, first_use.line)
        between = map(self._listing.place, range(first, last + 1) if end == line else [last])
        return range(line, max([end, *(each.line for each in between if each and each.file == first_use.file)]) + 1)


@lru_cache(maxsize=16)
def _declarations(text: str) -> dict[str, list[_Declaration]]:
    """Of the names within braces."""
    found: dict[str, list[_Declaration]] = defaultdict(list)
    blocks: list[list[tuple[str, int]]] = []  # those that are open, with what each has declared
    code = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    for number, line in enumerate(code.split("\n"), 1):
        for part in re.split(r"([{}])", line):
            if part == "{":
                blocks.append([])
            elif part == "}" and blocks:
                for name, start in blocks.pop():
                    found[name].append(_Declaration(start, number))
            for each in _DECLARED.finditer(part) if blocks else ():
                if _COUNTER.search(part[: each.start()]):
                    found[each[1] or each[2]].append(_Declaration(number, number))
                else:
                    blocks[-1].append((each[1] or each[2], number))
    return {name: sorted(each) for name, each in found.items()}


symbols_of = lru_cache(maxsize=16)(Symbols)
