"""Choose global and local sizes."""

import math
from typing import NamedTuple

from vkviz_runtime.graph.packing import Extents
from vkviz_runtime.graph.types import ceil_div
from vkviz_runtime.kernel.limits import Limits
from vkviz_runtime.kernel.tensor import Tensor

GROUPS_PER_LINE = 32768  # a device need only take 65,535 groups along an axis; lib/index.glsl unfolds the lines
_TILE_WIDTH = 32


class Grid(NamedTuple):
    global_size: Extents
    local_size: Extents


def power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << max(at_least - 1, 0).bit_length(), at_most)


def numbered_groups(count: int, local_size: Extents) -> Grid:
    """`count` groups that find their work from `group_number()`."""
    x, y, z = local_size
    return Grid((min(count, GROUPS_PER_LINE) * x, ceil_div(count, GROUPS_PER_LINE) * y, z), local_size)


def numbered_invocations(count: int, limits: Limits) -> Grid:
    """`count` invocations that find their work from `invocation_number()`."""
    line = GROUPS_PER_LINE * limits.group_size
    return Grid((min(count, line), ceil_div(count, line), 1), (limits.group_size, 1, 1))


def one_per_quad(out: Tensor, limits: Limits) -> Grid:
    """An invocation for each texel, or for each four neighbours of a buffer."""
    if not out.layout.is_texture:
        return numbered_invocations(math.prod(out.quads(out.vector_axis)), limits)
    extents = out.layout.extents(out.shape)
    # Textures lie in memory as tiles, so a group spreads over a few rows before it grows wide.
    size = limits.group_size
    y = power_of_two(extents[1], size // power_of_two(extents[0], _TILE_WIDTH))
    x = power_of_two(extents[0], size // y)
    return Grid(extents, (x, y, power_of_two(extents[2], min(size // (x * y), 64))))
