"""An ONNX model as a Graph."""

import ast
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import inliner, version_converter

from vkviz.formats.draft import Call, Draft, refusing, translate
from vkviz.formats.onnx.control import without_batch
from vkviz.formats.onnx.domains import ROWS
from vkviz.formats.onnx.weights import Weights, element_type, parse_without_weights, type_refusal
from vkviz.formats.onnx.working_sizes import with_working_sizes
from vkviz.formats.provenance import traced_provenance
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Dim, Format, Graph, Input, Ref, Region, Size, Weight
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.limits import MAX_GRAPH_NESTING, MAX_NODES, check_limit
from vkviz_runtime.tensor import TensorSpec

_OLDEST_OPSET = 11
_CONVERTED_TO = 13
_BATCHED_SCAN = 8
_STANDARD = ("", "ai.onnx")
_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
_LIBRARY_ERRORS = (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def read(file: MappedFile, method: str | None) -> Graph:
    if method:
        raise InputError(f"it has no method {method!r}: an ONNX model has only one graph")
    try:
        model = parse_without_weights(file)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise InputError("it is nested deeper than ONNX's parser reads: about 30 branches and loops") from error
        raise ValueError("it is not an ONNX model") from error
    if not model.graph.output:
        raise ValueError("it has no graph with outputs")
    check_limit(_expanded_size(model), MAX_NODES, "nodes")
    reader = _GraphReader(_expanded(_recent(model)), Weights(file))
    reader.read()
    return with_working_sizes(reader.draft.finish(dims=tuple(reader.dims.values()), path=file.path))


def _expanded_size(model: onnx.ModelProto) -> int:
    """Its nodes, once functions stand in place of their calls. Each level of them may multiply that."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    @cache
    def size_of_call(key: tuple[str, str, str], depth: int) -> int:
        check_limit(depth, MAX_GRAPH_NESTING, "or more levels of functions")
        return size(functions[key].node, depth)

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            total += max(size_of_call(key, depth + 1), 1) if key in functions else 1
            total += sum(size(body.node, depth) for each in node.attribute for body in (each.g, *each.graphs))
        return total

    return size(model.graph.node, 0) if functions else len(model.graph.node)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """It, and all branches and bodies within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from _graphs(attribute.g)


def _opset(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in _STANDARD), default=_OLDEST_OPSET)


def _recent(model: onnx.ModelProto) -> onnx.ModelProto:
    if _opset(model) >= _OLDEST_OPSET:
        return model
    # The converter would drop a Scan's batch dim from the model's inputs. It refuses one that has sequence lengths.
    scans = [node for graph in _graphs(model.graph) for node in graph.node if node.op_type == "Scan"]
    if scans and _opset(model) == _BATCHED_SCAN and all(node.input[:1] == [""] for node in scans):
        for node in reversed(scans):
            without_batch(node)
        for imported in (each for each in model.opset_import if each.domain in _STANDARD):
            imported.version += 1
    try:
        return version_converter.convert_version(model, _CONVERTED_TO)
    except (*_LIBRARY_ERRORS, version_converter.ConvertError) as error:
        raise InputError(
            f"it uses opset {_opset(model)}, which the onnx package could not convert; "
            f"export it with opset {_OLDEST_OPSET} or later"
        ) from error


