"""SPIR-V's instructions and enumerants, from the table that scripts/write_spirv_grammar.py derives."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec


class OperandRule(NamedTuple):
    name: str  # the specification's, in snake case
    kind: str
    quantifier: str  # "?" if it may be left out, "*" for any number of them


class Grammar(msgspec.Struct):
    """Each instruction or enumerant is a line for `parsed`, by its number."""

    instructions: dict[int, str]
    extended: dict[str, dict[int, str]]  # by instruction set
    values: dict[str, dict[int, str]]  # by operand kind
    masks: dict[str, dict[int, str]]
    pairs: dict[str, tuple[str, str]]


@cache
def grammar() -> Grammar:
    return msgspec.json.decode(Path(__file__).with_suffix(".json").read_bytes(), type=Grammar)


@cache
def parsed(line: str) -> tuple[str, tuple[OperandRule, ...]]:
    """The name and the operands in a line such as `OpStore pointer:IdRef object:IdRef memory_access:MemoryAccess?`."""
    name, *operands = line.split()
    rules = []
    for operand in operands:
        operand_name, quantified = operand.split(":")
        kind = quantified.rstrip("?*")
        rules.append(OperandRule(operand_name, kind, quantified.removeprefix(kind)))
    return name, tuple(rules)


@cache
def opcode(op: str) -> int:
    return next(number for number, line in grammar().instructions.items() if line.split()[0] == op)
