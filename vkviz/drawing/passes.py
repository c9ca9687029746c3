"""Where a program's commands part: it loads its weights, and then writes an input before each pass over them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from vkviz_runtime.graph import Node
from vkviz_runtime.trace.commands import Command, Copy, Dispatch, HostWrite, RegionCopy
from vkviz_runtime.trace.trace import Trace

LOADING = "loading"

_MOST_FOR_A_WEIGHT = 3  # dispatches in a chain after its upload
_SHORTEST_LOADING = 24  # commands


class Stage(NamedTuple):
    title: str  # empty if its commands make no block
    places: range


def stages(trace: Trace, nodes: Sequence[Node], shortest_pass: int) -> list[Stage]:
    """Together they hold every command. One pass alone makes no block."""
    commands = [trace.commands[trace.spans[node.name].start] for node in nodes]
    turns, start = _turns(commands), _start_of_work(commands, nodes)
    start = start if start >= _SHORTEST_LOADING else 0
    loading = [Stage(LOADING, range(start))] if start else []
    ends = [each.stop for each in turns if each.stop - max(each.start, start) > shortest_pass]
    if len(ends) < 2:
        return [*loading, Stage("", range(start, len(commands)))]
    bounds = pairwise([start, *ends[:-1], len(commands)])
    return [*loading, *(Stage(f"pass {number}", range(*each)) for number, each in enumerate(bounds, 1))]


def with_uploads_at_readers(trace: Trace, nodes: Sequence[Node]) -> list[Node]:
    """What the host writes, and any copy of that, moves to just before the first command that needs it."""
    waiting: dict[str, Node] = {}  # by what each writes
    order: dict[Node, None] = {}

    def place(node: Node) -> None:
        for value in node.inputs:
            if value in waiting:
                place(waiting.pop(value))
        order.setdefault(node)

    for node in nodes:
        command = trace.commands[trace.spans[node.name].start]
        is_staged = isinstance(command, Copy | RegionCopy) and all(value in waiting for value in node.inputs)
        if isinstance(command, HostWrite) or is_staged:
            waiting |= dict.fromkeys(node.outputs, node)
        else:
            place(node)
    for node in nodes:
        place(node)
    return list(order)


def _start_of_work(commands: Sequence[Command], nodes: Sequence[Node]) -> int:
    """The first dispatch of the first long chain, in which each follows from the last result that it reads."""
    writers: dict[str, int] = {}
    chains: list[tuple[int, ...]] = []  # for each command, the dispatches that lead to it
    for at, (command, node) in enumerate(zip(commands, nodes, strict=True)):
        leading = [chains[writers[value]] for value in node.inputs if value in writers]
        chain = max(leading, key=lambda each: each[-1:], default=())
        chains.append((*chain, at) if isinstance(command, Dispatch) else chain)
        if len(chains[at]) > _MOST_FOR_A_WEIGHT:
            return chains[at][0]
        writers |= dict.fromkeys(node.outputs, at)
    return 0


def _turns(commands: Sequence[Command]) -> list[range]:
    """Each starts where the host first writes again after a dispatch."""
    starts, has_computed = [0], False
    for at, command in enumerate(commands):
        if has_computed and isinstance(command, HostWrite):
            starts.append(at)
            has_computed = False
        has_computed |= isinstance(command, Dispatch)
    return [range(*each) for each in pairwise([*starts, len(commands)])]
