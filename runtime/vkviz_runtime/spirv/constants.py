"""The values of a module's constants once it is specialised."""

import operator
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.spirv.module import Decoration, Module, Op

_MOST_ZEROS = 2**16  # in a null array; a longer one counts as undefined


class UndefinedSizeError(RejectedError):
    """A size comes from an operation whose result the specification leaves open."""


class SpecOp(IntEnum):
    """What OpSpecConstantOp may do with integers and bools in a shader."""

    VECTOR_SHUFFLE = 79
    COMPOSITE_EXTRACT = 81
    COMPOSITE_INSERT = 82
    U_CONVERT = 113
    S_CONVERT = 114
    S_NEGATE = 126
    I_ADD = 128
    I_SUB = 130
    I_MUL = 132
    U_DIV = 134
    S_DIV = 135
    U_MOD = 137
    S_REM = 138
    S_MOD = 139
    LOGICAL_EQUAL = 164
    LOGICAL_NOT_EQUAL = 165
    LOGICAL_OR = 166
    LOGICAL_AND = 167
    LOGICAL_NOT = 168
    SELECT = 169
    I_EQUAL = 170
    I_NOT_EQUAL = 171
    U_GREATER_THAN = 172
    S_GREATER_THAN = 173
    U_GREATER_THAN_EQUAL = 174
    S_GREATER_THAN_EQUAL = 175
    U_LESS_THAN = 176
    S_LESS_THAN = 177
    U_LESS_THAN_EQUAL = 178
    S_LESS_THAN_EQUAL = 179
    SHIFT_RIGHT_LOGICAL = 194
    SHIFT_RIGHT_ARITHMETIC = 195
    SHIFT_LEFT_LOGICAL = 196
    BITWISE_OR = 197
    BITWISE_XOR = 198
    BITWISE_AND = 199
    NOT = 200


class _Bits(NamedTuple):
    """A scalar. It is the operation, and not the type, that says whether the top bit is a sign."""

    unsigned: int
    width: int  # 1 for a bool

    @property
    def signed(self) -> int:
        return self.unsigned - (self.unsigned >> self.width - 1 << self.width)


_Value = _Bits | list["_Value"] | None  # None is undefined


def _truncated_quotient(dividend: int, divisor: int) -> int:
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


_ON_UNSIGNED: dict[int, Callable[..., int]] = {
    SpecOp.U_CONVERT: operator.pos,
    SpecOp.I_ADD: operator.add,
    SpecOp.I_SUB: operator.sub,
    SpecOp.I_MUL: operator.mul,
    SpecOp.U_DIV: operator.floordiv,
    SpecOp.U_MOD: operator.mod,
    SpecOp.LOGICAL_EQUAL: operator.eq,
    SpecOp.LOGICAL_NOT_EQUAL: operator.ne,
    SpecOp.LOGICAL_OR: operator.or_,
    SpecOp.LOGICAL_AND: operator.and_,
    SpecOp.LOGICAL_NOT: operator.not_,
    SpecOp.I_EQUAL: operator.eq,
    SpecOp.I_NOT_EQUAL: operator.ne,
    SpecOp.U_GREATER_THAN: operator.gt,
    SpecOp.U_GREATER_THAN_EQUAL: operator.ge,
    SpecOp.U_LESS_THAN: operator.lt,
    SpecOp.U_LESS_THAN_EQUAL: operator.le,
    SpecOp.SHIFT_RIGHT_LOGICAL: operator.rshift,
    SpecOp.SHIFT_LEFT_LOGICAL: operator.lshift,
    SpecOp.BITWISE_OR: operator.or_,
    SpecOp.BITWISE_XOR: operator.xor,
    SpecOp.BITWISE_AND: operator.and_,
    SpecOp.NOT: operator.invert,
}
_ON_SIGNED: dict[int, Callable[..., int]] = {
    SpecOp.S_CONVERT: operator.pos,
    SpecOp.S_NEGATE: operator.neg,
    SpecOp.S_DIV: _truncated_quotient,
    SpecOp.S_REM: operator.mod,
    SpecOp.S_MOD: operator.mod,
    SpecOp.S_GREATER_THAN: operator.gt,
    SpecOp.S_GREATER_THAN_EQUAL: operator.ge,
    SpecOp.S_LESS_THAN: operator.lt,
    SpecOp.S_LESS_THAN_EQUAL: operator.le,
    SpecOp.SHIFT_RIGHT_ARITHMETIC: operator.rshift,
}
_SETTLED_BY = {SpecOp.LOGICAL_AND.value: _Bits(0, 1), SpecOp.LOGICAL_OR.value: _Bits(1, 1)}  # whatever the other is


