"""Traces with no graph: their values, and their replay both ways."""

import os
import signal
import struct
from contextlib import closing

import numpy as np
import pytest

import vkviz
from vkviz_runtime.errors import DeviceLostError, DispatchLostError
from vkviz_runtime.gpu.connecting import Vulkan
from vkviz_runtime.tensor import DType, Storage
from vkviz_runtime.trace.commands import Access, Arguments, Binding, Copy, Dispatch, Fill, HostWrite, Shader
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.dataflow import traced
from vkviz_runtime.trace.replay import Replay, Variant
from vkviz_runtime.trace.trace import Resource

HEAD = """#version 450
layout(local_size_x = 4) in;
layout(push_constant) uniform Pushed { int salt; };
#define AT gl_GlobalInvocationID.x
"""
TRIPLE = Shader(
    "triple",
    HEAD + "layout(binding = 0) writeonly buffer Y { int y[]; };\n"
    "layout(set = 2, binding = 0) readonly buffer X { int x[]; };\n"
    "void main() { y[AT] = 3 * x[AT] + salt; }",
)
IN_PLACE = Shader(
    "in_place", HEAD + "layout(binding = 0) buffer X { int x[]; };\nvoid main() { x[AT] = 5 * x[AT] + salt; }"
)
BLOCK, BLOCKS = 64, 4  # elements; any device can start a binding at a block
X = np.arange(BLOCK, dtype=np.int32).reshape(8, 8)


def dispatch(shader, *bindings, count=BLOCK, salt=0, **more):
    return Dispatch(shader, bindings, (count, 1, 1), (4, 1, 1), Arguments({}, struct.pack("i", salt)), **more)


def three_dispatches():
    return traced(
        {"x": X, "y": np.zeros_like(X)},
        [
            dispatch(TRIPLE, Binding("y", Access.WRITE), Binding("x", Access.READ, set=2)),
            dispatch(IN_PLACE, Binding("y", Access.READ_WRITE, value="fifteen"), salt=1),
            dispatch(TRIPLE, Binding("x", Access.WRITE), Binding("y", Access.READ, set=2)),
        ],
    )


THREE_VALUES = {"x.1": 45 * X + 3, "fifteen": 15 * X + 1, "y.1": 3 * X, "y": 0 * X, "x": X}


def replaying(trace, budget=None, **options):
    return closing(Replay(Connection(Vulkan(**options).open), trace, budget))


def assert_reads(replay, expected):
    for name, array in expected.items():
        np.testing.assert_array_equal(replay.read([name])[name], array, name, strict=True)


def test_values_follow_from_the_commands():
    trace = three_dispatches()
    assert trace.reads == [("x",), ("y.1",), ("fifteen",)]
    assert trace.writes == [("y.1",), ("fifteen",), ("x.1",)]
    with replaying(trace) as replay:
        replay.seek(3)
        assert_reads(replay, THREE_VALUES)


def test_a_read_of_several_writes_depends_on_each():
    halves = [Fill("x", 1, size=192), Fill("x", 2, offset=128), Fill("x", 3, size=128)]
    trace = traced({"x": X, "y": X}, [*halves, Copy("x", "y", 256)])
    assert trace.reads[-1] == ("x.3", "x.2")


def test_a_killed_child_loses_no_value():
    with replaying(three_dispatches(), guarded=True) as replay:
        replay.seek(3)
        os.kill(replay.executor.process.pid, signal.SIGKILL)
        assert_reads(replay, THREE_VALUES)


def test_a_command_that_loses_the_device_is_named(monkeypatch):
    with replaying(traced({"x": X}, [Fill("x", 1), Fill("x", 2), Fill("x", 3)])) as replay:
        real_run = type(replay.executor).run

        def failing_run(executor, start, stop, timed):
            if start <= 1 < stop:
                raise DeviceLostError("lost")
            return real_run(executor, start, stop, timed)

        monkeypatch.setattr(type(replay.executor), "run", failing_run)
        with pytest.raises(DispatchLostError, match="lost in command 1: fill_1"):
            replay.seek(3)
        assert_reads(replay, {"x.1": np.ones_like(X)})


