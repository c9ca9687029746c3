"""How ExecuTorch 1.4.1 sizes work groups and describes tensors to its shaders."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from vkviz_runtime.kernel.conventions import Conventions, Fact, Lookup
from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.limits import MAX_RANK
from vkviz_runtime.spirv.reflection import Interface
from vkviz_runtime.tensor import LANES, Extents, Packing, Shape, Tensor
from vkviz_runtime.tensor.tensor import nibbles

ROW_WORKERS = ROWS_A_GROUP = 4
AXIS_MAP = (0, 1, 2, 2)  # the image axis of W, H and C, and the dim along which batches are stacked


def default_local_size(global_size: Extents) -> Extents:
    order = sorted(range(3), key=lambda axis: -global_size[axis])
    _, middle, least = (global_size[axis] for axis in order)
    sizes = (
        (64, 1, 1) if middle == 1 else (8, min(4, middle), 2) if least > 1 else (32, 2, 1) if middle % 4 else (16, 4, 1)
    )
    # ExecuTorch applies the sorting permutation where it means the inverse, which shows if all three axes move.
    x, y, z = (sizes[axis] for axis in order)
    return x, y, z


def row_axis(out: Tensor, axis: int, at_load: Shape) -> int:
    """The axis along which the rows of one group lie in a texture."""
    return max((axis + 2) % 3, (axis + 1) % 3, key=out.layout.extents(at_load).__getitem__)


def softmax_grid(out: Tensor, axis: int, at_load: Shape) -> Grid:
    width, height, channels, batch = out.sizes[:4]
    sizes = list(out.layout.extents(out.shape) if out.layout.is_texture else (width, height, channels * batch))
    local = [1, 1, 1]
    sizes[axis], local[axis] = 1, ROW_WORKERS
    if out.layout.is_texture:
        local[row_axis(out, axis, at_load)] = ROWS_A_GROUP
    return Grid((sizes[0], sizes[1], sizes[2]), (local[0], local[1], local[2]))


def axis_order(tensor: Tensor) -> tuple[int, ...]:
    """A buffer's axes, fastest first."""
    own = [tensor.axis(dim) for dim in reversed(tensor.layout.dim_order(tensor.rank))]
    return (*own, *range(tensor.rank, MAX_RANK))


def hashed_layout(tensor: Tensor) -> int:
    packing, is_texture = tensor.layout.packing, tensor.layout.is_texture
    order = AXIS_MAP if is_texture else axis_order(tensor)[:4]
    outer = Packing.HEIGHT if packing is Packing.WIDTH else Packing.WIDTH
    return nibbles(reversed((*order, packing.axis, outer.axis, LANES if is_texture else 1, 1)))


def _is_broadcast(tensor: Tensor, out: Tensor) -> bool:
    axis = tensor.layout.packing.axis
    return out.layout.is_texture and out.sizes[axis] > tensor.sizes[axis]


class _ExecuTorch(Conventions):
    """With these, its shaders run unedited."""

    facts: ClassVar[Mapping[str, Fact]] = {
        **Conventions.facts,
        # The other members of its BufferMetadata and TextureMetadata blocks, and its specialisation constants.
        "layout": lambda x, _: hashed_layout(x),
        "dim_order": lambda x, _: axis_order(x),
        "axis_map": lambda _x, _out: AXIS_MAP,
        "ndim_numel": lambda x, _: (x.rank, x.numel),
        "broadcast_packed_dim": _is_broadcast,
    }

    def tensor_names(self, spelled: str) -> Sequence[str]:
        """The block that describes the binding `t_in` is called `in_meta` or `inp`."""
        name = spelled.removesuffix("_meta")
        return [prefix + stem for stem in (name, name.removesuffix("p")) for prefix in ("", "t_")]

    def attributes(self, own: Mapping[str, Any], out: Tensor) -> Mapping[str, Any]:
        attributes = {"alpha": 1, **own}
        if "eps" in own:
            attributes["epsilon"] = own["eps"]
        if isinstance(own.get("dim"), int):
            axis = attributes["reduce_dim"] = out.axis(own["dim"])
            attributes["group_dim"] = row_axis(out, axis, out.shape[-4:])
        return attributes

    def grid(self, interface: Interface, lookup: Lookup, out: Tensor, global_size: Extents) -> Grid:
        is_softmax = None not in interface.local_ids and any(each.name == "reduce_dim" for each in interface.constants)
        if is_softmax and (reduced := lookup("reduce_dim")) and 0 <= reduced[0] < len(global_size):
            return softmax_grid(out, int(reduced[0]), out.shape)
        return Grid(global_size, default_local_size(global_size))


EXECUTORCH = _ExecuTorch()
