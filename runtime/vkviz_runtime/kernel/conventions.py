"""What a user's shader may leave unsaid, because the runtime that it was written for would supply it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.spirv.reflection import Interface
from vkviz_runtime.tensor import Extents, Tensor
from vkviz_runtime.tensor.tensor import to_index

Numbers = tuple[float, ...]
Fact = Callable[[Tensor, Tensor], int | Sequence[int]]  # of a tensor, beside the node's first result
Lookup = Callable[[str], Numbers | None]  # the value that a name in the shader gets


class Conventions:
    """Those of no runtime in particular. Axes count from the innermost."""

    facts: ClassVar[Mapping[str, Fact]] = {
        "numel": lambda x, _: x.numel,
        "ndim": lambda x, _: x.rank,
        "sizes": lambda x, _: x.sizes,
        "width": lambda x, _: x.sizes[0],
        "height": lambda x, _: x.sizes[1],
        "channels": lambda x, _: x.sizes[2],
        "batch": lambda x, _: x.sizes[3],
        "rows": lambda x, _: x.numel // max(x.sizes[0], 1),
        "strides": lambda x, _: to_index(x.layout.strides(x.shape), fill=x.numel),
        "limits": lambda x, _: (*x.layout.extents(x.shape[-4:]), 1),
        "packed_dim": lambda x, _: x.layout.packing.axis,
    }

    def tensor_names(self, spelled: str) -> Sequence[str]:
        """What the tensor in the name of a fact may be called among the bindings, the likeliest first."""
        return [spelled]

    def attributes(self, own: Mapping[str, Any], out: Tensor) -> Mapping[str, Any]:
        """A node's attributes, under the names that a shader may have for them."""
        return own

    def grid(self, interface: Interface, lookup: Lookup, out: Tensor, global_size: Extents) -> Grid:
        """The sizes for a shader that leaves them open. `global_size` is the user's, or one for each item of `out`."""
        return Grid(global_size, (64, 1, 1))


PLAIN = Conventions()
