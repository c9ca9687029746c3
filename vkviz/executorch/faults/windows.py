"""Convolutions, pools and upsampling that the runtime refuses or gets wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vkviz.executorch.export import Export
from vkviz.executorch.faults.rules import Fault, Rules, aborts, caution, wrong
from vkviz.executorch.operators import CONVOLUTIONS, aten
from vkviz.executorch.releases import holds
from vkviz.formats.pte.stated import StatedCall, sizes_in
from vkviz_runtime.tensor import LANES, Packing

RULES = Rules()
UPSAMPLINGS = aten("upsample_nearest2d.vec upsample_bilinear2d.vec")

_TILED_DEPTHWISE = ((3, 3), (5, 5))
_MOST_POSITIONS = 2**16  # no image is wider


def _pairs(**named: Any) -> Iterator[Fault]:
    for name, sizes in named.items():
        if sizes_in(sizes):
            yield aborts(f"its {name} must be fixed, and follows a dynamic size")
        elif len(sizes) != 2:
            yield aborts(
                f"its {name} must be two numbers, and is {list(sizes)}", f"a {name} for each dim in the model."
            )


@RULES.about(*aten("max_pool2d max_pool2d_with_indices"), evidence=holds("1.0"))
def _max_pool(call: StatedCall, _: Export) -> Iterator[Fault]:
    kernel, stride, padding, dilation = call.arguments[1:5]
    yield from _pairs(kernel=kernel, stride=stride, padding=padding, dilation=dilation)


@RULES.about("aten.avg_pool2d.default", evidence=holds("1.0"))
def _average_pool(call: StatedCall, _: Export) -> Iterator[Fault]:
    kernel, stride, padding, _ceil, _counts_padding, divisor = call.arguments[1:]
    yield from _pairs(kernel=kernel, stride=stride, padding=padding)
    if isinstance(divisor, float):
        yield wrong(f"it ignores its divisor, for which the exporter wrote the {divisor} of an earlier call")


@RULES.about(*CONVOLUTIONS, evidence=holds("1.3"))
def _convolution_1d(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, weight, _bias, stride, padding, *_others, groups = call.arguments[:9]
    if weight.shape[2:] == (1,) and x.layout.packing is Packing.HEIGHT:
        if groups != 1:
            yield aborts("a 1D convolution of size 1 cannot have groups")
        elif (*stride, *padding) != (1, 0):
            yield wrong("a 1D convolution of size 1 ignores its stride and padding")


@RULES.about(*CONVOLUTIONS, evidence=holds("1.0"))
def _convolution_2d(call: StatedCall, export: Export) -> Iterator[Fault]:
    _x, weight, _bias, stride, padding, dilation, transposed, _more, groups = call.arguments[:9]
    if len(weight.shape) != 4:
        return
    (given, taken), kernel = weight.shape[:2], weight.shape[2:]
    if refusals := [*_pairs(stride=stride, padding=padding, dilation=dilation)]:
        yield from refusals
    elif transposed and max(dilation) > 1:
        yield aborts("a transposed convolution cannot be dilated")
    elif not transposed and given == groups and taken == 1:
        if kernel not in _TILED_DEPTHWISE:
            yield from (fault.known(holds("1.0", mended="1.6")) for fault in _plain_depthwise(call, export))
    elif groups > 1 and (transposed or kernel == (1, 1)):
        yield wrong(f"a {'transposed' if transposed else '1x1'} convolution ignores its {groups} groups")
    elif groups > 1 and (taken % LANES or given // groups % LANES):
        yield wrong(f"its groups work in fours of channels, and these take {taken} and give {given // groups}")


def _plain_depthwise(call: StatedCall, export: Export) -> Iterator[Fault]:
    x, weight, _bias, stride, padding, dilation = call.arguments[:6]
    height, width = weight.shape[2:]
    last_read = (call.results[0].shape[3] - 1) * stride[1] - padding[1] + (width - 1) * dilation[1]
    if stride != dilation:
        yield aborts("a depthwise convolution whose stride is not its dilation has shaders for 3x3 and 5x5 only")
    elif height > 1 and padding[1] and (last_read >= x.shape[3] or 3 in export.varying_dims(x.name)):
        reason = f"a {height}x{width} depthwise convolution loses its place in the kernel at the right edge"
        yield wrong(reason, "padding its input with F.pad, and giving the convolution padding=0.")


@RULES.about(*UPSAMPLINGS, evidence=holds("1.0"))
def _upsample(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, size, *_align, scales = call.arguments
    if sizes_in(size):
        yield aborts("its output size must be fixed, and follows a dynamic size", "scale_factor in place of size.")
    elif scales and any(each * np.float32(scale) % 1 for each, scale in zip(x.shape[-2:], scales, strict=True)):
        yield aborts(f"{list(x.shape[-2:])} scaled by {list(scales)} is not whole")


@RULES.about("aten.upsample_nearest2d.vec", evidence=holds("1.0"))
def _nearest(call: StatedCall, _: Export) -> Iterator[Fault]:
    """It rounds each centre, as mode="nearest-exact" does. PyTorch's "nearest" floors each corner."""
    is_wrong = has_ties = False
    for before, after in zip(call.arguments[0].shape[-2:], call.results[0].shape[-2:], strict=True):
        positions = np.arange(min(after, _MOST_POSITIONS))
        centres = (positions + 0.5) * before / max(after, 1) - 0.5
        is_wrong |= bool((centres.round().clip(0, before - 1) != positions * before // max(after, 1)).any())
        has_ties |= bool((centres % 1 == 0.5).any())
    if is_wrong:
        yield wrong('it picks pixels as mode="nearest-exact" does, which differs at this ratio')
    elif has_ties:
        yield caution("the pixel that it picks at this ratio depends on how the GPU rounds a half")
