"""ONNX's rarer operators on images, and those of object detectors."""

from functools import partial
from typing import Any

from vkviz.formats.draft import Call, Table, call
from vkviz.formats.onnx.arguments import as_list, as_number, pooling_of
from vkviz_runtime.graph import Ref


def _suppression(
    boxes: Ref,
    scores: Ref,
    most: Ref | None = None,
    overlap: Ref | None = None,
    least: Ref | None = None,
    *,
    center_point_box: int = 0,
) -> Call:
    limits = {"most": as_number(most, 0), "overlap": as_number(overlap, 0), "least_score": as_number(least)}
    suppression = partial(call, "non_max_suppression", boxes, scores, **limits, centred=center_point_box)
    return suppression(count=suppression())


def _roi_align(
    *operands: Ref,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Call:
    return call(
        "roi_align",
        *operands,
        image=(output_height, output_width),
        scale=spatial_scale,
        samples=sampling_ratio,
        half_pixel=opset >= 16 and {"half_pixel": True, "output_half_pixel": False}[coordinate_transformation_mode],
        largest={"avg": False, "max": True}[mode],
    )


def _blocks(*, strides: Any = (), pads: Any = (), dilations: Any = ()) -> dict[str, Any]:
    return {"stride": strides, "pads": pads, "dilation": dilations}


VISION: Table = {
    "LRN": lambda x, *, size, alpha=1e-4, beta=0.75, bias=1.0: call(
        "local_response_norm", x, size=size, alpha=alpha, beta=beta, bias=bias
    ),
    "LpPool": lambda x, *, p=2, **window: call("lp_pool", x, p=p, window=pooling_of(**window)),
    "GlobalLpPool": lambda x, *, p=2: call("lp_pool", x, p=p),
    "MaxUnpool": lambda x, positions, shape=None, *, kernel_shape, strides=(), pads=(): call(
        "max_unpool", x, positions, kernel=kernel_shape, stride=strides, pads=pads, shape=as_list(shape)
    ),
    "Col2Im": lambda x, image, kernel, **window: call(
        "sum_blocks", x, image=as_list(image), kernel=as_list(kernel), **_blocks(**window)
    ),
    "DeformConv": lambda *operands, group=1, offset_group=1, kernel_shape=None, **window: call(
        "deformable_convolution", *operands, groups=group, offset_groups=offset_group, **_blocks(**window)
    ),
    "NonMaxSuppression": _suppression,
    "RoiAlign": _roi_align,
    "MaxRoiPool": lambda x, regions, *, pooled_shape, spatial_scale=1.0: call(
        "roi_max_pool", x, regions, image=pooled_shape, scale=spatial_scale
    ),
}
