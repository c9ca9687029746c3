"""Judge one dispatch, or one tensor, against a target's limits."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from vkviz.debug.check.targets import Target
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz_runtime.tensor import Extents, Layout, Packing, Storage, Tensor
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK

_AXES = "xyz"
_ALTERNATIVES = [*(Layout(Storage.TEXTURE3D, packing) for packing in Packing), Layout()]


class Excess(NamedTuple):
    message: str
    advice: str

    def finding(self, node: str, op: str, tensor: str | None = None) -> Finding:
        return Finding(Kind.LIMIT, Severity.ERROR, node, op, self.message, self.advice, tensor)


def dispatch_excesses(
    target: Target, groups: Extents, local_size: Extents, shared_bytes: int = 0, push_bytes: int = 0
) -> list[Excess]:
    """Every limit that one dispatch breaks."""
    found = []

    def judge(need: int, limit: int | None, what: str, name: str, advice: str) -> None:
        if limit is not None and need > limit:
            found.append(Excess(f"It needs {need:,} {what}; {target.name} allows {limit:,} ({name}).", advice))

    for axis, count, size, most in zip(_AXES, groups, local_size, target.groups or (), strict=False):
        advice = f"at most {most * size:,} invocations on {axis}, which is what fits in groups of {size}."
        judge(count, most, f"groups on {axis}", "maxComputeWorkGroupCount", advice)
    for axis, size, most in zip(_AXES, local_size, target.local_size or (), strict=False):
        advice = f"a local size of at most {most} on {axis}."
        judge(size, most, f"invocations on {axis} in a group", "maxComputeWorkGroupSize", advice)
    advice = f"a local size whose product is at most {target.invocations}."
    judge(math.prod(local_size), target.invocations, "invocations in a group", "maxComputeWorkGroupInvocations", advice)
    advice = f"shared arrays of at most {target.shared_bytes} bytes in all."
    judge(shared_bytes, target.shared_bytes, "bytes of shared memory", "maxComputeSharedMemorySize", advice)
    advice = f"a uniform buffer for all but {target.push_bytes} bytes of them."
    judge(push_bytes, target.push_bytes, "bytes of push constants", "maxPushConstantsSize", advice)
    return found


def storage_excess(target: Target, tensor: Tensor) -> str | None:
    """What is too large about this tensor, as the end of a sentence about it."""
    if not tensor.layout.is_texture:
        if target.buffer_bytes is None or tensor.nbytes <= target.buffer_bytes:
            return None
        return (
            f"is a buffer of {tensor.nbytes:,} bytes; {target.name} binds at most {target.buffer_bytes:,} "
            "(maxStorageBufferRange)."
        )
    is_flat = tensor.layout.storage is Storage.TEXTURE2D
    limit, name = (target.image_2d, "maxImageDimension2D") if is_flat else (target.image_3d, "maxImageDimension3D")
    extents = tensor.layout.extents(tensor.shape)[: 2 if is_flat else 3]
    over = [axis for axis, size in zip(_AXES, extents, strict=False) if limit is not None and size > limit]
    if not over:
        return None
    return (
        f"is {' x '.join(map(str, extents))} texels ({tensor.layout}), which is over on {' and '.join(over)}: "
        f"{target.name} guarantees {limit} ({name}). Some drivers take more, but that is not guaranteed."
    )


def fitting_layouts(target: Target, tensor: Tensor) -> Iterator[Tensor]:
    for layout in _ALTERNATIVES:
        other = tensor._replace(layout=layout)
        if (tensor.rank <= MAX_TEXTURE_RANK or not layout.is_texture) and not storage_excess(target, other):
            yield other


def largest_fitting_shape(target: Target, tensor: Tensor) -> list[int] | None:
    """With one dim made smaller: the longest that can do it alone."""

    def shaped(dim: int, size: int) -> Tensor:
        return tensor._replace(shape=(*tensor.shape[:dim], size, *tensor.shape[dim + 1 :]))

    def is_over(dim: int, size: int) -> bool:
        return storage_excess(target, shaped(dim, size)) is not None

    for dim in sorted(range(tensor.rank), key=lambda dim: -tensor.shape[dim]):
        sizes = range(1, tensor.shape[dim])
        if size := bisect_left(sizes, True, key=partial(is_over, dim)):
            return list(shaped(dim, size).shape)
    return None
