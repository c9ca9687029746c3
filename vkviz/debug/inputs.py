"""Input arrays: the user's, made fit for the model, or seeded ones."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from operator import gt

import numpy as np
from numpy.typing import ArrayLike

from vkviz.debug.shapes import input_names
from vkviz_runtime.errors import InputError, RejectedError, unknown_name
from vkviz_runtime.graph import Graph, Input, Node, Weight
from vkviz_runtime.ops.operator import REGISTRY, Demand, configured, declaration
from vkviz_runtime.plan.inference import shape_arithmetic, shaping_inputs
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, DType, Shape, TensorSpec
from vkviz_runtime.tensor.types import convert, holds_numbers, rounded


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
        if not holds_numbers(array):
            raise InputError(f"{name} holds {array.dtype}, and the model takes {port.spec.dtype}")
        arrays[port.name] = convert(array, port.spec.dtype, name)
    if missing := [f"{each.name} ({each.spec})" for each in graph.inputs if each.name not in arrays]:
        raise InputError(f"the inputs lack {', '.join(missing)}")
    return {each.name: arrays[each.name] for each in graph.inputs}


def as_edit(graph: Graph, plan: Plan, name: str, content: ArrayLike) -> Array:
    """A private copy with the value's own shape and type."""
    if name not in graph.producers and name not in graph.constants:
        raise InputError(f"{name} is neither a result nor a constant; an input is changed with set_input")
    inference = plan.inference
    is_consulted = name in graph.constants and name in inference.consulted
    if name not in inference.specs or name in shape_arithmetic(graph) or name in inference.host_values or is_consulted:
        raise InputError(f"{name} cannot be edited, as it is worked out while planning")
    spec, array = plan.inference.specs[name], np.asarray(content)
    if not holds_numbers(array) or (array.ndim and array.shape != spec.shape):
        raise InputError(f"{name} is {spec}, and was given {array.dtype} {list(array.shape)}")
    dtype = DType.FLOAT32 if spec.dtype is DType.FLOAT16 else spec.dtype  # it may be stored more precisely
    return np.array(np.broadcast_to(convert(array, dtype, name), spec.shape))


def typed_number(text: str) -> float:
    try:
        return int(text) if text.lstrip("-").isdecimal() and len(text) < 19 else float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number; write one such as 1.5, -2 or nan") from None


def typed_array(text: str, shape: Shape) -> Array:
    """Nested lists bring their own shape. Plain numbers fill `shape`, or give a single row another length."""
    if text.count("[") > 1:
        try:
            return np.array(json.loads(text))
        except (ValueError, RecursionError):
            raise InputError("nested lists need rows of one length, with commas, as in [[1, 2], [3, 4]]") from None
    numbers = np.array([typed_number(word) for word in text.strip("[] ").replace(",", " ").split()])
    if numbers.size == math.prod(shape):
        return numbers.reshape(shape)
    if numbers.size and shape and math.prod(shape[:-1]) == 1:
        return numbers.reshape(*shape[:-1], -1)
    raise InputError(f"the shape {list(shape)} takes {math.prod(shape):,} numbers, not {numbers.size:,}")


def checked_index(name: str, index: Sequence[int], shape: Shape) -> tuple[int, ...]:
    """Negative positions count from the end."""
    if len(index) != len(shape) or not all(-size <= at < size for at, size in zip(index, shape, strict=True)):
        raise InputError(f"{name} has the shape {list(shape)}, and so no element {list(index)}")
    return tuple(int(at) % size for at, size in zip(index, shape, strict=True))


def fitted(array: Array, shape: Shape) -> Array:
    """Cropped or repeated to a shape, so that values stay where they were while a size changes."""
    if array.shape == shape:
        return array
    if array.ndim != len(shape):
        raise InputError(f"an input of shape {list(array.shape)} cannot stand for one of {list(shape)}")
    if not array.size:
        return np.zeros(shape, array.dtype)
    return array[np.ix_(*(np.arange(size) % had for size, had in zip(shape, array.shape, strict=True)))]


def example_at(port: Input, shape: Shape) -> Weight | None:
    """The file's example, if it serves at this shape."""
    is_outgrown = port.example and any(map(gt, shape, port.example.spec.shape))
    return None if is_outgrown and not port.repeats_example else port.example


def seeded(graph: Graph, port: Input, shape: Shape, seed: int) -> Array:
    """Values that the input's consumers accept. Seed 0 gives the file's example, if it has one."""
    if not seed and (example := example_at(port, shape)):
        return fitted(convert(example.read(), port.spec.dtype, port.name), shape)
    random = np.random.default_rng([seed, graph.inputs.index(port)])
    demands = list(_demands(graph, port.name))
    if port.spec.dtype.is_float:
        values = random.standard_normal(shape, np.float32)
        must_be_positive = any(each.is_positive for _, each in demands)
        return rounded(np.asarray(np.abs(values) + 0.5 if must_be_positive else values), port.spec.dtype)
    if port.name in shaping_inputs(graph):  # a position in a cache, most often
        return np.zeros(shape, port.spec.dtype.widened)
    if shape and port.spec.dtype is not DType.BOOL and any(each.are_places_to_write for _, each in demands):
        return np.broadcast_to(np.arange(shape[-1], dtype=port.spec.dtype.widened), shape).copy()
    tables = [
        _table_length(graph, node.inputs[each.table] or "", each.reads_along)
        for node, each in demands
        if each.reads_along is not None and each.table < len(node.inputs)
    ]
    if sizes := list(filter(None, tables)):
        return np.asarray(random.integers(min(sizes), size=shape), port.spec.dtype.widened)
    return np.full(shape, not tables, port.spec.dtype.widened)  # a mask of ones hides nothing


def ramp(spec: TensorSpec) -> Array:
    """Each element's row-major number, so that it can be recognised wherever it ends up."""
    numbers = np.arange(spec.numel).reshape(spec.shape)
    return rounded(np.asarray(numbers % 2 if spec.dtype is DType.BOOL else numbers), spec.dtype)


def _table_length(graph: Graph, name: str, dim: int) -> int:
    """0 if the table is no constant. A .pte first copies or casts it."""
    while (maker := graph.producers.get(name)) and declaration(maker.kind).is_identity:
        name = maker.inputs[0] or ""
    shape = graph.constants[name].spec.shape if name in graph.constants else ()
    return shape[dim] if -len(shape) <= dim < len(shape) else 0


def _demands(graph: Graph, value: str) -> Iterator[tuple[Node, Demand]]:
    """Of each valid node that reads the value, or a view or cast of it."""
    waiting, nodes = [value], graph.all_nodes
    while waiting:
        name = waiting.pop()
        for node in (each for each in nodes if name in each.reads) if graph.regions else graph.consumers.get(name, ()):
            declared = declaration(node.kind)
            if node.inputs[:1] == (name,) and (declared.is_identity or declared.is_view):
                waiting += node.outputs
            elif node.kind in REGISTRY:
                with suppress(RejectedError):
                    operator = configured(node.kind, node.attributes)
                    yield from ((node, operator.demand(at)) for at, read in enumerate(node.inputs) if read == name)
