"""What a PyTorch export says of its inputs and outputs beyond the graph: their names in Python, and their bytes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from vkviz.formats.pt2 import archive
from vkviz.formats.pt2.schema import Tagged, untag
from vkviz.formats.pte import container, is_pte, schema
from vkviz.formats.stored import part_type
from vkviz_runtime.errors import refusing_damage
from vkviz_runtime.graph import Graph
from vkviz_runtime.graph.graph import once_per_graph
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.tensor import DType


class Stated(NamedTuple):
    name: str = ""  # of the argument, or the key in a dict, a named tuple or a dataclass
    stored: DType | None = None
    dim_order: tuple[int, ...] = ()  # from the outermost dim in memory to the innermost


class StatedPorts(NamedTuple):
    inputs: Sequence[Stated]
    outputs: Sequence[Stated]


@once_per_graph
def signature(graph: Graph) -> StatedPorts:
    """One entry for each of the graph's inputs and outputs. It is blank where the file says nothing."""
    stated = StatedPorts((), ())
    if graph.path and graph.path.is_file():
        with refusing_damage("read", graph.path):
            if is_pte(graph):
                stated = _of_pte(MappedFile(graph.path), graph.method)
            elif graph.path.suffix.lower() == ".pt2":
                stated = _of_pt2(MappedFile(graph.path), graph.method)
    inputs, outputs = (
        entries if len(entries) == len(ports) else [Stated()] * len(ports)  # the graph may have been edited
        for entries, ports in zip(stated, (graph.inputs, graph.outputs), strict=True)
    )
    return StatedPorts(inputs, outputs)


def _of_pte(file: MappedFile, name: str) -> StatedPorts:
    method = {each.name: each for each in container.Container(file).program.methods}[name]
    trees = method.containers or schema.Containers()

    def stated(indices: Sequence[int], tree: str) -> Iterator[Stated]:
        for index, key in zip(indices, _leaf_names(tree, len(indices), {}), strict=True):
            content = method.values[index].content
            if isinstance(content, schema.Tensor):
                yield Stated(key, part_type(container.scalar_type(content.scalar_type)), content.dim_order)
            elif isinstance(content, schema.Integer | schema.Real | schema.Boolean):
                yield Stated(key)

    return StatedPorts(list(stated(method.inputs, trees.inputs)), list(stated(method.outputs, trees.outputs)))


class _Trees(msgspec.Struct):
    in_spec: str = ""
    out_spec: str = ""
    forward_arg_names: list[str] | None = None


class _ModuleCall(msgspec.Struct):
    signature: _Trees | None = None


class _Module(msgspec.Struct):
    signature: dict[str, list[dict[str, Tagged]]]
    module_call_graph: list[_ModuleCall] = []  # the model itself comes first
    treespec_namedtuple_fields: dict[str, dict[str, list[str]]] | None = None


class _Program(msgspec.Struct):
    graph_module: _Module


class _Archive(archive.Archive):
    def module(self, model: str) -> _Module:
        return self._decoded(self._graphs[model or self.models[0]], _Program).graph_module


def _of_pt2(file: MappedFile, model: str) -> StatedPorts:
    try:
        module = _Archive(file).module(model)
    except msgspec.ValidationError:  # the graph needs none of this, so another notation costs only the names
        return StatedPorts((), ())
    trees = next((each.signature for each in module.module_call_graph), None) or _Trees()
    fields = {name: each["field_names"] for name, each in (module.treespec_namedtuple_fields or {}).items()}
    inputs = [role for role, _ in map(untag, module.signature["input_specs"]) if role.endswith("_input")]
    outputs = [each["arg"] for role, each in map(untag, module.signature["output_specs"]) if role == "user_output"]
    input_names = _leaf_names(trees.in_spec, len(inputs), fields, trees.forward_arg_names or ())
    output_names = _leaf_names(trees.out_spec, len(outputs), fields)
    return StatedPorts(
        [Stated(name) for name, role in zip(input_names, inputs, strict=True) if role == "user_input"],
        [Stated(name) for name, value in zip(output_names, outputs, strict=True) if "as_none" not in value],
    )


class _Tree(msgspec.Struct):
    """PyTorch's TreeSpec: how Python's containers hold the flat list of tensors."""

    type: str | None
    context: Any
    children_spec: "list[_Tree]"


def _leaf_names(text: str, count: int, fields: Mapping[str, list[str]], arguments: Sequence[str] = ()) -> list[str]:
    """With `arguments`, the tree is that of (args, kwargs). A leaf that sits in a plain tuple or list has no name."""

    def leaves(tree: _Tree, name: str) -> Iterator[str]:
        if tree.type is None:
            yield name
        keys = arguments if arguments and tree is root.children_spec[0] else _keys(tree, fields)
        for place, child in enumerate(tree.children_spec):
            yield from leaves(child, keys[place] if place < len(keys) else "")

    with suppress(msgspec.DecodeError):  # older exporters wrote another notation
        _, root = msgspec.json.decode(text, type=tuple[int, _Tree])
        if len(names := list(leaves(root, ""))) == count:
            return names
    return [""] * count


def _keys(tree: _Tree, fields: Mapping[str, list[str]]) -> Sequence[str]:
    if tree.type == "collections.namedtuple":
        return fields.get(tree.context, ())
    with suppress(ValueError, TypeError):
        match json.loads(tree.context):
            case [[*keys], _] | [*keys]:  # a dataclass lists the fields that are None apart
                return [key if isinstance(key, str) else "" for key in keys]
    return ()
