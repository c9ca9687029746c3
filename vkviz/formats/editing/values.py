"""Inputs with their dims, constants, outputs and formats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vkviz.formats.editing.tidying import check_free, check_values, numbered, settled, taken_names
from vkviz.formats.graph_json.conventions import check_dim, sized_input
from vkviz_runtime.graph import Dim, Format, Graph, Input, Output, Size, Weight
from vkviz_runtime.tensor import DType


def set_dim(graph: Graph, dim: Dim) -> Graph:
    """Add a dynamic dim, or change the one with its name. The inputs that have it follow."""
    check_dim(dim)
    dims = {each.name: each for each in graph.dims} | {dim.name: dim}
    has_it = {each for each in graph.inputs if any(size.dim == dim.name for size in each.sizes.values())}
    inputs = (following(each, dims) if each in has_it else each for each in graph.inputs)
    return settled(replace(graph, dims=tuple(dims.values()), inputs=tuple(inputs)))


def following(port: Input, dims: Mapping[str, Dim]) -> Input:
    shape = [port.sizes.get(index, size) for index, size in enumerate(port.spec.shape)]
    return replace(port, spec=sized_input(port.name, shape, port.spec.dtype, dims).spec)


def set_input(
    graph: Graph,
    name: str,
    shape: Sequence[int | str | Size],
    dtype: DType = DType.FLOAT32,
    example: Weight | None = None,
) -> Graph:
    """Add an input, or change the one with this name. A size is a number, a dim's name, or a multiple of a dim."""
    inputs = {each.name: each for each in graph.inputs}
    if name not in inputs:
        check_free(name, taken_names(graph))
    elif inputs[name].spec.dtype != dtype:
        graph = _without_stated_type(graph, name)
    port = sized_input(name, shape, dtype, {each.name: each for each in graph.dims}, example)
    inputs[name] = replace(port, bounded=name in inputs and inputs[name].bounded and not port.sizes)
    return settled(replace(graph, inputs=tuple(inputs.values())))


def set_constant(graph: Graph, name: str, weight: Weight) -> Graph:
    """Add a constant, or change the one with this name. `graph_json.contents.made` gives random ones and ramps."""
    if name not in graph.constants:
        check_free(name, taken_names(graph))
    elif graph.constants[name].spec.dtype != weight.spec.dtype:
        graph = _without_stated_type(graph, name)
    return settled(replace(graph, constants={**graph.constants, name: weight}))


def _without_stated_type(graph: Graph, name: str) -> Graph:
    return set_format(graph, name, graph.formats.get(name, Format())._replace(dtype=None))


def set_format(graph: Graph, value: str, chosen: Format) -> Graph:
    check_values(graph, [value])
    return replace(graph, formats={**graph.formats, value: chosen})


def mark_output(graph: Graph, value: str) -> Graph:
    """It becomes the last output, unless it is one already."""
    check_values(graph, [value])
    if any(each.value == value for each in graph.outputs):
        return graph
    return replace(graph, outputs=numbered([*graph.outputs, Output("output_0", value)]))


def unmark_output(graph: Graph, value: str) -> Graph:
    """Later outputs move up."""
    check_values(graph, [value])
    return replace(graph, outputs=numbered(each for each in graph.outputs if each.value != value))
