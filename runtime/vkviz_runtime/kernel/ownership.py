"""Which invocation of a dispatch has which element of a tensor."""

import math
from functools import cached_property

import numpy as np

from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.tensor import Array, Extents, Tensor


class Ownership:
    """An invocation's serial counts through its group, and then through the groups, x first."""

    def __init__(self, tensor: Tensor, grid: Grid, owners: Array, rule: str, by_group: bool = False) -> None:
        self.by_group = by_group  # only the group is known, and its first invocation stands for it
        self.tensor = tensor
        self.grid = grid
        self.owners = owners  # a serial for each element, or -1
        self.rule = rule
        self.group_size = math.prod(grid.local_size)
        self.invocations = math.prod(grid.groups) * self.group_size

    @cached_property
    def is_busy(self) -> Array:
        busy = np.zeros(self.invocations + 1, bool)
        busy[self.owners] = True
        return busy[:-1]

    @cached_property
    def idle(self) -> int:
        return self.invocations - int(self.is_busy.sum())

    def ids(self, serial: int) -> tuple[Extents, Extents]:
        """gl_WorkGroupID and gl_LocalInvocationID."""
        group, invocation = divmod(serial, self.group_size)
        return unravelled(group, self.grid.groups), unravelled(invocation, self.grid.local_size)

    def elements_of(self, serial: int) -> Array:
        """[count, rank]"""
        return np.argwhere(self.owners == serial)


def unravelled(number: int, sizes: Extents) -> Extents:
    return number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1])
