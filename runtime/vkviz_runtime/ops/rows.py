"""Share out the rows of a reduction among work groups, for lib/rows.glsl."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from vkviz_runtime.kernel.grid import CPU_LANES, MOST_LOCAL_Z, Grid, numbered_groups, power_of_two
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.lowering import SMALL_ELEMENTS, Lowering
from vkviz_runtime.ops.rules import require
from vkviz_runtime.tensor import LANES, Extents, Shape, Tensor, ceil_div
from vkviz_runtime.tensor.tensor import axis_mask
from vkviz_runtime.trace.commands import Parameter
from vkviz_runtime.trace.limits import Limits

_USUAL_ITEMS = 4  # quads per worker: enough loads in flight to hide their latency
_MOST_ITEMS = 8  # more would spill registers
_GROUP_FOR_A_CHUNK = 128  # smaller groups wait for each other less
_BYTES_TRADED = 32  # by each worker, at most
_ADJACENT = 8  # quads side by side in memory that make a whole cache line
_WORTH_TRYING = [(workers, rows, 1) for workers in (1, 4, 16, 64) for rows in (1, 4, 16)]


class RowSplit(NamedTuple):
    grid: Grid
    constants: dict[str, int]
    parameters: dict[str, Parameter]
    vector_axis: int
    chunks: int  # work groups for each row
    kept_shape: Shape  # the tensor's, with 1 for each reduced dim

    def kernel(
        self,
        shader: str,
        writes: Mapping[str, Tensor | None],
        reads: Mapping[str, Tensor | None],
        constants: Mapping[str, int] | None = None,
        defines: Mapping[str, str] | None = None,
        **parameters: Parameter,
    ) -> Kernel:
        writes_rows = (out := writes.get("out")) and out.sizes == self.parameters["walked_size"]
        constants, parameters = {**self.constants, **(constants or {})}, self.parameters | parameters
        kernel = Kernel(shader, writes, reads, self.grid, constants, parameters, defines or {}, sharing=self._sharing)
        kernel.walks, kernel.local_sizes = None if writes_rows else next(iter(reads), None), _WORTH_TRYING
        return kernel

    @property
    def _sharing(self) -> str:
        x, y, z = self.grid.local_size
        rows = y if self.constants["REDUCED"] >> self.vector_axis & 1 else LANES * y  # each lane has its own
        spread = f" A row is spread over {self.chunks} groups." if self.chunks > 1 else ""
        per_row, per_group = f"{x * z} workers" if x * z > 1 else "1 worker", f"{rows} rows" if rows > 1 else "1 row"
        return f"{per_row} to a row, and {per_group} to a group.{spread}"

    def can_store(self, per_row: Tensor) -> bool:
        """Whether a worker can write its rows' results as whole texels."""
        if not per_row.layout.is_texture or per_row.vector_axis == self.vector_axis:
            return True
        return per_row.sizes[per_row.vector_axis] == per_row.sizes[self.vector_axis] == 1

    def partials(self, to: Lowering) -> Tensor:
        return to.scratch("partials", (math.prod(self.kept_shape), LANES * self.chunks))


def rows_of(to: Lowering, tensor: Tensor, axes: Collection[int], *, chunked: bool = True) -> RowSplit:
    """Rows over `axes`, walked in the order in which `tensor` lies in memory."""
    vector_axis, quads = tensor.vector_axis, tensor.quads(tensor.vector_axis)
    kept = [axis for axis in range(tensor.rank) if axis not in axes]
    row_count = math.prod(quads[axis] for axis in kept)
    row_quads = math.prod(quads[axis] for axis in axes)
    fastest = 0 if tensor.layout.is_texture else vector_axis
    usual_items = _USUAL_ITEMS if chunked else 1  # a loop's loads wait for each other
    (workers_x, rows, workers_z), items = _group_for(to.typical(tensor), axes, kept, fastest, usual_items, to.limits)
    if tensor.layout.is_texture and {0, 1} <= set(kept):
        fastest = 1  # a brick's smallest piece is upright
    if to.local_size:
        workers_x, rows, workers_z = to.local_size
        workers = workers_x * workers_z
        require(workers & workers - 1 == 0, "the workers that share a row, local x times z, must be a power of two")
        require(workers * rows * _BYTES_TRADED < to.limits.shared_bytes, "its workers would not fit in shared memory")
        items = power_of_two(ceil_div(row_quads, workers), _MOST_ITEMS)
    chunks = max(ceil_div(row_quads, workers_x * workers_z * items), 1) if chunked else 1
    grid = numbered_groups(ceil_div(row_count, rows) * chunks, (workers_x, rows, workers_z))
    is_full = chunked and SMALL_ELEMENTS < tensor.numel == math.prod(grid.global_size) * items * LANES
    return RowSplit(
        grid,
        {
            "REDUCED": axis_mask(axes),
            "KEPT": axis_mask(kept),
            "VECTOR_AXIS": vector_axis,
            "FASTEST_AXIS": fastest,
            "IS_FULL": is_full,
            "ITEMS": items if chunked else 1,
        },
        {
            "quad_counts": quads,
            "walked_size": tensor.sizes,
            "row_count": row_count,
            "row_length": math.prod(tensor.sizes[axis] for axis in axes),
            "quads_per_row": row_quads,
            "chunks": chunks,
        },
        vector_axis,
        chunks,
        tuple(1 if tensor.axis(dim) in axes else size for dim, size in enumerate(tensor.shape)),
    )


def _group_for(
    tensor: Tensor, axes: Collection[int], kept: Collection[int], fastest: int, usual_items: int, limits: Limits
) -> tuple[Extents, int]:
    """The local size, and the quads that each worker holds."""
    quads = tensor.quads(tensor.vector_axis)
    row_count, row_quads = (math.prod(quads[axis] for axis in each) for each in (kept, axes))
    # Neighbouring invocations must read neighbouring memory: they share a row if it runs that way, else a column.
    runs_along_row = next((axis for axis in (fastest, *range(tensor.rank)) if quads[axis] > 1), fastest) in axes
    fewest_rows = 1 if runs_along_row else power_of_two(row_count, _ADJACENT)
    is_chunked = runs_along_row and usual_items > 1 and row_quads > limits.group_size * _MOST_ITEMS
    group_size = _GROUP_FOR_A_CHUNK if is_chunked else limits.group_size
    is_large = usual_items > 1 and tensor.numel > SMALL_ELEMENTS  # it has work to spare, and is worth a variant
    usual_items = _MOST_ITEMS if is_large and runs_along_row else usual_items
    workers = power_of_two(ceil_div(row_quads, usual_items), group_size // fewest_rows)
    # A texture lies in bricks, which the workers of several rows read best together.
    side_by_side = workers if runs_along_row and not tensor.layout.is_texture else 1
    side_by_side = max(side_by_side, CPU_LANES) if limits.is_cpu else side_by_side
    workers_x = max(min(workers, side_by_side), ceil_div(workers, MOST_LOCAL_Z))
    local_size = workers_x, power_of_two(row_count, group_size // workers), workers // workers_x
    items = ceil_div(row_quads, workers)
    return local_size, min(items, _MOST_ITEMS) if is_large else power_of_two(items, _MOST_ITEMS)


def merging(to: Lowering, parts: Tensor, passes: int) -> RowSplit:
    """One group's worth of workers for each row of a [rows, 4 * parts] buffer, which they loop over `passes` times."""
    rows = rows_of(to, parts, [0], chunked=False)
    to.require_loops(passes * ceil_div(parts.shape[1], LANES * math.prod(rows.grid.local_size[::2])))
    return rows
