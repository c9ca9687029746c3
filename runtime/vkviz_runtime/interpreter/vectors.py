"""The operations that take vectors and matrices whole: products, geometry and packing. A matrix is its columns."""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from vkviz_runtime.spirv.actions import Action, Evaluator, Form, Preparer
from vkviz_runtime.spirv.composites import joined_bits, split_bits
from vkviz_runtime.spirv.instruction import SpirvError
from vkviz_runtime.spirv.values import (
    SOUND,
    Scalar,
    Value,
    cast,
    choose,
    mapped,
    marks_of,
    plain,
    scalars_of,
    signed,
    tainted,
    unsigned,
)

_MOST_COMPONENTS = 16


def _dot(a: Iterable[Value], b: Iterable[Value]) -> Value:
    return reduce(operator.add, map(operator.mul, a, b))


def _transposed(matrix: Value) -> Value:
    return [list(row) for row in zip(*matrix, strict=True)]


def _applied(matrix: Value, vector: Value) -> Value:
    return [_dot(row, vector) for row in zip(*matrix, strict=True)]


def _cofactor(matrix: Value, column: int, row: int) -> Value:
    minor = [[*each[:row], *each[row + 1 :]] for place, each in enumerate(matrix) if place != column]
    return -_determinant(minor) if (column + row) % 2 else _determinant(minor)


def _determinant(matrix: Value) -> Value:
    if len(matrix) > 4:
        raise SpirvError("it is damaged: a matrix has more than 4 columns")
    if len(matrix) == 1:
        return matrix[0][0]
    return _dot(matrix[0], (_cofactor(matrix, 0, row) for row in range(len(matrix))))


def _cross(a: Value, b: Value) -> Value:
    return [a[first] * b[second] + -(b[first] * a[second]) for first, second in ((1, 2), (2, 0), (0, 1))]


_PRODUCTS: dict[str, Callable[..., Value]] = {  # each element is tainted by its own terms
    "OpDot": _dot,
    "OpTranspose": _transposed,
    "OpMatrixTimesVector": _applied,
    "OpVectorTimesMatrix": lambda vector, matrix: [_dot(vector, column) for column in matrix],
    "OpMatrixTimesMatrix": lambda left, right: [_applied(left, column) for column in right],
    "OpOuterProduct": lambda a, b: [[each * factor for each in a] for factor in b],
    "Determinant": _determinant,
    "Cross": _cross,
}


def _inverse(matrix: Value) -> Value:
    determinant, places = _determinant(matrix), range(len(matrix))
    return [_cofactor(matrix, row, column) / determinant for column in places for row in places]


def _length(x: Value) -> Scalar:
    return np.abs(x[0]) if len(x) == 1 else np.sqrt(_dot(x, x))


def _normalised(x: Value) -> Value:
    length = _length(x)
    return [each / length for each in x]


def _facing(normal: Value, incident: Value, reference: Value) -> Value:
    return choose(_dot(reference, incident) < 0, normal, [-each for each in normal])


def _reflected(incident: Value, normal: Value) -> Value:
    twice = 2 * _dot(normal, incident)
    return [each - twice * along for each, along in zip(incident, normal, strict=True)]


def _refracted(incident: Value, normal: Value, ratios: Value) -> Value:
    cosine = _dot(normal, incident)
    ratio = cast(ratios[0], cosine.dtype)
    square = 1 - ratio * ratio * (1 - cosine * cosine)
    factor = ratio * cosine + np.sqrt(square)
    return [
        np.where(square < 0, 0, ratio * each - factor * along) for each, along in zip(incident, normal, strict=True)
    ]


def encoded(x: Scalar, dtype: np.dtype[Any], highest: int | None = None) -> Scalar:
    """As a normalised integer."""
    inside = np.clip(np.nan_to_num(x), -1 if dtype.kind == "i" else 0, 1)
    return np.rint(inside * np.float32(highest or np.iinfo(dtype).max)).astype(dtype)


def decoded(code: Scalar, highest: int | None = None) -> Scalar:
    """A normalised integer's value."""
    return np.maximum(cast(code, np.float32) / np.float32(highest or np.iinfo(code.dtype).max), -1)


