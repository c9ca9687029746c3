"""Inside one dispatch: its result after some of its work groups, what WATCH saw, and its time."""

import dataclasses
from typing import NamedTuple

import numpy as np

from vkviz.debug.attaching import with_shaders
from vkviz.debug.captures.groups import GroupBench
from vkviz.debug.session import Session
from vkviz.debug.shader_bench import LOUD, ShaderBench, first_groups
from vkviz.debug.work_groups import captured_bench, trace
from vkviz_runtime.kernel.ownership import unravelled
from vkviz_runtime.kernel.user_dispatch import UserKernel, assemble_user
from vkviz_runtime.kernel.user_module import UserModule
from vkviz_runtime.names import Derived
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.plan.planner import make_plan
from vkviz_runtime.plan.trials import node_trial
from vkviz_runtime.tensor import Array, DType, Extents, Storage
from vkviz_runtime.trace.commands import Access, Binding
from vkviz_runtime.trace.trace import Resource

MOST_WATCHED = 2**16  # values in one work group
_TIMED_RUNS = 9
_RECORD = np.dtype([("line", "i4"), ("invocation", "i4"), ("kind", "i4"), ("count", "i4"), ("numbers", "i4", 4)])
_RECORDS = Resource(Storage.BUFFER, DType.INT32, ((MOST_WATCHED + 1) * _RECORD.itemsize // 4, 1, 1))
_WATCHED = Derived("", "watched")
_TYPES = {
    "float": ("vec", "floatBitsToInt"),
    "int": ("ivec", "ivec4"),
    "uint": ("uvec", "ivec4"),
    "bool": ("bvec", "ivec4"),
}
_DTYPES = np.float32, np.int32, np.uint32, np.int32


class Watched(NamedTuple):
    line: int
    invocation: Extents  # gl_LocalInvocationID
    value: tuple[float | int | bool, ...]


class Times(NamedTuple):
    """Median milliseconds of the whole node."""

    users: float
    built_in: float | None  # None for a node that has no kernel of its own


class GroupSteps:
    """A user's shader really runs only the chosen groups. Of vkviz's own, what the others wrote is left out."""

    def __init__(self, session: Session, index: int) -> None:
        self._dispatch = session.replay.trace.dispatches[index]
        self._captured: GroupBench | None = None
        self._bench: ShaderBench | None = None
        if session.captured:
            self._captured, self.tensor = captured_bench(session, index)
            self.whole, _ = self._captured.after(None)
        elif self._dispatch.is_users:
            self._bench = ShaderBench(session.replay, index)
            self.tensor = self._bench.results[0].tensor
            self.whole = self._bench.results[0].elements(self._bench.run(LOUD)[self.tensor.name])
        else:
            self._ownership = trace(session, index)
            self.tensor = self._ownership.tensor
            self.whole = session.runner.read([self.tensor.name])[self.tensor.name]
        is_watched = session.has_model and "WATCH" in self._dispatch.shader.source
        self._watcher = _Watcher(session, index, self._bench) if self._bench and is_watched else None

    def after(self, count: int) -> tuple[Array, Array]:
        """The result after so many groups, and which of its elements they have written."""
        if self._captured:
            return self._captured.after(first_groups(self._captured.dispatch.groups, count))
        if not (bench := self._bench):
            owners = self._ownership.owners
            return self.whole, (owners >= 0) & (owners < count * self._ownership.group_size)
        result, groups, name = bench.results[0], first_groups(bench.dispatch.groups, count), self.tensor.name
        return result.elements(bench.run(LOUD, groups)[name]), result.elements(bench.written_by(groups)[name])

    def watched(self, group: int) -> list[Watched]:
        """By invocation, each in the order in which it came to them."""
        return self._watcher.watched(group) if self._watcher else []


class _Watcher:
    """Runs one group of a user's shader again, compiled so that each WATCH leaves a record."""

    def __init__(self, session: Session, index: int, bench: ShaderBench) -> None:
        kernel = session.plan.kernels[index]
        assert isinstance(kernel, UserKernel)
        module, self._bench, self._replay = kernel.module, bench, session.replay
        number = max(*(each.binding for each in module.interface.descriptors), len(kernel.tensors)) + 1
        watching = UserModule.compiled(module.path, module.source, _preamble(number))
        kernel = kernel._replace(module=dataclasses.replace(watching, conventions=module.conventions))
        assembled, _ = assemble_user(kernel, session.device.limits, {number: _RECORDS})
        bindings = (*bench.private.bindings, Binding(_WATCHED, Access.WRITE, number))
        self._dispatch = dataclasses.replace(bench.private, bindings=bindings, **assembled._asdict())

    def watched(self, group: int) -> list[Watched]:
        only = ((unravelled(group, self._dispatch.groups), (1, 1, 1)),)
        variant = self._bench.variant(dataclasses.replace(self._dispatch, group_ranges=only), LOUD)
        variant = variant._replace(
            resources={**variant.resources, _WATCHED: _RECORDS},
            given={**variant.given, _WATCHED: np.zeros(_RECORDS.raw_shape, np.int32)},
        )
        words = self._replay.try_out(variant, {_WATCHED: _RECORDS})[1][_WATCHED]
        records = words.view(_RECORD)[1 : 1 + min(words[0], MOST_WATCHED)]  # the first only counts the others
        return [
            Watched(int(line), unravelled(int(invocation), self._dispatch.local_size), _value(kind, numbers[:count]))
            for line, invocation, kind, count, numbers in records[records["invocation"].argsort(stable=True)]
        ]


def _value(kind: int, words: Array) -> tuple[float | int | bool, ...]:
    numbers = words.view(_DTYPES[kind]).tolist()
    return tuple(map(bool, numbers) if list(_TYPES)[kind] == "bool" else numbers)


def _preamble(binding: int) -> str:
    lines = [
        f"layout(binding = {binding}) buffer vkviz_Watched {{ ivec4 vkviz_records[]; }};",
        "void vkviz_note(int line, int kind, int count, ivec4 words) {",
        "  int number = atomicAdd(vkviz_records[0].x, 1) + 1;",
        f"  if (number > {MOST_WATCHED}) return;",
        "  vkviz_records[2 * number] = ivec4(line, gl_LocalInvocationIndex, kind, count);",
        "  vkviz_records[2 * number + 1] = words;",
        "}",
        "#define WATCH(x) vkviz_watch(__LINE__, x)",
    ]
    for kind, (scalar, (vector, to_words)) in enumerate(_TYPES.items()):
        for count in range(1, 5):
            name, padded = f"{vector}{count}" if count > 1 else scalar, f"{vector}4(x{', 0' * (4 - count)})"
            note = f"vkviz_note(line, {kind}, {count}, {to_words}({padded}));"
            lines.append(f"{name} vkviz_watch(int line, {name} x) {{ {note} return x; }}")
    return "\n".join(lines)


def time_beside_built_in(session: Session, node: str) -> Times:
    """On the node's real inputs."""
    runner, plan = session.replay, session.plan
    graph = with_shaders(session.graph, {node: None})
    built_in = make_plan(graph, plan.inference, plan.options, session.device.limits, None)

    def milliseconds(variant: Plan) -> float:
        return node_trial(plan, variant, node).run(runner, _TIMED_RUNS)[0]

    return Times(milliseconds(plan), milliseconds(built_in) if node in built_in.spans else None)
