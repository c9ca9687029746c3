"""From a Graph to entries. Whatever reading would assume is left out."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from vkviz.formats.draft import result_name
from vkviz.formats.graph_json import contents
from vkviz.formats.graph_json.attributes import to_json
from vkviz.formats.graph_json.conventions import usual_results
from vkviz.formats.graph_json.entries import (
    PRECISIONS,
    BlockEntry,
    ConstantEntry,
    DimEntry,
    FormatEntry,
    GraphEntry,
    InputEntry,
    NodeEntry,
    OutputEntry,
    RegionEntry,
    ResultEntry,
    ShaderEntry,
    SizeEntry,
    StateEntry,
    TensorEntry,
)
from vkviz_runtime.graph import Dim, Format, Graph, Input, Node, Output, Region, Size, UserShader, Weight
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.control import CONTROL
from vkviz_runtime.tensor import Extents, Layout

TensorWriter = Callable[[str, Weight], TensorEntry]
ShaderWriter = Callable[[UserShader], str]

_NO_FORMAT = Format()


def as_entries(graph: Graph, tensor: TensorWriter, shader: ShaderWriter) -> GraphEntry:
    """`tensor` and `shader` say where a named weight and a shader file will be found."""
    return _EntryWriter(graph, tensor, shader).entry()


class _EntryWriter:
    def __init__(self, graph: Graph, tensor: TensorWriter, shader: ShaderWriter) -> None:
        self.graph, self.tensor, self.shader = graph, tensor, shader
        self.aliases = defaultdict(list)
        for aliases in (graph.aliases, *(each.aliases for each in graph.regions)):
            for alias, value in aliases.items():
                self.aliases[value].append(alias)
        layouts = {graph.formats.get(name, _NO_FORMAT).layout for name in graph.values}
        self.has_blocks = any(each and each.stated_block for each in layouts)
        self.common_layout = layouts.pop() if len(layouts) == 1 and not self.has_blocks else None
        self.local_sizes: dict[str, dict[int, Extents]] = defaultdict(dict)
        for (node, dispatch), size in graph.local_sizes.items():
            self.local_sizes[node][dispatch] = size
        operands = {name for node in graph.all_nodes for name in node.inputs}
        self.numbers = {
            name: number
            for name, weight in graph.constants.items()
            if (number := contents.as_number(name, weight)) is not None and name in operands
        }

    def entry(self) -> GraphEntry:
        graph, common = self.graph, self.common_layout
        return GraphEntry(
            self._version(),
            note=graph.note,
            method=graph.method,
            precision=next((word for word, dtype in PRECISIONS.items() if dtype == graph.precision), None),
            storage=common.storage if common else None,
            packing=common.packing if common else None,
            dims={dim.name: _dim(dim) for dim in graph.dims},
            inputs=tuple(map(self._input, graph.inputs)),
            constants=tuple(
                ConstantEntry(name, **self._content(name, weight))
                for name, weight in graph.constants.items()
                if name not in self.numbers or self._format(name)
            ),
            states=tuple(
                StateEntry(name, update, **self._content(name, first)) for name, first, update in graph.states
            ),
            nodes=tuple(map(self._node, graph.nodes)),
            outputs=tuple(_output(number, each) for number, each in enumerate(graph.outputs)),
        )

    def _version(self) -> int:
        """The lowest, which more releases can open."""
        if self.graph.regions or any(node.keeps_float32 for node in self.graph.nodes):
            return 4
        return 3 if self.has_blocks else 2 if self.graph.local_sizes else 1

    def _content(self, name: str, weight: Weight) -> dict[str, Any]:
        return msgspec.structs.asdict(self.tensor(name, weight)) | {"format": self._format(name)}

    def _format(self, name: str) -> FormatEntry | None:
        entry = FormatEntry(**self._facts(name))
        return None if entry == FormatEntry() else entry

    def _facts(self, name: str) -> dict[str, Any]:
        dtype, layout, memory_object = self.graph.formats.get(name, _NO_FORMAT)
        return {
            "dtype": dtype,
            **(_layout(layout) if layout and not self.common_layout else {}),
            "memory_object": memory_object,
            "symbolic": name in self.graph.symbolic,
            "static": name in self.graph.static_values,
            "aliases": tuple(self.aliases.get(name, ())),
        }

    def _input(self, port: Input) -> InputEntry:
        shape = (
            _size(port.sizes[index]) if index in port.sizes else size for index, size in enumerate(port.spec.shape)
        )
        example = self.tensor(port.name, port.example) if port.example else None
        if example and port.example and port.example.spec.dtype != port.spec.dtype:
            example = msgspec.structs.replace(example, dtype=port.example.spec.dtype)
        return InputEntry(port.name, tuple(shape), port.spec.dtype, port.bounded, example, self._format(port.name))

    def _node(self, node: Node) -> NodeEntry:
        kind = node.kind if node.kind in REGISTRY or node.kind in CONTROL else None
        results = tuple(
            ResultEntry(name=None if name == result_name(node.name, number) else name, **self._facts(name))
            for number, name in enumerate(node.outputs)
        )
        count = None if len(results) == usual_results(kind) else len(results)
        local_sizes = self.local_sizes.get(node.name, {}) if node.name in self.graph.nodes_by_name else {}
        return NodeEntry(
            name=node.name,
            op=kind,
            inputs=tuple(name and self.numbers.get(name, name) for name in node.inputs),
            attributes=to_json(node.attributes),
            regions=tuple(map(self._region, node.regions)),
            results=count if all(each == ResultEntry() for each in results) else results,
            shader=self._shader(node.shader) if node.shader else None,
            local_sizes=tuple(map(local_sizes.get, range(max(local_sizes, default=-1) + 1))),
            spelled=None if node.op == kind else node.op,
            refusal=node.refusal,
            place=node.place,
            position=node.position,
            module=node.module,
            source_line=node.source_line,
            keeps_float32=node.keeps_float32,
        )

    def _region(self, region: Region) -> RegionEntry:
        inputs = (ResultEntry(name=name, **self._facts(name)) if self._format(name) else name for name in region.inputs)
        return RegionEntry(inputs=tuple(inputs), nodes=tuple(map(self._node, region.nodes)), outputs=region.outputs)

    def _shader(self, shader: UserShader) -> str | ShaderEntry:
        path = self.shader(shader)
        is_plain = not shader.values and shader.global_size is None
        return path if is_plain else ShaderEntry(path, to_json(shader.values), shader.global_size)


def _layout(layout: Layout) -> dict[str, Any]:
    storage, packing, block = layout
    return {"storage": storage, "packing": packing, "block": BlockEntry(block.sides, block.order) if block else None}


def _dim(dim: Dim) -> int | DimEntry:
    return dim.default if dim == Dim(dim.name, dim.default) else DimEntry(dim.default, dim.lowest, dim.highest)


def _size(size: Size) -> str | SizeEntry:
    return size.dim if size == Size(size.dim) else SizeEntry(*size)


def _output(number: int, port: Output) -> str | OutputEntry:
    name = None if port.name == f"output_{number}" else port.name
    return OutputEntry(name=name, value=port.value, dtype=port.dtype) if name or port.dtype else port.value
