"""Operators whose every result is a strided view of their input."""

from abc import abstractmethod
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from vkviz_runtime.graph import Array, Shape, TensorSpec
from vkviz_runtime.graph.types import ceil_div
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.kernel.tensor import Tensor, to_index
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operator, operator
from vkviz_runtime.ops.rules import require, wrap_dim, wrap_dims


class Walk(NamedTuple):
    """How one dim of the input is read: at `start + step * position`, as the result's dim `follows` moves."""

    follows: int
    start: int = 0
    step: int = 1


class View(NamedTuple):
    shape: Shape
    walks: list[Walk]  # for each dim of the input

    @classmethod
    def of_ranges(cls, shape: Shape, ranges: dict[int, range]) -> "View":
        taken = [ranges.get(dim, range(size)) for dim, size in enumerate(shape)]
        # A step beyond the last element, which may be a sentinel too large for the device, is never taken.
        walks = [Walk(dim, each.start, each.step if len(each) > 1 else 1) for dim, each in enumerate(taken)]
        return cls(tuple(map(len, taken)), walks)


def copy_view(to: Lowering, x: Tensor, view: View, out: Tensor) -> None:
    if view == View.of_ranges(x.shape, {}):
        to.same_elements(x, out)
        return
    follows = to_index(out.axis(walk.follows) for walk in view.walks)
    steps = to_index(walk.step for walk in view.walks)
    moved = [axis for axis in range(x.rank) if follows[axis] == out.vector_axis and steps[axis]]
    constants = {
        "FOLLOWS": sum(axis << 4 * place for place, axis in enumerate(follows)),
        "RUN_AXIS": moved[0] if len(moved) == 1 and steps[moved[0]] == 1 else -1,
    }
    parameters = {"start": to_index(walk.start for walk in view.walks), "step": steps}
    to.run(Kernel("strided_copy", {"out": out}, {"x": x}, constants=constants, parameters=parameters))


class Strided(Operator):
    @abstractmethod
    def view(self, shape: Shape) -> View: ...

    def infer(self, x: TensorSpec) -> TensorSpec:
        return x._replace(shape=self.view(x.shape).shape)

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        copy_view(to, x, self.view(x.shape), out)


@operator(
    "slice",
    ANY_TYPE,
    Case((3, 7, 9, 11), starts=(1, 2, 3), ends=(None, -1, 2**63 - 1), dims=(1, 2, 3)),
    Case((9, 14), starts=(-2, 1), ends=(0, 13), steps=(-3, 2)),
)
class Slice(Strided):
    """Python's slices along `dims`, which are the first ones by default."""

    starts: tuple[int | None, ...]
    ends: tuple[int | None, ...]
    dims: tuple[int, ...] | None = None
    steps: tuple[int, ...] | None = None

    def _slices(self, rank: int) -> dict[int, slice]:
        count = len(self.starts)
        dims = wrap_dims(range(count) if self.dims is None else self.dims, rank)
        steps = self.steps or (1,) * count
        require(rank > 0 or not count, "a scalar cannot be sliced")
        require(len(dims) == len(self.ends) == len(steps) == count, "its starts, ends, dims and steps differ in number")
        require(0 not in steps, "a step is 0")
        return dict(zip(dims, map(slice, self.starts, self.ends, steps), strict=True))

    def view(self, shape: Shape) -> View:
        return View.of_ranges(shape, {dim: range(shape[dim])[cut] for dim, cut in self._slices(len(shape)).items()})

    def reference(self, x: Array) -> Array:
        slices = self._slices(x.ndim)
        return x[tuple(slices.get(dim, slice(None)) for dim in range(x.ndim))]


@operator(
    "split",
    ANY_TYPE,
    Case((2, 11, 3, 5), dim=1, sizes=(5, 0, 6)),
    Case((3, 9, 14), dim=-1, size=5),
    Case((7, 2, 9, 3), dim=0, count=2),
)
class Split(Operator):
    """Cut a dim into given `sizes`, into pieces of one `size` and a remainder, or into `count` such pieces."""

    dim: int = 0
    sizes: tuple[int, ...] | None = None
    size: int | None = None
    count: int | None = None

    def _sizes(self, shape: Shape) -> list[int]:
        require(shape, "a scalar cannot be split")
        total = shape[wrap_dim(self.dim, len(shape))]
        if self.sizes is not None:
            fits = sum(self.sizes) == total and min(self.sizes, default=0) >= 0
            require(fits, f"the sizes {list(self.sizes)} do not add up to {total}, the size of dim {self.dim}")
            return list(self.sizes)
        if self.size is not None:
            require(self.size > 0 or self.size == total, f"pieces of size {self.size} cannot make up {total}")
            size, count = self.size, ceil_div(total, self.size) if total else 1
        else:
            count = self.count or 0
            require(count > 0, "it needs sizes, a size or a positive count")
            size = ceil_div(total, count)
        return [max(min(size, total - piece * size), 0) for piece in range(count)]

    def _views(self, shape: Shape) -> list[View]:
        sizes = self._sizes(shape)
        pieces = (range(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True))
        return [View.of_ranges(shape, {self.dim % len(shape): piece}) for piece in pieces]

    def infer(self, x: TensorSpec) -> list[TensorSpec]:
        return [x._replace(shape=view.shape) for view in self._views(x.shape)]

    def reference(self, x: Array) -> list[Array]:
        return np.split(x, np.cumsum(self._sizes(x.shape))[:-1], self.dim)

    def lower(self, to: Lowering, x: Tensor, *, out: list[Tensor]) -> None:
        for view, piece in zip(self._views(x.shape), out, strict=True):
            copy_view(to, x, view, piece)


@operator("copy", ANY_TYPE, Case((2, 5, 3, 7)))
class Copy(Strided):
    """The same elements, in whatever storage and packing the result has."""

    def view(self, shape: Shape) -> View:
        return View.of_ranges(shape, {})

    def reference(self, x: Array) -> Array:
        return x
