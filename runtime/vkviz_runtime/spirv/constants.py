"""The values of a module's constants once it is specialised."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.spirv.instruction import Instruction, SpirvError
from vkviz_runtime.spirv.module import Module

_MOST_ZEROS = 2**16  # in a null array; a longer one counts as undefined


class UndefinedSizeError(RejectedError):
    """A size comes from an operation whose result the specification leaves open."""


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


_ON_UNSIGNED: dict[str, Callable[..., int]] = {
    "OpUConvert": operator.pos,
    "OpIAdd": operator.add,
    "OpISub": operator.sub,
    "OpIMul": operator.mul,
    "OpUDiv": operator.floordiv,
    "OpUMod": operator.mod,
    "OpLogicalEqual": operator.eq,
    "OpLogicalNotEqual": operator.ne,
    "OpLogicalOr": operator.or_,
    "OpLogicalAnd": operator.and_,
    "OpLogicalNot": operator.not_,
    "OpIEqual": operator.eq,
    "OpINotEqual": operator.ne,
    "OpUGreaterThan": operator.gt,
    "OpUGreaterThanEqual": operator.ge,
    "OpULessThan": operator.lt,
    "OpULessThanEqual": operator.le,
    "OpShiftRightLogical": operator.rshift,
    "OpShiftLeftLogical": operator.lshift,
    "OpBitwiseOr": operator.or_,
    "OpBitwiseXor": operator.xor,
    "OpBitwiseAnd": operator.and_,
    "OpNot": operator.invert,
}
_ON_SIGNED: dict[str, Callable[..., int]] = {
    "OpSConvert": operator.pos,
    "OpSNegate": operator.neg,
    "OpSDiv": _truncated_quotient,
    "OpSRem": operator.mod,
    "OpSMod": operator.mod,
    "OpSGreaterThan": operator.gt,
    "OpSGreaterThanEqual": operator.ge,
    "OpSLessThan": operator.lt,
    "OpSLessThanEqual": operator.le,
    "OpShiftRightArithmetic": operator.rshift,
}
_SETTLED_BY = {"OpLogicalAnd": _Bits(0, 1), "OpLogicalOr": _Bits(1, 1)}  # whatever the other is


class Constants:
    def __init__(self, module: Module, specialisation: Mapping[int, bytes]) -> None:
        """`specialisation` holds data by specialisation id, as Vulkan takes it."""
        self._module, self._specialisation = module, specialisation
        self._values: dict[int, _Value] = {}
        self._zeros: dict[int, _Value] = {}  # by type
        for result, each in module.definitions.items():  # each is defined before it is used
            if each.op.startswith(("OpConstant", "OpSpecConstant")):
                self._values[result] = self._value(each)
            elif each.op.startswith("OpType"):
                self._zeros[result] = self._zero(each)

    def integer(self, constant: int, what: str) -> int:
        """`what` names it in a refusal."""
        value = _defined(self._values.get(constant), what)
        return value.signed if self._module.type_of(constant).operands.get("signedness") else value.unsigned

    def components(self, vector: int, what: str) -> list[int]:
        return [_defined(each, what).unsigned for each in self._components(vector)]

    def parts(self, composite: Instruction, name: str) -> tuple[int, int]:
        """The type of an array's, a matrix's or a vector's parts, and how many it has."""
        if composite.op == "OpTypeArray":
            count = self.integer(composite["length"], f"the length of {name}")
        else:
            count = composite["column_count" if composite.op == "OpTypeMatrix" else "component_count"]
        if count < 1:
            raise RejectedError(f"the length of {name} is {count} with these specialisation constants")
        return composite.ids[0], count

    def _zero(self, declared: Instruction) -> _Value:
        if declared.op in ("OpTypeBool", "OpTypeInt", "OpTypeFloat"):
            if not 0 < (width := declared.operands.get("width", 1)) <= 64:
                raise SpirvError(f"it is damaged: it has numbers of {width} bits")
            return _Bits(0, width)
        if declared.op == "OpTypeStruct":
            return [self._zeros.get(member) for member in declared["member_types"]]
        if declared.op in ("OpTypeVector", "OpTypeMatrix", "OpTypeArray"):
            with suppress(RejectedError):  # a bad length is refused only where it matters
                part, count = self.parts(declared, "")
                return [self._zeros.get(part)] * count if count <= _MOST_ZEROS else None
        return None

    def _value(self, constant: Instruction) -> _Value:
        zero = self._zeros.get(constant.operands.get("result_type", 0))
        if constant.op == "OpConstantNull":
            return zero
        if constant.op in ("OpConstantComposite", "OpSpecConstantComposite"):
            return [self._values.get(part) for part in constant["constituents"]]
        if constant.op == "OpSpecConstantOp":
            return self._operation(constant, zero)
        if not isinstance(zero, _Bits):
            return None
        number = constant.operands.get("value", constant.op.endswith("True"))
        if (spec_id := self._module.decorations(constant["result"]).get("SpecId", -1)) in self._specialisation:
            number = int.from_bytes(self._specialisation[spec_id], "little")
        return _Bits(int(number != 0) if zero.width == 1 else number % 2**zero.width, zero.width)

    def _operation(self, constant: Instruction, zero: _Value) -> _Value:
        op, values = constant["opcode"], [self._values.get(each) for each in constant.ids]
        if op == "OpCompositeExtract":
            return _extracted(values[0], constant["indexes"])
        if op == "OpCompositeInsert":
            return _inserted(values[0], values[1], constant["indexes"], zero)
        if op == "OpVectorShuffle":
            components = [each for vector in constant.ids for each in self._components(vector)]
            return [_extracted(components, [index]) for index in constant["components"]]
        if op == "OpSelect" and isinstance(values[0], _Bits):
            return values[1] if values[0].unsigned else values[2]
        if isinstance(zero, list):
            return [_scalar(op, each, [_extracted(x, [lane]) for x in values]) for lane, each in enumerate(zero)]
        return _scalar(op, zero, values)

    def _components(self, vector: int) -> list[_Value]:
        """Even an undefined vector has a length."""
        zero = self._zeros.get(self._module.definitions[vector]["result_type"])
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
        value = value[index] if isinstance(value, list) and index < len(value) else None
    return value


