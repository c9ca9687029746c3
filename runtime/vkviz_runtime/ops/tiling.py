"""Share out a matrix product among work groups, for lib/gemm.glsl."""

import dataclasses
import math
from functools import lru_cache
from typing import NamedTuple

from vkviz_runtime.kernel.grid import numbered_groups
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.rules import require
from vkviz_runtime.tensor import LANES, DType, ceil_div
from vkviz_runtime.trace.limits import Limits

_GROUPS_TO_FILL_A_GPU = 256
_INVOCATIONS_TO_FILL_A_GPU = 24_000
_DEEP = 1024
_SHALLOWEST_SPLIT = 192
_QUAD_BYTES = 16
_READ_BY_WRITE = ("bias", "sum_scales")


class Product(NamedTuple):
    batches: int
    rows: int
    columns: int
    depth: int


class _Tile(NamedTuple):
    threads_m: int
    threads_n: int
    slices: int
    quads_m: int
    quads_n: int
    depth: int

    @property
    def threads(self) -> int:
        return self.threads_m * self.threads_n * self.slices

    @property
    def cells(self) -> int:
        """The quads of sums that an invocation keeps."""
        return LANES * self.quads_m * self.quads_n

    def needed(self, product: Product) -> int:
        tall, wide = LANES * self.threads_m * self.quads_m, LANES * self.threads_n * self.quads_n
        return product.batches * ceil_div(product.rows, tall) * ceil_div(product.columns, wide)

    @property
    def shared_bytes(self) -> int:
        operands = self.depth * (self.threads_m * self.quads_m + self.threads_n * self.quads_n) + self.depth // 2
        return _QUAD_BYTES * max(operands, self.threads * self.cells if self.slices > 1 else 0)

    def described(self, splits: int) -> str:
        rows, columns = LANES * self.quads_m, LANES * self.quads_n
        sharers = [
            f"{count} {who}" for count, who in ((self.slices, "slices of a group"), (splits, "groups")) if count > 1
        ]
        shared = f" The depth is shared among {' and '.join(sharers)}." if sharers else ""
        tile = f"{rows * self.threads_m} x {columns * self.threads_n}"
        return f"An invocation sums {rows} x {columns} results, and a group a tile of {tile}.{shared}"

    def fits(self, limits: Limits) -> bool:
        return self.threads <= limits.invocations and self.shared_bytes <= limits.shared_bytes

    def fills_a_gpu(self, product: Product) -> bool:
        """Large blocks of sums pay only where there is work to spare, and none of it is padding."""
        blocks = self.quads_m * self.quads_n
        is_wasteful = (
            blocks > 1 and min(product.rows, product.columns, product.depth) < LANES * self.threads_m * self.quads_m
        )
        return not is_wasteful and self.needed(product) * self.threads >= _INVOCATIONS_TO_FILL_A_GPU * min(blocks, 2)


# Each shares the work more finely than the last. A product gets the first that keeps a GPU busy.
_COARSE_FIRST = [
    _Tile(16, 8, 1, 2, 2, 16),
    _Tile(16, 8, 1, 1, 2, 16),
    _Tile(8, 8, 1, 1, 1, 16),
    _Tile(8, 8, 2, 1, 1, 32),
    _Tile(8, 8, 4, 1, 1, 64),
    _Tile(4, 8, 8, 1, 1, 64),
    _Tile(4, 4, 8, 1, 1, 64),
    _Tile(4, 4, 16, 1, 1, 128),
]
_NARROW = _Tile(128, 1, 1, 1, 1, 4)  # for so few columns that the others would be mostly padding
_ON_CPU = [_Tile(2, 4, 1, 2, 2, 4), _Tile(8, 1, 1, 2, 2, 4), _Tile(1, 8, 1, 1, 1, 4)]
_TINY_ON_CPU = _Tile(4, 4, 1, 1, 1, 4)  # the quickest to compile
_TINY_PRODUCTS = 2**22
_WORTH_TRYING = [*((x, y, 1) for x in (4, 8, 16) for y in (4, 8, 16)), (8, 8, 2), (8, 8, 4), (4, 4, 8)]


