"""What holds for every graph that a person makes: in JSON, in Python or by editing."""

from collections.abc import Iterable, Mapping, Sequence

from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Dim, Input, Node, Size, State, Weight
from vkviz_runtime.tensor import Block, DType, Layout, Packing, Storage, TensorSpec
from vkviz_runtime.tensor.types import check_spec


def usual_results(kind: str | None) -> int:
    return 0 if kind == "assert" else 1


def chosen_layout(storage: Storage | None, packing: Packing | None, block: Block | None = None) -> Layout | None:
    return Layout().overridden(storage, packing)._replace(stated_block=block) if storage or packing or block else None


def check_dim(dim: Dim) -> Dim:
    if not dim.name or min(dim.default, dim.lowest) < 0:
        raise InputError(f"a dim has a name, and no negative size, unlike {dim.name!r}")
    if dim.highest is not None and max(dim.default, dim.lowest) > dim.highest:
        raise InputError(f"the default or the min of the dim {dim.name} is above its max of {dim.highest}")
    return dim


def sized_input(
    name: str, shape: Sequence[int | str | Size], dtype: DType, dims: Mapping[str, Dim], example: Weight | None = None
) -> Input:
    sizes = {
        index: Size(size) if isinstance(size, str) else size
        for index, size in enumerate(shape)
        if isinstance(size, str | Size)
    }
    for size in sizes.values():
        if not dims:
            raise InputError(f'the dim {size.dim} needs a default size, as in "dims": {{"{size.dim}": 16}}')
        if size.dim not in dims:
            raise unknown_name("dim", size.dim, dims)
    usual = (
        sizes[at].at(dims[sizes[at].dim].default) if isinstance(size, str | Size) else int(size)
        for at, size in enumerate(shape)
    )
    spec = TensorSpec(tuple(usual), dtype)
    check_spec(name, spec)
    if example and example.spec.rank != spec.rank:
        raise InputError(f"{name} has {spec.rank} dims, and its example has shape {list(example.spec.shape)}")
    return Input(name, spec, sizes, example=example)


def ends_of(nodes: Sequence[Node], states: Iterable[State]) -> tuple[str, ...]:
    """The outputs of a graph that marks none: the first result of each node that nothing reads."""
    read = {value for node in nodes for value in node.reads} | {each.update for each in states}
    return tuple(node.outputs[0] for node in nodes if node.outputs and read.isdisjoint(node.outputs))
