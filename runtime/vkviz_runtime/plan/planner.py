"""Lower a graph's nodes in order, between the dispatches that move inputs, outputs and state."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np

from vkviz_runtime.errors import BeyondLimitError, NodeError, RejectedError
from vkviz_runtime.graph import Graph, Input, Node, Output, State
from vkviz_runtime.kernel.user_dispatch import UserKernel
from vkviz_runtime.names import Derived
from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.operator import listed
from vkviz_runtime.plan import memory
from vkviz_runtime.plan.builder import Builder
from vkviz_runtime.plan.host_steps import HostStep, needs_host
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.plan.memory import Assignment
from vkviz_runtime.plan.placement import Placement
from vkviz_runtime.plan.plan import Options, Plan
from vkviz_runtime.tensor import DType, Tensor
from vkviz_runtime.trace.commands import Dispatch, Phase
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.trace import Resource, Role, Trace, Value

_WIDE_UNSIGNED = (DType.UINT32, DType.UINT64)


def make_plan(graph: Graph, inference: Inference, options: Options, limits: Limits, largest: Plan | None) -> Plan:
    """Plans all that it can. Resources get room for the `largest` plan too, so that a resize need not replace them."""
    return _Planner(graph, inference, Placement(graph, options, limits), largest).plan()


def kept_state(state: str) -> str:
    """The tensor that carries a state from the end of one whole call to the start of the next."""
    return Derived(state, "kept")


class _Planner:
    def __init__(self, graph: Graph, inference: Inference, placement: Placement, largest: Plan | None) -> None:
        self.graph = graph
        self.inference = inference
        self.placement = placement
        self.to = Builder(placement, largest.trace.values if largest else {})
        self.spans: dict[str, tuple[Phase, int, int]] = {}  # counted within the phase
        self.problems: dict[str, NodeError] = {}
        self.waits_for: str | None = None
        specs = inference.specs
        has_precision = placement.options.precision or graph.precision  # which narrows all that has a sign
        self.unsigned = {name for name, spec in specs.items() if spec.dtype in _WIDE_UNSIGNED}
        self.wide = set() if has_precision else {name for name, spec in specs.items() if spec.dtype.itemsize == 8}
        given = (self.wide | self.unsigned).intersection(inference.given)
        self.kept_on_host = {name for name in given if specs[name].dtype.is_host_only}

    def plan(self) -> Plan:
        graph = self.graph
        for state in graph.states:
            self._recall(state)
        outputs = {}
        self._lower_nodes()
        if not (self.problems or self.waits_for):
            outputs = {each.name: self._download(each) for each in graph.outputs if not self._is_on_host(each.value)}
            for state in graph.states:
                self._commit(state)
        inputs = {each.name: self._upload(each) for each in graph.inputs if self._is_read(each)}
        return self._finish(inputs, outputs)

    def _lower_nodes(self) -> None:
        """A node with a problem is left out, with all that depends on it."""
        lacking: set[str] = set()
        for node in self.graph.nodes:
            if problem := self.inference.problems.get(node.name):
                self.problems[node.name] = problem
            elif lacking.isdisjoint(node.reads):
                self.waits_for = self.inference.waiting.get(node.name)
                if self.waits_for:
                    return
                if self._try_lowering(node):
                    continue
            lacking.update(node.outputs)

    def _try_lowering(self, node: Node) -> bool:
        try:
            self._lower(node)
        except NodeError as error:  # the device's limits, or a user's shader
            self.problems[node.name] = error
            for name in node.outputs:
                self.to.tensors.pop(name, None)
        return node.name not in self.problems

    @contextmanager
    def _step(self, name: str, op: str, phase: Phase) -> Iterator[None]:
        self.to.begin(name, op, phase)
        start = len(self.to.dispatches[phase])
        try:
            yield
        except RejectedError as error:
            del self.to.dispatches[phase][start:]
            raise error.at(name, op) from error
        self.spans.setdefault(name, (phase, start, len(self.to.dispatches[phase])))

    def _is_read(self, port: Input) -> bool:
        return port.name in self.to.tensors and self.to.tensors[port.name].numel > 0

    def _is_on_host(self, name: str) -> bool:
        is_known = name in self.inference.host_values or name in self.graph.constants or name in self.kept_on_host
        return is_known or not self.inference.specs[name].numel

    def _tensor(self, name: str) -> Tensor:
        if name not in self.to.tensors:
            tensor = self.placement.value(name, self.inference.specs[name])
            if (block := tensor.layout.stated_block) and tensor.layout.is_texture:
                raise BeyondLimitError(
                    f"{name} lies in {block} blocks, which only a buffer holds; override its storage"
                )
            if name in self.graph.constants and name in self.placement.options.edits:
                self._edited(tensor, name)
            elif name in self.graph.constants:
                self.to.offer(tensor, self.graph.constants[name].read)
            elif (content := self.inference.host_values.get(name)) is not None:
                self.to.offer(tensor, partial(np.asarray, content), repr(content.shape).encode() + content.tobytes())
            else:
                self.to.add(tensor)
        return self.to.tensors[name]

    def _upload(self, port: Input) -> Tensor:
        with self._step(port.name, "upload", Phase.INPUT):
            return self.to.upload(self._tensor(port.name), port.spec.dtype)

    def _download(self, port: Output) -> Tensor:
        with self._step(port.name, "download", Phase.OUTPUT):
            tensor = self._tensor(port.value)
            return self.to.download(port.name, tensor, port.dtype or tensor.dtype)

    def _recall(self, state: State) -> None:
        with self._step(state.name, "recall", Phase.RECALL):
            current = self.to.offer(self._tensor(state.name), state.initial.read)
            kept = self.to.offer(current._replace(name=kept_state(state.name)), state.initial.read)
            self._carry(current, kept.name, "recall")
            self.to.copy(kept, current)
            self.to.mutable.update((current.name, kept.name))

    def _commit(self, state: State) -> None:
        with self._step(kept_state(state.name), "commit", Phase.COMMIT):
            kept = self.to.tensors[kept_state(state.name)]
            self._carry(kept, state.update, "commit")
            self.to.copy(self._tensor(state.update), kept)

    def _carry(self, state: Tensor, source: str, op: str) -> None:
        """The host's copy of a float64 state follows the device's, also under a precision, which may be lifted."""
        if state.dtype.is_host_only and state.numel:
            operand = self._operand(state.name, source) if source in self.inference.specs else source
            step = HostStep(state.name, op, Cast(state.dtype), (operand,), [state.spec], {state.name: None})
            self.to.on_host(step, self.to.position)

    def _lower(self, node: Node) -> None:
        is_fixed = self.graph.fixed_values.issuperset(node.reads)
        with self._step(node.name, node.op, Phase.LOAD if is_fixed else Phase.COMPUTE):
            operator, options = self.inference.operators[node.name], self.placement.options
            if not operator.reads_data or not self.inference.host_values.keys().isdisjoint(node.outputs):
                return
            if operator.has_reference and not node.shader and self._needs_host(node):
                self._lower_on_host(node)
                return
            inputs = [None if name is None else self._tensor(name) for name in node.inputs]
            inferred = self.inference.results[node.name]
            outputs = [self._result(name) for name in node.outputs]
            if node.shader and (module := options.modules.get(node.shader.path)):
                given = [each for each in inputs if each]
                self.to.run_users(
                    UserKernel(module, node.shader, outputs, given, operator.attributes, self.to.local_size)
                )
            else:
                outputs += [self.to.scratch("unused", *spec) for spec in listed(inferred)[len(outputs) :]]
                operator.lower(self.to, *inputs, out=outputs if isinstance(inferred, list) else outputs[0])
            for name in filter(options.edits.__contains__, node.outputs):
                self.to.copy(
                    self._edited(self._tensor(name)._replace(name=Derived(name, "edit")), name), self._tensor(name)
                )

    def _needs_host(self, node: Node) -> bool:
        if self.unsigned and not self.unsigned.isdisjoint((*node.reads, *node.outputs)):
            return any(self.inference.specs[name].numel for name in node.outputs)
        return not self.wide.isdisjoint((*node.reads, *node.outputs)) and needs_host(self.graph, self.inference, node)

    def _lower_on_host(self, node: Node) -> None:
        operands = {name: self._operand(node.name, name) for name in dict.fromkeys(node.inputs) if name}
        position, outputs = self.to.position, list(map(self._tensor, node.outputs))
        results = {each.name: self.to.upload(each, each.dtype) if each.numel else None for each in outputs}
        operator, inferred = self.inference.operators[node.name], listed(self.inference.results[node.name])
        given = tuple(operands.get(name or "") for name in node.inputs)
        self.to.on_host(HostStep(node.name, node.op, operator, given, inferred, results), position)
        self.kept_on_host.update(each.name for each in outputs if each.dtype.is_host_only)

    def _operand(self, reader: str, name: str) -> str | Tensor:
        """For a host step."""
        if self._is_on_host(name) or any(name == port.name for port in self.graph.inputs):
            return name
        return self.to.download(Derived(name, f"for-{reader}"), self._tensor(name), self.inference.specs[name].dtype)

    def _result(self, name: str) -> Tensor:
        """What is computed for an edited value goes elsewhere, as it may be a view of another."""
        tensor = self._tensor(name)
        return (
            self.to.add(tensor._replace(name=Derived(name, "computed")))
            if name in self.placement.options.edits
            else tensor
        )

    def _edited(self, tensor: Tensor, name: str) -> Tensor:
        content = self.placement.options.edits[name]
        return self.to.offer(tensor, partial(np.asarray, content), hashlib.sha256(content.tobytes()).digest())

    def _finish(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Plan:
        to = self.to
        dispatches: list[Dispatch] = []
        starts = {}
        for phase in Phase:
            starts[phase] = len(dispatches)
            dispatches += to.dispatches[phase]
        spans = {name: range(starts[phase] + a, starts[phase] + b) for name, (phase, a, b) in self.spans.items()}

        bound = dict.fromkeys(binding.resource for dispatch in dispatches for binding in dispatch.bindings)
        written = {each.resource: at + 1 for at, step in enumerate(dispatches) for each in step.bindings if each.writes}
        kernels = tuple(to.kernels[dispatch] for dispatch in dispatches)
        assignment = self._assign_memory(bound, dispatches)
        scratch = self._assign_load_scratch(assignment.resources, dispatches, starts[Phase.RECALL])
        resources = {name: each for name, each in assignment.resources.items() if name not in scratch.shared_as}
        shared_as, lasts = assignment.shared_as | scratch.shared_as, assignment.lasts | scratch.lasts
        rebound = len(dispatches) if assignment.shared_as else starts[Phase.RECALL] if shared_as else 0
        dispatches[:rebound] = [each.with_resources(shared_as) for each in dispatches[:rebound]]

        values = {}
        for name, tensor in to.tensors.items():
            owner = to.owner(name)
            producer = self.graph.producers.get(name)
            ready = 0 if owner in to.uploads else written.get(owner, 0)
            ready = max(ready, spans[producer.name].start) if producer and producer.name in spans else ready
            resource = shared_as.get(owner, owner) if owner in bound else ""
            last = lasts.get(owner, len(dispatches))  # a view that nothing reads may come after its memory is reused
            values[name] = Value(tensor, resource, min(ready, last), last, to.upload_of(tensor))
        uploads = [upload for name, upload in to.uploads.items() if name in bound]
        return Plan(
            self.inference,
            self.placement.options,
            self.placement.value,
            Trace(resources | scratch.resources, tuple(dispatches), values, uploads),
            frozenset(scratch.resources),
            inputs,
            outputs,
            spans,
            kernels,
            {name: each.tensor.shape for name, each in to.largest.items()},
            to.alarms,
            dict(sorted((starts[phase] + at, step) for (phase, at), step in to.host_steps.items())),
            frozenset(self.kept_on_host),
            self.placement.fallbacks,
            self.problems,
            self.waits_for,
        )

    def _assign_memory(self, bound: Mapping[str, None], dispatches: list[Dispatch]) -> Assignment:
        to, placement = self.to, self.placement
        needs, at_bounds = {}, {}
        for name in bound:
            tensor, role = to.tensors[name], to.roles[name]
            need = needs[name] = at_bounds[name] = Resource.holding(tensor, role)
            if (largest := to.largest.get(name)) and largest.tensor.layout.storage is need.storage:
                at_bounds[name] = need.grown_for(Resource.holding(largest.tensor))
        transient = {name for name in bound if to.roles[name] is Role.DEVICE} - to.uploads.keys() - to.loaded
        budget = placement.limits.memory_budget(placement.options.memory_budget)
        return memory.assign(needs, at_bounds, transient, dispatches, budget)

    def _assign_load_scratch(self, needs: Mapping[str, Resource], dispatches: list[Dispatch], end: int) -> Assignment:
        """What the load phase writes, and neither a later dispatch nor the model has, shares resources by lifetime."""
        to = self.to
        scratch = {name for name in to.loaded if isinstance(name, Derived) and to.roles[name] is Role.DEVICE}
        if scratch:
            scratch -= {owner for name, owner in to.owners.items() if not isinstance(name, Derived)}
            scratch -= {binding.resource for dispatch in dispatches[end:] for binding in dispatch.bindings}
        needs = {name: needs[name] for name in scratch if name in needs}
        assignment = memory.assign(needs, needs, needs, dispatches[:end], budget=0)
        return assignment._replace(lasts=dict.fromkeys(assignment.shared_as, end - 1) | assignment.lasts)
