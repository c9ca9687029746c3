"""Share out a matrix product among work groups, for lib/gemm.glsl."""

from typing import NamedTuple

from vkviz_runtime.graph.packing import LANES
from vkviz_runtime.graph.types import ceil_div
from vkviz_runtime.kernel.grid import Grid, numbered_groups
from vkviz_runtime.kernel.program import Parameter
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.rules import require

_GROUPS_TO_FILL_A_GPU = 256
_SHARED_BYTES = 16384  # what every device has


class _Tile(NamedTuple):
    threads_m: int
    threads_n: int
    quads_m: int
    quads_n: int
    depth: int

    def needed(self, rows: int, columns: int) -> int:
        tall, wide = LANES * self.threads_m * self.quads_m, LANES * self.threads_n * self.quads_n
        return ceil_div(rows, tall) * ceil_div(columns, wide)

    @property
    def shared_bytes(self) -> int:
        return 16 * self.depth * (self.threads_m * self.quads_m + self.threads_n * self.quads_n + 2)

    def waste(self, rows: int, columns: int) -> float:
        """The sums computed for each one wanted."""
        area = LANES**2 * self.threads_m * self.quads_m * self.threads_n * self.quads_n
        return self.needed(rows, columns) * area / max(rows * columns, 1)


# Larger tiles reuse more of what they load.
_LARGE_FIRST = [_Tile(16, 16, 2, 2, 8), _Tile(16, 8, 2, 2, 16), _Tile(8, 16, 2, 1, 16), _Tile(8, 8, 1, 1, 32)]
_FOR_FEW_ROWS = _Tile(2, 16, 1, 1, 32)
_ON_CPU = _Tile(4, 4, 2, 2, 8)
_TINY_ON_CPU = _Tile(4, 4, 1, 1, 4)  # the quickest to compile
_TINY_PRODUCTS = 2**22


class Tiling(NamedTuple):
    grid: Grid
    constants: dict[str, int]
    parameters: dict[str, Parameter]


def tiling(to: Lowering, batches: int, rows: int, columns: int, depth: int) -> Tiling:
    tile = _choose(to, batches, rows, columns, depth)
    if to.local_size:
        threads_n, threads_m, layers = to.local_size
        tile = tile._replace(threads_m=threads_m, threads_n=threads_n)
        require(layers == 1, "a matrix product's work group has no depth")
        require(
            tile.shared_bytes <= _SHARED_BYTES, f"its tiles would take {tile.shared_bytes:,} bytes of shared memory"
        )
    to.require_loops(depth + ceil_div(depth, tile.depth) * 2)
    grid = numbered_groups(batches * tile.needed(rows, columns), (tile.threads_n, tile.threads_m, 1))
    unrolled = 1 if to.limits.is_cpu else tile.depth
    constants = {"QUADS_M": tile.quads_m, "QUADS_N": tile.quads_n, "TILE_K": tile.depth, "UNROLLED": unrolled}
    return Tiling(grid, constants, {"rows": rows, "columns": columns, "depth": depth})


def _choose(to: Lowering, batches: int, rows: int, columns: int, depth: int) -> _Tile:
    if to.limits.is_cpu:
        return _TINY_ON_CPU if batches * rows * columns * depth < _TINY_PRODUCTS else _ON_CPU
    if rows <= LANES * _FOR_FEW_ROWS.threads_m:
        return _FOR_FEW_ROWS
    for tile in _LARGE_FIRST:
        fills_device = batches * tile.needed(rows, columns) >= _GROUPS_TO_FILL_A_GPU
        if (
            fills_device
            and tile.waste(rows, columns) < 1.35
            and tile.threads_m * tile.threads_n <= to.limits.invocations
        ):
            return tile
    return _LARGE_FIRST[-1]
