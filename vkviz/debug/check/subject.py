"""A graph as it is checked: its tensors at their largest, how they are stored, and which sizes vary."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from vkviz.debug.executorch_geometry import Call
from vkviz.formats.loading import is_pte, refusing_damage
from vkviz.formats.pte.method import CPU, read_stated
from vkviz.formats.pte.stated import StatedCall, StatedDelegate, StatedMethod, tensors_in
from vkviz_runtime.graph import Dim, Format, Graph, Input, Node
from vkviz_runtime.graph.graph import once_per_graph
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.kernel.limits import Limits
from vkviz_runtime.plan.dims import shapes_at, with_discovered_dims
from vkviz_runtime.plan.inference import Inference, infer, shaping_inputs
from vkviz_runtime.plan.placement import Placement
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.tensor import Array, Shape, Tensor, TensorSpec

_BOUNDLESS = Limits(image_2d=sys.maxsize, image_3d=sys.maxsize, buffer_bytes=sys.maxsize)
_FAR = 64  # times a size: enough to show behind any stride
_STEPS_DOWN = (1, 2, 8, 32)  # strides and patches admit only some sizes


@once_per_graph
def subject_of(graph: Graph) -> "Subject":
    return Subject(graph)


class Subject:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.stated = _stated(graph)
        self._bridged = _bridged(graph, self.stated) if self.stated else graph
        self.largest = self.inferred(None)

    @property
    def delegates(self) -> list[StatedDelegate]:
        return self.stated.delegates if self.stated else []

    @cached_property
    def makers(self) -> dict[str, StatedCall]:
        """The delegates' calls, by the tensors that they write."""
        calls = (call for delegate in self.delegates for call in delegate.calls)
        return {tensor.name: call for call in calls for tensor in tensors_in(call.results)}

    def inferred(self, shapes: Mapping[str, Shape] | None, filling: int = 0) -> Inference:
        """At these inputs' shapes; by default, at the upper bounds. `filling` is for inputs that shapes follow."""
        highest = {dim.name: dim.highest for dim in self.graph.dims if dim.highest is not None}
        graph = self._bridged
        shapes = {**shapes_at(graph, highest), **(shapes or {})}
        shaping = shaping_inputs(graph)
        known = {each.name: _example(each, shapes[each.name], filling) for each in graph.inputs if each.name in shaping}
        return infer(graph, shapes, known)

    @property
    def made_up_dims(self) -> tuple[Dim, ...]:
        """Those whose size is vkviz's choice. ONNX states neither an example nor a bound."""
        path = self.graph.path
        return self.graph.dims if path and path.suffix.lower() == ".onnx" else ()

    def made_up_dims_of(self, node: Node) -> list[Dim]:
        """Those that change what the node is given."""

        def given(inference: Inference) -> list[object]:
            numbers = (np.ravel(inference.host_values.get(name, ())).tolist() for name in node.refs)
            return [*map(inference.specs.get, node.reads), *numbers]

        return [dim for dim, inference in self._at_other_sizes.items() if given(inference) != given(self.largest)]

    @cached_property
    def _at_other_sizes(self) -> dict[Dim, Inference]:
        return {dim: self.inferred(shapes_at(self.graph, {dim.name: _FAR * dim.default})) for dim in self.made_up_dims}

    def shapes_of(self, value: str) -> set[Shape]:
        """The largest, and what it becomes as each dynamic dim shrinks."""
        return {each.specs[value].shape for each in (self.largest, *self._smaller) if value in each.specs}

    def varying_dims(self, value: str) -> set[int]:
        return {dim for dim, sizes in enumerate(zip(*self.shapes_of(value), strict=True)) if len(set(sizes)) > 1}

    @cached_property
    def _smaller(self) -> list[Inference]:
        graph, found = with_discovered_dims(self._bridged), []
        for dim in graph.dims:
            sizes = (dim.default // 2, *(dim.default - step for step in _STEPS_DOWN))
            tried = (self.inferred(shapes_at(graph, {dim.name: size})) for size in sizes if size >= dim.lowest)
            if accepted := next((each for each in tried if each.specs.keys() >= self.largest.specs.keys()), None):
                found.append(accepted)
        return found


class Stored:
    """How the tensors lie on the GPU at one set of shapes. Nothing falls back to a buffer for being too large."""

    def __init__(self, subject: Subject, options: Options, shapes: Mapping[str, Shape] | None = None) -> None:
        self.subject, self.options, self.shapes = subject, options, shapes
        self.inference = subject.largest if shapes is None else subject.inferred(shapes)
        self._placement = Placement(subject.graph, options, _BOUNDLESS)
        # A value that passes from one delegate to another may be stored differently in each.
        self._by_delegate = {
            each.place: Placement(dataclasses.replace(subject.graph, formats=_formats(each)), options, _BOUNDLESS)
            for each in subject.delegates
        }

    def calls(self) -> Iterator[Call]:
        """The nodes that run on the GPU, and whose shapes are known."""
        for node in self.subject.graph.nodes:
            if node.name in self.inference.operators and self._is_on_gpu(node):
                operands = [None if name is None else self._tensor(name, node) for name in node.inputs]
                results = [self._tensor(name, node) for name in node.outputs]
                yield Call(node, self.inference.operators[node.name], operands, results, results[0].shape)

    def is_chosen(self, value: str) -> bool:
        """Whether its layout is the user's choice, and neither the exporter's nor a mere default."""
        options = self.options
        is_overridden = options.storage or options.packing or value in options.layouts
        is_written = not self.subject.stated and self.subject.graph.formats.get(value, Format()).layout
        return bool(is_overridden or is_written)

    def _is_on_gpu(self, node: Node) -> bool:
        graph = self.subject.graph
        if self.subject.stated:
            return node.place != CPU and graph.symbolic.isdisjoint(node.outputs) and bool(node.outputs)
        is_folded = bool(node.reads) and graph.fixed_values.issuperset(node.reads)
        return bool(node.outputs) and not is_folded and self.inference.host_values.keys().isdisjoint(node.outputs)

    def _tensor(self, name: str, node: Node) -> Tensor:
        placement, spec = self._by_delegate.get(node.place, self._placement), self.inference.specs[name]
        dtype = placement.graph.formats.get(name, Format()).dtype
        return placement.value(name, TensorSpec(spec.shape, dtype or spec.dtype))


def _example(port: Input, shape: Shape, filling: int) -> Array:
    if port.example and port.example.spec.shape == shape:
        return port.example.read()
    return np.full(shape, filling, port.spec.dtype)


def _formats(delegate: StatedDelegate) -> dict[str, Format]:
    tensors = tensors_in([[call.arguments, call.results] for call in delegate.calls])
    return {tensor.name: Format(tensor.dtype, tensor.layout) for tensor in tensors}


def _stated(graph: Graph) -> StatedMethod | None:
    """The .pte that this graph was read from, unless one of the two has changed since."""
    if graph.path is None or not is_pte(graph) or not graph.path.is_file():
        return None
    with refusing_damage("check", graph.path):
        stated = read_stated(MappedFile(graph.path), graph.method)
    ours, theirs = ([(node.name, node.op, node.inputs) for node in each.nodes] for each in (graph, stated.graph))
    return stated if ours == theirs else None


def _bridged(graph: Graph, stated: StatedMethod) -> Graph:
    """With inputs in place of the nodes that vkviz has no shape rule for, so that inference gets past them."""
    specs = {
        tensor.name: TensorSpec(tensor.shape, tensor.dtype)
        for delegate in stated.delegates
        for call in delegate.calls
        for tensor in tensors_in(call.results)
    } | dict(stated.specs)
    is_dynamic = any(each.bounded for each in graph.inputs)
    gaps = [
        Input(name, specs[name], bounded=is_dynamic and name not in graph.static_values)
        for node in graph.nodes
        for name in node.outputs
        if node.kind is None and name in specs
    ]
    if not gaps:
        return graph
    nodes = tuple(node for node in graph.nodes if node.kind)
    return dataclasses.replace(graph, inputs=(*graph.inputs, *gaps), nodes=nodes, dims=())
