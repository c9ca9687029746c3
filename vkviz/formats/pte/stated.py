"""What a .pte tells ExecuTorch's Vulkan runtime to do, word for word. A Graph keeps only what it means."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from vkviz_runtime.graph import Graph
from vkviz_runtime.tensor import DType, Layout, Shape, TensorSpec


class StatedTensor(NamedTuple):
    name: str  # the Graph's value, where it has one
    shape: Shape  # the upper bound
    dtype: DType
    layout: Layout
    is_constant: bool  # bytes in the delegate, which only an operator that prepacks them can read
    memory_object: int | None
    number: int  # among the delegate's values
    other_layouts: tuple[Layout, ...] = ()  # that the runtime may choose at load, as suits the device


class StatedSize(NamedTuple):
    """A symbolic int."""

    name: str


class StatedCall(NamedTuple):
    node: str
    op: str
    arguments: list[Any]  # in the order of the operator's schema: tensors, sizes, plain data and lists of them
    results: list[Any]


class Crossing(NamedTuple):
    """A tensor that the host copies into or out of a delegate, through a staging buffer."""

    tensor: StatedTensor  # under the name that it has at that time
    staged_as: DType
    dim_order: tuple[int, ...]  # of the host's copy, whose bytes cross as they are


class StatedDelegate(NamedTuple):
    place: str
    inputs: list[Any]
    calls: list[StatedCall]
    outputs: list[Any]
    stand_in: str | None  # the one node that stands for all of it, if its call does not fit it
    uploads: list[Crossing]
    downloads: list[Crossing]


class StatedMethod(NamedTuple):
    graph: Graph
    delegates: list[StatedDelegate]
    specs: Mapping[str, TensorSpec]  # of the tensors that instructions write, at their upper bounds


def tensors_in(argument: Any) -> list[StatedTensor]:
    return [each for each in _flattened(argument) if isinstance(each, StatedTensor)]


def sizes_in(argument: Any) -> list[StatedSize]:
    return [each for each in _flattened(argument) if isinstance(each, StatedSize)]


def _flattened(argument: Any) -> list[Any]:
    return [each for item in argument for each in _flattened(item)] if isinstance(argument, list) else [argument]
