"""Functions of up to three broadcast operands. Each is one row: a GLSL formula and its NumPy meaning."""

import inspect
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np

from vkviz_runtime.graph import Array, DType, TensorSpec
from vkviz_runtime.kernel.program import Parameter
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, NUMBERS, Case, Operand, Operator, operator
from vkviz_runtime.ops.rules import broadcast, promote, require

# Shaders compute in 32 bits, so narrower results are brought into range before they are stored.
NARROWING = {DType.BOOL: "({}) != 0", DType.UINT8: "int({}) & 255", DType.INT8: "bitfieldExtract(int({}), 0, 8)"}

_DIVISION_BY_ZERO = "an integer is divided by zero"
_EXAMPLE_SHAPES = [((2, 5, 3, 7), (5, 1, 7), (2, 1, 3, 1)), ((5, 7), (5, 7), ())]


class Result(Enum):
    PROMOTED = auto()
    FLOAT = auto()  # whole numbers become floats first


class Elementwise(Operator):
    formula: ClassVar[str]
    integer_formula: ClassVar[str]
    meaning: ClassVar[Callable[..., Any]]
    arity: ClassVar[int]
    result: ClassVar[Result]
    divides: ClassVar[bool]

    def _computed_as(self, *operands: TensorSpec) -> DType:
        dtype = promote(*operands)
        return DType.FLOAT32 if self.result is Result.FLOAT and not dtype.is_float else dtype

    def infer(self, *operands: TensorSpec) -> TensorSpec:
        require(len(operands) == self.arity, f"it takes {self.arity} operands, not {len(operands)}")
        dtype = self._computed_as(*operands)
        for name, value in self.attributes.items():
            require(dtype.is_float or value % 1 == 0, f"{name} = {value} is not whole, but the operands are {dtype}")
        return TensorSpec(broadcast(*(operand.shape for operand in operands)), dtype)

    def reference(self, *operands: Array) -> Array:
        in_floats = self._computed_as(*map(TensorSpec.of, operands)).is_float
        numbers = [operand.astype(np.float64 if in_floats else np.int64) for operand in operands]
        require(in_floats or not self.divides or numbers[1].all() or not numbers[0].size, _DIVISION_BY_ZERO)
        return np.asarray(type(self).meaning(*numbers, **self._parameters(in_floats)))

    def lower(self, to: Lowering, *operands: Tensor, out: Tensor) -> None:
        in_floats = self._computed_as(*(operand.spec for operand in operands)).is_float
        formula = NARROWING.get(out.dtype, "{}").format(self.formula if in_floats else self.integer_formula)
        alarm = to.alarm(_DIVISION_BY_ZERO) if self.divides and not in_floats else None
        out, *flat = _flattened(out, *operands)
        kernel = Kernel(
            "elementwise",
            {"out": out, "alarm": alarm},
            dict(zip("abc", flat, strict=False)),
            parameters=self._parameters(in_floats),
            defines={"T": "float" if in_floats else "int", "FORMULA": f"({formula})"},
        )
        to.run(kernel)

    def _parameters(self, in_floats: bool) -> dict[str, Parameter]:
        return {name: float(value) if in_floats else int(value) for name, value in self.attributes.items()}


def _flattened(out: Tensor, *operands: Tensor) -> list[Tensor]:
    """Buffers that lie alike need no index arithmetic, and load in fours whatever their shape."""
    tensors = [out, *operands]
    for tensor in tensors:
        alike = tensor.numel == 1 or (tensor.shape, tensor.layout) == (out.shape, out.layout)
        if tensor.layout.is_texture or not alike:
            return tensors
    return [tensor.viewed((tensor.numel,)) for tensor in tensors]


def function(
    kind: str,
    formula: str,
    meaning: Callable[..., Any],
    result: Result = Result.PROMOTED,
    *,
    integers: str | None = None,
    dtypes: tuple[DType, ...] = NUMBERS,
    divides: bool = False,
    domain: tuple[float, float] = (-4, 4),
) -> type[Elementwise]:
    """`meaning` takes a, b and c; its keyword defaults are the attributes. `domain` is the last operand's."""
    parameters = inspect.signature(meaning).parameters.values()
    attributes = {each.name: each.default for each in parameters if each.default is not each.empty}
    arity = len(parameters) - len(attributes)
    namespace = {
        "__doc__": f"`{formula}`",
        "__annotations__": dict.fromkeys(attributes, float),
        "formula": formula,
        "integer_formula": integers or formula,
        "meaning": meaning,
        "arity": arity,
        "result": result,
        "divides": divides,
        **attributes,
    }
    unusual = {name: 2 * value or 1 for name, value in attributes.items()}
    cases = [Case(*shapes[: arity - 1], Operand(shapes[arity - 1], *domain), **unusual) for shapes in _EXAMPLE_SHAPES]
    declared: type[Elementwise] = type(kind, (Elementwise,), namespace)
    return operator(kind, dtypes, *cases)(declared)


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a**b)
    return np.where(b >= 0, a ** np.abs(b), np.where(np.abs(a) == 1, a ** (b & 1), 0))


def _divide_trunc(a: Array, b: Array) -> Array:
    return np.asarray(np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


Add = function("add", "a + alpha * b", lambda a, b, alpha=1: a + alpha * b, dtypes=ANY_TYPE)
Sub = function("sub", "a - alpha * b", lambda a, b, alpha=1: a - alpha * b)
Mul = function("mul", "a * b", lambda a, b: a * b, dtypes=ANY_TYPE)
Div = function("div", "divide(a, b)", lambda a, b: a / b, Result.FLOAT, domain=(1, 4))
function("div_floor", "divide_floor(a, b)", lambda a, b: a // b, divides=True, domain=(1, 4))
function("div_trunc", "trunc(divide(a, b))", _divide_trunc, integers="divide_trunc(a, b)", divides=True, domain=(1, 4))
function("pow", "power(a, b)", _power, domain=(0, 4))
function("minimum", "minimum(a, b)", lambda a, b: np.minimum(a, b), dtypes=ANY_TYPE)
