"""The shapes of a whole call, from those that the capture shows."""

import dataclasses
from collections.abc import Iterator, Mapping
from itertools import islice, product

import numpy as np

from vkviz.executorch.export import Export
from vkviz_runtime.errors import InputError
from vkviz_runtime.plan.dims import shapes_at, with_discovered_dims
from vkviz_runtime.plan.inference import Inference, infer, shaping_inputs
from vkviz_runtime.tensor import Array, Shape

_MOST_SHAPES_TRIED = 256


def inferred(
    export: Export, inputs: Mapping[str, Array], seen: Mapping[str, Shape]
) -> tuple[dict[str, Array], Inference]:
    """All the inputs, and what follows from them. One that is lacking is zeros, in a shape that gives those `seen`."""
    ports = {port.name: port for port in export.graph.inputs}
    # Beyond the inputs, the bridged graph takes the results of nodes that vkviz has no shape rule for.
    taken = tuple(port for port in export.bridged.inputs if port.name in ports or port.name in seen)
    graph = dataclasses.replace(export.bridged, inputs=taken) if taken != export.bridged.inputs else export.bridged
    given = {name: array.shape for name, array in inputs.items()}
    first = None
    for shapes in islice(_input_shapes(export, given, seen), _MOST_SHAPES_TRIED):
        zeros = {
            name: np.zeros(shapes[name], port.spec.dtype.widened) for name, port in ports.items() if name not in inputs
        }
        arrays = {name: inputs[name] if name in inputs else zeros[name] for name in ports}
        inference = infer(
            graph, {**seen, **shapes}, {name: arrays[name] for name in shaping_inputs(graph) if name in arrays}
        )
        first = first or (arrays, inference)
        specs = inference.specs
        if all(
            specs[name].shape == shape if name in specs else name not in export.largest.specs
            for name, shape in seen.items()
        ):
            return arrays, inference
    if first and not (lacking := [name for name, port in ports.items() if port.bounded and name not in inputs]):
        return first  # the runtime's shapes are wrong, which is for the judge to say
    raise InputError(f"only the CPU reads {lacking[0]}, and the capture does not tell its shape; give it with --inputs")


def _input_shapes(export: Export, given: Mapping[str, Shape], seen: Mapping[str, Shape]) -> Iterator[dict[str, Shape]]:
    """First with the sizes that are seen somewhere."""
    if all(port.name in given or not port.bounded for port in export.graph.inputs):
        yield shapes_at(export.graph, {}) | dict(given)
        return
    graph = with_discovered_dims(export.graph)
    settled = {
        size.dim: (given[port.name][dim] - size.offset) // size.scale
        for port in graph.inputs
        if port.name in given
        for dim, size in port.sizes.items()
    }
    free = [dim for dim in graph.dims if dim.name not in settled]
    likely = sorted({size for shape in seen.values() for size in shape}, reverse=True)
    few = [[dim.default, *(size for size in likely if size < dim.default)] for dim in free]
    for choices in (few, [list(range(dim.default, 0, -1)) for dim in free]):
        for sizes in product(*choices):
            dims = settled | {dim.name: size for dim, size in zip(free, sizes, strict=True)}
            yield shapes_at(graph, dims) | dict(given)
