"""One instruction, with its operands by name."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from vkviz_runtime.errors import DAMAGE, InputError
from vkviz_runtime.spirv.grammar import OperandRule, grammar, parsed


class SpirvError(InputError):
    """A module is damaged, or is not what was asked for. Whoever knows its file adds the name."""


@contextmanager
def refusing_ill_typed() -> Iterator[None]:
    """Nothing checks beforehand that a module's types agree, so it shows when its values are computed."""
    try:
        yield
    except DAMAGE as error:
        raise SpirvError(f"it is damaged: its types or its control flow do not agree ({error})") from error


@dataclass(slots=True)
class Instruction:
    """An operand is an id, a number, a string, an enumerant's name, or a tuple of these.

    The operands of an enumerant, such as a decoration's, are `extra_operands`. A mask maps each name that is set to
    its own. OpSpecConstantOp also has the operands of its `opcode`.
    """

    op: str
    operands: dict[str, Any]
    ids: list[int]  # that it refers to, its result's type aside
    words: tuple[int, ...]  # as the module holds it

    def __getitem__(self, name: str) -> Any:
        if name not in self.operands:
            raise SpirvError(f"it is damaged: an {self.op} stands where an instruction with a {name} must")
        return self.operands[name]


def decoded(words: tuple[int, ...], definitions: Mapping[int, Instruction]) -> Instruction:
    """`definitions` holds the results before it, as the meaning of some literals depends on them."""
    op, rules = _instruction_rules(words[0] & 0xFFFF)
    instruction = Instruction(op, {}, [], words)
    reader = _OperandReader(instruction, definitions)
    reader.read(rules, instruction.operands)
    if reader.extra_operands:
        instruction.operands["extra_operands"] = reader.extra_operands
    if reader.position < len(words):
        raise SpirvError(f"it is damaged: an {op} has too many operands")
    return instruction


def _instruction_rules(number: int) -> tuple[str, tuple[OperandRule, ...]]:
    if (line := grammar().instructions.get(number)) is None:
        raise SpirvError(f"it is damaged, or its opcode {number} is newer than vkviz")
    return parsed(line)


class _OperandReader:
    def __init__(self, instruction: Instruction, definitions: Mapping[int, Instruction]) -> None:
        self._instruction, self._words, self._definitions = instruction, instruction.words, definitions
        self.position = 1
        self.extra_operands: tuple[Any, ...] = ()  # of the last enumerant

    def read(self, rules: Sequence[OperandRule], operands: dict[str, Any]) -> dict[str, Any]:
        for name, kind, quantifier in rules:
            if quantifier == "*":
                repeated = []
                while self.position < len(self._words):
                    repeated.append(self._operand(kind))
                operands[name] = tuple(repeated)
            elif quantifier != "?" or self.position < len(self._words):
                operands[name] = self._operand(kind)
        return operands

    def _operand(self, kind: str) -> Any:
        if self.position >= len(self._words):
            raise SpirvError(f"it is damaged: an {self._instruction.op} has too few operands")
        word, operands = self._words[self.position], self._instruction.operands
        match kind:
            case "IdResult" | "IdResultType" | "LiteralInteger" | "LiteralFloat":
                self.position += 1
                return word
            case "IdRef" | "IdScope" | "IdMemorySemantics":
                self.position += 1
                self._instruction.ids.append(word)
                return word
            case "LiteralString":
                return self._string()
            case "LiteralContextDependentNumber":
                return self._bits(operands["result_type"])
            case "PairLiteralIntegerIdRef":  # a case of OpSwitch, as wide as its selector
                return self._bits(self._defined(operands["selector"])["result_type"]), self._operand("IdRef")
            case "LiteralExtInstInteger":
                names = grammar().extended.get(self._defined(operands["set"])["name"], {})
                return names.get(self._operand("LiteralInteger"), word)
            case "LiteralSpecConstantOpInteger":
                operands["opcode"], rules = _instruction_rules(self._operand("LiteralInteger"))
                self.read([each for each in rules if each.name not in operands], operands)
                return operands["opcode"]
        if kind in grammar().pairs:
            return tuple(map(self._operand, grammar().pairs[kind]))
        self.position += 1
        if kind in grammar().masks:
            bits = (1 << place for place in range(word.bit_length()) if word >> place & 1)
            return dict(self._enumerant(grammar().masks[kind], bit) for bit in bits)
        name, self.extra_operands = self._enumerant(grammar().values[kind], word)
        return name

    def _enumerant(self, lines: Mapping[int, str], number: int) -> tuple[str, tuple[Any, ...]]:
        """One that is newer than the table goes by its number."""
        name, rules = parsed(lines.get(number) or str(number))
        return name, tuple(self.read(rules, {}).values())

    def _string(self) -> str:
        text = bytearray()
        while not text or text[-1]:
            text += self._operand("LiteralInteger").to_bytes(4, "little")
        return text.partition(b"\0")[0].decode(errors="replace")

    def _bits(self, number_type: int) -> int:
        places = range(0, self._defined(number_type)["width"], 32)
        return sum(self._operand("LiteralInteger") << place for place in places)

    def _defined(self, target: int) -> Instruction:
        if target not in self._definitions:
            raise SpirvError(f"it is damaged: an {self._instruction.op} uses %{target} before it is defined")
        return self._definitions[target]
