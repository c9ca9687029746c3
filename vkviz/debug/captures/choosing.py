"""From what a user says of a range to a view of it."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from vkviz.debug.shapes import choice
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import DType, Packing, Storage
from vkviz_runtime.tensor.layout import MAX_BLOCK_ELEMENTS
from vkviz_runtime.trace.trace import Resource
from vkviz_runtime.trace.views import Basis, View, layout_in


class ViewChoice(TypedDict, total=False):
    dtype: str
    shape: Sequence[int]
    packing: str  # the dim that runs fastest
    lanes: int  # only so many of that dim lie together, as in NC4HW4
    offset: int  # bytes


def changed_view(old: View, part: Resource, **chosen: Unpack[ViewChoice]) -> View:
    """With another size of element or another offset, and no shape, a buffer is one row to the end of its range."""
    if unknown := chosen.keys() - ViewChoice.__annotations__.keys():
        raise TypeError(f"a view has no {min(unknown)}")
    dtype, offset = choice(DType, chosen.get("dtype")) or old.dtype, chosen.get("offset", old.offset)
    shape, layout, lanes = old.shape, old.layout, chosen.get("lanes")
    if (
        part.storage is Storage.BUFFER
        and (dtype.bits, offset) != (old.dtype.bits, old.offset)
        and "shape" not in chosen
    ):
        shape, layout = (max(part.nbytes - offset, 0) * 8 // dtype.bits,), layout_in(part, Packing.WIDTH)
    if lanes is not None and not (
        0 < lanes <= MAX_BLOCK_ELEMENTS if part.storage is Storage.BUFFER else lanes == part.lanes
    ):
        raise InputError(f"a buffer has 1 to {MAX_BLOCK_ELEMENTS} lanes, and an image those of its format")
    if "packing" in chosen or lanes:
        layout = layout_in(part, choice(Packing, chosen.get("packing")) or layout.packing, lanes)
    return View(tuple(map(int, chosen.get("shape", shape))), dtype, layout, offset, Basis.USER)
