"""Resizing images, one dim at a time, from tables that the host works out."""

import math
from typing import Literal

import numpy as np

from vkviz_runtime.graph import Array, DType, Shape, TensorSpec
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.functions import Where
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import FLOATS, Case, Operator, indices, operator
from vkviz_runtime.ops.rules import require, with_size, wrap_dims

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_SUPPORT = {"linear": 1, "cubic": 2}


@operator(
    "resample",
    FLOATS,
    Case((2, 5, 3, 7), indices((9, 2), 0, 7), (9, 2), dim=3),
    Case((5, 7), indices((3, 4), 0, 5), (3, 4), dim=0),
)
class Resample(Operator):
    """Along `dim`, each result is a weighted sum of the elements that its row of a table names."""

    dim: int

    def infer(self, x: TensorSpec, positions: TensorSpec, weights: TensorSpec) -> TensorSpec:
        require(0 <= self.dim < x.rank and x.shape[self.dim], f"dim {self.dim} of {list(x.shape)} has no elements")
        require(positions.rank == 2 and weights.shape == positions.shape, "its tables must be matrices of one shape")
        return x._replace(shape=with_size(x.shape, self.dim, positions.shape[0]))

    def reference(self, x: Array, positions: Array, weights: Array) -> Array:
        sums: Array = (np.moveaxis(x, self.dim, -1)[..., positions] * weights).sum(-1)
        return np.moveaxis(sums, -1, self.dim)

    def lower(self, to: Lowering, x: Tensor, positions: Tensor, weights: Tensor, *, out: Tensor) -> None:
        to.require_loops(4 * positions.shape[1])
        reads = {"x": x, "indices": positions, "weights": weights}
        to.run(Kernel("resample", {"out": out}, reads, constants={"AXIS": x.axis(self.dim)}))


