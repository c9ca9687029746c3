"""Convolutions, pools and upsampling that the runtime refuses or gets wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vkviz.executorch.export import Export
from vkviz.executorch.operators import CONVOLUTIONS, aten
from vkviz.executorch.releases import holds
from vkviz.executorch.rules import Detectors, Fault, Outcome, declare
from vkviz.formats.pte.stated import StatedCall, sizes_in
from vkviz_runtime.tensor import LANES, Packing

DETECTORS = Detectors()
UPSAMPLINGS = aten("upsample_nearest2d.vec upsample_bilinear2d.vec")

_TILED_DEPTHWISE = ((3, 3), (5, 5))
_MOST_POSITIONS = 2**16  # no image is wider


_DYNAMIC_WINDOW = declare("Pool or 2D convolution whose window follows a dynamic size", Outcome.ABORTS, holds("1.0"))
_NO_PAIR = declare(
    "Pool or 2D convolution whose window is not given for each dim, as a pool with no stride",
    Outcome.ABORTS,
    holds("1.0"),
)


def _pairs(**named: Any) -> Iterator[Fault]:
    for name, sizes in named.items():
        if sizes_in(sizes):
            yield _DYNAMIC_WINDOW(f"its {name} must be fixed, and follows a dynamic size")
        elif len(sizes) != 2:
            yield _NO_PAIR(
                f"its {name} must be two numbers, and is {list(sizes)}", f"a {name} for each dim in the model."
            )


@DETECTORS.of(*aten("max_pool2d max_pool2d_with_indices"))
def _max_pool(call: StatedCall, _: Export) -> Iterator[Fault]:
    kernel, stride, padding, dilation = call.arguments[1:5]
    yield from _pairs(kernel=kernel, stride=stride, padding=padding, dilation=dilation)


_DIVISOR = declare("`avg_pool2d` whose divisor the exporter wrote as a float", Outcome.WRONG, holds("1.0"))


@DETECTORS.of("aten.avg_pool2d.default")
def _average_pool(call: StatedCall, _: Export) -> Iterator[Fault]:
    kernel, stride, padding, _ceil, _counts_padding, divisor = call.arguments[1:]
    yield from _pairs(kernel=kernel, stride=stride, padding=padding)
    if isinstance(divisor, float):
        yield _DIVISOR(f"it ignores its divisor, for which the exporter wrote the {divisor} of an earlier call")


_GROUPED_1D = declare("Convolution, 1D and of size 1, with groups", Outcome.ABORTS, holds("1.3"))
_STRIDED_1D = declare("Convolution, 1D and of size 1, with a stride or padding", Outcome.WRONG, holds("1.3"))


@DETECTORS.of(*CONVOLUTIONS)
def _convolution_1d(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, weight, _bias, stride, padding, *_others, groups = call.arguments[:9]
    if weight.shape[2:] == (1,) and x.layout.packing is Packing.HEIGHT:
        if groups != 1:
            yield _GROUPED_1D("a 1D convolution of size 1 cannot have groups")
        elif (*stride, *padding) != (1, 0):
            yield _STRIDED_1D("a 1D convolution of size 1 ignores its stride and padding")


_DILATED_TRANSPOSE = declare("Convolution, transposed and dilated", Outcome.ABORTS, holds("1.0"))
_IGNORED_GROUPS = declare("Convolution, 1x1 or transposed, with groups", Outcome.WRONG, holds("1.0"))
_UNALIGNED_GROUPS = declare("Convolution whose groups are not in fours of channels", Outcome.WRONG, holds("1.0"))


@DETECTORS.of(*CONVOLUTIONS)
def _convolution_2d(call: StatedCall, export: Export) -> Iterator[Fault]:
    _x, weight, _bias, stride, padding, dilation, transposed, _more, groups = call.arguments[:9]
    if len(weight.shape) != 4:
        return
    (given, taken), kernel = weight.shape[:2], weight.shape[2:]
    if refusals := [*_pairs(stride=stride, padding=padding, dilation=dilation)]:
        yield from refusals
    elif transposed and max(dilation) > 1:
        yield _DILATED_TRANSPOSE("a transposed convolution cannot be dilated")
    elif not transposed and given == groups and taken == 1:
        if kernel not in _TILED_DEPTHWISE:
            yield from _plain_depthwise(call, export)
    elif groups > 1 and (transposed or kernel == (1, 1)):
        yield _IGNORED_GROUPS(f"a {'transposed' if transposed else '1x1'} convolution ignores its {groups} groups")
    elif groups > 1 and (taken % LANES or given // groups % LANES):
        yield _UNALIGNED_GROUPS(
            f"its groups work in fours of channels, and these take {taken} and give {given // groups}"
        )


_STRIDED_DEPTHWISE = declare(
    "Convolution, depthwise and neither 3x3 nor 5x5, whose stride is not its dilation",
    Outcome.ABORTS,
    holds("1.0", mended="1.6"),
)
_PADDED_DEPTHWISE = declare(
    "Convolution, depthwise and neither 3x3 nor 5x5, with padding", Outcome.WRONG, holds("1.0", mended="1.6")
)


def _plain_depthwise(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, weight, _bias, stride, padding, dilation = call.arguments[:6]
    height, width = weight.shape[2:]
    last_read = (call.results[0].shape[3] - 1) * stride[1] - padding[1] + (width - 1) * dilation[1]
    if stride != dilation:
        yield _STRIDED_DEPTHWISE(
            "a depthwise convolution whose stride is not its dilation has shaders for 3x3 and 5x5 only"
        )
    elif height > 1 and padding[1] and (last_read >= x.shape[3] or 3 in export.varying_dims(x.name)):
        reason = f"a {height}x{width} depthwise convolution loses its place in the kernel at the right edge"
        yield _PADDED_DEPTHWISE(reason, "padding its input with F.pad, and giving the convolution padding=0.")


_DYNAMIC_UPSAMPLING = declare("Upsampling to a dynamic size", Outcome.ABORTS, holds("1.0"))
_FRACTIONAL_SIZE = declare("Upsampling by a scale that gives no whole size", Outcome.ABORTS, holds("1.0"))


@DETECTORS.of(*UPSAMPLINGS)
def _upsample(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, size, *_align, scales = call.arguments
    if sizes_in(size):
        yield _DYNAMIC_UPSAMPLING(
            "its output size must be fixed, and follows a dynamic size", "scale_factor in place of size."
        )
    elif scales and any(each * np.float32(scale) % 1 for each, scale in zip(x.shape[-2:], scales, strict=True)):
        yield _FRACTIONAL_SIZE(f"{list(x.shape[-2:])} scaled by {list(scales)} is not whole")


_NEAREST_EXACT = declare("Upsampling, nearest, at most ratios that are not whole", Outcome.WRONG, holds("1.0"))
_NEAREST_TIES = declare(
    "Upsampling, nearest, at a ratio that puts a centre between two pixels", Outcome.MAY_BE_WRONG, holds("1.0")
)


@DETECTORS.of("aten.upsample_nearest2d.vec")
def _nearest(call: StatedCall, _: Export) -> Iterator[Fault]:
    """It rounds each centre, as mode="nearest-exact" does. PyTorch's "nearest" floors each corner."""
    is_wrong = has_ties = False
    for before, after in zip(call.arguments[0].shape[-2:], call.results[0].shape[-2:], strict=True):
        positions = np.arange(min(after, _MOST_POSITIONS))
        centres = (positions + 0.5) * before / max(after, 1) - 0.5
        is_wrong |= bool((centres.round().clip(0, before - 1) != positions * before // max(after, 1)).any())
        has_ties |= bool((centres % 1 == 0.5).any())
    if is_wrong:
        yield _NEAREST_EXACT('it picks pixels as mode="nearest-exact" does, which differs at this ratio')
    elif has_ties:
        yield _NEAREST_TIES("the pixel that it picks at this ratio depends on how the GPU rounds a half")
