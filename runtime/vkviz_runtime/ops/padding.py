"""Padding, and the operators that are padding by another name."""

from typing import Literal, get_args

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operator, operator
from vkviz_runtime.ops.rounding import exact
from vkviz_runtime.ops.rules import require, wrap_dim, wrap_dims
from vkviz_runtime.tensor import Array, Tensor, TensorSpec
from vkviz_runtime.tensor.tensor import axis_mask, to_index

Mode = Literal["constant", "reflect", "edge", "wrap"]  # in the shader's order


@operator(
    "pad",
    ANY_TYPE,
    Case((2, 5, 3, 7), (), pads=(1, 0, 2, 3, 1, -2), dims=(1, 2, 3)),
    Case((5, 7), pads=(4, 9, 2, 3), mode="reflect"),
    Case((3, 5, 7), pads=(2, 1), dims=(-1,), mode="edge"),
    Case((5, 7), pads=(-1, 9, 7, 1), mode="wrap", crops_first=True),
)
class Pad(Operator):
    """`pads` lists what to add before each of `dims`, then after each; less than 0 crops. An operand is the filler."""

    pads: tuple[int, ...]
    dims: tuple[int, ...] | None = None
    mode: Mode = "constant"
    crops_first: bool = False  # so that what is cropped cannot come back as padding

    round_off = exact

    def _margins(self, rank: int) -> list[tuple[int, int]]:
        dims = wrap_dims(range(rank) if self.dims is None else self.dims, rank)
        require(len(self.pads) == 2 * len(dims), f"it has {len(self.pads)} pads for {len(dims)} dims")
        margins = dict(zip(dims, zip(self.pads, self.pads[len(dims) :], strict=False), strict=True))
        return [margins.get(dim, (0, 0)) for dim in range(rank)]

    def infer(self, x: TensorSpec, filler: TensorSpec | None = None) -> TensorSpec:
        margins = self._margins(x.rank)
        shape = tuple(size + sum(margin) for size, margin in zip(x.shape, margins, strict=True))
        crops = (min(before, 0) + min(after, 0) for before, after in margins)
        is_empty = x.numel == 0 or (self.crops_first and min(map(int.__add__, x.shape, crops), default=1) <= 0)
        require(self.mode == "constant" or not is_empty or 0 in shape, f"an empty tensor has no {self.mode} padding")
        require(filler is None or filler.numel == 1, "its filler must be one number")
        return x._replace(shape=shape)

    def reference(self, x: Array, filler: Array | None = None) -> Array:
        margins = np.array(self._margins(x.ndim), int).reshape(-1, 2)
        if self.crops_first and self.mode != "constant":
            x, margins = _cropped(x, margins), margins.clip(0)
        if not margins.any():
            return x
        if self.mode == "constant":
            padded = np.pad(x, margins.clip(0), constant_values=0 if filler is None else filler.item())
        else:
            padded = np.pad(x, margins.clip(0), self.mode)
        return _cropped(padded, margins)

    def lower(self, to: Lowering, x: Tensor, filler: Tensor | None = None, *, out: Tensor) -> None:
        if self.crops_first and self.mode != "constant" and min(self.pads, default=0) < 0:
            (x,) = to.apply(Pad(tuple(min(each, 0) for each in self.pads), self.dims), x)
            Pad(tuple(max(each, 0) for each in self.pads), self.dims, self.mode).lower(to, x, out=out)
            return
        margins = self._margins(x.rank)
        padded = axis_mask(x.axis(dim) for dim, margin in enumerate(margins) if any(margin))
        if not padded:
            to.same_elements(x, out)
            return
        constants = {"MODE": get_args(Mode).index(self.mode), "PADDED": padded}
        reads = {"x": x, "filler": filler if self.mode == "constant" else None}
        before = to_index(each for each, _ in margins)
        to.run(Kernel("pad", {"out": out}, reads, None, constants, {"before": before}, flops=0))


def _cropped(x: Array, margins: Array) -> Array:
    return x[tuple(slice(a, max(size - b, 0)) for (a, b), size in zip((-margins).clip(0), x.shape, strict=True))]


@operator("repeat", ANY_TYPE, Case((5, 3), repeats=(2, 1, 3)))
class Repeat(Composite):
    """Lay copies side by side along each of the last dims."""

    repeats: tuple[int, ...]

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(min(self.repeats, default=0) >= 0, f"the repeats {list(self.repeats)} are negative")
        x = do.reshape(x, *(1,) * (len(self.repeats) - len(x.shape)), *x.shape)
        dims = range(-len(self.repeats), 0)
        added = (x.shape[dim] * (self.repeats[dim] - 1) for dim in dims)
        return do(Pad((*(0 for _ in dims), *added), tuple(dims), "wrap"), x)


@operator("roll", ANY_TYPE, Case((2, 5, 7), shifts=(2, -10), dims=(1, 2)), Case((5, 7), shifts=(3,)))
class Roll(Composite):
    """Shift along some dims, or along the flattened tensor, and bring in at one end what leaves at the other."""

    shifts: tuple[int, ...]
    dims: tuple[int, ...] = ()

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        if not (self.dims and x.shape):
            return do.reshape(do(Roll(self.shifts, (0,)), do.reshape(x, -1)), *x.shape)
        require(len(self.shifts) == len(self.dims), "its shifts and dims differ in number")
        totals = [0] * len(x.shape)
        for shift, dim in zip(self.shifts, self.dims, strict=True):
            totals[wrap_dim(dim, len(totals))] += shift
        shifts = [total % max(size, 1) for total, size in zip(totals, x.shape, strict=True)]
        return do(Pad((*shifts, *(-shift for shift in shifts)), mode="wrap"), x)
