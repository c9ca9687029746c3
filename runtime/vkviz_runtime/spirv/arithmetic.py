"""The operations that work on one component at a time, for specialisation constants and the interpreter alike.

Where the specification leaves a result open, it is what NumPy gives. `undefined.py` says where that is.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.spirv import numerics
from vkviz_runtime.spirv.actions import Action, Evaluator, Form, Preparer, for_each_component
from vkviz_runtime.spirv.types import SpirvType
from vkviz_runtime.spirv.values import SOUND, Scalar, Tainted, Value, cast, choose, marks_of, plain, tainted


class Formula(NamedTuple):
    """Its result is converted to the instruction's type."""

    function: Callable[..., Scalar]
    reads: str = ""  # integers as signed ("i") or unsigned ("u"); by default as its first operand is declared
    settled_by: int | None = None  # an operand with this value decides the result, whatever the other is
    takes_type: bool = False  # the function's first argument is the type of its result


def _same(x: Scalar) -> Scalar:
    return x


def _unordered(opposite: Callable[..., Scalar]) -> Formula:
    return Formula(lambda a, b: ~opposite(a, b))


def _differ(a: Scalar, b: Scalar) -> Scalar:
    return (a < b) | (a > b)


def _clamp(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return np.minimum(np.maximum(x, low), high)


def _clamp_numbers(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return np.fmin(np.fmax(x, low), high)


_ORDERS = {"LessThan": operator.lt, "LessThanEqual": operator.le}
_ORDERS |= {"GreaterThan": operator.gt, "GreaterThanEqual": operator.ge}

FORMULAS = {
    "OpConvertFToU": Formula(numerics.truncated, takes_type=True, reads="u"),
    "OpConvertFToS": Formula(numerics.truncated, takes_type=True, reads="i"),
    "OpConvertSToF": Formula(_same, "i"),
    "OpConvertUToF": Formula(_same, "u"),
    "OpSConvert": Formula(_same, "i"),
    "OpUConvert": Formula(_same, "u"),
    "OpFConvert": Formula(_same),
    "OpConvertPtrToU": Formula(_same, "u"),
    "OpConvertUToPtr": Formula(_same, "u"),
    "OpQuantizeToF16": Formula(numerics.quantised_to_half),
    "OpSNegate": Formula(operator.neg),
    "OpIAdd": Formula(operator.add),
    "OpISub": Formula(operator.sub),
    "OpIMul": Formula(operator.mul, settled_by=0),
    "OpUDiv": Formula(operator.floordiv, "u"),
    "OpSDiv": Formula(numerics.truncated_quotient, "i"),
    "OpUMod": Formula(numerics.modulo, "u"),
    "OpSMod": Formula(numerics.modulo, "i"),
    "OpSRem": Formula(np.fmod, "i"),
    "OpFNegate": Formula(operator.neg),
    "OpFAdd": Formula(operator.add),
    "OpFSub": Formula(operator.sub),
    "OpFMul": Formula(operator.mul),
    "OpFDiv": Formula(operator.truediv),
    "OpFRem": Formula(np.fmod),
    "OpFMod": Formula(lambda x, y: x - y * np.floor(x / y)),
    "OpFmaKHR": Formula(numerics.fused),
    "OpVectorTimesScalar": Formula(operator.mul),
    "OpMatrixTimesScalar": Formula(operator.mul),
    "OpIsNan": Formula(np.isnan),
    "OpIsInf": Formula(np.isinf),
    "OpLogicalEqual": Formula(operator.eq),
    "OpLogicalNotEqual": Formula(operator.ne),
    "OpLogicalOr": Formula(operator.or_, settled_by=1),
    "OpLogicalAnd": Formula(operator.and_, settled_by=0),
    "OpLogicalNot": Formula(operator.invert),
    "OpIEqual": Formula(operator.eq),
    "OpINotEqual": Formula(operator.ne),
    **{f"OpU{name}": Formula(order, "u") for name, order in _ORDERS.items()},
    **{f"OpS{name}": Formula(order, "i") for name, order in _ORDERS.items()},
    **{f"OpFOrd{name}": Formula(order) for name, order in _ORDERS.items()},
    "OpFOrdEqual": Formula(operator.eq),
    "OpFOrdNotEqual": Formula(_differ),
    "OpFUnordEqual": _unordered(_differ),
    "OpFUnordNotEqual": Formula(operator.ne),
    "OpFUnordLessThan": _unordered(operator.ge),
    "OpFUnordLessThanEqual": _unordered(operator.gt),
    "OpFUnordGreaterThan": _unordered(operator.le),
    "OpFUnordGreaterThanEqual": _unordered(operator.lt),
    "OpShiftRightLogical": Formula(lambda x, by: x >> numerics.shift_within(x, by), "u"),
    "OpShiftRightArithmetic": Formula(lambda x, by: x >> numerics.shift_within(x, by), "i"),
    "OpShiftLeftLogical": Formula(lambda x, by: x << numerics.shift_within(x, by)),
    "OpBitwiseOr": Formula(operator.or_),
    "OpBitwiseXor": Formula(operator.xor),
    "OpBitwiseAnd": Formula(operator.and_, settled_by=0),
    "OpNot": Formula(operator.invert),
    "OpBitFieldInsert": Formula(numerics.with_field, "u"),
    "OpBitFieldSExtract": Formula(numerics.field, "i"),
    "OpBitFieldUExtract": Formula(numerics.field, "u"),
    "OpBitReverse": Formula(numerics.reversed_bits, "u"),
    "OpBitCount": Formula(np.bitwise_count, "u"),
    # GLSL.std.450
    "Round": Formula(np.rint),
    "RoundEven": Formula(np.rint),
    "Trunc": Formula(np.trunc),
    "FAbs": Formula(np.abs),
    "SAbs": Formula(np.abs, "i"),
    "FSign": Formula(np.sign),
    "SSign": Formula(np.sign, "i"),
    "Floor": Formula(np.floor),
    "Ceil": Formula(np.ceil),
    "Fract": Formula(lambda x: x - np.floor(x)),
    "Radians": Formula(np.radians),
    "Degrees": Formula(np.degrees),
    "Sin": Formula(np.sin),
    "Cos": Formula(np.cos),
    "Tan": Formula(np.tan),
    "Asin": Formula(np.arcsin),
    "Acos": Formula(np.arccos),
    "Atan": Formula(np.arctan),
    "Sinh": Formula(np.sinh),
    "Cosh": Formula(np.cosh),
    "Tanh": Formula(np.tanh),
    "Asinh": Formula(np.arcsinh),
    "Acosh": Formula(np.arccosh),
    "Atanh": Formula(np.arctanh),
    "Atan2": Formula(np.arctan2),
    "Pow": Formula(np.power),
    "Exp": Formula(np.exp),
    "Log": Formula(np.log),
    "Exp2": Formula(np.exp2),
    "Log2": Formula(np.log2),
    "Sqrt": Formula(np.sqrt),
    "InverseSqrt": Formula(lambda x: 1 / np.sqrt(x)),
    "FMin": Formula(np.fmin),
    "NMin": Formula(np.fmin),
    "UMin": Formula(np.minimum, "u"),
    "SMin": Formula(np.minimum, "i"),
    "FMax": Formula(np.fmax),
    "NMax": Formula(np.fmax),
    "UMax": Formula(np.maximum, "u"),
    "SMax": Formula(np.maximum, "i"),
    "FClamp": Formula(_clamp_numbers),
    "NClamp": Formula(_clamp_numbers),
    "UClamp": Formula(_clamp, "u"),
    "SClamp": Formula(_clamp, "i"),
    "FMix": Formula(lambda x, y, share: x * (1 - share) + y * share),
    "Step": Formula(lambda edge, x: ~(x < edge)),
    "SmoothStep": Formula(numerics.smooth_step),
    "Fma": Formula(numerics.fused),
    "Ldexp": Formula(lambda x, power: np.ldexp(x, np.clip(cast(power, np.int64), -4096, 4096)), "i"),
    "FindILsb": Formula(lambda x: numerics.highest_bit(x & -x), "u"),
    "FindSMsb": Formula(lambda x: numerics.highest_bit(np.where(x < 0, ~x, x)), "i"),
    "FindUMsb": Formula(numerics.highest_bit, "u"),
}

_PAIRS = {  # their results are structs of two
    "OpIAddCarry": (Formula(operator.add, "u"), Formula(lambda a, b: a + b < a, "u")),
    "OpISubBorrow": (Formula(operator.sub, "u"), Formula(operator.lt, "u")),
    "OpUMulExtended": (Formula(operator.mul, "u"), Formula(numerics.high_product, "u")),
    "OpSMulExtended": (Formula(operator.mul, "i"), Formula(numerics.high_product, "i")),
    "ModfStruct": (Formula(lambda x: np.modf(x)[0]), Formula(np.trunc)),
    "FrexpStruct": (Formula(lambda x: np.frexp(x)[0]), Formula(lambda x: np.frexp(x)[1])),
}


def _integer(dtype: np.dtype[Any], kind: str) -> np.dtype[Any]:
    return np.dtype(f"{kind}{dtype.itemsize}") if dtype.kind in "iu" and kind in ("i", "u") else dtype


def _action(form: Form, formula: Formula, result: SpirvType) -> Action:
    name, function, dtype = form.name, formula.function, result.number
    declared = [form.operand(place).number for place in range(len(form.operands))]
    read_as = [_integer(each, formula.reads or declared[0].kind) for each in declared]
    needs_views = read_as != declared
    given = (_integer(dtype, formula.reads),) if formula.takes_type else ()

    def with_taint(evaluator: Evaluator, operands: Sequence[Value]) -> Value:
        numbers = [plain(each).view(seen) for each, seen in zip(operands, read_as, strict=True)]
        marks = marks_of(list(operands))
        if marks is not None and formula.settled_by is not None:
            for operand, number in zip(operands, numbers, strict=True):
                settles = (number == formula.settled_by) & (getattr(operand, "marks", SOUND) == SOUND)
                marks = choose(settles, SOUND, marks)
        found = tainted(cast(function(*given, *numbers), dtype), marks)
        if check := evaluator.checks.get(name):
            return check(evaluator, list(map(tainted, numbers, map(marks_of, operands))), found)
        return found

    def compute(evaluator: Evaluator, *operands: Value) -> Value:
        if name in evaluator.checks or Tainted in map(type, operands):
            return with_taint(evaluator, operands)
        if needs_views:
            found = function(*given, *[each.view(seen) for each, seen in zip(operands, read_as, strict=True)])
        else:
            found = function(*given, *operands)
        return found if found.dtype is dtype else cast(found, dtype)

    return for_each_component(compute, result)


def _single(form: Form) -> Action:
    return _action(form, FORMULAS[form.name], form.result)


def pair_action(form: Form, results: Sequence[SpirvType]) -> Action:
    actions = [_action(form, *each) for each in zip(_PAIRS[form.name], results, strict=True)]
    return lambda *arguments: [action(*arguments) for action in actions]


ARITHMETIC: dict[str, Preparer] = dict.fromkeys(FORMULAS, _single)
ARITHMETIC |= dict.fromkeys(_PAIRS, lambda form: pair_action(form, form.result.members))
