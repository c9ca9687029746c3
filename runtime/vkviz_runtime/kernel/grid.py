"""Choose global and local sizes."""

import math
from typing import NamedTuple

from vkviz_runtime.tensor import Extents, Tensor, ceil_div
from vkviz_runtime.trace.limits import Limits

GROUPS_PER_LINE = 32768  # a device need only take 65,535 groups along an axis; lib/index.glsl unfolds the lines
MOST_LOCAL_Z = 64
CPU_LANES = 8  # lavapipe runs this many invocations at once, but only if they are neighbours along x
_BRICK = (4, 8, 8)
_ON_CPU = (CPU_LANES, 4, 4)


class Grid(NamedTuple):
    global_size: Extents
    local_size: Extents

    @property
    def groups(self) -> Extents:
        x, y, z = map(ceil_div, self.global_size, self.local_size)
        return x, y, z


def power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << max(at_least - 1, 0).bit_length(), at_most)


def numbered_groups(count: int, local_size: Extents) -> Grid:
    """`count` groups that find their work from `group_number()`."""
    x, y, z = local_size
    return Grid((min(count, GROUPS_PER_LINE) * x, ceil_div(count, GROUPS_PER_LINE) * y, z), local_size)


def numbered_invocations(count: int, limits: Limits, local_size: Extents | None = None) -> Grid:
    """`count` invocations that find their work from `invocation_number()`."""
    local_size = local_size or (limits.group_size, 1, 1)
    grid = numbered_groups(ceil_div(count, math.prod(local_size)), local_size)
    _, height, depth = grid.global_size
    return grid._replace(global_size=(count, 1, 1)) if height == depth == 1 else grid


def one_per_quad(
    out: Tensor, limits: Limits, typical: Tensor, local_size: Extents | None = None, brick: Extents = _BRICK
) -> Grid:
    """An invocation for each texel, or for each four neighbours of a buffer, in groups that suit `typical`."""
    if not out.layout.is_texture:
        return numbered_invocations(math.prod(out.quads(out.vector_axis)), limits, local_size)
    if local_size:
        return Grid(out.layout.extents(out.shape), local_size)
    extents = typical.layout.extents(typical.shape)
    # Textures lie in memory as small bricks, so a group starts as a brick and grows only where the extents leave room.
    local, room = [1, 1, 1], limits.group_size
    for axis, most in (*enumerate(_ON_CPU if limits.is_cpu else brick), (0, room), (1, room), (2, MOST_LOCAL_Z)):
        grown = max(power_of_two(extents[axis], min(most, local[axis] * room)), local[axis])
        room //= grown // local[axis]
        local[axis] = grown
    x, y, z = local
    return Grid(out.layout.extents(out.shape), (x, y, z))