def _expanded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With the bodies of its own functions, and of standard operators that have one and no row, in place of calls."""
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
    except _LIBRARY_ERRORS as error:
        raise ValueError(f"its functions cannot be expanded: {error}") from error
    nodes = (node for graph in _graphs(model.graph) for node in graph.node)
    unknown = {
        ("" if node.domain in _STANDARD else node.domain, node.op_type) for node in nodes if _op(node) not in ROWS
    }
    if defined := [each for each in unknown if _has_body(*each)]:
        with suppress(*_LIBRARY_ERRORS):  # they then stay, as unknown operators
            typed = onnx.shape_inference.infer_shapes(model)
            return inliner.inline_selected_functions(typed, defined, inline_schema_functions=True)
    return model


def _op(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def _has_body(domain: str, name: str) -> bool:
    is_text = isinstance(domain, str) and isinstance(name, str)  # damage may leave bytes
    schema: Any = is_text and onnx.defs.has(name, domain) and onnx.defs.get_schema(name, domain)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


class _GraphReader:
    def __init__(self, model: onnx.ModelProto, weights: Weights) -> None:
        self.graph = model.graph
        self.opset = _opset(model)
        self.weights = weights
        self.draft = Draft()
        self.dims: dict[str, Dim] = {}
        self.known = ChainMap[str, Ref]()  # the innermost graph's names come first
        self.unreadable: dict[str, str] = {}  # an input or a weight that is no tensor of numbers -> why

    def read(self) -> None:
        stored = {tensor.name for tensor in self.graph.initializer}
        for port in self.graph.input:
            if port.name not in stored:
                self._input(port)
        self._contents(self.graph)
        for port in self.graph.output:
            code = port.type.tensor_type.elem_type
            self.draft.output(self._value(port.name), None if type_refusal(code) else element_type(code))

    def _contents(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            if reason := type_refusal(tensor.data_type):
                self.unreadable[tensor.name] = reason
            else:
                self._constant(tensor.name, self.weights.of(tensor))
        for node in graph.node:
            self._node(node)

    def _region(self, graph: onnx.GraphProto) -> Region:
        stored = {tensor.name for tensor in graph.initializer}
        inputs = {port.name: Ref(self.draft.unique(port.name)) for port in graph.input if port.name not in stored}

        def describe() -> list[Ref]:
            self.known = self.known.new_child(dict(inputs))
            self.draft.aliases.update((name, ref.value) for name, ref in inputs.items() if name != ref.value)
            self._contents(graph)
            outputs = [self._value(port.name) for port in graph.output]
            self.known = self.known.parents
            return outputs

        return self.draft.region(list(inputs.values()), describe)

    def _value(self, name: str) -> Ref:
        # What reads it then waits for a node that is refused.
        if name not in self.known and (reason := self.unreadable.get(name)):
            (self.known[name],) = self.draft.node(self.draft.unique(name), "Value", refusing(reason), [], [Format()])
        if name not in self.known:
            raise ValueError(f"{name} is read before any node writes it")
        return self.known[name]

    def _input(self, port: onnx.ValueInfoProto) -> None:
        tensor = port.type.tensor_type
        if kind := port.type.WhichOneof("value"):
            is_tensor = kind == "tensor_type"
            if reason := type_refusal(tensor.elem_type) if is_tensor else f"vkviz has no {kind.removesuffix('_type')}s":
                self.unreadable[port.name] = reason
                return
        if not tensor.HasField("shape"):
            raise InputError(f"its input {port.name} is not a tensor of known rank")
        shape, sizes = [], {}
        for dim, size in enumerate(tensor.shape.dim):
            if size.HasField("dim_value") and size.dim_value >= 0:
                shape.append(size.dim_value)
                continue
            name = size.dim_param if size.dim_param not in ("", "?") else f"{port.name}.{dim}"
            shape.append(self.dims.setdefault(name, Dim(name, _usual_size(name, dim, len(tensor.shape.dim)))).default)
            sizes[dim] = Size(name)
        name, stored = self.draft.unique(port.name), element_type(tensor.elem_type)
        self.draft.inputs.append(Input(name, TensorSpec(tuple(shape), stored), sizes))
        self.known[port.name] = Ref(name)

    def _constant(self, name: str, weight: Weight) -> None:
        self.known[name] = self.draft.constant(weight, self.draft.unique(name))

    def _node(self, node: onnx.NodeProto) -> None:
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        if (op := _op(node)) == "Constant" and (weight := _constant_in(attributes)):
            self._constant(node.output[0], weight)
            return
        name = self.draft.unique(node.name) if node.name else self.draft.new_name(node.op_type)
        bodies = sorted((key for key, each in attributes.items() if isinstance(each, onnx.GraphProto)), reverse=True)
        regions = tuple(self._region(attributes.pop(key)) for key in bodies)  # then_branch, and then else_branch
        operands = [self._value(name) if name else None for name in node.input]
        results = list(node.output)
        while results and not results[-1]:
            results.pop()
        facts = {entry.key: entry.value for entry in node.metadata_props}
        translation = self._translator(op, operands, attributes, name, len(results))
        refs = self.draft.node(
            name,
            op,
            translation,
            operands,
            [Format()] * len(results),
            module=_module_path(facts.get("pkg.torch.onnx.name_scopes", ""), node.name),
            **traced_provenance(facts.get("pkg.torch.onnx.stack_trace", "")),
            regions=regions,
        )
        self.known.update(zip(results, refs, strict=True))
        self.draft.aliases.update((name, ref.value) for name, ref in zip(results, refs, strict=True) if name)

    def _translator(
        self, op: str, operands: list[Ref | None], attributes: dict[str, Any], name: str, results: int
    ) -> Callable[[], Call] | None:
        if op not in ROWS:
            return None
        known = {"opset": self.opset, "node": name, "results": results}
        context = {key: value for key, value in known.items() if key in _takes(op)}
        return partial(translate, ROWS[op], operands, attributes | context)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto) and not type_refusal(value.data_type):
            return self.weights.of(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def _takes(op: str) -> set[str]:
    return set(inspect.signature(ROWS[op]).parameters)


def _constant_in(attributes: dict[str, Any]) -> Weight | None:
    for name, dtype in _CONSTANT_TYPES.items():
        if name in attributes:
            return Weight.of(np.asarray(attributes[name], dtype))
    weight = attributes.get("value")
    return weight if isinstance(weight, Weight) else None


def _usual_size(name: str, dim: int, rank: int) -> int:
    """A file gives no example, so this is a size that most models accept."""
    if dim == 0 or "batch" in name.lower():
        return 1
    is_image = rank == 4 and not any(word in name.lower() for word in ("seq", "len", "past"))
    return (3 if dim == 1 else 224) if is_image else 16


def _module_path(scopes: str, node_name: str) -> str:
    """PyTorch's newer exporter lists the modules, and then the node; its older one names a node by its path."""
    with suppress(ValueError, SyntaxError, TypeError, LookupError, MemoryError):
        return str(ast.literal_eval(scopes)[-2])
    return node_name.strip("/").rpartition("/")[0].replace("/", ".")
