"""What a session keeps when its graph is edited."""

from collections.abc import Collection, Mapping

from vkviz.debug.attaching import compiled_shaders
from vkviz.debug.inputs import fitted, seeded
from vkviz.debug.shapes import dim_values
from vkviz_runtime.graph import Graph, Input
from vkviz_runtime.plan.dims import shapes_at
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.tensor import Array, Shape


def carried_inputs(
    old: Graph, arrays: Mapping[str, Array], new: Graph, seed: int, given: Collection[str]
) -> tuple[dict[str, Array], list[str]]:
    """An input that is declared as before keeps its array, also under a new name, and a dim keeps its size.

    Also returns which of them are still the user's own, as those in `given` were.
    """
    still_given = []
    sizes = dim_values(old, {name: array.shape for name, array in arrays.items()})
    shapes = shapes_at(new, {dim.name: sizes[dim.name] for dim in new.dims if dim in old.dims and dim.name in sizes})
    before = {each.name: each for each in old.inputs}
    if len(old.inputs) == len(new.inputs):
        before = {now.name: then for then, now in zip(old.inputs, new.inputs, strict=True)} | before

    def carried(port: Input) -> Array:
        was, shape = before.get(port.name), shapes[port.name]
        if was is None or (was.spec.rank, was.spec.dtype) != (port.spec.rank, port.spec.dtype):
            return seeded(new, port, shape if port.sizes else (port.example or port).spec.shape, seed)
        array = arrays[was.name]
        if (was.spec, was.sizes) == (port.spec, port.sizes):
            shape = _with_fixed_sizes(port, shape, array.shape)
        if was.name in given:
            still_given.append(port.name)
            return fitted(array, shape)
        # What is made up depends on what reads it. The same array again spares the device a rerun.
        made = seeded(new, port, shape, seed)
        return array if made.shape == array.shape and made.tobytes() == array.tobytes() else made

    return {port.name: carried(port) for port in new.inputs}, still_given


def _with_fixed_sizes(port: Input, shape: Shape, typed: Shape) -> Shape:
    return tuple(size if dim in port.sizes else typed[dim] for dim, size in enumerate(shape))


def with_stated_local_sizes(options: Options, graph: Graph) -> Options:
    """They were chosen for the kernels of the graph's own layouts, so an override of those sets them aside."""
    return options if options.storage or options.packing else options._replace(local_sizes=graph.local_sizes)


def carried_options(old: Graph, options: Options, new: Graph) -> Options:
    return carried_overrides(old, options, new)._replace(modules=compiled_shaders(new, options.modules))


def carried_overrides(old: Graph, options: Options, new: Graph) -> Options:
    """An override gives way when what it overrides is edited. Edits of tensors belong to the old graph's call."""
    values = set(new.values)
    layouts = {
        name: layout
        for name, layout in options.layouts.items()
        if name in values and old.formats.get(name) == new.formats.get(name)
    }
    newly_stated = {key: size for key, size in new.local_sizes.items() if old.local_sizes.get(key) != size}
    local_sizes = {
        (node, number): size
        for (node, number), size in options.local_sizes.items()
        if old.nodes_by_name.get(node) is new.nodes_by_name.get(node) or (node, number) in new.local_sizes
    }
    kept = options.float32_nodes.intersection(node.name for node in new.all_nodes)
    return options._replace(layouts=layouts, local_sizes=local_sizes | newly_stated, edits={}, float32_nodes=kept)