def test_a_variant_in_place_leaves_the_trace_alone():
    trace = three_dispatches()
    with replaying(trace) as replay:
        other = dispatch(IN_PLACE, *trace.commands[1].bindings, salt=7)
        milliseconds, raw = replay.try_out(Variant(1, [other]), {"y": trace.resources["y"]}, runs=3)
        assert milliseconds > 0
        np.testing.assert_array_equal(raw["y"], 15 * X.ravel() + 7)
        assert_reads(replay, {"y.1": 3 * X} | THREE_VALUES)
        np.testing.assert_array_equal(replay.read_before(1, other.bindings[0]), 3 * X.ravel())


@pytest.mark.parametrize(("budget", "most_run"), [(None, 500), (0, 60 * 61 // 2)])
def test_checkpoints_make_stepping_back_cheap(monkeypatch, budget, most_run):
    commands = [Copy("x", "y", 256), Copy("y", "x", 256)] * 30
    with replaying(traced({"x": X, "y": X}, commands), budget) as replay:
        lengths, run = [], replay.executor.run
        monkeypatch.setattr(replay.executor, "run", lambda a, b, timed: lengths.append(b - a) or run(a, b, timed))
        for position in range(60, -1, -1):
            replay.seek(position)
    assert most_run / 2 < sum(lengths) <= most_run


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (Fill("z"), "no resource named z"),
        (Fill("x", offset=256), "which has 256"),
        (Fill("x", size=2), "not whole elements"),
        (Fill("image", size=16), "an image is used whole"),
        (Copy("x", "x", 128, target_offset=64), "overlap"),
        (Copy("wide", "image", 256, source_offset=8), "multiple of their size"),
        (Fill("wide", 1), "one word"),
        (HostWrite("x", np.zeros(4, np.float32)), "must be int32"),
        (dispatch(TRIPLE, Binding("x", Access.WRITE), Binding("x", Access.READ)), "same set and number"),
        (dispatch(IN_PLACE, Binding("x", Access.READ_WRITE, value="image")), "already a value named image"),
        (dispatch(IN_PLACE, Binding("x", Access.READ_WRITE, set=99)), "100 descriptor sets"),
        (dispatch(IN_PLACE, Binding("x", Access.READ_WRITE, offset=4), count=4), "only at a multiple of"),
        (dispatch(Shader("broken", "#version 450\nvoid main() { nothing(); }")), "nothing"),
    ],
)
def test_a_wrong_command_is_refused(command, words):
    resources = {"x": X, "wide": np.zeros(64, np.int64), "image": Resource(Storage.TEXTURE2D, DType.INT32, (4, 4, 1))}
    with pytest.raises(vkviz.InputError, match=words), replaying(traced(resources, [command])) as replay:
        replay.seek(1)


class RandomTrace:
    """Commands, and what NumPy says that the memory holds after each."""

    def __init__(self, random, length):
        self.random, self.commands = random, []
        self.memory = {name: random.integers(-99, 99, BLOCK * BLOCKS, np.int32) for name in "abc"}
        self.memory["counts"] = np.ones(6, np.int32)
        images = {name: Resource(Storage.TEXTURE3D, DType.INT32, (4, 2, 2)) for name in ("image", "other image")}
        resources = {name: array.copy() for name, array in self.memory.items()} | images
        self.memory |= {name: np.zeros(BLOCK, np.int32) for name in images}
        self.history = []
        kinds = [self.triple, self.in_place, self.indirect, self.copy, self.fill, self.host_write, self.images]
        self.add(None)
        while len(self.commands) < length:
            random.choice(kinds)()
        self.trace = traced(resources, self.commands)

    def add(self, command):
        self.commands += [command] if command else []
        self.history.append({name: array.copy() for name, array in self.memory.items()})

    def expected(self, name):
        value = self.trace.values[name]
        start = value.offset // 4
        return self.history[value.ready][value.resource][start : start + value.tensor.numel]

    def range(self, count, unit=1):
        """A buffer, a byte in it, and a view of so many elements from there."""
        name, start = (
            str(self.random.choice(list("abc"))),
            unit * int(self.random.integers((BLOCK * BLOCKS - count) // unit + 1)),
        )
        return name, 4 * start, self.memory[name][start : start + count]

    def apart(self, count, unit=1):
        while True:
            ranges = self.range(count, unit), self.range(count, unit)
            if not np.shares_memory(*(view for _, _, view in ranges)):
                return ranges

    def count(self):
        return 4 * int(self.random.integers(1, 33))

    def triple(self):
        count, salt = self.count(), len(self.commands)
        (source, source_offset, x), (target, target_offset, y) = self.apart(count, BLOCK)
        y[:] = 3 * x + salt
        written = Binding(target, Access.WRITE, 0, 0, target_offset, y.nbytes)
        self.add(
            dispatch(
                TRIPLE, written, Binding(source, Access.READ, 0, 2, source_offset, x.nbytes), count=count, salt=salt
            )
        )

    def in_place(self):
        (name, offset, x), salt = self.range(self.count(), BLOCK), len(self.commands)
        x[:] = 5 * x + salt
        size = x.nbytes if self.random.random() < 0.5 else None
        self.add(dispatch(IN_PLACE, Binding(name, Access.READ_WRITE, 0, 0, offset, size), count=len(x), salt=salt))

    def indirect(self):
        groups, (name, offset, x) = int(self.random.integers(BLOCK // 4)), self.range(BLOCK, BLOCK)
        self.memory["counts"][3] = groups
        self.add(Fill("counts", groups, 12, 4))
        x[: 4 * groups] *= 5
        self.add(dispatch(IN_PLACE, Binding(name, Access.READ_WRITE, 0, 0, offset, x.nbytes), indirect=("counts", 12)))

    def copy(self):
        (source, source_offset, x), (target, target_offset, y) = self.apart(self.count())
        y[:] = x
        self.add(Copy(source, target, x.nbytes, source_offset, target_offset))

    def fill(self):
        name, offset, x = self.range(self.count())
        x[:] = number = -len(self.commands)
        self.add(Fill(name, number, offset, x.nbytes))

    def host_write(self):
        name, offset, x = self.range(self.count())
        x[:] = self.random.integers(-99, 99, len(x))
        self.add(HostWrite(name, x.copy(), offset))

    def images(self):
        (image, other), (name, offset, x) = (
            map(str, self.random.permutation(["image", "other image"])),
            self.range(BLOCK, 4),
        )
        texels = self.memory[image]
        written, content, command = [
            (texels, x, Copy(name, image, x.nbytes, source_offset=offset)),
            (x, texels, Copy(image, name, x.nbytes, target_offset=offset)),
            (texels, self.memory[other], Copy(other, image, x.nbytes)),
            (texels, -7, Fill(image, -7)),
        ][self.random.integers(4)]
        written[:] = content
        self.add(command)


@pytest.mark.parametrize("budget", [None, 4000, 0])
def test_random_traces_agree_with_numpy(budget, request):
    for seed in range(40 if request.config.getoption("everything") else 2):
        random = np.random.default_rng([seed, budget or 1])
        made = RandomTrace(random, 60)
        trace = made.trace
        with replaying(trace, budget) as replay:
            replay.is_timing = bool(seed % 2)
            for position in random.integers(len(trace.commands) + 1, size=15).tolist():
                replay.seek(position)
                for name, raw in replay.executor.read(trace.resources).items():
                    np.testing.assert_array_equal(
                        raw.ravel(), made.history[position][name], f"{seed} {position} {name}"
                    )
                for name, array in replay.read(random.choice(list(trace.values), 3).tolist()).items():
                    np.testing.assert_array_equal(array.ravel(), made.expected(name), f"{seed} {name}")
                assert budget is None or sum(each.nbytes for each in replay._checkpoints) <= budget
            for name, raw in replay.read_raw(list(trace.values)).items():
                np.testing.assert_array_equal(raw.ravel(), made.expected(name), f"{seed} {name}")
