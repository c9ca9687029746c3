"""The Run of a Trace that has no graph."""

from collections.abc import Mapping
from functools import partial

from vkviz_runtime.errors import InputError
from vkviz_runtime.gpu.connecting import Vulkan
from vkviz_runtime.graph import Node
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.runner.run import Kernels, Run
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.replay import Replay
from vkviz_runtime.trace.trace import Trace


def check_dataflow(trace: Trace) -> None:
    if len(trace.writes) != len(trace.commands):
        raise InputError("this trace does not say what its commands read and write; make it with `traced`")


def command_nodes(trace: Trace) -> list[Node]:
    """Commands that have the same label make one node."""
    nodes = []
    for name, span in trace.spans.items():
        own = [index for index in span if trace.commands[index].node == name]
        reads, writes = (tuple(value for at in own for value in side[at]) for side in (trace.reads, trace.writes))
        op = trace.commands[span.start].op
        nodes.append(Node(name, op, op, tuple(value for value in reads if value not in writes), writes))
    return nodes


class TraceRun(Replay, Run):
    kernels = Kernels.TRACE
    shows_texels = True

    def __init__(self, trace: Trace, device: str | int | None, timeout: float, memory_budget: int | None) -> None:
        check_dataflow(trace)
        super().__init__(Connection(Vulkan(device, guarded=True, timeout=timeout).open), trace, memory_budget)
        self.replay = self

    def tensors(self, position: int) -> Mapping[str, Array]:
        """In the order of their writing, so that reading all of them goes through the trace once."""
        values = sorted(self.trace.values.values(), key=lambda each: each.ready)
        names = [each.tensor.name for each in values if each.ready <= position]
        return LazyArrays({name: partial(self._read_one, name) for name in names})

    def _read_one(self, name: str) -> Array:
        return self.read([name])[name]
