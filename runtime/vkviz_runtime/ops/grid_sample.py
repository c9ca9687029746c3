"""Reading an image at given points."""

import itertools
import math
from typing import Any, Literal, get_args

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, Operator, operator
from vkviz_runtime.ops.rounding import DECISION, Rounding, interpolated
from vkviz_runtime.ops.rules import require, require_float
from vkviz_runtime.tensor import Array, DType, Tensor, TensorSpec
from vkviz_runtime.tensor.tensor import to_index

Padding = Literal["zeros", "border", "reflection"]  # in the shader's order

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_EXAMPLE = (2, 5, 6, 7), Operand((2, 3, 5, 2), -1.6, 1.6)


@operator(
    "grid_sample",
    FLOATS,
    Case(*_EXAMPLE),
    Case(*_EXAMPLE, mode="nearest", padding="border", align_corners=True),
    Case(*_EXAMPLE, mode="cubic", padding="reflection"),
    Case((2, 2, 3, 4, 5), Operand((2, 2, 1, 5, 3), -1.6, 1.6)),
)
class GridSample(Operator):
    """x [n, c, h, w] at the (x, y) points of a grid [n, h, w, 2], which run from -1 to 1. Or likewise in 3D."""

    mode: Literal["nearest", "linear", "cubic"] = "linear"
    padding: Padding = "zeros"
    align_corners: bool = False

    def infer(self, x: TensorSpec, grid: TensorSpec) -> TensorSpec:
        require_float(x, grid)
        fits = x.rank == grid.rank in (4, 5) and 0 not in x.shape[2:]
        fits = fits and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2)
        require(fits, f"a grid of shape {list(grid.shape)} does not fit a 2D or 3D image of shape {list(x.shape)}")
        return x._replace(shape=x.shape[:2] + grid.shape[1:-1])

    def reference(self, x: Array, grid: Array) -> Array:
        batch, result = np.arange(len(x)).reshape(-1, *(1,) * (x.ndim - 2)), np.zeros((*grid.shape[:-1], x.shape[1]))
        along = [self._taps(grid[..., -1 - dim], size) for dim, size in enumerate(x.shape[2:])]
        for taps in itertools.product(*along):
            places, weights = zip(*taps, strict=True)
            key: Any = batch, slice(None), *places
            weight = np.asarray(math.prod(weights))
            result += x[key] * weight[..., None]
        return np.moveaxis(result, -1, 1)

    def _taps(self, points: Array, size: int) -> list[tuple[Array, Array]]:
        points = (points + 1) / 2 * (size - 1) if self.align_corners else ((points + 1) * size - 1) / 2
        points = points if self.mode == "cubic" else self._padded(points, size)
        below = np.floor(points)
        t = points - below
        if self.mode == "cubic":
            weights = [-0.75 * t * (1 - t) ** 2, 1 + t * t * (1.25 * t - 2.25), 0, -0.75 * (1 - t) * t * t]
            weights[2] = 1 - sum(weights)
            taps = [(self._padded(below + step - 1, size).round(), weight) for step, weight in enumerate(weights)]
        else:
            taps = [(points.round(), 1)] if self.mode == "nearest" else [(below, 1 - t), (below + 1, t)]
        return [
            (np.nan_to_num(at).clip(0, size - 1).astype(int), weight * (at.clip(0, size - 1) == at))
            for at, weight in taps
        ]

    def _padded(self, points: Array, size: int) -> Array:
        if self.padding == "reflection":
            low, span = (0, max(size - 1, 1)) if self.align_corners else (-0.5, size)
            distances: Array = abs(points - low)
            flips, rest = distances // span, distances % span
            points = low + np.where(flips % 2, span - rest, rest)
        return points if self.padding == "zeros" else points.clip(0, size - 1)

    def round_off(self, x: TensorSpec, grid: TensorSpec) -> Rounding:
        if self.mode == "nearest":
            return DECISION._replace(of_coordinates=2)
        return interpolated(_TAPS[self.mode] ** (x.rank - 2), max(x.shape[2:]))

    def lower(self, to: Lowering, x: Tensor, grid: Tensor, *, out: Tensor) -> None:
        padding = get_args(Padding).index(self.padding)
        constants = {"TAPS": _TAPS[self.mode], "PADDING": padding, "ALIGN_CORNERS": self.align_corners}
        to.run(Kernel("grid_sample", {"out": out}, {"x": x, "grid": grid}, constants=constants))


@operator(
    "affine_grid",
    FLOATS,
    Case((2, 2, 3), shape=(2, 1, 5, 7)),
    Case((1, 3, 4), shape=(1, 1, 1, 2, 3), align_corners=True),
)
class AffineGrid(Operator):
    """The grid that affine maps make of an image of `shape`."""

    shape: tuple[int, ...]
    align_corners: bool = False

    def infer(self, maps: TensorSpec) -> TensorSpec:
        image = self.shape[2:]
        fits = maps.rank == 3 and min(image, default=-1) >= 0 and maps.shape[1:] == (len(image), len(image) + 1)
        require(fits, f"maps of shape {list(maps.shape)} do not fit an image of {list(image)}")
        return TensorSpec((maps.shape[0], *image, len(image)), maps.dtype if maps.dtype.is_float else DType.FLOAT32)

    def reference(self, maps: Array) -> Array:
        ends = [0 if size <= 1 else 1 if self.align_corners else 1 - 1 / size for size in self.shape[2:]]
        lines = (np.linspace(-end, end, size) for end, size in zip(ends, self.shape[2:], strict=True))
        points = np.meshgrid(*lines, indexing="ij")[::-1]
        return np.asarray(np.einsum("ndk,k...->n...d", maps, np.stack([*points, np.ones_like(points[0])])))

    def round_off(self, maps: TensorSpec) -> Rounding:
        return interpolated(maps.shape[-1], 2)

    def lower(self, to: Lowering, maps: Tensor, *, out: Tensor) -> None:
        *others, width, dims = out.shape
        constants = {"DIMS": dims, "ALIGN_CORNERS": self.align_corners}
        with to.staged(out, unless=out.is_row_major) as target:
            writes = {"out": target.viewed((*others, width * dims))}
            to.run(Kernel("affine_grid", writes, {"maps": maps}, None, constants, {"image": to_index(self.shape[2:])}))