class Constants:
    def __init__(self, code: Module, specialisation: Mapping[int, bytes]) -> None:
        """`specialisation` holds data by specialisation id, as Vulkan takes it."""
        self._code, self._specialisation = code, specialisation
        self._values: dict[int, _Value] = {}
        self._zeros: dict[int, _Value] = {}  # by type
        for op, words in code.instructions:  # each is defined before it is used
            if Op.CONSTANT_TRUE <= op <= Op.SPECIALISED_OPERATION:
                self._values[words[1]] = self._value(op, words[0], words[1], words[2:])
            elif Op.BOOL <= op <= Op.STRUCT:
                self._zeros[words[0]] = self._zero(op, words[1:])

    def integer(self, constant: int, what: str) -> int:
        """`what` names it in a refusal."""
        value = _defined(self._values.get(constant), what)
        op, words = self._code.definitions[self._code.definitions[constant].words[0]]
        return value.signed if op == Op.INT and words[2] else value.unsigned

    def components(self, vector: int, what: str) -> list[int]:
        return [_defined(each, what).unsigned for each in self._components(vector)]

    def length(self, constant: int, array: str) -> int:
        if (length := self.integer(constant, f"the length of {array}")) < 1:
            raise RejectedError(f"the length of {array} is {length} with these specialisation constants")
        return length

    def _zero(self, op: int, operands: Sequence[int]) -> _Value:
        if op in (Op.BOOL, Op.INT, Op.FLOAT):
            return _Bits(0, 1 if op == Op.BOOL else min(operands[0], 64))
        if op == Op.STRUCT:
            return [self._zeros.get(member) for member in operands]
        if op in (Op.VECTOR, Op.MATRIX, Op.ARRAY):
            length = self._values.get(operands[1]) if op == Op.ARRAY else _Bits(operands[1], 32)
            if isinstance(length, _Bits) and length.unsigned <= _MOST_ZEROS:
                return [self._zeros.get(operands[0])] * length.unsigned
        return None

    def _value(self, op: int, kind: int, constant: int, operands: Sequence[int]) -> _Value:
        zero = self._zeros.get(kind)
        if op == Op.CONSTANT_NULL:
            return zero
        if op in (Op.COMPOSITE, Op.SPECIALISED_COMPOSITE):
            return [self._values.get(part) for part in operands]
        if op == Op.SPECIALISED_OPERATION:
            return self._operation(operands[0], zero, operands[1:])
        if not isinstance(zero, _Bits):
            return None
        number = sum(word << 32 * place for place, word in enumerate(operands[:2]))
        if op in (Op.CONSTANT_TRUE, Op.SPECIALISED_TRUE):
            number = 1
        if (spec_id := self._code.decoration(constant, Decoration.SPECIALISATION_ID)) in self._specialisation:
            number = int.from_bytes(self._specialisation[spec_id or 0], "little")
        return _Bits(int(number != 0) if zero.width == 1 else number % 2**zero.width, zero.width)

    def _operation(self, op: int, zero: _Value, operands: Sequence[int]) -> _Value:
        values = [self._values.get(each) for each in operands]
        if op == SpecOp.COMPOSITE_EXTRACT:
            return _extracted(values[0], operands[1:])
        if op == SpecOp.COMPOSITE_INSERT:
            return _inserted(values[0], values[1], operands[2:], zero)
        if op == SpecOp.VECTOR_SHUFFLE:
            components = [each for vector in operands[:2] for each in self._components(vector)]
            return [components[index] if index < len(components) else None for index in operands[2:]]
        if op == SpecOp.SELECT and isinstance(values[0], _Bits):
            return values[1] if values[0].unsigned else values[2]
        if isinstance(zero, list):
            return [_scalar(op, each, [_extracted(x, [lane]) for x in values]) for lane, each in enumerate(zero)]
        return _scalar(op, zero, values)

    def _components(self, vector: int) -> list[_Value]:
        """Even an undefined vector has a length."""
        zero = self._zeros[self._code.definitions[vector].words[0]]
        lanes = range(len(zero) if isinstance(zero, list) else 0)
        return [_extracted(self._values.get(vector), [lane]) for lane in lanes]


def _defined(value: _Value, what: str) -> _Bits:
    if not isinstance(value, _Bits):
        raise UndefinedSizeError(
            f"{what} has no defined value with these specialisation constants, as after a division by 0, "
            "a shift by the whole width, or the remainder of a negative number"
        )
    return value


def _extracted(value: _Value, indices: Sequence[int]) -> _Value:
    for index in indices:
        value = value[index] if isinstance(value, list) else None
    return value


def _inserted(part: _Value, whole: _Value, indices: Sequence[int], zero: _Value) -> _Value:
    if not indices:
        return part
    if not isinstance(zero, list):
        return None
    first, *rest = indices
    parts = [_extracted(whole, [index]) for index in range(len(zero))]
    parts[first] = _inserted(part, parts[first], rest, zero[first])
    return parts


def _scalar(op: int, zero: _Value, values: Sequence[_Value]) -> _Value:
    if op == SpecOp.SELECT:
        condition, chosen, otherwise = values
        return (chosen if condition.unsigned else otherwise) if isinstance(condition, _Bits) else None
    if op in _SETTLED_BY and _SETTLED_BY[op] in values:
        return _SETTLED_BY[op]
    operands = [each for each in values if isinstance(each, _Bits)]
    if not isinstance(zero, _Bits) or len(operands) < len(values) or _is_undefined(op, operands):
        return None
    if op in _ON_SIGNED:
        number = _ON_SIGNED[op](*(each.signed for each in operands))
    elif op in _ON_UNSIGNED:
        number = _ON_UNSIGNED[op](*(each.unsigned for each in operands))
    else:
        return None
    return _Bits(number % 2**zero.width, zero.width)


def _is_undefined(op: int, operands: Sequence[_Bits]) -> bool:
    first, last = operands[0], operands[-1]
    match op:
        case SpecOp.U_DIV | SpecOp.U_MOD:
            return last.unsigned == 0
        case SpecOp.S_DIV:
            return last.signed == 0 or (first.signed, last.signed) == (-(2 ** (first.width - 1)), -1)
        case SpecOp.S_REM | SpecOp.S_MOD:  # Vulkan defines these for no negative operand
            return first.signed < 0 or last.signed <= 0
        case SpecOp.SHIFT_RIGHT_LOGICAL | SpecOp.SHIFT_RIGHT_ARITHMETIC | SpecOp.SHIFT_LEFT_LOGICAL:
            return last.unsigned >= first.width
    return False
