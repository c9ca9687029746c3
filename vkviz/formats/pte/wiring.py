"""Where a Graph's nodes and values are in the .pte that it was read from."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from vkviz.formats.aten import AtenName
from vkviz.formats.pte import is_pte, schema
from vkviz.formats.pte.container import Container
from vkviz.formats.pte.delegate import BACKEND, PREPACK
from vkviz.formats.pte.flatbuffer import UnknownFieldError, decode
from vkviz.formats.pte.method import read
from vkviz.formats.pte.schema import unlisted
from vkviz_runtime.errors import InputError, refusing_damage
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.graph.weights import MappedFile

_VIEW = "et_view"  # its result points at its source's memory
_TENSOR_OR_NUMBER = schema.Tensor | schema.Integer | schema.Real | schema.Boolean

Call = schema.KernelCall | schema.DelegateCall


def referenced(values: schema.Values, args: Iterable[int]) -> set[int]:
    """The arguments, and the items of those that are lists."""
    return {each for index in args for each in (index, *unlisted(values, index)) if each >= 0}


def while_rewriting(graph: Graph) -> AbstractContextManager[None]:
    """A rewrite follows parts of a file that reading it does not."""
    return refusing_damage("rewrite", graph.path, (UnknownFieldError,))


class Wiring:
    """An *outer* index is one of the method's values. An *inner* one is one of a Vulkan delegate's."""

    def __init__(self, graph: Graph) -> None:
        path = graph.path
        if path is None or not is_pte(graph):
            raise InputError(f"{path.name if path else 'this graph'} is not a .pte, and ExecuTorch runs nothing else")
        with refusing_damage("rewrite", path):
            file = MappedFile(path)
            filed = read(file, graph.method)
            # One with branches comes unrolled, and is refused below.
            if not filed.regions and _outline(filed) != _outline(graph):
                raise InputError(f"the graph is no longer the one in {path.name}; open the file again")
        self.graph = graph
        self.nodes = {node.position: node for node in graph.nodes if node.position}
        self.outer_names: dict[int, str] = {}
        self.inner_names: dict[int, dict[int, str]] = {}  # by instruction
        self.inner: dict[str, schema.VulkanTensor] = {}
        self.results: dict[int, tuple[int, ...]] = {}  # the outer indices that each instruction writes
        self.bases: dict[int, int] = {}  # a reshape that has no instruction -> the value whose memory it reads
        self.followers: dict[int, list[int]] = defaultdict(list)  # the values that lie in another one's memory
        self.changed_in_place: set[str] = set()  # what is in such a value at the end is not what its node wrote
        self.updates: dict[str, Node] = {}  # results that a node leaves in one of its operands
        self._views: set[str] = set()
        self._last_written: dict[tuple[int, int, int], int] = {}
        with while_rewriting(graph):
            self.container = Container(file, lossless=True)
            self.method = next(each for each in self.container.program.methods if each.name == graph.method)
            self.calls = _calls(path, self.method)
            self.graphs = self._vulkan_graphs()  # by instruction
            self._trace()
        self.outer = {name: index for index, name in reversed(self.outer_names.items())}

    def can_output(self, name: str) -> bool:
        """Whether a node's result can be made an output. A symbolic int, for one, cannot."""
        is_placed = name in self.outer or name in self.inner
        is_borrowed = name in self.changed_in_place or name in self.updates or name in self._views
        return is_placed and not is_borrowed and name in self.graph.producers and name not in self.graph.symbolic

    def viewed(self, name: str) -> str:
        """The value in whose memory this one is: itself, unless it is a reshape between CPU kernels."""
        while (node := self.graph.producers.get(name)) and (not node.position or name in self._views):
            name = node.reads[0]
        return name

    def largest_size(self, name: str) -> int:
        """The elements of a tensor that can be an output, at the upper bounds."""
        if name in self.inner:
            return math.prod(self.inner[name].dims)
        tensor = self.method.values[self.outer[name]].content
        assert isinstance(tensor, schema.Tensor)
        return math.prod(tensor.sizes)

    def data_files(self) -> set[Path]:
        """The .ptd files that hold some of the method's weights."""
        keys = {each.key for graph in self.graphs.values() for each in graph.constants if each.key}
        tensors = (each.content for each in self.method.values if isinstance(each.content, schema.Tensor))
        keys.update(each.extras.name for each in tensors if each.extras and each.extras.is_external)
        return {self.container.named_bytes(key).file.path for key in keys - self.container.named.keys()}

    def _vulkan_graphs(self) -> dict[int, schema.VulkanGraph]:
        graphs = {}
        for number, call in enumerate(self.calls):
            if isinstance(call, schema.DelegateCall) and self.method.delegates[call.delegate].backend == BACKEND:
                table, _ = self.container.vulkan_blob(self.method.delegates[call.delegate].blob)
                graphs[number] = decode(schema.VulkanGraph, table.file.bytes, table.span, lossless=True)
        return graphs

    def _trace(self) -> None:
        values = self.method.values
        inputs = [index for index in self.method.inputs if isinstance(values[index].content, _TENSOR_OR_NUMBER)]
        for index, port in zip(inputs, self.graph.inputs, strict=True):
            self._write(index, port.name)
        for number, call in enumerate(self.calls):
            node = self.nodes.get((number,))
            if isinstance(call, schema.KernelCall):
                results = unlisted(values, call.args[-1])
            else:
                results = call.args[len(call.args) - len(node.outputs if node else self.graphs[number].outputs) :]
            self.results[number] = results
            for index in sorted(referenced(values, call.args).difference(results)):
                self._read(index)
            names = self._trace_whole(node, call, results) if node else self._trace_delegate(number)
            for index, name in zip(results, names, strict=False):
                self._write(index, name)
        for index in self.method.outputs:
            self._read(index)

    def _trace_whole(self, node: Node, call: Call, results: Sequence[int]) -> Sequence[str | None]:
        """An instruction that is one node."""
        operator = AtenName.parse(node.op)
        self.updates.update(dict.fromkeys(node.outputs[0 if operator.is_in_place else len(results) :], node))
        if operator.is_in_place or operator.name == _VIEW:
            source = self.bases.get(call.args[0], call.args[0])
            self.followers[source] += [index for index in results if index != source]
            if operator.is_in_place and source in self.outer_names:
                self.changed_in_place.add(self.outer_names[source])
        if operator.name == _VIEW:
            self._views.update(node.outputs)
        return node.outputs

    def _trace_delegate(self, number: int) -> Sequence[str | None]:
        vulkan = self.graphs[number]
        names = self.inner_names[number] = {}
        for position, each in enumerate(vulkan.calls):
            node, results = self.nodes[number, position], unlisted(vulkan.values, each.args[-1])
            overwritten = [name for index, name in zip(results, node.outputs, strict=False) if index in names]
            names.update(zip(results, node.outputs, strict=False))
            if updated := (*overwritten, *node.outputs[len(results) :]):
                self.updates.update(dict.fromkeys(updated, node))
                makers = (self.graph.producers.get(name) for name in node.reads)
                self.changed_in_place.update(maker.outputs[0] for maker in makers if maker and maker.op == PREPACK)
        contents = {name: vulkan.values[index].content for index, name in names.items()}
        self.inner.update((name, each) for name, each in contents.items() if isinstance(each, schema.VulkanTensor))
        return [names.get(index) for index in vulkan.outputs]

    def _read(self, index: int) -> None:
        base = self._last_written.get(self._address(index) or (0, 0, 0))
        if base not in (None, index) and index not in self.outer_names and index not in self.bases:
            self.bases[index] = base
            self.followers[base].append(index)

    def _write(self, index: int, name: str | None) -> None:
        if name:
            self.outer_names.setdefault(index, name)
        if address := self._address(index):
            self._last_written[address] = index

    def _address(self, index: int) -> tuple[int, int, int] | None:
        tensor = self.method.values[index].content
        return tensor.address if isinstance(tensor, schema.Tensor) else None


def _outline(graph: Graph) -> list[object]:
    return [(node.name, node.op, node.position, node.reads) for node in graph.nodes]


def _calls(path: Path, method: schema.Method) -> list[Call]:
    actions = [each.action for chain in method.chains for each in chain.instructions]
    calls = [each for each in actions if isinstance(each, Call)]
    if len(calls) < len(actions) or len(method.chains) != 1:
        raise InputError(f"cannot rewrite {path.name}: it has branches or loops")
    return calls
