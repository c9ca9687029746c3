"""One method of a program: kernel calls on the CPU and delegate calls, as one Graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from vkviz.formats.aten import AtenName
from vkviz.formats.draft import Call, Draft, call, refusing
from vkviz.formats.provenance import Provenance, provenance
from vkviz.formats.pte import schema
from vkviz.formats.pte.container import Bytes, Container, scalar_type
from vkviz.formats.pte.delegate import BACKEND, VulkanDelegate
from vkviz.formats.pte.jumps import Cond, cond_at
from vkviz.formats.pte.stated import StatedMethod
from vkviz.formats.stored import FileType, held_spec
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Format, Graph, Input, Ref, Weight
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.tensor import Shape, TensorSpec

CPU = "CPU"

_Address = tuple[int, int, int]


def read(file: MappedFile, method: str | None) -> Graph:
    return _read(file, method, follows_jumps=True)[0]


def read_stated(file: MappedFile, method: str | None) -> StatedMethod:
    """Its graph has both branches of each `cond`, one after the other, as a runtime loads them all."""
    graph, reader = _read(file, method, follows_jumps=False)
    return StatedMethod(graph, [delegate.stated() for delegate in reader.delegates], reader.specs)


def _read(file: MappedFile, method: str | None, *, follows_jumps: bool) -> tuple[Graph, "_MethodReader"]:
    container = Container(file)
    methods = {each.name: each for each in container.program.methods}
    if not methods:
        raise InputError("it has no methods")
    name = method or ("forward" if "forward" in methods else next(iter(methods)))
    if name not in methods:
        raise InputError(f"it has no method {name!r}; its methods are {', '.join(methods)}")
    reader = _MethodReader(container, methods[name], follows_jumps)
    reader.read()
    graph = reader.draft.finish(
        static_values=frozenset(reader.static), path=file.path, method=name, methods=tuple(methods)
    )
    return graph, reader


class _MethodReader:
    def __init__(self, container: Container, method: schema.Method, follows_jumps: bool) -> None:
        self.follows_jumps = follows_jumps
        self.container = container
        self.method = method
        self.draft = Draft()
        self.static: set[str] = set()
        self.known: dict[int, Any] = {}
        self.last_written: dict[_Address, tuple[Ref, Shape]] = {}
        self.states: dict[_Address, tuple[Ref, Shape]] = {}
        self.views: dict[tuple[str, Shape], Ref] = {}
        self.wanted_by_delegates: dict[str, Format] = {}
        self.delegates: list[VulkanDelegate] = []
        self.specs: dict[str, TensorSpec] = {}

    def read(self) -> None:
        examples = self._bundled_inputs()
        for number, index in enumerate(self.method.inputs):
            self._input(index, examples[number] if examples else None)
        for chain in self.method.chains:
            self._block(chain, range(len(chain.instructions)))
        for index in self.method.outputs:
            if (value := self._argument(index)) is not None:
                self.draft.output(value, self._format(index).dtype)
        self._adopt_delegate_formats()

    def _block(self, chain: schema.Chain, block: range) -> None:
        number = block.start
        while number < block.stop:
            frames = chain.stack_traces[number].frames if number < len(chain.stack_traces) else ()
            source = provenance([(each.file, each.line, each.text) for each in frames])
            if self.follows_jumps and (cond := cond_at(self.method, chain, number, block.stop)):
                self._cond(chain, cond, position=(number,), **source)
                number = cond.branches[-1].stop
            else:
                self._instruction(number, chain.instructions[number], source)
                number += 1

    def _cond(self, chain: schema.Chain, cond: Cond, **details: Any) -> None:
        condition, known, overwritten = self._argument(cond.condition), dict(self.known), self.draft.overwritten
        written, views = self.last_written, self.views

        def branch(block: range) -> list[Any]:
            self.last_written, self.views = written | self.states, dict(views)
            self._block(chain, block)
            return list(map(self._argument, cond.results))

        regions = tuple(self.draft.region([], partial(branch, block)) for block in cond.branches)
        self.last_written, self.views = written | self.states, views
        is_pure = self.draft.overwritten == overwritten and all(self.known[at] is was for at, was in known.items())
        decided = Ref(condition.value, as_list=False) if isinstance(condition, Ref) else condition
        translation = partial(call, "if", condition=decided) if is_pure else refusing("a branch writes in place")
        self._node("cond", "JumpFalse", translation, [condition], cond.results, place=CPU, regions=regions, **details)

    def _bundled_inputs(self) -> list[Weight]:
        suites = self.container.bundle.suites if self.container.bundle else ()
        cases = [case for suite in suites if suite.method == self.method.name for case in suite.cases]
        return [self._bundled(value) for value in cases[0].inputs] if cases else []

    def _bundled(self, value: schema.BundledValue) -> Weight:
        content = value.content
        if isinstance(content, schema.BundledTensor):
            data = Bytes(self.container.file, content.data)
            return data.weight(scalar_type(content.scalar_type), content.sizes, content.dim_order)
        return Weight.of(np.asarray(content.value if content else 0))

    def _input(self, index: int, example: Weight | None) -> None:
        content = self.method.values[index].content
        if isinstance(content, schema.Tensor):
            spec, bounded = _spec_of(content), content.dynamism != 0
        elif isinstance(content, schema.Integer | schema.Real | schema.Boolean):
            example = example or Weight.of(np.asarray(content.value))
            spec, bounded = example.spec, False
        else:
            return
        name = self.draft.new_name("input")
        self.draft.inputs.append(Input(name, spec, bounded=bounded, example=example))
        self._write(index, Ref(name))

    def _instruction(self, number: int, instruction: schema.Instruction, source: Provenance) -> None:
        details = {"position": (number,), **source}
        match instruction.action:
            case schema.KernelCall(operator, args):
                self._kernel(self.method.operators[operator], args, details)
            case schema.DelegateCall(delegate, args):
                self._delegate(delegate, args, number)
            case schema.Move(moved, target):
                self._write(target, self._argument(moved))
            case schema.JumpIfFalse(condition):
                refusal = refusing("only the jumps of a cond are followed, and only by a run")
                self._node("jump_if_false", "JumpFalse", refusal, [self._argument(condition)], [], place=CPU, **details)

    def _kernel(self, operator: schema.OperatorName, args: Sequence[int], details: dict[str, Any]) -> None:
        op = f"{operator.name}.{operator.overload}".rstrip(".")
        name = AtenName.parse(op)
        *indices, returned = args
        values_in = partial(schema.unlisted, self.method.values)
        results = values_in(indices[0] if name.is_in_place else returned)
        # An `out` overload lists its results after its arguments, and then once more as the return value.
        while indices and not name.is_in_place and (last := values_in(indices[-1])) and set(last) <= set(results):
            indices.pop()
        arguments = [self._argument(index) for index in indices]
        translation = name.translator(arguments, {}, self._types(indices), self._types(results))
        self._node(name.stem, op, translation, arguments, results, place=CPU, **details)
        if name.is_in_place and returned != indices[0]:  # older exporters give the return value an index of its own
            self.known[returned] = self._argument(indices[0])

    def _types(self, args: Sequence[int]) -> list[FileType]:
        tensors = schema.contents(self.method.values, args)
        return [scalar_type(each.scalar_type) for each in tensors if isinstance(each, schema.Tensor)]

    def _delegate(self, number: int, args: Sequence[int], instruction: int) -> None:
        delegate = self.method.delegates[number]
        place = f"{delegate.backend} {number}"
        if delegate.backend != BACKEND:
            reason = f"it is a delegate for {delegate.backend}, and only {BACKEND} can be run; export for Vulkan"
            self._opaque(delegate.backend, args, reason, place, instruction)
            return
        vulkan = VulkanDelegate(self.container, delegate.blob, self.draft, place)
        self.delegates.append(vulkan)
        taken, given = len(vulkan.graph.inputs), len(vulkan.graph.outputs)
        if len(args) != taken + given:
            cause = "a buffer is updated inside it" if len(args) < taken + given else "two outputs are the same tensor"
            reason = (
                f"the exporter wrote a faulty file: this delegate has {taken} input(s) and {given} output(s), "
                f"but its call has {len(args)} arguments. That happens when {cause}"
            )
            self._opaque(delegate.backend, args, reason, place, instruction, inputs=taken)
            vulkan.stand_in = self.draft.nodes[-1].name
            return
        inputs = [self._argument(index) for index in args[:taken]]
        for value, wanted in zip(inputs, vulkan.input_formats(), strict=True):
            if isinstance(value, Ref) and wanted.layout:
                self.wanted_by_delegates.setdefault(value.value, wanted)
        contents = (self.method.values[index].content for index in args)
        dim_orders = [tuple(each.dim_order) if isinstance(each, schema.Tensor) else () for each in contents]
        for index, value in zip(args[taken:], vulkan.add_nodes(inputs, instruction, dim_orders), strict=True):
            self._write(index, value)

    def _opaque(
        self, backend: str, args: Sequence[int], reason: str, place: str, instruction: int, inputs: int | None = None
    ) -> None:
        if inputs is None:  # only the backend knows; outputs come last, and nothing has written them yet
            inputs = max((at + 1 for at, index in enumerate(args[:-1]) if self._has_content(index)), default=0)
        arguments = [self._argument(index) for index in args[:inputs]]
        self._node(
            "delegate", backend, refusing(reason), arguments, args[inputs:], place=place, position=(instruction,)
        )

    def _node(
        self,
        stem: str,
        op: str,
        translate: Callable[[], Call] | None,
        arguments: list[Any],
        results: Sequence[int],
        **details: Any,
    ) -> None:
        formats = [self._format(index) for index in results]
        refs = self.draft.node(self.draft.new_name(stem), op, translate, arguments, formats, **details)
        for index, ref in zip(results, refs, strict=True):
            self._write(index, ref)

    def _format(self, index: int) -> Format:
        content = self.method.values[index].content
        return Format(_spec_of(content).dtype) if isinstance(content, schema.Tensor) else Format()

    def _has_content(self, index: int) -> bool:
        content = self.method.values[index].content
        return index in self.known or (isinstance(content, schema.Tensor) and content.allocation is None)

    def _write(self, index: int, value: Any) -> None:
        tensor = self.method.values[index].content
        if isinstance(value, Ref) and not isinstance(tensor, schema.Tensor):
            self.draft.symbolic.add(value.value)
        elif isinstance(value, Ref) and isinstance(tensor, schema.Tensor):
            spec = self.specs[value.value] = _spec_of(tensor)
            if not tensor.dynamism:
                self.static.add(value.value)
            address = tensor.address
            if address in self.states:
                state, shape = self.states[address]
                self.draft.overwrite(state, self._viewed(value, spec.shape, shape))
                return
            if address:
                self.last_written[address] = value, spec.shape
        self.known[index] = value

    def _argument(self, index: int, in_list: bool = False) -> Any:
        if index in self.known or index < 0:
            return self.known.get(index)
        match self.method.values[index].content:
            case schema.Nothing() | None:
                return None
            case schema.ValueList(indices) | schema.IntegerList(indices):
                if in_list:
                    raise ValueError("a list of values holds another")
                return [self._argument(item, in_list=True) for item in indices]
            case schema.Tensor() as tensor:
                return self._unwritten(index, tensor)
            case content:
                return content.value

    def _unwritten(self, index: int, tensor: schema.Tensor) -> Ref:
        """A constant, a state, or a reshape that the exporter left as two values at one address."""
        address, shape = tensor.address, _spec_of(tensor).shape
        if address is None:
            constant = self.known[index] = self.draft.constant(self._weight(tensor))
            return constant
        if address not in self.last_written:
            name = self.draft.unique(tensor.extras.name) if tensor.extras and tensor.extras.name else None
            state = self.draft.constant(self._weight(tensor), name or self.draft.new_name("state"))
            self.states[address] = self.last_written[address] = state, shape
        return self._viewed(*self.last_written[address], shape)

    def _viewed(self, source: Ref, shape: Shape, wanted: Shape) -> Ref:
        if shape == wanted:
            return source
        key = self.draft.name_of(source), wanted
        if key not in self.views:
            name = self.draft.new_name("view")
            (self.views[key],) = self.draft.node(
                name, "memory.view", lambda: call("reshape", source, shape=wanted), [source], [Format()], place=CPU
            )
        return self.views[key]

    def _weight(self, tensor: schema.Tensor) -> Weight:
        layout = scalar_type(tensor.scalar_type), tensor.sizes, tensor.dim_order
        if tensor.extras and tensor.extras.is_external:
            return self.container.named_weight(tensor.extras.name, *layout)
        if tensor.data_index and tensor.allocation:
            pool = self.container.program.state_pools[tensor.extras.state_pool if tensor.extras else 0]
            return self.container.in_pool(pool, tensor.data_index).weight(*layout)
        if tensor.data_index:
            return self.container.constant(tensor.data_index).weight(*layout)
        if tensor.allocation is None and 0 not in tensor.sizes:
            raise ValueError(f"a tensor of shape {list(tensor.sizes)} is read before it is written")
        return Weight.zeros(_spec_of(tensor))

    def _adopt_delegate_formats(self) -> None:
        """Store an input or a CPU result as its first delegate wants it: in half too, if only delegates read it."""
        read_outside = {name for node in self.draft.nodes if node.place == CPU for name in node.reads}
        read_outside.update(output.value for output in self.draft.outputs)
        for name, wanted in self.wanted_by_delegates.items():
            stated = self.draft.formats.get(name, Format())
            if stated.layout is None:
                self.draft.formats[name] = wanted._replace(dtype=stated.dtype) if name in read_outside else wanted


def _spec_of(tensor: schema.Tensor) -> TensorSpec:
    return held_spec(scalar_type(tensor.scalar_type), tensor.sizes)
