"""A tensor of a graph under construction, with NumPy's operators."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Protocol

import numpy as np

from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Size
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.tensor import DType, Shape, TensorSpec


class Owner(Protocol):
    """What a value asks of the builder that made it."""

    def call(self, kind: str, /, *arguments: Any, **named: Any) -> "Proxy": ...
    def spec_of(self, value: "Proxy") -> TensorSpec | None: ...
    def results_of(self, value: "Proxy") -> list["Proxy"]: ...
    def result_of(self, value: "Proxy", number: int) -> "Proxy": ...
    def store(self, value: "Proxy", storage: str | None, packing: str | None, dtype: Any) -> None: ...


def _method(kind: str) -> Callable[..., "Proxy"]:
    return lambda self, *others: self.graph.call(kind, self, *others)


def _reflected(kind: str) -> Callable[..., "Proxy"]:
    return lambda self, other: self.graph.call(kind, other, self)


class Proxy:
    """Every operator is a method. A node with several results gives its first, and unpacks into all of them."""

    __array_ufunc__ = None  # so that `array + value` comes here

    def __init__(self, graph: Owner, name: str) -> None:
        self.graph, self.name = graph, name

    def __repr__(self) -> str:
        return f"<{self.name}: {self.graph.spec_of(self) or 'known only in a run'}>"

    @property
    def shape(self) -> Shape:
        """At the dims' defaults. `size(dim)` gives a size that follows a resize."""
        return self._spec().shape

    @property
    def dtype(self) -> DType:
        return self._spec().dtype

    @property
    def ndim(self) -> int:
        return self._spec().rank

    @property
    def T(self) -> "Proxy":  # noqa: N802
        return self.graph.call("permute", self)

    def astype(self, dtype: Any) -> "Proxy":
        return self.graph.call("cast", self, dtype=dtype)

    def stored(self, storage: str | None = None, packing: str | None = None, dtype: Any = None) -> "Proxy":
        """Choose how the device holds this value. Returns it."""
        self.graph.store(self, storage, packing, dtype)
        return self

    def result(self, number: int) -> "Proxy":
        """Another result of the same node."""
        return self.graph.result_of(self, number)

    def __getattr__(self, kind: str) -> Callable[..., "Proxy"]:
        if kind.startswith("__"):  # `copy` asks before there is a graph
            raise AttributeError(kind)
        return partial(operator_named(self.graph, kind), self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *REGISTRY]

    def __iter__(self) -> Iterator["Proxy"]:
        return iter(self.graph.results_of(self))

    def __bool__(self) -> NoReturn:
        raise InputError(f"{self.name} has no content until the graph runs; use `where` in place of `if`")

    def __getitem__(self, key: Any) -> "Proxy":
        """Numbers, slices, `...`, None, and one tensor of positions."""
        keys = list(key) if isinstance(key, tuple) else [key]
        taking = sum(each is not None and each is not ... for each in keys)
        ellipses = [at for at, each in enumerate(keys) if each is ...]
        if len(ellipses) > 1 or taking > self.ndim:
            raise InputError(f"{self.name} has {self.ndim} dims, too few for this index")
        if ellipses:
            keys[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (self.ndim - taking)
        lookups = [each for each in keys if not (each is None or isinstance(each, slice | int | np.integer | Length))]
        if lookups and sum(not (each is None or isinstance(each, slice)) for each in keys) > 1:
            raise InputError("a tensor of positions can stand beside slices only; use `index` for more")
        result, dim = self, sum(each is not None for each in keys)
        for each in reversed(keys):  # from the last, so that the earlier dims keep their numbers
            dim -= each is not None
            result = result._along(dim, each)
        return result

    def _along(self, dim: int, key: Any) -> "Proxy":
        call = self.graph.call
        if key is None:
            return call("unsqueeze", self, dims=dim)
        if isinstance(key, bool):
            raise InputError("true or false is no position")
        if isinstance(key, int | np.integer | Length):
            return call("select", self, dim=dim, index=key)
        if not isinstance(key, slice):
            return call("index", self, key, dims=dim)
        if key.start is None and key.stop is None and key.step is None:
            return self
        steps: dict[str, Any] = {} if key.step is None else {"steps": [key.step]}
        return call("slice", self, starts=[key.start], ends=[key.stop], dims=dim, **steps)

    def _spec(self) -> TensorSpec:
        if (spec := self.graph.spec_of(self)) is None:
            raise InputError(f"the shape of {self.name} is known only in a run")
        return spec

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("sub"), _reflected("sub")
    __mul__, __rmul__ = _method("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _method("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _method("div_floor"), _reflected("div_floor")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _method("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _method("shift_left"), _reflected("shift_left")
    __rshift__, __rrshift__ = _method("shift_right"), _reflected("shift_right")
    __lt__, __le__, __gt__, __ge__ = _method("lt"), _method("le"), _method("gt"), _method("ge")
    __eq__, __ne__ = _method("eq"), _method("ne")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _method("neg"), _method("abs"), _method("bitwise_not")
    __hash__ = object.__hash__


@dataclass(frozen=True)
class Length:
    """A dynamic dim, or a multiple of one plus a number. It stands in an input's shape, or wherever a number may."""

    graph: Owner
    size: Size

    def __add__(self, other: Any) -> "Length | Proxy":
        if not isinstance(other, int):
            return self.graph.call("add", self, other)
        return Length(self.graph, self.size._replace(offset=self.size.offset + other))

    def __mul__(self, other: Any) -> "Length | Proxy":
        if not (isinstance(other, int) and other > 0):
            return self.graph.call("mul", self, other)
        return Length(self.graph, Size(self.size.dim, self.size.scale * other, self.size.offset * other))

    def __sub__(self, other: Any) -> "Length | Proxy":
        return self + -other if isinstance(other, int) else self.graph.call("sub", self, other)

    __radd__, __rmul__, __rsub__ = __add__, __mul__, _reflected("sub")
    __truediv__, __rtruediv__ = _method("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _method("div_floor"), _reflected("div_floor")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __pow__, __neg__ = _method("pow"), _method("neg")


def operator_named(graph: Owner, kind: str) -> Callable[..., Proxy]:
    if kind not in REGISTRY:
        raise AttributeError(str(unknown_name("operator", kind, REGISTRY)))
    return partial(graph.call, kind)
