"""Turn what the user asks for into input shapes, and check shapes against what the file states."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum

from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Dim, Graph, Input
from vkviz_runtime.tensor import Shape
from vkviz_runtime.tensor.types import check_spec

ShapeRequest = Mapping[str, int | Sequence[int]]


def choice[Choice: StrEnum](options: type[Choice], value: str | None) -> Choice | None:
    try:
        return None if value is None else options(value.lower())
    except ValueError:
        raise unknown_name(options.__name__.lower(), str(value), options) from None


def parse_sizes(text: str) -> Shape:
    """Takes 2,5,3 and 2x5x3 and [2, 5, 3] alike."""
    sizes = re.split(r"\s*[,x×]\s*|\s+", text.strip("[]() \t").removesuffix(","))
    if sizes == [""]:
        return ()
    if not all(size.isdecimal() and len(size) < 20 for size in sizes):
        raise InputError(f"{text!r} is not a shape; write whole numbers with commas, such as 2,5,3")
    return tuple(map(int, sizes))


def input_names(graph: Graph) -> dict[str, Input]:
    """Each input under its own name, and as `input_0`, ... by position."""
    return {f"input_{number}": each for number, each in enumerate(graph.inputs)} | {
        each.name: each for each in graph.inputs
    }


def dim_values(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, int]:
    values: dict[str, int] = {}
    for each in graph.inputs:
        for dim, size in each.sizes.items():
            values.setdefault(size.dim, (shapes[each.name][dim] - size.offset) // size.scale)
    return values


def made_up_dims(graph: Graph) -> tuple[Dim, ...]:
    """Those whose default size is vkviz's choice. ONNX states neither an example nor a bound."""
    return graph.dims if graph.path and graph.path.suffix.lower() == ".onnx" else ()


def requested_sizes(graph: Graph, request: ShapeRequest) -> tuple[dict[tuple[str, int], int], dict[str, int]]:
    """The sizes by input and index, and those by dim. A request's keys are inputs, dims or `input.index`."""
    inputs = input_names(graph)
    dims: dict[str, int] = {}
    exact: dict[tuple[str, int], int] = {}
    for name, wanted in request.items():
        sizes = tuple(wanted) if isinstance(wanted, Sequence) else (int(wanted),)
        owner, _, index = name.rpartition(".")
        if name in inputs:
            _check_rank(inputs[name], sizes)
            exact.update(((inputs[name].name, dim), size) for dim, size in enumerate(sizes))
        elif len(sizes) != 1:
            raise unknown_name("input", name, (each.name for each in graph.inputs))
        elif any(dim.name == name for dim in graph.dims):
            dims[name] = sizes[0]
        elif owner in inputs and index.isdecimal() and int(index) < inputs[owner].spec.rank:
            exact[inputs[owner].name, int(index)] = sizes[0]
        else:
            raise unknown_name("dim or input", name, [*(each.name for each in graph.dims), *inputs])
    return exact, dims


def settled_dims(graph: Graph, request: ShapeRequest) -> dict[str, int]:
    """The dims that a request sets: by their names, or through a size that follows them."""
    inputs, (exact, dims) = input_names(graph), requested_sizes(graph, request)
    rules = ((inputs[name].sizes.get(index), size) for (name, index), size in exact.items())
    return {rule.dim: (size - rule.offset) // rule.scale for rule, size in rules if rule} | dims


def resized(graph: Graph, shapes: Mapping[str, Shape], request: ShapeRequest) -> dict[str, Shape]:
    """Sizes that share a dim with a changed one follow it, unless they are set too."""
    inputs, (exact, dims) = input_names(graph), requested_sizes(graph, request)
    for (name, dim), size in exact.items():
        if (rule := inputs[name].sizes.get(dim)) and size != shapes[name][dim]:
            dims.setdefault(rule.dim, (size - rule.offset) // rule.scale)

    def new_size(port: Input, dim: int, old: int) -> int:
        rule = port.sizes.get(dim)
        return exact.get((port.name, dim), rule.at(dims[rule.dim]) if rule and rule.dim in dims else old)

    return {
        port.name: tuple(new_size(port, dim, old) for dim, old in enumerate(shapes[port.name])) for port in graph.inputs
    }


def check_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> None:
    """Refuse another rank, and sizes beyond the file's bounds. The operators judge all else."""
    highest = {dim.name: dim.highest for dim in graph.dims}
    for port in graph.inputs:
        shape = shapes[port.name]
        _check_rank(port, shape)
        check_spec(port.name, port.spec._replace(shape=shape))
        for dim, size in enumerate(shape):
            rule = port.sizes.get(dim)
            limit = highest[rule.dim] if rule else None
            bound = port.spec.shape[dim] if port.bounded else rule.at(limit) if rule and limit is not None else size
            if size > bound:
                raise InputError(
                    f"{port.name} has shape {list(shape)}, but the file allows at most {bound} along dim {dim}"
                )


def departures(graph: Graph, shapes: Mapping[str, Shape]) -> list[str]:
    """Inputs whose fixed sizes were changed. vkviz runs them if it can, but the model's own runtime will not."""
    return [
        f"{port.name} is {list(shapes[port.name])}, but the file fixes it at {list(port.spec.shape)}"
        for port in graph.inputs
        if not port.bounded
        and any(size != port.spec.shape[dim] and dim not in port.sizes for dim, size in enumerate(shapes[port.name]))
    ]


def _check_rank(port: Input, shape: Sequence[int]) -> None:
    if len(shape) != port.spec.rank:
        raise InputError(
            f"{port.name} takes {port.spec.rank} dims, as in {list(port.spec.shape)}, and was given {list(shape)}"
        )
