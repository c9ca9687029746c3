"""A trace as nodes and values. The nodes are its model's, if it has one, and otherwise its commands."""

import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from vkviz import wording
from vkviz.formats.gfxr.capture import Capture, Gap
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner.bare import command_nodes
from vkviz_runtime.tensor import Array, Storage, TensorSpec
from vkviz_runtime.trace.commands import Command, Copy, Fill, RegionCopy, Skipped
from vkviz_runtime.trace.trace import Trace, Value
from vkviz_runtime.trace.views import Basis, View

_STORAGES = {Storage.BUFFER: "buf", Storage.TEXTURE3D: "3d", Storage.TEXTURE2D: "2d"}


def transfer(command: Command) -> str:
    """What a command that runs no shader does."""
    if isinstance(command, Skipped):
        return "not replayed"
    target = command.accesses[0].resource
    if isinstance(command, Fill):
        return f"{target} = {filling(command)}"
    return f"{command.source if isinstance(command, Copy | RegionCopy) else 'host'} → {target}"


def filling(fill: Fill) -> str:
    """A program's is words, of which nothing tells the type."""
    if not fill.pattern:
        return wording.number(fill.number, 7)
    return ", ".join(f"{word:#x}" for (word,) in struct.iter_unpack("<I", fill.pattern))


def initial_values(trace: Trace) -> list[str]:
    """Those that a command reads."""
    return list(dict.fromkeys(name for reads in trace.reads for name in reads if name in trace.resources))


class _Specs(Mapping[str, TensorSpec]):
    """A capture's are guessed when they are looked up, and most never are."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> TensorSpec:
        return self._values[name].tensor.spec

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class GapAt(NamedTuple):
    """Why a command's results may not be those that the program had."""

    gap: Gap
    is_own: bool  # or it only depends on the commands that have the gap


@dataclass(frozen=True, eq=False)
class Outline:
    trace: Trace
    nodes: Mapping[str, Node]
    spans: Mapping[str, range]  # the commands of each node that can run
    specs: Mapping[str, TensorSpec]  # of the values, without vkviz's scratch tensors
    inputs: list[str]
    host_values: Mapping[str, Array] = field(default_factory=dict)  # sizes, which are known before any command runs
    host_nodes: Mapping[str, str] = field(default_factory=dict)  # they need 64 bits, and their commands only copy
    gaps: Mapping[str, GapAt] = field(default_factory=dict)  # of a capture, by node
    view_of: Callable[[str], View] | None = None  # of a capture: how each of its values is seen

    @classmethod
    def of_model(cls, graph: Graph, plan: Plan) -> "Outline":
        inputs, known = [each.name for each in graph.inputs], plan.inference
        return cls(plan.trace, graph.nodes_by_name, plan.spans, known.specs, inputs, known.host_values, plan.host_nodes)

    @classmethod
    def of_trace(cls, trace: Trace) -> "Outline":
        nodes = {node.name: node for node in command_nodes(trace)}
        return cls(trace, nodes, trace.spans, _Specs(trace.values), initial_values(trace))

    @classmethod
    def of_capture(cls, capture: Capture, viewed: Trace, view_of: Callable[[str], View]) -> "Outline":
        """`viewed` is its trace, with each value as `view_of` has it."""
        at = {index: GapAt(capture.gaps[number], is_own=False) for index, number in capture.affected.items()}
        at |= {index: GapAt(gap, is_own=True) for gap in capture.gaps for index in gap.commands}
        gaps = {viewed.commands[index].node: each for index, each in at.items()}
        bare = cls.of_trace(capture.trace)
        return replace(bare, trace=viewed, specs=_Specs(viewed.values), gaps=gaps, view_of=view_of)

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

    def shape_of(self, name: str) -> str:
        """With a question mark if it is a guess."""
        if name not in self.specs:
            return wording.sizes(self.trace.values[name].tensor.shape) if name in self.trace.values else ""
        is_guess = self.view_of and self.view_of(name).basis is Basis.GUESS
        return wording.sizes(self.specs[name].shape) + ("?" if is_guess else "")

    def describe(self, name: str) -> str:
        """Shape, type, storage and packing, as short as they can be."""
        if name in self.host_results:
            return f"{wording.sizes(self.specs[name].shape)} {_short(self.specs[name].dtype)} host"
        if name not in self.trace.values:
            return self.shape_of(name)
        tensor = self.trace.values[name].tensor
        layout = f"{_STORAGES[tensor.layout.storage]}·{tensor.layout.packing[0].upper()}"
        return f"{self.shape_of(name)} {_short(tensor.stored)} {layout}"


def _short(dtype: str) -> str:
    return dtype.replace("float", "f").replace("uint", "u").replace("int", "i")