def _inserted(part: _Value, whole: _Value, indices: Sequence[int], zero: _Value) -> _Value:
    if not indices:
        return part
    if not isinstance(zero, list) or indices[0] >= len(zero):
        return None
    first, *rest = indices
    parts = [_extracted(whole, [index]) for index in range(len(zero))]
    parts[first] = _inserted(part, parts[first], rest, zero[first])
    return parts


def _scalar(op: str, zero: _Value, values: Sequence[_Value]) -> _Value:
    if op == "OpSelect":
        condition, chosen, otherwise = values
        return (chosen if condition.unsigned else otherwise) if isinstance(condition, _Bits) else None
    if op in _SETTLED_BY and _SETTLED_BY[op] in values:
        return _SETTLED_BY[op]
    operands = [each for each in values if isinstance(each, _Bits)]
    if not isinstance(zero, _Bits) or len(operands) < max(len(values), 1) or _is_undefined(op, operands):
        return None
    if op in _ON_SIGNED:
        number = _ON_SIGNED[op](*(each.signed for each in operands))
    elif op in _ON_UNSIGNED:
        number = _ON_UNSIGNED[op](*(each.unsigned for each in operands))
    else:
        return None
    return _Bits(number % 2**zero.width, zero.width)


def _is_undefined(op: str, operands: Sequence[_Bits]) -> bool:
    first, last = operands[0], operands[-1]
    match op:
        case "OpUDiv" | "OpUMod":
            return last.unsigned == 0
        case "OpSDiv":
            return last.signed == 0 or (first.signed, last.signed) == (-(2 ** (first.width - 1)), -1)
        case "OpSRem" | "OpSMod":  # Vulkan defines these for no negative operand
            return first.signed < 0 or last.signed <= 0
        case "OpShiftRightLogical" | "OpShiftRightArithmetic" | "OpShiftLeftLogical":
            return last.unsigned >= first.width
    return False
