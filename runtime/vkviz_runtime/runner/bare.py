"""The Run of a Trace that has no graph."""

from collections.abc import Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary

from vkviz_runtime.errors import InputError
from vkviz_runtime.gpu.connecting import Vulkan
from vkviz_runtime.graph import Node
from vkviz_runtime.host import collector_paused
from vkviz_runtime.runner.run import Kernels, Run
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.replay import Replay
from vkviz_runtime.trace.trace import Trace

_LEAST_BUDGET = 64 * 2**20  # bytes for checkpoints; a larger trace gets a quarter of what its resources take
_NODES: WeakKeyDictionary[Trace, Sequence[Node]] = WeakKeyDictionary()


def check_dataflow(trace: Trace) -> None:
    if len(trace.writes) != len(trace.commands):
        raise InputError("this trace does not say what its commands read and write; make it with `traced`")


def command_nodes(trace: Trace) -> Sequence[Node]:
    """Commands that have the same label make one node."""
    if trace not in _NODES:
        _NODES[trace] = _nodes_of(trace)
    return _NODES[trace]


@collector_paused()
def _nodes_of(trace: Trace) -> list[Node]:
    labelled: dict[str, list[int]] = {}
    for index, command in enumerate(trace.commands):
        labelled.setdefault(command.node, []).append(index)
    nodes = []
    for name, own in labelled.items():
        op, reads, writes = trace.commands[own[0]].op, trace.reads[own[0]], trace.writes[own[0]]
        for at in own[1:]:
            reads += tuple(value for value in trace.reads[at] if value not in writes)
            writes += trace.writes[at]
        nodes.append(Node(name, op, op, reads, writes))
    return nodes


class TraceRun(Replay, Run):
    kernels = Kernels.TRACE
    shows_texels = True

    def __init__(self, trace: Trace, device: str | int | None, timeout: float, memory_budget: int | None) -> None:
        check_dataflow(trace)
        if memory_budget is None:
            memory_budget = max(sum(each.nbytes for each in trace.resources.values()) // 4, _LEAST_BUDGET)
        super().__init__(Connection(Vulkan(device, guarded=True, timeout=timeout).open), trace, memory_budget)
        self.replay = self

    def tensors(self, position: int) -> Mapping[str, Array]:
        return _Written(self, position)


class _Written(Mapping[str, Array]):
    """The values that are there after so many commands. Each is read when it is asked for."""

    def __init__(self, replay: Replay, position: int) -> None:
        self._replay, self._values, self._position = replay, replay.trace.values, position

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise KeyError(name)
        return self._replay.read([name])[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._values and self._values[name].ready <= self._position

    def __iter__(self) -> Iterator[str]:
        """In the order of their writing, so that reading all of them goes through the trace once."""
        return iter(sorted(filter(self.__contains__, self._values), key=lambda name: self._values[name].ready))

    def __len__(self) -> int:
        return sum(map(self.__contains__, self._values))
