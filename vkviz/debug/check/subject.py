"""A graph as it is checked: its tensors at their largest, and how they are stored."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from vkviz.executorch.export import Export, formats_in
from vkviz.executorch.geometry import GpuCall
from vkviz.formats.pte.method import CPU
from vkviz.formats.pte.stated import StatedDelegate
from vkviz_runtime.graph import Dim, Format, Graph, Node
from vkviz_runtime.graph.graph import once_per_graph
from vkviz_runtime.plan.dims import infer_at_bounds, shapes_at
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.plan.placement import Placement
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.tensor import Shape, Tensor, TensorSpec
from vkviz_runtime.trace.limits import BOUNDLESS

_FAR = 64  # times a size: enough to show behind any stride


@once_per_graph
def subject_of(graph: Graph) -> "Subject":
    return Subject(graph)


class Subject:
    def __init__(self, graph: Graph) -> None:
        self.export = Export.of(graph)
        self.graph = self.export.graph if self.export else graph
        self.largest = self.export.largest if self.export else self.inferred(None)

    @property
    def delegates(self) -> list[StatedDelegate]:
        return self.export.delegates if self.export else []

    def inferred(self, shapes: Mapping[str, Shape] | None, filling: int = 0) -> Inference:
        return infer_at_bounds(self.export.bridged if self.export else self.graph, shapes, filling)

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


class Stored:
    """How the tensors lie on the GPU at one set of shapes. Nothing falls back to a buffer for being too large."""

    def __init__(self, subject: Subject, options: Options, shapes: Mapping[str, Shape] | None = None) -> None:
        self.subject, self.options, self.shapes = subject, options, shapes
        self.inference = subject.largest if shapes is None else subject.inferred(shapes)
        self.graph = subject.graph if subject.export else self.inference.graph  # unrolled as far as shapes decide
        self._placement = Placement(self.graph, options, BOUNDLESS)
        # A value that passes from one delegate to another may be stored differently in each.
        self._by_delegate = {
            each.place: Placement(dataclasses.replace(subject.graph, formats=formats_in(each)), options, BOUNDLESS)
            for each in subject.delegates
        }

    def calls(self) -> Iterator[GpuCall]:
        """The nodes that run on the GPU, and whose shapes are known."""
        for node in self.graph.nodes:
            if node.name in self.inference.operators and self._is_on_gpu(node):
                operands = [None if name is None else self._tensor(name, node) for name in node.inputs]
                results = [self._tensor(name, node) for name in node.outputs]
                yield GpuCall(node, self.inference.operators[node.name], operands, results, results[0].shape)

    def is_chosen(self, value: str) -> bool:
        """Whether its layout is the user's choice, and neither the exporter's nor a mere default."""
        options = self.options
        is_overridden = options.storage or options.packing or value in options.layouts
        is_written = not self.subject.export and self.graph.formats.get(value, Format()).layout
        return bool(is_overridden or is_written)

    def _is_on_gpu(self, node: Node) -> bool:
        graph = self.graph
        if self.subject.export:
            return node.place != CPU and graph.symbolic.isdisjoint(node.outputs) and bool(node.outputs)
        is_folded = bool(node.reads) and graph.fixed_values.issuperset(node.reads)
        return bool(node.outputs) and not is_folded and self.inference.host_values.keys().isdisjoint(node.outputs)

    def _tensor(self, name: str, node: Node) -> Tensor:
        placement, spec = self._by_delegate.get(node.place, self._placement), self.inference.specs[name]
        dtype = placement.graph.formats.get(name, Format()).dtype
        return placement.value(name, TensorSpec(spec.shape, dtype or spec.dtype))
