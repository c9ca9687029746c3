"""A trace as nodes and values. The nodes are its model's, if it has one, and otherwise its commands."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from vkviz import wording
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner.bare import command_nodes
from vkviz_runtime.tensor import Array, Storage, TensorSpec
from vkviz_runtime.trace.commands import Command, Copy, Fill
from vkviz_runtime.trace.trace import Trace, Value

_STORAGES = {Storage.BUFFER: "buf", Storage.TEXTURE3D: "3d", Storage.TEXTURE2D: "2d"}


def transfer(command: Command) -> str:
    """What a command that runs no shader does."""
    target = command.accesses[0].resource
    if isinstance(command, Fill):
        return f"{target} = {wording.number(command.number)}"
    return f"{command.source if isinstance(command, Copy) else 'host'} → {target}"


def initial_values(trace: Trace) -> list[str]:
    """Those that a command reads."""
    return list(dict.fromkeys(name for reads in trace.reads for name in reads if name in trace.resources))


class _Specs(Mapping[str, TensorSpec]):
    """A capture's are guessed when they are looked up, and most never are."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> TensorSpec:
        return self._values[name].tensor.spec

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


@dataclass(frozen=True, eq=False)
class Outline:
    trace: Trace
    nodes: Mapping[str, Node]
    spans: Mapping[str, range]  # the commands of each node that can run
    specs: Mapping[str, TensorSpec]  # of the values, without vkviz's scratch tensors
    inputs: list[str]
    host_values: Mapping[str, Array] = field(default_factory=dict)  # sizes, which are known before any command runs
    host_nodes: Mapping[str, str] = field(default_factory=dict)  # they need 64 bits, and their commands only copy

    @classmethod
    def of_model(cls, graph: Graph, plan: Plan) -> "Outline":
        inputs, known = [each.name for each in graph.inputs], plan.inference
        return cls(plan.trace, graph.nodes_by_name, plan.spans, known.specs, inputs, known.host_values, plan.host_nodes)

    @classmethod
    def of_trace(cls, trace: Trace) -> "Outline":
        nodes = {node.name: node for node in command_nodes(trace)}
        return cls(trace, nodes, trace.spans, _Specs(trace.values), initial_values(trace))

    @cached_property
    def producers(self) -> dict[str, str]:
        return {value: name for name, node in self.nodes.items() for value in node.outputs}

    @cached_property
    def host_results(self) -> set[str]:
        return {value for node in self.host_nodes for value in self.nodes[node].outputs}

    def written_by(self, index: int) -> list[str]:
        if self.trace.writes:
            return list(self.trace.writes[index])
        return [each.value for each in self.trace.commands[index].accesses if each.writes]

    def describe(self, name: str) -> str:
        """Shape, type, storage and packing, as short as they can be."""
        if name in self.host_results:
            return f"{wording.sizes(self.specs[name].shape)} {_short(self.specs[name].dtype)} host"
        if name not in self.trace.values:
            return wording.sizes(self.specs[name].shape) if name in self.specs else ""
        tensor = self.trace.values[name].tensor
        layout = f"{_STORAGES[tensor.layout.storage]}·{tensor.layout.packing[0].upper()}"
        return f"{wording.sizes(tensor.shape)} {_short(tensor.stored)} {layout}"


def _short(dtype: str) -> str:
    return dtype.replace("float", "f").replace("uint", "u").replace("int", "i")
