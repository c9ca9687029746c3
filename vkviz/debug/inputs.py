"""Input arrays: the user's, made fit for the model, or seeded ones."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from vkviz.debug.shapes import input_names, unknown_name
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Array, Graph, Input, Shape
from vkviz_runtime.graph.types import convert

_NEEDS_POSITIVE = {("pow", 0), ("div", 1), ("div_floor", 1), ("div_trunc", 1)}  # (operator, operand)


def conformed(graph: Graph, given: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Private copies in the model's own order and types."""
    ports = input_names(graph)
    arrays: dict[str, Array] = {}
    for name, content in given.items():
        if name not in ports:
            raise unknown_name("input", name, (each.name for each in graph.inputs))
        port, array = ports[name], np.array(content, order="C")
        if port.name in arrays:
            raise InputError(f"{port.name} is given twice: by name and by position")
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {array.dtype}, and the model takes {port.spec.dtype}")
        arrays[port.name] = convert(array, port.spec.dtype, name)
    if missing := [f"{each.name} ({each.spec})" for each in graph.inputs if each.name not in arrays]:
        raise InputError(f"the inputs lack {', '.join(missing)}")
    return {each.name: arrays[each.name] for each in graph.inputs}


def fitted(array: Array, shape: Shape) -> Array:
    """Cropped or repeated to a shape, so that values stay where they were while a size changes."""
    if array.shape == shape:
        return array
    if not array.size:
        return np.zeros(shape, array.dtype)
    return array[np.ix_(*(np.arange(size) % had for size, had in zip(shape, array.shape, strict=True)))]


def seeded(graph: Graph, port: Input, shape: Shape, seed: int) -> Array:
    """Values that the input's consumers accept: the file's example if it has one."""
    if port.example:
        return fitted(convert(port.example.read(), port.spec.dtype, port.name), shape)
    random = np.random.default_rng([seed, graph.inputs.index(port)])
    if not port.spec.dtype.is_float:
        return np.ones(shape, port.spec.dtype)
    values = random.standard_normal(shape, np.float32)
    uses = {
        (node.kind, operand)
        for node in graph.consumers.get(port.name, ())
        for operand, name in enumerate(node.inputs)
        if name == port.name
    }
    return np.asarray(np.abs(values) + 0.5 if uses & _NEEDS_POSITIVE else values, port.spec.dtype)
