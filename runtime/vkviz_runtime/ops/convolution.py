"""Convolution over one to three dims: grouped, depthwise, dilated or transposed."""

import math

import numpy as np

from vkviz_runtime.graph import Array, Packing, Shape, TensorSpec
from vkviz_runtime.graph.packing import LANES
from vkviz_runtime.graph.types import ceil_div
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import FLOATS, Case, Operator, operator
from vkviz_runtime.ops.padding import Pad
from vkviz_runtime.ops.reshaping import Reshape
from vkviz_runtime.ops.rules import require, require_float, require_shape
from vkviz_runtime.ops.strided import Permute
from vkviz_runtime.ops.tiling import Product, run_product
from vkviz_runtime.ops.windows import SamePadding, Window, per_dim, read_at, trailing


@operator(
    "convolution",
    FLOATS,
    Case((2, 3, 9, 7), (5, 3, 3, 2), (5,), stride=(2, 1), pads=(1,), low=-9),
    Case((1, 6, 5, 7), (10, 3, 3, 3), (10,), groups=2, dilation=(1, 2), same="upper"),
    Case((2, 5, 9, 7), (5, 1, 3, 3), (5,), groups=5, stride=(2,), pads=(1, 0, 1, 2), high=9),
    Case((2, 6, 7), (6, 4, 3), None, groups=2, stride=(2,), pads=(1,), transposed=True, output_padding=(1,)),
)
class Convolution(Operator):
    """PyTorch's, with the result clamped to [low, high]. The input's batch dim may be missing."""

    stride: tuple[int, ...] = (1,)
    pads: tuple[int, ...] = (0,)
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    same: SamePadding = None
    transposed: bool = False
    output_padding: tuple[int, ...] = (0,)
    output_image: tuple[int, ...] | None = None  # of a transposed one, which then sets the padding
    low: float = -math.inf
    high: float = math.inf

    def geometry(self, x: Shape, weight: Shape) -> tuple[Window, Shape]:
        """The window and the output's image."""
        window = Window.of(weight[2:], self.stride, self.dilation, self.pads)
        image = x[len(x) - len(window.kernel) :]
        if not self.transposed:
            window = window.keeping_size(image, self.same)
            return window, window.positions(image)
        dims = zip(
            image, window.stride, window.reach, per_dim("output padding", self.output_padding, len(image)), strict=True
        )
        full = tuple((size - 1) * step + reach + extra for size, step, reach, extra in dims)
        if self.output_image or self.same:
            wanted = self.output_image[-len(image) :] if self.output_image else map(int.__mul__, image, window.stride)
            window = window.padded_by(tuple(map(int.__sub__, full, wanted)), self.same or "lower")
            before = tuple(max(each, 0) for each in window.before)  # a larger image grows at its end
            window = window._replace(
                before=before,
                after=tuple(a + b - c for a, b, c in zip(window.after, window.before, before, strict=True)),
            )
        return window, tuple(size - a - b for size, a, b in zip(full, window.before, window.after, strict=True))

    def infer(self, x: TensorSpec, weight: TensorSpec, bias: TensorSpec | None = None) -> TensorSpec:
        require_float(x, weight, bias)
        fits = weight.rank >= 3 and weight.rank - 1 <= x.rank <= weight.rank
        require(fits, f"a weight of shape {list(weight.shape)} does not fit an input of shape {list(x.shape)}")
        require(
            self.groups > 0 and weight.shape[0] % self.groups == 0,
            f"its weight does not divide into {self.groups} groups",
        )
        taken, given = weight.shape[1] * self.groups, weight.shape[0]
        taken, given = (given, taken) if self.transposed else (taken, given)
        channels = x.shape[1 - weight.rank]
        require(channels == taken, f"its weight takes {taken} channels, and the input has {channels}")
        require_shape("bias", bias, (given,))
        return x._replace(shape=(*x.shape[: 1 - weight.rank], given, *self.geometry(x.shape, weight.shape)[1]))

    def reference(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        window, image = self.geometry(x.shape, weight.shape)
        given_image = x.shape[x.ndim - len(image) :]
        grouped = x.reshape(
            math.prod(x.shape[: 1 - weight.ndim]), self.groups, x.shape[1 - weight.ndim] // self.groups, *given_image
        )
        weights = weight.reshape(self.groups, len(weight) // self.groups, *weight.shape[1:])
        weights = weights.swapaxes(1, 2) if self.transposed else weights
        result = np.zeros((len(grouped), *weights.shape[:2], *image))
        for tap, places in window.taps(given_image if self.transposed else image):
            values = grouped if self.transposed else np.where(*read_at(grouped, places)[::-1], 0)
            flat = weights[trailing(tap)] @ values.reshape(*values.shape[:3], math.prod(values.shape[3:]))
            product = flat.reshape(*flat.shape[:3], *values.shape[3:])
            if self.transposed:
                kept = [(place >= 0) & (place < size) for place, size in zip(places, image, strict=True)]
                result[trailing(np.ix_(*map(np.compress, kept, places)))] += product[trailing(np.ix_(*kept))]
            else:
                result += product
        result = result.reshape(*x.shape[: 1 - weight.ndim], math.prod(weights.shape[:2]), *image)
        return np.clip(result if bias is None else result + bias.reshape(-1, *(1,) * len(image)), self.low, self.high)

    def lower(self, to: Lowering, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor) -> None:
        window, _ = self.geometry(x.shape, weight.shape)
        spatial = len(window.kernel)
        bias = bias and to.quick_to_read(bias, to.typical(out).numel * LANES)
        kernel = Kernel("", {}, {"x": x, "weight": weight, "bias": bias}, constants={"SPATIAL": spatial})
        kernel.parameters = window.for_shader() | {"low": float(self.low), "high": float(self.high)}
        if x.sizes[spatial] == out.sizes[spatial] == self.groups and not self.transposed:
            to.require_loops(math.prod(window.kernel))
            per_tap = to.rearranged(weight, "taps", Reshape((self.groups, -1)), Permute())
            per_tap = to.quick_to_read(per_tap, to.typical(out).numel * math.prod(window.kernel))
            to.run(kernel.extended("depthwise", {"out": out}, {"weight": per_tap}, **window.walk(to.limits)))
        elif out.numel:
            self._lower_as_product(to, kernel, x, weight, out)

    def _lower_as_product(self, to: Lowering, kernel: Kernel, x: Tensor, weight: Tensor, out: Tensor) -> None:
        groups, spatial, taps = self.groups, weight.rank - 2, math.prod(weight.shape[2:])
        taken, given = x.sizes[spatial] // groups, out.sizes[spatial] // groups
        depth, columns = taps * ceil_div(taken, LANES) * LANES, ceil_div(given, LANES) * LANES
        packed = to.rearranged(
            weight,
            f"{'transposed-' * self.transposed}tiles",
            Reshape((groups, *((taken, given) if self.transposed else (given, taken)), taps)),
            Permute((0, 3, 1, 2) if self.transposed else (0, 3, 2, 1)),
            Pad((0, 0, -taken % LANES, -given % LANES), dims=(2, 3)),
            Reshape((groups, depth, columns)),
        )
        product = Product(groups, out.numel // (groups * given), given, depth)
        typical = product._replace(rows=to.typical(out).numel // (groups * given))
        packed = to.quick_to_read(packed, math.prod(typical))
        x = to.quick_to_read(x, math.prod(typical), Packing.CHANNELS) if spatial == 2 else x
        kernel.parameters = {**kernel.parameters, "group_channels": taken}
        shares_quads = groups > 1 and given % LANES != 0
        kernel.defines = {"GROUPS_SHARE_QUADS": ""} if shares_quads else {}
        with to.staged(
            out, unless=not out.layout.is_texture or (out.vector_axis == spatial and not shares_quads)
        ) as target:
            constants = {"A_ALONG_K": True, "B_ALONG_K": False, "WRITES_ALONG_M": False}
            constants |= {"A_ROWS_ARE_RUNS": not x.layout.is_texture and x.vector_axis == spatial}
            constants |= {"TRANSPOSED": self.transposed, "POINTWISE": taps == 1}
            constants |= {"WHOLE_QUADS": groups == 1 or taken % LANES == 0}
            kernel = kernel.extended("convolution", {"out": target}, {"x": x, "weight": packed}, **constants)
            run_product(to, kernel, product, typical)