def run_product(to: Lowering, kernel: Kernel, product: Product, typical: Product) -> None:
    """`kernel` writes `out`, and reads the two operands. Its variant is chosen for `typical`."""
    tile, splits = _choose(to.limits, product, typical)
    # lavapipe runs invocations at once only if they are neighbours along x.
    local_size = (tile.threads, 1, 1) if to.limits.is_cpu else (tile.threads_n, tile.threads_m, tile.slices)
    if to.local_size and (to.local_size != local_size or splits > 1):
        threads_n, threads_m, slices = local_size = to.local_size
        require(slices & slices - 1 == 0, "the slices of a matrix product's group, local z, must be a power of two")
        depth = max(tile.depth // tile.slices, LANES) * slices
        tile, splits = _Tile(threads_m, threads_n, slices, tile.quads_m, tile.quads_n, depth), 1
        fits = tile.shared_bytes <= to.limits.shared_bytes
        require(fits, f"its tiles would take {tile.shared_bytes:,} bytes of shared memory")
    if limit := to.limits.loop_iterations:  # half of them are left for what surrounds the sums
        splits = max(splits, ceil_div(2 * product.depth, limit))
    split_depth = max(ceil_div(product.depth, splits * tile.depth), 1) * tile.depth
    splits, tiles, out = max(ceil_div(product.depth, split_depth), 1), tile.needed(product), kernel.writes["out"]
    assert out
    constants = {"QUADS_M": tile.quads_m, "QUADS_N": tile.quads_n, "TILE_K": tile.depth}
    constants |= {"THREADS_M": tile.threads_m, "THREADS_N": tile.threads_n}
    sizes = {"rows": product.rows, "columns": product.columns, "depth": product.depth, "splits": splits}
    kernel = dataclasses.replace(
        kernel,
        grid=numbered_groups(tiles * splits, local_size),
        constants={**kernel.constants, **constants},
        defines={**kernel.defines, "DIRECT": ""} if to.limits.is_cpu and tile.slices == 1 else kernel.defines,
        parameters={**kernel.parameters, **sizes, "split_depth": split_depth, "result_size": out.sizes},
        sharing=tile.described(splits),
        local_sizes=_WORTH_TRYING,
    )
    if splits == 1 or not tiles:
        to.run(kernel)
        return
    sums = DType.INT32 if "IN_INTEGERS" in kernel.defines else DType.FLOAT32
    partials = to.scratch("partials", (splits, tiles * tile.cells * tile.threads_m * tile.threads_n * LANES), sums)
    finishing = {name: kernel.reads.get(name) for name in _READ_BY_WRITE}
    reads = {**kernel.reads, **dict.fromkeys(finishing)}
    to.run(dataclasses.replace(kernel, writes={"partials": partials}, reads=reads))
    require(not to.local_size, "the sum of a split product has the work group of its parts")
    grid = numbered_groups(tiles * tile.cells, (tile.threads_n, tile.threads_m, 1))
    reads = {"parts": partials, **finishing}
    sharing = f"An invocation adds up the {splits} parts of four results."
    to.run(dataclasses.replace(kernel, grid=grid, reads=reads, sharing=sharing, flops=None))


@lru_cache(maxsize=256)  # a model repeats its layers
def _choose(limits: Limits, product: Product, typical: Product) -> tuple[_Tile, int]:
    """The tile, and the number of groups that share its depth."""
    if limits.is_cpu:
        if math.prod(typical) < _TINY_PRODUCTS and typical.rows > LANES:
            return _TINY_ON_CPU, 1
        return min(_ON_CPU, key=lambda each: each.needed(typical) * (each.quads_m + each.quads_n)), 1  # fewest loads
    if typical.columns <= 2 * LANES and _NARROW.fills_a_gpu(typical):
        return _NARROW, 1
    deepest = max(typical.depth * 3 // 2, _COARSE_FIRST[0].depth)
    tiles = [each for each in _COARSE_FIRST if each.fits(limits) and each.depth <= deepest]
    splitting = [each for each in tiles if each.threads_m == 8 and each.slices <= 4][-1]
    if typical.depth >= _DEEP and splitting.needed(typical) <= _GROUPS_TO_FILL_A_GPU // 2:
        splits = min(_GROUPS_TO_FILL_A_GPU // max(splitting.needed(product), 1), typical.depth // _SHALLOWEST_SPLIT)
        return splitting, splits
    return next((each for each in tiles if each.fills_a_gpu(typical)), tiles[-1]), 1
