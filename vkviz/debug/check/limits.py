"""Judge one dispatch, or one tensor, against a target's limits."""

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
    return [
        Excess(f"It needs {need:,} {what}; {target.name} allows {limit:,} ({limit_name}).", advice)
        for need, limit, what, limit_name, advice in target.limits.broken_by(
            groups, local_size, shared_bytes, push_bytes
        )
    ]


def storage_excess(target: Target, tensor: Tensor) -> str | None:
    """What is too large about this tensor, as the end of a sentence about it."""
    if not tensor.layout.is_texture:
        if tensor.nbytes <= target.limits.buffer_bytes:
            return None
        return (
            f"is a buffer of {tensor.nbytes:,} bytes; {target.name} binds at most {target.buffer_bytes:,} "
            "(maxStorageBufferRange)."
        )
    is_flat = tensor.layout.storage is Storage.TEXTURE2D
    limit, name = target.limits.largest_extent(tensor.layout.storage), f"maxImageDimension{2 if is_flat else 3}D"
    extents = tensor.layout.extents(tensor.shape)[: 2 if is_flat else 3]
    over = [axis for axis, size in zip(_AXES, extents, strict=False) if size > limit]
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
