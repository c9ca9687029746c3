"""Pixel coordinates, and images moved along optical flow."""

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.functions import Lerp, Mul, MulAdd, Sigmoid
from vkviz_runtime.ops.fused import clamped
from vkviz_runtime.ops.grid_sample import GridSample
from vkviz_runtime.ops.operator import FLOATS, Case, operator
from vkviz_runtime.ops.resize import Resize
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.strided import Narrow, Permute
from vkviz_runtime.tensor import Array, DType


def _pixels(height: int, width: int) -> Array:
    """[height, width, 2], with each pixel's x and y."""
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)


@operator("grid_priors", (DType.FLOAT32,), Case((2, 5, 7), stride=4, offset=0.5))
class GridPriors(Composite):
    """A row of (x + offset, y + offset) * stride for each pixel of an image."""

    stride: int = 1
    offset: float = 0

    def compose(self, do: Steps, image: Shaped) -> Shaped:
        require(len(image.shape) >= 2, f"an image needs two dims or more, unlike {list(image.shape)}")
        height, width = image.shape[-2:]
        return do.table(
            (height * width, 2), DType.FLOAT32, lambda: (_pixels(height, width) + self.offset) * self.stride
        )


@operator("warp", FLOATS, Case((2, 3, 5, 7), (2, 2, 5, 7)))
class Warp(Composite):
    """An image [n, c, h, w], read bilinearly at each pixel plus its flow [n, 2, h, w]. The border goes on outside."""

    def compose(self, do: Steps, image: Shaped, flow: Shaped) -> Shaped:
        fits = len(image.shape) == 4 and flow.shape == (image.shape[0], 2, *image.shape[2:])
        require(fits, f"a flow of shape {list(flow.shape)} does not fit an image of shape {list(image.shape)}")
        height, width = image.shape[2:]
        pixel = 2 / np.maximum([width - 1, height - 1], 1)  # the grid runs from -1 to 1
        unmoved = do.table((height, width, 2), DType.FLOAT32, lambda: _pixels(height, width) * pixel - 1)
        grid = do(MulAdd(), unmoved, do(Permute((0, 2, 3, 1)), flow), do.table((2,), DType.FLOAT32, lambda: pixel))
        return do(GridSample("linear", "border", align_corners=True), image, grid)


@operator(
    "warp_blend",
    FLOATS,
    Case((1, 3, 6, 7), (1, 3, 6, 7), (1, 4, 6, 7), (1, 1, 6, 7)),
    Case((2, 3, 6, 7), (2, 3, 6, 7), (2, 4, 3, 4), (2, 1, 3, 4)),
)
class WarpBlend(Composite):
    """`warp` two images by the halves of a flow, mix them by sigmoid(mask), and clamp to [0, 1].

    A flow and a mask of another size are resized first.
    """

    def compose(self, do: Steps, first: Shaped, second: Shaped, flow: Shaped, mask: Shaped) -> Shaped:
        require(all(len(each.shape) == 4 for each in (first, second, flow, mask)), "its operands need four dims")
        require(flow.shape[1] == 4, f"its flow needs four channels, unlike {list(flow.shape)}")
        size, had = first.shape[2:], flow.shape[2:]
        if size != had:
            flow, mask = (do(Resize(size, dims=(2, 3), mode="linear"), each) for each in (flow, mask))
            stretch = do.table((4, 1, 1), DType.FLOAT32, lambda: [size[1] / had[1], size[0] / had[0]] * 2)
            flow = do(Mul(), flow, stretch)
        first, second = (do(Warp(), image, do(Narrow(1, at, 2), flow)) for at, image in ((0, first), (2, second)))
        return clamped(do, do(Lerp(), second, first, do(Sigmoid(), mask)), 0, 1)