def _packed(dtype: np.dtype[Any], x: Value) -> Value:
    parts = [cast(each, dtype) if dtype.kind == "f" else encoded(each, dtype) for each in x]
    return joined_bits(parts, np.dtype(np.uint32))


def _unpacked(dtype: np.dtype[Any], word: Value) -> Value:
    return [each if dtype.kind == "f" else decoded(each) for each in split_bits(word[0], dtype)]


_PACKINGS = {"Snorm4x8": "i1", "Unorm4x8": "u1", "Snorm2x16": "i2", "Unorm2x16": "u2", "Half2x16": "f2"}
_WHOLE: dict[str, Callable[..., Value]] = {  # each operand comes as a list, and taints all of the result
    "MatrixInverse": _inverse,
    "Length": _length,
    "Distance": lambda a, b: _length(list(map(operator.sub, a, b))),
    "Normalize": _normalised,
    "FaceForward": _facing,
    "Reflect": _reflected,
    "Refract": _refracted,
    **{f"Pack{name}": partial(_packed, np.dtype(code)) for name, code in _PACKINGS.items()},
    **{f"Unpack{name}": partial(_unpacked, np.dtype(code)) for name, code in _PACKINGS.items()},
}


def _product(form: Form) -> Action:
    if max(each.scalars for each in (form.result, *map(form.types.of, form.operands))) > _MOST_COMPONENTS:
        raise SpirvError(f"it is damaged: an operand of an {form.instruction.op} is too large")
    function = _PRODUCTS[form.name]
    return lambda _, *operands: function(*operands)


def _whole(form: Form, function: Callable[..., Value] | None = None) -> Action:
    name, result, compute = form.name, form.result, function or _WHOLE[form.name]

    def act(evaluator: Evaluator, *operands: Value) -> Value:
        found = compute(*(plain(each if type(each) is list else [each]) for each in operands))
        found = result.assembled(cast(each, result.number) for each in scalars_of(found))
        found = tainted(found, marks_of(list(operands)))
        return check(evaluator, operands, found) if (check := evaluator.checks.get(name)) else found

    return act


def _vote(form: Form) -> Action:
    """One sound component may settle it, whatever the others are."""
    deciding = form.name == "OpAny"

    def vote(_: Evaluator, vector: Value) -> Value:
        found = reduce(operator.or_ if deciding else operator.and_, plain(vector))
        if (marks := marks_of(vector)) is None:
            return found
        settling = ((plain(each) == deciding) & (getattr(each, "marks", SOUND) == SOUND) for each in vector)
        return tainted(found, choose(reduce(operator.or_, settling), SOUND, marks))

    return vote


def _integer_dot(form: Form) -> Action:
    signs = form.name.removeprefix("Op").partition("Dot")[0]
    kind, size = "u" if signs == "U" else "i", form.result.size
    dtype = np.dtype(f"{kind}{size}")

    def widened(vector: Value, sign: str) -> Value:
        parts = split_bits(vector[0], np.dtype(np.uint8)) if len(vector) == 1 else vector
        return mapped(lambda each: cast(signed(each) if sign == "S" else unsigned(each), dtype), parts)

    def dot(a: Value, b: Value, accumulators: Value = None) -> Scalar:
        total = _dot(widened(a, signs[0]), widened(b, signs[-1]))
        return total if accumulators is None else _saturating_sum(total, accumulators[0].view(dtype))

    return _whole(form, dot)


def _saturating_sum(a: Scalar, b: Scalar) -> Scalar:
    total, limits = a + b, np.iinfo(a.dtype)
    capped = np.where((b > 0) & (total < a), a.dtype.type(limits.max), total)
    return np.where((b < 0) & (total > a), a.dtype.type(limits.min), capped)


VECTORS: dict[str, Preparer] = {
    **dict.fromkeys(_PRODUCTS, _product),
    **dict.fromkeys(_WHOLE, _whole),
    **dict.fromkeys(("OpAny", "OpAll"), _vote),
    **{f"Op{signs}Dot{end}": _integer_dot for signs in ("S", "U", "SU") for end in ("", "AccSat")},
}
