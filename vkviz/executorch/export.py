"""A .pte as it was exported: what its delegates state, and which of its sizes vary."""

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import Self

from vkviz.formats.pte import is_pte
from vkviz.formats.pte.method import read, read_stated
from vkviz.formats.pte.stated import StatedCall, StatedDelegate, StatedMethod, tensors_in
from vkviz_runtime.errors import refusing_damage
from vkviz_runtime.graph import Format, Graph, Input
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.plan.dims import infer_at_bounds, shapes_at, smaller_sizes, with_discovered_dims
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.tensor import Shape, TensorSpec


class Export:
    def __init__(self, graph: Graph, path: Path, stated: StatedMethod) -> None:
        self.graph, self.path, self.stated = graph, path, stated
        self.delegates = stated.delegates
        self.calls = [call for delegate in stated.delegates for call in delegate.calls]
        self.bridged = _bridged(graph, stated)
        self.largest = infer_at_bounds(self.bridged)

    @classmethod
    def of(cls, graph: Graph) -> Self | None:
        """The .pte that this graph was read from, unless one of the two has changed since."""
        if graph.path is None or not is_pte(graph) or not graph.path.is_file():
            return None
        with refusing_damage("check", graph.path):
            stated = read_stated(MappedFile(graph.path), graph.method)
            filed = read(MappedFile(graph.path), graph.method) if graph.regions else stated.graph
        ours, theirs = ([(node.name, node.op, node.inputs) for node in each.all_nodes] for each in (graph, filed))
        return cls(stated.graph if graph.regions else graph, graph.path, stated) if ours == theirs else None

    @cached_property
    def makers(self) -> dict[str, StatedCall]:
        """The delegates' calls, by the tensors that they write."""
        return {tensor.name: call for call in self.calls for tensor in tensors_in(call.results)}

    @cached_property
    def staged(self) -> set[str]:
        """The tensors that pass between the host and a delegate."""
        return {tensor.name for tensor in tensors_in([[each.inputs, each.outputs] for each in self.delegates])}

    @cached_property
    def constants(self) -> frozenset[str]:
        arguments = tensors_in([call.arguments for call in self.calls])
        return frozenset(tensor.name for tensor in arguments if tensor.is_constant)

    def shapes_of(self, value: str) -> set[Shape]:
        """The largest, and what it becomes as each dynamic dim shrinks."""
        return {each.specs[value].shape for each in (self.largest, *self._smaller) if value in each.specs}

    def varying_dims(self, value: str) -> set[int]:
        return {dim for dim, sizes in enumerate(zip(*self.shapes_of(value), strict=True)) if len(set(sizes)) > 1}

    @cached_property
    def _smaller(self) -> list[Inference]:
        graph, found = with_discovered_dims(self.bridged), []
        for dim in graph.dims:
            sizes = (size for size in smaller_sizes(dim.default) if size >= dim.lowest)
            tried = (infer_at_bounds(self.bridged, shapes_at(graph, {dim.name: size})) for size in sizes)
            if accepted := next((each for each in tried if each.specs.keys() >= self.largest.specs.keys()), None):
                found.append(accepted)
        return found


def formats_in(delegate: StatedDelegate) -> dict[str, Format]:
    tensors = tensors_in([[call.arguments, call.results] for call in delegate.calls])
    return {tensor.name: Format(tensor.dtype, tensor.layout) for tensor in tensors}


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