@operator(
    "resize",
    FLOATS,
    Case((2, 3, 5, 7), scales=(2, 1.5), dims=(2, 3), coordinates="asymmetric", rounding="floor"),
    Case((5, 7), sizes=(8, 3), mode="cubic", antialias=True),
)
class Resize(Composite):
    """To `sizes`, or by `scales`, along `dims`. The attributes mean what they do in ONNX."""

    sizes: tuple[int, ...] | None = None
    scales: tuple[float, ...] | None = None  # beside `sizes`, they still set the coordinates
    dims: tuple[int, ...] | None = None
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "round_prefer_floor"
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    aspect: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    region: tuple[float, ...] | None = None
    outside: float = 0
    single_precision: bool = False  # PyTorch picks the nearest element in float32, which shows at ties

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        dims = wrap_dims(range(len(x.shape)) if self.dims is None else self.dims, len(x.shape))
        sizes, scales = self._targets(tuple(x.shape[dim] for dim in dims))
        crops = self.coordinates == "tf_crop_and_resize"
        require(not crops or len(self.region or ()) == 2 * len(dims), "it needs a region with two numbers for each dim")
        changed = sorted(each for each in zip(dims, sizes, scales, strict=True) if each[1:] != (x.shape[each[0]], 1))
        if self.mode == "nearest" and not crops and len(changed) == 2 and changed[0][0] + 1 == changed[1][0]:
            down, across = (self._nearest(do, x.shape[dim], size, scale, (0, 1)) for dim, size, scale in changed)
            return do(
                Index((changed[0][0], changed[1][0])), x, do.reshape(down, -1, 1), across
            )  # an image, in one pass
        for number in sorted(range(len(dims)), key=scales.__getitem__):  # shrink first: it leaves less to do
            span = (self.region[number], self.region[number + len(dims)]) if crops and self.region else (0.0, 1.0)
            if (sizes[number], scales[number], span) != (x.shape[dims[number]], 1, (0, 1)):
                x = self._along(do, x, dims[number], sizes[number], scales[number], span)
        return x

    def _targets(self, had: Shape) -> tuple[Shape, list[float]]:
        given = self.sizes or self.scales or ()
        require(len(given) == len(had) and min(given, default=0) > 0, f"it needs {len(had)} positive sizes or scales")
        require(0 not in had, "an empty dim cannot be resized")
        if not self.sizes:
            return tuple(int(size * scale) for size, scale in zip(had, given, strict=True)), list(given)
        scales = list(self.scales or map(int.__truediv__, self.sizes, had))
        if self.aspect == "stretch":
            return self.sizes, scales
        scale = min(scales) if self.aspect == "not_larger" else max(scales)
        return tuple(int(size * scale + 0.5) for size in had), [scale] * len(had)

    def _along(self, do: Steps, x: Shaped, dim: int, size: int, scale: float, span: tuple[float, float]) -> Shaped:
        had = x.shape[dim]

        def centres() -> Array:
            return self._centres(had, size, scale, span)

        if self.mode == "nearest":
            x = do(Index((dim,)), x, self._nearest(do, had, size, scale, span))
        else:
            widening = max(1 / scale, 1) if self.antialias else 1
            reach = math.ceil(_SUPPORT[self.mode] * widening)

            def taps() -> Array:
                return np.floor(centres())[:, None] + np.arange(1 - reach, reach + 1)

            positions = do.table((size, 2 * reach), DType.INT32, lambda: taps().clip(0, had - 1))
            weights = do.table(positions.shape, DType.FLOAT32, lambda: self._weights(taps(), centres(), widening, had))
            x = do(Resample(dim), x, positions, weights)
        if span == (0, 1):
            return x
        inside = do.table(
            (size, *(1,) * (len(x.shape) - dim - 1)), DType.BOOL, lambda: centres().clip(0, had - 1) == centres()
        )
        return do(Where(), inside, x, do.number(self.outside if x.dtype.is_float else int(self.outside)))

    def _nearest(self, do: Steps, had: int, size: int, scale: float, span: tuple[float, float]) -> Shaped:
        def positions() -> Array:
            return self._rounded(self._centres(had, size, scale, span)).clip(0, had - 1)

        return do.table((size,), DType.INT32, positions)

    def _centres(self, had: int, size: int, scale: float, span: tuple[float, float]) -> Array:
        """Where each result lies in the input."""
        results, (start, end) = np.arange(size, dtype=np.float64), span
        if self.coordinates in ("align_corners", "tf_crop_and_resize"):
            if size == 1:
                return results + (self.coordinates != "align_corners") * (start + end) * (had - 1) / 2
            return start * (had - 1) + results * (end - start) * (had - 1) / (size - 1)
        offset = 0.0 if self.coordinates == "asymmetric" else 0.5
        if self.single_precision:
            return np.asarray(np.multiply(results + offset, 1 / scale, dtype=np.float32), np.float64) - offset
        if self.coordinates == "pytorch_half_pixel" and size == 1:
            return results
        recentring = (had - size / scale) / 2 if self.coordinates == "half_pixel_symmetric" else 0
        return recentring + (results + offset) / scale - offset

    def _rounded(self, centres: Array) -> Array:
        if self.rounding in ("floor", "round_prefer_ceil"):
            return np.floor(centres + 0.5 * (self.rounding != "floor"))
        return np.ceil(centres - 0.5 * (self.rounding != "ceil"))

    def _weights(self, taps: Array, centres: Array, widening: float, had: int) -> Array:
        distance, a = np.abs(taps - centres[:, None]) / widening, self.cubic_a
        if self.mode == "linear":
            weights = (1 - distance).clip(0)
        else:
            near, far = (
                ((a + 2) * distance - a - 3) * distance**2 + 1,
                a * (((distance - 5) * distance + 8) * distance - 4),
            )
            weights = np.select([distance <= 1, distance < 2], [near, far])
        if self.exclude_outside:
            weights = weights * (taps.clip(0, had - 1) == taps)
        totals = weights.sum(1, keepdims=True)
        return np.asarray(weights / np.where(totals, totals, 1))
