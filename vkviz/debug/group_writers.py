"""Which work group wrote each element, for a shader that vkviz did not write."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.kernel.ownership import Ownership
from vkviz_runtime.names import Derived
from vkviz_runtime.tensor import Array, Extents
from vkviz_runtime.trace.commands import Access, Binding, Dispatch
from vkviz_runtime.trace.replay import Replay, Variant
from vkviz_runtime.trace.trace import Resource

_MARK = 0xC1  # a byte to fill a result with: in any type it is a moderate or negative number that few shaders write

GroupRanges = tuple[tuple[Extents, Extents], ...]


class Writers(NamedTuple):
    """For each raw element. A group's number counts x first."""

    groups: Array  # one that wrote it, or -1
    others: Array  # another that did, or -1


def trace_by_group(replay: Replay, index: int) -> Ownership:
    """Of a dispatch's first result, measured on a private copy."""
    dispatch = _direct_dispatch(replay, index)
    result = next(each for each in dispatch.bindings if each.writes)
    name, value, private = result.resource, replay.trace.values[result.value], Derived(result.resource, "traced")
    resource, tensor, dispatch = replay.trace.resources[name], value.tensor, dispatch.with_resources({name: private})
    # Going back for no reason would run a racy shader again, and change the result that is being explained.
    position = index if replay.trace.overwrites_within(index, replay.reached) else max(index, replay.reached)

    def own_part(raw: Array) -> Array:
        return raw[value.offset // raw.itemsize :][tuple(map(slice, Resource.holding(tensor).raw_shape))]

    def groups_that_change(content: Array) -> Array:
        def written_by(groups: GroupRanges | None) -> dict[str, Array]:
            part = dataclasses.replace(dispatch, group_ranges=groups)
            variant = Variant(position, [part], {private: resource}, {private: content})
            raw = replay.try_out(variant, {private: resource})[1][private]
            return {name: bits(own_part(raw)) != bits(own_part(content))}

        return tensor.layout.unpack(writers(dispatch.groups, written_by)[name].groups, tensor.shape)

    if any(each.reads and each.resource == private for each in dispatch.bindings):
        content = np.array(replay.read_before(index, Binding(name, Access.READ)))
        groups = groups_that_change(content)
    else:
        content, groups = np.zeros(resource.raw_shape, resource.dtype), np.full(tensor.shape, -1)
    if (groups < 0).any():  # in place, an element may also have been written with what it held
        own_part(content).view(np.uint8).fill(_MARK)
        groups = np.where(groups < 0, groups_that_change(content), groups)
    owners = np.where(groups < 0, -1, groups * math.prod(dispatch.local_size))
    rule = "Measured by running parts of the grid: the group that wrote each element."
    return Ownership(tensor, Grid(dispatch.global_size, dispatch.local_size), owners, rule, by_group=True)


def _direct_dispatch(replay: Replay, index: int) -> Dispatch:
    """With the group counts that an indirect one finds."""
    command = replay.trace.commands[index]
    if not (isinstance(command, Dispatch) and any(each.writes for each in command.bindings)):
        raise InputError(f"{command.node} has no work groups that write anything")
    if not command.indirect:
        return command
    x, y, z = (replay.read_before(index, command.accesses[-1]).view(np.uint32) * command.local_size).tolist()
    return dataclasses.replace(command, global_size=(x, y, z), indirect=None)


def writers(counts: Extents, written_by: Callable[[GroupRanges | None], dict[str, Array]]) -> dict[str, Writers]:
    """Each bit of a group's id splits the grid in two, and an element shows which half wrote it, or that both did.

    So every group is traced, in twice as many runs as the ids have bits.
    """
    written = written_by(None)
    lowest = {name: np.zeros(each.shape, np.int64) for name, each in written.items()}
    highest = {name: each.copy() for name, each in lowest.items()}
    for axis, count in enumerate(counts):
        for bit in range((count - 1).bit_length()):
            clear, with_bit = (written_by(tuple(_half(counts, axis, bit, side))) for side in (0, 1))
            weight = math.prod(counts[:axis]) << bit
            for name in written:
                lowest[name] += weight * (with_bit[name] & ~clear[name])
                highest[name] += weight * with_bit[name]
    return {
        name: Writers(np.where(mask, lowest[name], -1), np.where(lowest[name] != highest[name], highest[name], -1))
        for name, mask in written.items()
    }


def _half(counts: Extents, axis: int, bit: int, side: int) -> Iterator[tuple[Extents, Extents]]:
    for start in range(side << bit, counts[axis], 2 << bit):
        first, size = [0, 0, 0], list(counts)
        first[axis], size[axis] = start, min(1 << bit, counts[axis] - start)
        yield (first[0], first[1], first[2]), (size[0], size[1], size[2])


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")
