"""Operators that turn each row into a number. A plain one is a row of a table."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from vkviz_runtime.errors import TooWideError
from vkviz_runtime.kernel.source import Kernel, narrowed
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, FLOATS, NUMBERS, Case, Operand, Operator, operator
from vkviz_runtime.ops.overflow import lower_checked, may_outgrow
from vkviz_runtime.ops.rounding import FUNCTION, Rounding, Total, exact, summed
from vkviz_runtime.ops.rows import RowSplit, rows_of
from vkviz_runtime.ops.rules import wrap_dims
from vkviz_runtime.ops.starters import Starter, filled, scalar_of, spanned
from vkviz_runtime.tensor import Array, DType, Shape, Tensor, TensorSpec
from vkviz_runtime.tensor.types import value_range


class Reducer(NamedTuple):
    """In GLSL: `combine` joins totals `a` and `b`, and `result` finishes `a`."""

    combine: str = "a + b"
    identity: float = 0
    result: str = "a"
    plain_step: str = ""  # for a starter: `combine` and `result` with none of vkviz's own functions
    plain_result: str = "total"


class Terms(NamedTuple):
    """A shader over lib/fold.glsl with what it reads, and the tensor whose rows it walks."""

    kernel: Kernel
    walked: Tensor

    @classmethod
    def of(cls, x: Tensor, term: str = "a") -> "Terms":
        """In GLSL, `term` makes a total of element `a`."""
        return cls(Kernel("reduce", {}, {"x": x}, defines={"TERM": term}), x)


SUM, PRODUCT = Reducer(plain_step="total + {}"), Reducer("a * b", 1, plain_step="total * {}")
_TRUTH = "bool(a)"
MAX = Reducer("maximum(a, b)", -math.inf, plain_step="max(total, {})")
MIN = Reducer("minimum(a, b)", math.inf, plain_step="min(total, {})")


def fold_rows(to: Lowering, fold: Reducer, terms: Terms, dims: list[int], out: Tensor, in_floats: bool) -> None:
    """A long row leaves a total for each chunk, and those are folded again."""
    if not out.numel:
        return
    count = math.prod(terms.walked.shape[dim] for dim in dims)
    if not in_floats:
        fold = fold._replace(identity=int(np.clip(fold.identity, *value_range(out.stored))))
    axes = [terms.walked.axis(dim) for dim in dims]
    with to.staged(out, unless=out.is_row_major) as target:
        while True:
            rows = rows_of(to, terms.walked, axes)
            is_last = rows.chunks == 1
            totals = target if is_last else to.scratch("totals", (out.numel, rows.chunks), total_type(in_floats))
            stage = fold._replace(result=narrowed(fold.result, out.dtype) if is_last else "a")
            fold_chunks(to, stage, rows, terms.kernel, totals, in_floats, count)
            if is_last:
                return
            terms, axes = Terms.of(totals), [0]


def fold_chunks(
    to: Lowering, fold: Reducer, rows: RowSplit, terms: Kernel, totals: Tensor, in_floats: bool, count: int = 0
) -> None:
    """`count` elements make a result."""
    defines = {**total_words(in_floats), "COMBINE": fold.combine, "RESULT": fold.result, **terms.defines}
    identity = float(fold.identity) if in_floats else int(fold.identity)
    parameters = {"identity": identity, "count": count, **terms.parameters}
    writes = {"out": totals.viewed((totals.numel,))}
    kernel = rows.kernel(terms.shader, writes, terms.reads, terms.constants, defines, **parameters)
    kernel.partly, kernel.walks = terms.partly, "x"
    to.run(kernel)


def total_words(in_floats: bool) -> dict[str, str]:
    """How GLSL spells a total, and carries it through shared memory."""
    words = ("float", "vec4", "floatBitsToInt", "intBitsToFloat") if in_floats else ("int", "ivec4", "ivec4", "ivec4")
    return dict(zip(("T", "T4", "TO_WORD", "FROM_WORD"), words, strict=True))


def total_type(in_floats: bool) -> DType:
    return DType.FLOAT32 if in_floats else DType.INT32


class OverDims(Operator):
    dims: tuple[int, ...] | None  # None is all of them; () is all too, unless `empty_is_none`
    keep: bool
    empty_is_none: bool

    def reduced_dims(self, rank: int) -> list[int]:
        if not self.dims:
            return [] if self.empty_is_none else list(range(rank))
        return sorted(wrap_dims(self.dims, rank))[:rank]

    def reduced_shape(self, shape: Shape) -> Shape:
        dims = self.reduced_dims(len(shape))
        return tuple(1 if dim in dims else size for dim, size in enumerate(shape) if self.keep or dim not in dims)


class Reduction(OverDims):
    fold: ClassVar[Reducer]
    term: ClassVar[str]
    meaning: ClassVar[Callable[..., Any]]
    rounds: ClassVar[Callable[[Total], Rounding]]
    result_type: ClassVar[Callable[[DType], DType]]

    def infer(self, x: TensorSpec) -> TensorSpec:
        return TensorSpec(self.reduced_shape(x.shape), type(self).result_type(x.dtype))

    def reference(self, x: Array) -> Array:
        return np.reshape(type(self).meaning(x, tuple(self.reduced_dims(x.ndim))), self.reduced_shape(x.shape))

    def round_off(self, x: TensorSpec) -> Rounding:
        return type(self).rounds(Total.over(x.shape, self.reduced_dims(x.rank)))

    def needs_64_bits(self, operands: Sequence[TensorSpec], results: Sequence[TensorSpec]) -> bool:
        return (self._ends_in_floats and results[0].dtype is DType.INT64) or super().needs_64_bits(operands, results)

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        dims = self.reduced_dims(x.rank)
        count = math.prod(x.shape[dim] for dim in dims)

        def fold(into: Tensor) -> None:
            fold_rows(to, self.fold, Terms.of(x, self.term), dims, into, into.dtype.is_float or self._ends_in_floats)

        if out.dtype is DType.INT64 and out.numel and not count and math.isinf(self.fold.identity):
            raise TooWideError("of no elements, it gives an end of int64's range")
        if self._may_outgrow(x, count, out):
            lower_checked(to, fold, out)
        else:
            fold(out)

    def starter(self, x: Tensor, *, out: Tensor) -> Starter | None:
        if self.term != "a" or not self.fold.plain_step:
            return None
        combined = self.fold.plain_step.format("x(first + unravelled(i, row))")
        axes = spanned(map(x.axis, self.reduced_dims(x.rank)))
        text = filled("reduce", spanned=axes, result=scalar_of(out), combined=combined, finish=self.fold.plain_result)
        return Starter(("x",), text)

    @property
    def _ends_in_floats(self) -> bool:
        return "float(" in self.fold.result

    def _may_outgrow(self, x: Tensor, count: int, out: Tensor) -> bool:
        if self.fold not in (SUM, PRODUCT):
            return False
        term = DType.BOOL if self.term == _TRUTH else x.dtype
        return may_outgrow(out, term, count, is_product=self.fold == PRODUCT)


def _same(dtype: DType) -> DType:
    return dtype


def summed_type(dtype: DType) -> DType:
    return dtype if dtype.is_float or dtype is DType.INT32 else DType.INT64


def _of(addends: Callable[[Array], Array], power: float = 1) -> Callable[[Total], Rounding]:
    return lambda total: summed(total._replace(addends=addends, power=power))


def _of_logarithm(total: Total) -> Rounding:
    return FUNCTION._replace(total=total._replace(addends=np.positive, power=0))


def _reduction(
    kind: str,
    fold: Reducer,
    meaning: Callable[[Array, tuple[int, ...]], Any],
    rounds: Callable[[Total], Rounding],
    result_type: Callable[[DType], DType] = _same,
    dtypes: tuple[DType, ...] = NUMBERS,
    low: float = -2,
    term: str = "a",
    family: str = "",
) -> Callable[..., Reduction]:
    namespace = {
        "__doc__": f"The {kind.replace('_', ' ')} over `dims`.",
        "__annotations__": OverDims.__annotations__,
        "dims": None,
        "keep": False,
        "empty_is_none": False,
        "fold": fold,
        "term": term,
        "family": family,
        "meaning": meaning,
        "rounds": rounds,
        "result_type": result_type,
    }
    cases = Case(Operand((2, 5, 3, 7), low, 2), dims=(1, 2)), Case(Operand((6, 11), low, 2), dims=(-1,), keep=True)
    declared: type[Reduction] = type(kind, (Reduction,), namespace)
    return operator(kind, dtypes, *cases)(declared)


Sum = _reduction("sum", SUM, lambda x, dims: x.sum(dims), _of(np.positive), summed_type, ANY_TYPE, family="total")
Mean = _reduction(
    "mean",
    SUM._replace(result="divide(float(a), float(count))", plain_result="total / count"),
    lambda x, dims: x.sum(dims) / np.ones_like(x, int).sum(dims),
    _of(np.positive),
    family="total",
)
_reduction("prod", PRODUCT, lambda x, dims: x.prod(dims), lambda total: Rounding(total.terms), summed_type)
Max = _reduction("max", MAX, lambda x, dims: x.max(dims, initial=value_range(DType.of(x))[0]), exact, dtypes=ANY_TYPE)
Min = _reduction("min", MIN, lambda x, dims: x.min(dims, initial=value_range(DType.of(x))[1]), exact, dtypes=ANY_TYPE)
_reduction("any", Reducer("a | b"), lambda x, dims: x.any(dims), exact, lambda _: DType.BOOL, ANY_TYPE, term=_TRUTH)
_reduction("all", Reducer("a & b", 1), lambda x, dims: x.all(dims), exact, lambda _: DType.BOOL, ANY_TYPE, term=_TRUTH)
_reduction(
    "count_nonzero", SUM, lambda x, dims: (x != 0).sum(dims), exact, lambda _: DType.INT64, ANY_TYPE, term=_TRUTH
)
_reduction("l1_norm", SUM, lambda x, dims: abs(x).sum(dims), _of(np.abs), term="abs(a)")
L2Norm = _reduction(
    "l2_norm",
    Reducer(result="sqrt(float(a))"),
    lambda x, dims: np.sqrt((x * x).sum(dims)),
    _of(np.square, 0.5),
    dtypes=FLOATS,
    term="T(a) * a",
)
_reduction("sum_of_squares", SUM, lambda x, dims: (x * x).sum(dims), _of(np.square), term="T(a) * a")
_reduction(
    "log_of_sum",
    Reducer(result="logarithm(float(a))"),
    lambda x, dims: np.log(x.sum(dims)),
    _of_logarithm,
    dtypes=FLOATS,
    low=0,
)
