"""An exported program as a Graph."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from vkviz.formats.aten import AtenName
from vkviz.formats.draft import Call, Draft, call, refusing
from vkviz.formats.provenance import traced_provenance
from vkviz.formats.pt2 import schema
from vkviz.formats.pt2.aliasing import Alias, Aliases
from vkviz.formats.pt2.archive import Archive, scalar_type, weight
from vkviz.formats.pt2.arguments import BY_NAME, names_in, obstacle, value_of
from vkviz.formats.pt2.control import HIGHER_ORDER, Bodies, is_control
from vkviz.formats.pt2.examples import example_inputs
from vkviz.formats.pt2.schema import untag
from vkviz.formats.pt2.sizes import dim_of, example_of, hinted, is_dense, tie_of
from vkviz.formats.stored import FileType, held_spec, part_type
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Dim, Format, Graph, Input, Ref, Weight
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.limits import MAX_GRAPH_NESTING, MAX_NODES, check_limit
from vkviz_runtime.tensor import DType

# These only set a mode, which at most shows in the types of results, and call the body that they are given.
_WRAPPERS = {"torch.ops.higher_order.wrap_with_set_grad_enabled", "torch.ops.higher_order.wrap_with_autocast"}
_VIEWS = set(
    """_unsafe_view alias as_strided broadcast_to chunk detach diagonal expand expand_as lift_fresh moveaxis movedim mT
    narrow numpy_T permute select slice split split_with_sizes squeeze swapaxes swapdims t transpose unbind unflatten
    unfold unsqueeze view view_as view_as_complex view_as_real real imag""".split()  # noqa: SIM905
)
_VIEWS_IF_POSSIBLE = {"reshape", "flatten", "reshape_as"}
_SELF_IF_POSSIBLE = {"contiguous", "to", "type_as", "dropout", "feature_dropout"}
_AUTOCAST = set(
    """addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
    einsum linear matmul mm mv prelu scaled_dot_product_attention""".split()  # noqa: SIM905
)
_AUTOCAST_TYPES = (DType.BFLOAT16, DType.FLOAT16)  # from float32


def read(file: MappedFile, method: str | None) -> Graph:
    archive = Archive(file)
    model = method or ("model" if "model" in archive.models else archive.models[0])
    if model not in archive.models:
        raise InputError(f"it has no model {model!r}; its models are {', '.join(archive.models)}")
    reader = _ProgramReader(archive.program(model), archive.weights(model))
    reader.read()
    examples, inputs = example_inputs(archive, model, reader.tensor_inputs), reader.draft.inputs
    # Nobody chose them for a search, and rows that repeat could hide a fault at the larger sizes of a sweep.
    inputs[:] = [
        replace(port, example=examples[port.name], repeats_example=False) if port.name in examples else port
        for port in inputs
    ]
    methods = tuple(archive.models) if len(archive.models) > 1 else ()
    return reader.draft.finish(
        dims=tuple(reader.dims.values()), path=file.path, method=model * bool(methods), methods=methods
    )


class _Scope:
    """The names of one graph body."""

    def __init__(self, body: schema.Body, depth: int = 0) -> None:
        check_limit(len(body.nodes), MAX_NODES, "nodes")
        check_limit(depth, MAX_GRAPH_NESTING, "or more levels of nested graphs")
        self.body, self.depth = body, depth
        self.known: dict[str, Any] = {}  # an Alias for a tensor, a Ref or a number for a size


class _ProgramReader:
    def __init__(self, program: schema.Program, weights: dict[str, Weight]) -> None:
        self.program = program
        self.weights = weights
        self.draft = Draft()
        self.aliases = Aliases(self.draft)
        self.dims: dict[str, Dim] = {}
        self.tensor_inputs: dict[str, schema.TensorMeta] = {}
        self.stored: dict[str, tuple[Ref, Alias]] = {}

    def read(self) -> None:
        module = self.program.graph_module
        scope = _Scope(module.graph)
        for argument, spec in zip(module.graph.inputs, module.signature.input_specs, strict=True):
            self._input(scope, argument, *untag(spec))
        results = self._run(scope)
        for result, spec in zip(results, module.signature.output_specs, strict=True):
            role, details = untag(spec)
            if role == "user_output" and isinstance(result, Alias | Ref | int | float):
                value = self._current(result)
                self.draft.output(value, self.draft.formats.get(self.draft.name_of(value), Format()).dtype)
            elif role in ("buffer_mutation", "parameter_mutation"):
                target = self.stored[details.get("buffer_name") or details["parameter_name"]][1]
                self.aliases.write(target, self._current(result), "output")
        for first, alias in self.stored.values():
            if (last := self.aliases.read(alias)) != first:
                self.draft.overwrite(first, last)

    def _input(self, scope: _Scope, argument: schema.Tagged, role: str, details: schema.Tagged) -> None:
        if not (names := names_in(argument)):
            return
        name, meta = names[0], scope.body.tensor_values.get(names[0])
        if role == "user_input":
            port = self._tensor_input(name, meta) if meta else self._number_input(name, scope.body)
            self.draft.inputs.append(port)
            self.tensor_inputs |= {port.name: meta} if meta else {}
            ref = Ref(port.name)
            scope.known[name] = Alias(ref) if meta else ref
        elif role == "token":  # it only keeps side effects in order
            scope.known[name] = None
        elif meta:
            key, *_ = (value for field, value in details.items() if field.endswith("_name"))
            stored = self.weights.get(key) or weight(partial(_pickled, key), None, meta)
            ref = self.draft.constant(stored, self.draft.unique(key))
            self.draft.aliases[name] = ref.value
            scope.known[name] = Alias(ref)
            self.stored[key] = ref, scope.known[name]

    def _tensor_input(self, name: str, meta: schema.TensorMeta) -> Input:
        shape = tuple(map(hinted, meta.sizes))
        ties = {dim: tie for dim, size in enumerate(meta.sizes) if (tie := tie_of(size))}
        for dim, tie in ties.items():
            self.dims.setdefault(tie.dim, dim_of(tie, shape[dim], self.program.range_constraints))
        return Input(self.draft.unique(name), held_spec(scalar_type(meta.dtype), shape), ties)

    def _number_input(self, name: str, body: schema.Body) -> Input:
        if name in body.sym_int_values:
            example = Weight.of(np.asarray(hinted(body.sym_int_values[name]), np.int64))
        elif name in body.sym_bool_values:
            example = Weight.of(np.asarray(bool(example_of(body.sym_bool_values[name]))))
        else:
            example = Weight.of(np.asarray(float(example_of(body.sym_float_values[name]) or 0)))
        return Input(self.draft.unique(name), example.spec, example=example)

    def _run(self, scope: _Scope) -> list[Any]:
        for node in scope.body.nodes:
            arguments = [(each, value_of(each.arg, scope.known)) for each in node.inputs]
            names = [name for output in node.outputs for name in names_in(output)]
            if node.target in _WRAPPERS:
                results = self._inline([value for _, value in arguments], scope.depth + 1)
            elif is_control(node):
                results = self._control(scope, node, [value for _, value in arguments], names)
            else:
                results = self._node(scope, node, arguments, names)
            scope.known.update(zip(names, results, strict=False))
        return [value_of(output, scope.known) for output in scope.body.outputs]

    def _inline(self, arguments: list[Any], depth: int) -> list[Any]:
        at = [isinstance(each, schema.Body) for each in arguments].index(True)
        scope = _Scope(arguments[at], depth)
        scope.known.update(zip((names_in(each)[0] for each in scope.body.inputs), arguments[at + 1 :], strict=True))
        return self._run(scope)

    def _control(self, scope: _Scope, node: schema.Node, arguments: list[Any], names: list[str]) -> list[Any]:
        op, written = node.target.removeprefix("torch.ops."), list[str]()

        def inline(body: schema.Body, given: Sequence[Any]) -> list[Any]:
            ports = [name for each in body.inputs for name in names_in(each) or [""]]
            own = [Alias(each) if port in body.tensor_values else each for port, each in zip(ports, given, strict=True)]
            inner = _Scope(body, scope.depth + 1)
            inner.known.update(zip(ports, own, strict=True))
            results = [self._current(each) for each in self._run(inner) if each is not None]
            written.extend(
                port for port, each in zip(ports, own, strict=True) if isinstance(each, Alias) and each.storage.version
            )
            return results

        name = self.draft.unique(node.name or names[0]) if node.name or names else self.draft.new_name(op)
        given = self._current(arguments)
        translated, regions = HIGHER_ORDER[op](Bodies(self.draft, name, inline), *given)
        metas = [scope.body.tensor_values.get(each) for each in names]
        translation = refusing(f"its body changes its input {written[0]} in place") if written else lambda: translated
        refs = self._described(node, name, translation, given, names, metas, regions=regions)
        return [Alias(ref) if meta else ref for ref, meta in zip(refs, metas, strict=True)]

    def _described(
        self,
        node: schema.Node,
        name: str,
        translation: Callable[[], Call] | None,
        arguments: list[Any],
        names: list[str],
        metas: list[schema.TensorMeta | None],
        **details: Any,
    ) -> list[Ref]:
        """Add a node to the draft, with all that the file tells of it and of its results."""
        refs = self.draft.node(
            name,
            node.target.removeprefix("torch.ops."),
            translation,
            arguments,
            [Format(part_type(scalar_type(meta.dtype)) if meta else None) for meta in metas],
            module=_module_path(node.metadata.get("nn_module_stack", "")),
            **traced_provenance(node.metadata.get("stack_trace", "")),
            **details,
        )
        self.draft.aliases.update(
            (alias, ref.value) for alias, ref in zip(names, refs, strict=True) if alias != ref.value
        )
        self.draft.symbolic.update(ref.value for ref, meta in zip(refs, metas, strict=True) if meta is None)
        return refs

    def _node(
        self, scope: _Scope, node: schema.Node, arguments: list[tuple[schema.Argument, Any]], names: list[str]
    ) -> list[Any]:
        op = node.target.removeprefix("torch.ops.")
        aten, metas = AtenName.parse(op), [scope.body.tensor_values.get(name) for name in names]
        if aten.name in _AUTOCAST and metas and metas[0]:
            arguments = [(each, self._autocast(scope, each, value, metas[0])) for each, value in arguments]
        positional = [self._current(value) for each, value in arguments if each.kind != BY_NAME]
        named = {each.name: self._current(value) for each, value in arguments if each.kind == BY_NAME}
        name = self.draft.unique(node.name or names[0]) if node.name or names else self.draft.new_name(aten.stem)
        operands = [scope.body.tensor_values.get(name) for each, _ in arguments for name in names_in(each.arg)]
        translation = aten.translator(positional, named, _types(operands), _types(metas))
        if translation and (reason := obstacle(aten, arguments, operands)):
            translation = refusing(reason)
        refs = self._described(node, name, translation, [positional, list(named.values())], names, metas)
        first = arguments[0][1] if arguments else None
        if not self.draft.nodes[-1].kind:  # what shares memory with a tensor that it writes is unknown from here on
            written = [first] if aten.is_in_place else [value for each, value in arguments if each.name == "out"]
            for alias, ref in zip(written, refs, strict=False):
                if isinstance(alias, Alias):
                    self.aliases.write(alias, ref, name)
        if not (translation and self.draft.nodes[-1].kind and isinstance(first, Alias) and metas and metas[0]):
            return [Alias(ref) if meta else ref for ref, meta in zip(refs, metas, strict=True)]
        source = scope.body.tensor_values[names_in(arguments[0][0].arg)[0]]
        return self._results(aten, translation(), first, source, refs, metas[0])

    def _autocast(self, scope: _Scope, argument: schema.Argument, value: Any, result: schema.TensorMeta) -> Any:
        """An autocast region casts the operands of products, and the file shows that only in the type of the result."""
        wanted = part_type(scalar_type(result.dtype))

        def cast(name: str) -> Any:
            meta = scope.body.tensor_values.get(name)
            if meta and scalar_type(meta.dtype) is DType.FLOAT32 and wanted in _AUTOCAST_TYPES:
                source = self._current(scope.known[name])
                node, translation = (
                    self.draft.unique(f"{source.value}.{wanted}"),
                    partial(call, "cast", source, dtype=wanted),
                )
                return Alias(self.draft.node(node, "cast", translation, [source], [Format(wanted)])[0])
            return scope.known[name]

        tag, _ = untag(argument.arg)
        tensors = [cast(name) for name in names_in(argument.arg)] if tag in ("as_tensor", "as_tensors") else []
        return tensors if tag == "as_tensors" else tensors[0] if tensors else value

    def _results(
        self,
        aten: AtenName,
        translated: Call,
        first: Alias,
        source: schema.TensorMeta,
        refs: list[Ref],
        result: schema.TensorMeta,
    ) -> list[Alias]:
        """Tensors that share the first operand's storage as they would in PyTorch."""
        name = aten.plain
        if name in _SELF_IF_POSSIBLE and (source.dtype, source.strides) == (result.dtype, result.strides):
            return [self.aliases.view_of(first, refs[0], call("copy", None), 0, 1)]
        if name in _VIEWS or (name in _VIEWS_IF_POSSIBLE and (is_dense(source) or not is_dense(result))):
            return [self.aliases.view_of(first, ref, translated, piece, len(refs)) for piece, ref in enumerate(refs)]
        if aten.is_in_place:
            self.aliases.write(first, refs[0], refs[0].value)
            return [first]
        return list(map(Alias, refs))

    def _current(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._current, value))
        return self.aliases.read(value) if isinstance(value, Alias) else value


def _types(metas: list[schema.TensorMeta | None]) -> list[FileType]:
    return [scalar_type(meta.dtype) for meta in metas if meta]


_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"  # PyTorch's mark on a node that one of its passes added


def _module_path(stack: str) -> str:
    """From `key,path,class` entries, of which the last is the innermost."""
    paths = re.findall(r"(?:^|;)[^,;]*,([^,;]*),", stack)
    return str(paths[-1]) if paths and paths[-1] != _NO_MODULE else ""


def _pickled(name: str) -> NoReturn:
    raise InputError(
        f"the weight {name} is stored as a pickle, which vkviz never loads; "
        "export with a current PyTorch, and with plain tensors instead of subclasses"
    )
