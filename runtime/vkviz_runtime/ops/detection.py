"""The operators of object detectors: choosing among boxes, and pooling the image within each."""

import itertools
import math

import numpy as np

from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.joining import Cat
from vkviz_runtime.ops.lowering import UNRAISED, Lowering
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, Operator, has_attributes, indices, operator
from vkviz_runtime.ops.reductions import Sum
from vkviz_runtime.ops.rounding import DECISION, Rounding, interpolated
from vkviz_runtime.ops.rules import require, require_float
from vkviz_runtime.ops.scans import NonZero
from vkviz_runtime.ops.sorting import TopK
from vkviz_runtime.ops.strided import Split
from vkviz_runtime.tensor import Array, DType, Shape, Tensor, TensorSpec

_MOST_BOXES = 2**16  # a bit of shared memory for each
_GROUP = 128
_MOST_SAMPLES = 1024  # along each side of a bin
_TOO_LARGE = f"a region has bins of more than {_MOST_SAMPLES:,} pixels a side, or is in no image of the batch"


@has_attributes
class _Survivors(Operator):
    """A step: for each batch and class, 1 at each place in the order of scores whose box is kept."""

    kind = "survivors"

    most: int
    overlap: float
    least_score: float | None
    centred: bool

    def infer(self, boxes: TensorSpec, scores: TensorSpec, order: TensorSpec) -> TensorSpec:
        return scores._replace(dtype=DType.INT32)

    def reference(self, boxes: Array, scores: Array, order: Array) -> Array:
        first, second = boxes[..., :2], boxes[..., 2:]
        corners = (first - second / 2, first + second / 2) if self.centred else (first, second)
        alive = np.ones(scores.shape, bool) if self.least_score is None else scores > self.least_score
        kept = np.zeros(scores.shape, np.int32)
        for row in np.ndindex(scores.shape[:2]):
            low, high = (pick(*corners)[row[0], order[row]] for pick in (np.minimum, np.maximum))
            areas = (high - low).prod(1)
            for place in itertools.islice(filter(alive[row].__getitem__, range(len(areas))), self.most):
                kept[row][place] = 1
                shared = (np.minimum(high, high[place]) - np.maximum(low, low[place])).clip(0).prod(1)
                # Files give the threshold in float32, and mean an overlap of just that to stay.
                alive[row] &= ~(np.float32(shared / (areas + areas[place] - shared)) > np.float32(self.overlap))
        return kept

    def round_off(self, *_: TensorSpec) -> Rounding:
        return DECISION._replace(of_operands=2)

    def lower(self, to: Lowering, boxes: Tensor, scores: Tensor, order: Tensor, *, out: Tensor) -> None:
        parameters = {"most": self.most, "overlap": float(self.overlap), "least_score": float(self.least_score or 0)}
        constants = {"CENTRED": self.centred, "HAS_LEAST": self.least_score is not None, "WORDS": _MOST_BOXES // 32}
        alarm = to.alarm("this driver ends its loops before it is through the boxes; use a GPU or a newer Mesa")
        grid = Grid((_GROUP, scores.shape[1], scores.shape[0]), (_GROUP, 1, 1))
        with to.staged(out, unless=not out.layout.is_texture) as target:
            writes, reads = {"out": target, "alarm": alarm}, {"boxes": boxes, "scores": scores, "order": order}
            sharing = "A work group for each batch and class."
            to.run(Kernel("survivors", writes, reads, grid, constants, parameters, partly=UNRAISED, sharing=sharing))


@operator("non_max_suppression", FLOATS[:1], Case((2, 9, 4), (2, 3, 9), most=9, overlap=0.1))
class NonMaxSuppression(Composite):
    """(batch, class, box) of the `count` boxes that no better one overlaps. Without `count`, that number."""

    most: int = 0  # for each batch and class
    overlap: float = 0  # as intersection over union
    least_score: float | None = None
    centred: bool = False  # a box is a centre and sizes, and not two corners
    count: int | None = None

    def compose(self, do: Steps, boxes: Shaped, scores: Shaped) -> Shaped:
        fits = len(scores.shape) == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
        require(fits, f"boxes of shape {list(boxes.shape)} do not fit scores of {list(scores.shape)}")
        require(boxes.dtype.is_float and scores.dtype.is_float, "it takes floats")
        require(boxes.shape[1] <= _MOST_BOXES, f"it takes up to {_MOST_BOXES:,} boxes")
        descending, order = do.all(TopK(), scores)
        survivors = _Survivors(min(max(self.most, 0), boxes.shape[1]), self.overlap, self.least_score, self.centred)
        kept = do(survivors, boxes, descending, order)
        if self.count is None:
            return do(Cast(DType.INT64), do(Sum(), kept))
        batch, kind, place = do.all(Split(1, count=3), do(NonZero(self.count), kept))
        return do(Cat(1), batch, kind, do(Index((0, 1, 2)), order, batch, kind, place))


@operator(
    "roi_align",
    FLOATS[:1],
    Case((2, 3, 6, 7), Operand((12, 4), -1, 8), indices((12,), 0, 2), image=(2, 3), half_pixel=False),
)
class RoiAlign(Operator):
    """Each region (x, y, x, y) of an image as bins, each the mean of bilinear samples, or their `largest` term."""

    image: tuple[int, int] = (1, 1)
    scale: float = 1
    samples: int = 0  # along each side of a bin; 0 is one for each pixel
    half_pixel: bool = True
    largest: bool = False

    def infer(self, x: TensorSpec, regions: TensorSpec, members: TensorSpec) -> TensorSpec:
        require_float(x, regions)
        fits = x.rank == 4 and 0 not in x.shape[2:] and members.rank == 1 and regions.shape == (members.numel, 4)
        require(
            fits and members.dtype in (DType.INT32, DType.INT64),
            "it takes images, rows of four corners, and an image's number for each",
        )
        return x._replace(shape=(members.numel, x.shape[1], *self.image))

    def reference(self, x: Array, regions: Array, members: Array) -> Array:
        result = np.zeros((len(regions), x.shape[1], *self.image))
        for number, corners in enumerate(regions * self.scale - self.half_pixel / 2):
            require(0 <= members[number] < len(x), _TOO_LARGE)
            rows, of_rows = self._taps(corners[1], corners[3], self.image[0], x.shape[2])
            columns, of_columns = self._taps(corners[0], corners[2], self.image[1], x.shape[3])
            terms = x[members[number]][:, rows[:, :, None, None], columns] * np.multiply.outer(of_rows, of_columns)
            if terms.size:
                samples = rows.shape[1] * columns.shape[1] / 4
                result[number] = terms.max((2, 4)) if self.largest else terms.sum((2, 4)) / samples
        return result

    def _taps(self, start: float, end: float, bins: int, size: int) -> tuple[Array, Array]:
        """Along one axis: for each bin, its pixels and their weights."""
        step = (end - start if self.half_pixel else max(end - start, 1)) / max(bins, 1)
        require(self.samples > 0 or step <= _MOST_SAMPLES, _TOO_LARGE)
        samples = self.samples if self.samples > 0 else math.ceil(max(step, 0))
        points = start + step * np.add.outer(np.arange(bins), (np.arange(samples) + 0.5) / max(samples, 1))
        below, rest = np.divmod(np.nan_to_num(points).clip(0, size - 1), 1)
        is_inside = np.tile((points >= -1) & (points <= size), 2)
        above: Array = np.minimum(below + 1, size - 1)
        return np.hstack([below, above]).astype(int), np.hstack([1 - rest, rest]) * is_inside

    def round_off(self, x: TensorSpec, regions: TensorSpec, members: TensorSpec) -> Rounding:
        """A sample at the edge counts or does not, and a bin may take one more."""
        return interpolated(4 * self._most_samples(x.shape), max(x.shape[2:]))._replace(jumps=True)

    def _most_samples(self, shape: Shape) -> int:
        if self.samples > 0:
            return self.samples**2
        return math.prod(size // max(bins, 1) + 2 for size, bins in zip(shape[2:], self.image, strict=True))

    def lower(self, to: Lowering, x: Tensor, regions: Tensor, members: Tensor, *, out: Tensor) -> None:
        to.require_loops(8 * self._most_samples(x.shape))
        constants = {"HALF_PIXEL": self.half_pixel, "LARGEST": self.largest, "MOST_SAMPLES": _MOST_SAMPLES}
        writes, reads = {"out": out, "alarm": to.alarm(_TOO_LARGE)}, {"x": x, "regions": regions, "members": members}
        parameters = {"scale": float(self.scale), "samples": self.samples}
        to.run(Kernel("roi_align", writes, reads, None, constants, parameters, partly=UNRAISED))


@operator("roi_max_pool", FLOATS[:1], Case((2, 3, 6, 7), Operand((4, 5), 0, 1.9), image=(2, 2), scale=3))
class RoiMaxPool(Operator):
    """Each region (image, x, y, x, y) as bins of whole pixels, each their largest, or 0 if it has none."""

    image: tuple[int, int]
    scale: float = 1

    def infer(self, x: TensorSpec, regions: TensorSpec) -> TensorSpec:
        require_float(x, regions)
        require(x.rank == 4 and regions.shape[1:] == (5,), "it takes images, and rows of five numbers")
        return x._replace(shape=(regions.shape[0], x.shape[1], *self.image))

    def reference(self, x: Array, regions: Array) -> Array:
        result = np.zeros((len(regions), x.shape[1], *self.image))
        for number, row, column in np.ndindex(len(regions), *self.image):
            member, corners = regions[number, 0], regions[number, 1:] * self.scale
            require(0 <= member < len(x) and np.isfinite(corners).all(), _TOO_LARGE)
            left, top, right, bottom = (int(each + math.copysign(0.5, each)) for each in corners.tolist())
            pixels = x[int(member), :, _bin(top, bottom, row, self.image[0]), _bin(left, right, column, self.image[1])]
            result[number, :, row, column] = pixels.max((1, 2)) if pixels.size else 0
        return result

    def round_off(self, x: TensorSpec, regions: TensorSpec) -> Rounding:
        return DECISION

    def lower(self, to: Lowering, x: Tensor, regions: Tensor, *, out: Tensor) -> None:
        to.require_loops(4 * (x.shape[2] + 1) * x.shape[3])
        writes, parameters = {"out": out, "alarm": to.alarm(_TOO_LARGE)}, {"scale": float(self.scale)}
        to.run(Kernel("roi_max_pool", writes, {"x": x, "regions": regions}, parameters=parameters, partly=UNRAISED))


def _bin(first: int, last: int, number: int, bins: int) -> slice:
    size = max(last - first + 1, 1)
    return slice(max(first + number * size // bins, 0), max(first - (-(number + 1) * size // bins), 0))
