"""Infer each node alone as it is added, so that building takes no longer as the graph grows."""

from collections.abc import Mapping
from dataclasses import replace

from vkviz.formats.draft import result_name
from vkviz.formats.graph_json.conventions import usual_results
from vkviz_runtime.graph import Format, Graph, Input, Node, Weight
from vkviz_runtime.ops.operator import listed
from vkviz_runtime.plan.inference import infer
from vkviz_runtime.tensor import Array, TensorSpec


class Shapes:
    def __init__(self, constants: Mapping[str, Weight], formats: Mapping[str, Format]) -> None:
        self.specs: dict[str, TensorSpec] = {}  # none for a value that waits for data
        self._constants, self._formats = constants, formats
        self._known: dict[str, Array] = {}  # the results of shape arithmetic

    def with_results(self, node: Node) -> Node:
        """Raises the operator's reason, if it refuses its operands."""
        unknown = replace(node, outputs=(node.name,) * usual_results(node.kind))
        if not all(name in self.specs for name in node.reads):
            return unknown
        constants = {name: self._constants[name] for name in node.reads if name in self._constants}
        formats = {name: self._formats[name] for name in node.reads if name in self._formats}
        ports = tuple(Input(name, self.specs[name]) for name in node.reads if name not in constants)
        shapes = {each.name: each.spec.shape for each in ports}
        alone = Graph(ports, (node,), (), constants, formats=formats)
        inference = infer(alone, shapes, self._known)
        if problem := inference.problems.get(node.name):
            raise problem
        if node.name not in inference.results:
            return unknown
        specs = listed(inference.results[node.name])
        node = replace(node, outputs=tuple(result_name(node.name, number) for number in range(len(specs))))
        self.specs.update(zip(node.outputs, specs, strict=True))
        if all(name in self._known for name in shapes) or not inference.operators[node.name].reads_data:
            on_host = replace(alone, nodes=(node,), symbolic=frozenset(node.outputs))
            self._known |= infer(on_host, shapes, self._known).host_values
        return node
