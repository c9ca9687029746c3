"""Which work group wrote each element, for a shader that vkviz did not write."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from vkviz.debug.shader_bench import GroupRanges, ShaderBench
from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.kernel.ownership import Ownership
from vkviz_runtime.tensor import Array, Extents, Tensor, ceil_div
from vkviz_runtime.trace.commands import Dispatch


class Bench(Protocol):
    dispatch: Dispatch

    def written_by(self, groups: GroupRanges | None) -> dict[str, Array]:
        """For each result, which of its raw elements these groups write."""


def trace_by_group(bench: ShaderBench) -> Ownership:
    """Of the dispatch's first result."""
    result = bench.results[0]

    def measured() -> Array:
        return result.elements(writers_of(bench)[result.tensor.name])

    groups = measured()
    if result.binding.reads and (groups < 0).any():  # in place, an element may have been written with what it held
        bench.forget_results()
        groups = np.where(groups < 0, measured(), groups)
    return ownership_by_group(result.tensor, bench.dispatch, groups)


def ownership_by_group(tensor: Tensor, dispatch: Dispatch, groups: Array) -> Ownership:
    owners = np.where(groups < 0, -1, groups * math.prod(dispatch.local_size))
    rule = "Measured by running parts of the grid: the group that wrote each element."
    return Ownership(tensor, Grid(dispatch.global_size, dispatch.local_size), owners, rule, by_group=True)


def writers_of(bench: Bench) -> dict[str, Array]:
    """For each raw element, the number of the group that wrote it, counting x first, or -1.

    Each bit of a group's id splits the grid in two, and an element shows which half wrote it.
    So every group is traced, in twice as many runs as the ids have bits.
    """
    counts, written = bench.dispatch.groups, bench.written_by(None)
    lowest = {name: np.zeros(each.shape, np.int64) for name, each in written.items()}
    for axis, count in enumerate(counts):
        for bit in range((count - 1).bit_length()):
            clear, with_bit = (bench.written_by(tuple(_half(counts, axis, bit, side))) for side in (0, 1))
            weight = math.prod(counts[:axis]) << bit
            for name in written:
                lowest[name] += weight * (with_bit[name] & ~clear[name])
    return {name: np.where(mask, lowest[name], -1) for name, mask in written.items()}


def writer_of(bench: ShaderBench, name: str, start: int, size: int) -> Extents | None:
    """The last group that changes these bytes of a raw result, by halving the grid."""

    def writes(first: list[int], counts: list[int]) -> bool:
        ranges = (((first[0], first[1], first[2]), (counts[0], counts[1], counts[2])),)
        return bool(bench.written_by(ranges)[name].reshape(-1)[elements].any())

    itemsize = next(each.resource.dtype.itemsize for each in bench.results if each.tensor.name == name)
    elements = slice(start // itemsize, ceil_div(start + size, itemsize))
    first, counts = [0, 0, 0], list(bench.dispatch.groups)
    if start < 0 or not writes(first, counts):
        return None
    for axis in (2, 1, 0):
        while (whole := counts[axis]) > 1:
            first[axis], counts[axis] = first[axis] + whole // 2, whole - whole // 2
            if not writes(first, counts):
                first[axis], counts[axis] = first[axis] - whole // 2, whole // 2
    return first[0], first[1], first[2]


def _half(counts: Extents, axis: int, bit: int, side: int) -> Iterator[tuple[Extents, Extents]]:
    for start in range(side << bit, counts[axis], 2 << bit):
        first, size = [0, 0, 0], list(counts)
        first[axis], size[axis] = start, min(1 << bit, counts[axis] - start)
        yield (first[0], first[1], first[2]), (size[0], size[1], size[2])
