"""Operators that are made of others. One recipe gives their shape rule, their reference and their lowering."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from vkviz_runtime.graph import Array, DType, Shape, TensorSpec
from vkviz_runtime.graph.types import check_size
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import Operator, evaluate, listed
from vkviz_runtime.ops.reshaping import Reshape


class Shaped(Protocol):
    """A spec, an array or a tensor, as the recipe is followed for one purpose or another."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


class Steps(ABC):
    @abstractmethod
    def all(self, operator: Operator, *operands: Any) -> list[Shaped]:
        """The results of one step."""

    @abstractmethod
    def table(self, shape: Shape, dtype: DType, make: Callable[[], Any]) -> Shaped:
        """Numbers worked out on the host. The shape rule does not ask for them."""

    def at_load(self, *sources: Any) -> AbstractContextManager[None]:
        """For steps that depend on nothing but `sources`: the device takes them once if those are constant."""
        return nullcontext()

    def __call__(self, operator: Operator, *operands: Shaped | None) -> Shaped:
        return self.all(operator, *operands)[0]

    def number(self, value: float) -> Shaped:
        dtype = DType.FLOAT32 if isinstance(value, float) else DType.BOOL if isinstance(value, bool) else DType.INT64
        return self.table((), dtype, lambda: value)

    def reshape(self, x: Shaped, *shape: int) -> Shaped:
        return x if x.shape == shape else self(Reshape(shape), x)


class Composite(Operator):
    @abstractmethod
    def compose(self, *operands: Any, **_: Any) -> Shaped | list[Shaped]:
        """`compose(do, *operands)` is the recipe. `do(operator, *operands)` takes a step."""

    def infer(self, *operands: TensorSpec | None) -> TensorSpec | list[TensorSpec]:
        results = self.compose(_OnSpecs(), *operands)
        specs = [TensorSpec(each.shape, each.dtype) for each in listed(results)]
        return specs if isinstance(results, list) else specs[0]

    def reference(self, *operands: Array | None) -> list[Array]:
        known = (None if array is None else _Known(*TensorSpec.of(array), array) for array in operands)
        results: Any = self.compose(_OnArrays(), *known)
        return [result.array for result in listed(results)]

    def lower(self, to: Lowering, *operands: Tensor | None, out: Tensor | list[Tensor]) -> None:
        results: Any = self.compose(_OnTensors(to, self._direct_step(operands, out)), *operands)
        for result, tensor in zip(listed(results), listed(out), strict=True):
            if result is not tensor:
                to.same_elements(result, tensor)

    def _direct_step(self, operands: Sequence[Tensor | None], out: Tensor | list[Tensor]) -> dict[int, Tensor]:
        """The number of the last step, if it can write the result in place of a scratch tensor and a copy."""
        if isinstance(out, list) or (out.is_row_major and out.stored is not DType.FLOAT16):  # those need no copy
            return {}
        rehearsal = _OnSpecs()
        result = self.compose(rehearsal, *(each and each.spec for each in operands))
        return {rehearsal.steps: out} if result is rehearsal.sole_result and result == out.spec else {}


class _OnSpecs(Steps):
    def __init__(self) -> None:
        self.steps = 0
        self.sole_result: Shaped | None = None  # of the last step

    def all(self, operator: Operator, *operands: TensorSpec | None) -> list[Shaped]:
        inferred = operator.infer(*operands)
        results = [self.table(*spec, list) for spec in listed(inferred)]
        self.steps, self.sole_result = self.steps + 1, None if isinstance(inferred, list) else results[0]
        return results

    @contextmanager
    def at_load(self, *sources: Any) -> Iterator[None]:
        yield
        self.sole_result = None  # a node's result is never written at load

    def table(self, shape: Shape, dtype: DType, make: Callable[[], Any]) -> Shaped:
        check_size("a step's result", TensorSpec(shape, dtype))
        return TensorSpec(shape, dtype)


class _Known(NamedTuple):
    shape: Shape
    dtype: DType
    array: Array


class _OnArrays(Steps):
    def all(self, operator: Operator, *operands: _Known | None) -> list[Shaped]:
        specs = listed(operator.infer(*(each and TensorSpec(each.shape, each.dtype) for each in operands)))
        arrays = evaluate(operator, [each and each.array for each in operands], specs)
        return [_Known(*spec, array) for spec, array in zip(specs, arrays, strict=True)]

    def table(self, shape: Shape, dtype: DType, make: Callable[[], Any]) -> Shaped:
        return _Known(shape, dtype, np.asarray(make(), np.float64 if dtype.is_float else dtype).reshape(shape))


class _OnTensors(Steps):
    def __init__(self, to: Lowering, targets: Mapping[int, Tensor]) -> None:
        self._to, self._targets, self._numbers = to, targets, itertools.count(1)

    def all(self, operator: Operator, *operands: Tensor | None) -> list[Shaped]:
        if out := self._targets.get(next(self._numbers)):
            operator.lower(self._to, *operands, out=out)
            return [out]
        return list(self._to.apply(operator, *operands))

    def table(self, shape: Shape, dtype: DType, make: Callable[[], Any]) -> Shaped:
        with np.errstate(over="ignore"):
            return self._to.constant("table", np.asarray(make(), dtype).reshape(shape))

    def at_load(self, *sources: Tensor | None) -> AbstractContextManager[None]:
        return self._to.at_load(*sources)
