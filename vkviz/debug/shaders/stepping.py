"""Inside one dispatch: its result after some of its work groups, what WATCH saw, and its time."""

import dataclasses
from typing import NamedTuple

import numpy as np

from vkviz.debug.attaching import with_shaders
from vkviz.debug.session import Session
from vkviz.debug.shaders.bench import LOUD, ShaderBench, first_groups
from vkviz.debug.work_groups import trace
from vkviz_runtime.kernel.ownership import unravelled
from vkviz_runtime.kernel.user_dispatch import assemble_user
from vkviz_runtime.kernel.user_module import UserModule
from vkviz_runtime.names import Derived
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.plan.planner import make_plan
from vkviz_runtime.plan.trials import node_trial
from vkviz_runtime.tensor import Array, DType, Extents, Storage
from vkviz_runtime.trace.commands import Access, Binding
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.trace import Resource

MOST_WATCHED = 2**16  # values in one work group
_TIMED_RUNS = 9
_RECORD_WORDS = 8  # line, invocation, type, count, and four numbers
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
        self._dispatch = session.plan.dispatches[index]
        self._bench = ShaderBench(session, index) if self._dispatch.is_users else None
        if self._bench:
            self.tensor = self._bench.results[0].tensor
            self.whole = self._bench.results[0].elements(self._bench.run(LOUD)[self.tensor.name])
        else:
            self._ownership = trace(session, index)
            self.tensor = self._ownership.tensor
            self.whole = session.runner.read([self.tensor.name])[self.tensor.name]
        is_watched = "WATCH" in self._dispatch.shader.source
        self._watcher = _Watcher(self._bench, session.device.limits) if self._bench and is_watched else None

    def after(self, count: int) -> tuple[Array, Array]:
        """The result after so many groups, and which of its elements they have written."""
        if not (bench := self._bench):
            owners = self._ownership.owners
            return self.whole, (owners >= 0) & (owners < count * self._ownership.group_size)
        result, groups, name = bench.results[0], first_groups(self._dispatch.groups, count), self.tensor.name
        return result.elements(bench.run(LOUD, groups)[name]), result.elements(bench.written_by(groups)[name])

    def watched(self, group: int) -> list[Watched]:
        """By invocation, each in the order in which it came to them."""
        return self._watcher.watched(group) if self._watcher else []


class _Watcher:
    """Runs one group of a user's shader again, compiled so that each WATCH leaves a record."""

    def __init__(self, bench: ShaderBench, limits: Limits) -> None:
        self._bench = bench
        module, interface = bench.kernel.module, bench.kernel.module.interface
        taken = (*(each.binding for each in interface.descriptors), len(bench.kernel.tensors))
        binding = Binding(_WATCHED, Access.WRITE, max(taken) + 1)
        self._records = Resource(Storage.BUFFER, DType.INT32, ((MOST_WATCHED + 1) * _RECORD_WORDS, 1, 1))
        watching = UserModule.compiled(module.path, module.source, _preamble(binding.number))
        watching = dataclasses.replace(watching, conventions=module.conventions)
        assembled, _ = assemble_user(bench.kernel._replace(module=watching), limits, {binding.number: self._records})
        bindings = (*bench.dispatch.bindings, binding)
        self._dispatch = bench.private(dataclasses.replace(bench.dispatch, bindings=bindings, **assembled._asdict()))

    def watched(self, group: int) -> list[Watched]:
        only = ((unravelled(group, self._dispatch.groups), (1, 1, 1)),)
        dispatch = dataclasses.replace(self._dispatch, group_ranges=only)
        words = self._bench.run_variant(dispatch, {_WATCHED: self._records}, LOUD, {})[_WATCHED]
        records = words.reshape(-1, _RECORD_WORDS)[1 : 1 + min(words[0], MOST_WATCHED)]
        return [
            Watched(int(line), unravelled(int(invocation), dispatch.local_size), _value(kind, record[4 : 4 + count]))
            for record in records[np.argsort(records[:, 1], kind="stable")]
            for line, invocation, kind, count in [record[:4]]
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
