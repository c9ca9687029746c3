"""What only other programs ask of the executor: any image, device addresses, long traces, and what it must refuse."""

import struct
from contextlib import closing

import numpy as np
import pytest

import vkviz
from vkviz_runtime.errors import DispatchLostError, HangError, LimitError
from vkviz_runtime.gpu.connecting import Vulkan
from vkviz_runtime.gpu.local import LocalExecutor
from vkviz_runtime.trace import replay as replay_module
from vkviz_runtime.trace.commands import (
    Access,
    Arguments,
    Binding,
    Copy,
    Deferred,
    Dispatch,
    Fill,
    HostWrite,
    RegionCopy,
    Rows,
    Shader,
    Skipped,
)
from vkviz_runtime.trace.compiler import compile_shaders
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.dataflow import traced
from vkviz_runtime.trace.descriptors import TEXEL_FORMATS, DescriptorType, TexelView, ViewType
from vkviz_runtime.trace.replay import Replay, Variant
from vkviz_runtime.trace.trace import Resource

FORMATS = {each.name: each for each in TEXEL_FORMATS.values()}
COUNT = Shader("count", "#version 450\nlayout(binding = 0) buffer X { uint x[]; };\nvoid main() { x[0] += 1; }")
CHASE = Shader(
    "chase",
    """#version 450
#extension GL_EXT_buffer_reference : require
layout(buffer_reference) buffer Link;
layout(buffer_reference, std430, buffer_reference_align = 8) buffer Link {
  Link next; int visits; layout(row_major) mat2 turn;
};
layout(push_constant) uniform Pushed { Link first; };
void main() {
  Link at = first;
  for (int i = 0; i < 3; ++i) { atomicAdd(at.visits, int(at.turn[0].y)); at = at.next; }
}""",
)
LINK = np.dtype([("next", "u8"), ("visits", "i8"), ("turn", "f4", (2, 2))])
A, B = 0x3_0200_0000, 0x7F00_FFFF_FFC0  # the second crosses a multiple of 2**32


def once(shader, *bindings, push=b"", addressed=(), **more):
    return Dispatch(shader, bindings, (1, 1, 1), (1, 1, 1), Arguments({}, push, {}, **more), addressed=addressed)


def replaying(trace, budget=None):
    """In this process, which is quicker than a child, but with all that a child's device has."""
    return closing(Replay(Connection(lambda: LocalExecutor(guarded=True)), trace, budget))


def final(replay, name):
    replay.seek(len(replay.trace.commands))
    return replay.executor.read({name: replay.trace.resources[name]})[name]


def test_random_boxes_of_texels_go_where_numpy_puts_them():
    random = np.random.default_rng(0)
    for names, shapes in [
        (("R8_UNORM", "R8_SINT"), (((9, 1, 4), 1), ((7, 1, 3), 1))),
        (("R16G16_SFLOAT", "B8G8R8A8_SRGB"), (((6, 5, 4), 2), ((5, 6, 3), 2))),
        (("R32G32_UINT", "R16G16B16A16_UNORM"), (((4, 3, 5), 3), ((5, 4, 3), 3))),
    ]:
        images = {name: Resource.image(FORMATS[name], *shape) for name, shape in zip(names, shapes, strict=True)}
        size, data = FORMATS[names[0]].nbytes, random.integers(64, size=4096, dtype=np.uint8)
        memory = {name: np.full((*each.extents[::-1], size), 0x25, np.uint8) for name, each in images.items()}
        commands, buffer = [], data.copy()

        def side(name, extents, size=size, memory=memory, images=images, buffer=buffer):
            if name == "buffer":
                rows = Rows(8 * int(random.integers(9)), size, 12 * size, 7 * 12 * size)
                strides = rows.slice_bytes, rows.row_bytes, size, 1
                return rows, np.ndarray((*extents[::-1], size), np.uint8, buffer, rows.offset, strides)
            at = [
                int(random.integers(most - each + 1)) for most, each in zip(images[name].extents, extents, strict=True)
            ]
            return tuple(at), memory[name][tuple(slice(a, a + b) for a, b in zip(at, extents, strict=True))[::-1]]

        for _ in range(30):
            source, target = map(str, random.permutation([*names, "buffer"])[:2])
            extents = tuple(
                int(random.integers(min(pair)) + 1) for pair in zip(shapes[0][0], shapes[1][0], strict=True)
            )
            (source_at, read), (target_at, written) = side(source, extents), side(target, extents)
            written[...] = read
            commands.append(RegionCopy(source, target, extents, source_at, target_at))
        with replaying(traced(images | {"buffer": data}, commands, unset_byte=0x25)) as replay:
            for name, expected in (memory | {"buffer": buffer}).items():
                assert final(replay, name).tobytes() == expected.tobytes(), name


def test_layers_are_cleared_copied_and_converted():
    names = {"wide": "R32_SFLOAT", "narrow": "R16_SFLOAT"}
    images = {name: Resource.image(FORMATS[texels], (2, 2, 3), 2) for name, texels in names.items()}
    content = np.arange(12, dtype=np.float32)
    commands = [
        HostWrite("wide", Deferred(48, lambda: content.view(np.uint8))),
        Fill("wide", pattern=struct.pack("4f", 0.5, 0, 0, 0), layers=range(1, 2)),
        RegionCopy("wide", "wide", (2, 2, 1), (0, 0, 1), (0, 0, 2)),
        Skipped("drawing"),
        RegionCopy("wide", "narrow", (2, 2, 3), is_blit=True),
    ]
    trace = traced(images, commands)
    assert trace.reads[:2] == [(), ("wide.1",)]
    with replaying(trace) as replay:
        narrow = replay.read(["narrow.1"])["narrow.1"]
    np.testing.assert_array_equal(narrow, np.float16([0, 1, 2, 3, *[0.5] * 8]).reshape(3, 2, 2), strict=True)


def test_addresses_in_memory_lead_where_they_led_and_stay_as_they_were():
    a, b = np.zeros(4, LINK), np.zeros(4, LINK)
    a[1], b[3] = (B + 96, 10, [[1, 2], [3, 4]]), (0xDEAD_0000, 20, [[5, 6], [7, 8]])
    addressed = Binding("a", Access.READ_WRITE, address=A), Binding("b", Access.READ_WRITE, offset=64, address=B + 64)
    chase = once(CHASE, push=struct.pack("Q", A + 32), addressed=addressed)
    trace = traced({"a": a.view(np.uint8), "b": b.view(np.uint8)}, [chase])
    a["visits"][1], b["visits"][3] = 13, 27
    assert trace.only_possible == trace.reads == [("a", "b")]
    with replaying(trace) as replay:
        _, tried = replay.try_out(Variant(0, [chase]), trace.resources)
        for name, expected in {"a": a, "b": b}.items():
            assert tried[name].tobytes() == final(replay, name).tobytes() == expected.tobytes()


def with_capability(number):
    spirv = compile_shaders([COUNT])[COUNT]
    return COUNT._replace(spirv=spirv[:20] + struct.pack("2I", 2 << 16 | 17, number) + spirv[20:])


def test_only_a_cpu_runs_more_groups_than_it_states(limited):
    dispatch = Dispatch(COUNT, (Binding("x", Access.READ_WRITE),), (1, 1, 1), (1, 1, 1), Arguments({}, b"", {}))
    trace = traced({"x": np.zeros(4, np.uint32)}, [dispatch])
    limited(groups=(0, 0, 0), is_cpu=True)
    with replaying(trace) as replay:
        assert final(replay, "x")[0] == 1
    limited(groups=(0, 0, 0), is_cpu=False)
    with replaying(trace) as replay, pytest.raises(LimitError, match="this device allows 0"):
        replay.seek(1)


def test_what_the_device_lacks_stops_the_replay_there_and_no_sooner():
    x = Binding("x", Access.READ_WRITE)
    as_texels = x._replace(type=DescriptorType.STORAGE_TEXEL_BUFFER, view=TexelView(FORMATS["R8G8B8A8_SRGB"]))
    refused = {
        "SPIR-V capability Kernel": once(with_capability(6), x),
        "subgroups of 1024": once(COUNT, x, subgroup_size=1024),
        "4,096 bytes of push constants": once(COUNT, x, push=bytes(4096)),
        "2,000 storage buffers": once(COUNT, *(x._replace(element=each) for each in range(2000))),
        "texel buffer of R8G8B8A8_SRGB": once(COUNT, x, as_texels._replace(number=1, access=Access.READ)),
    }
    for words, dispatch in refused.items():
        with replaying(traced({"x": np.zeros(4, np.uint32)}, [Fill("x", 7), dispatch])) as replay:
            if "storage buffers" in words and not replay.device.limits.is_cpu:  # a GPU may allow a million
                continue
            with pytest.raises(LimitError, match=words):
                replay.seek(2)
            assert replay.read(["x.1"])["x.1"].tolist() == [7] * 4


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (RegionCopy("image", "x", (5, 1, 1), target_at=Rows(0, 2, 16, 16)), r"which has \(4, 4, 2\)"),
        (RegionCopy("image", "x", (4, 4, 2), target_at=Rows(0, 2, 16, 64)), "which has 64"),
        (RegionCopy("x", "image", (1, 1, 1), Rows(0, 4, 4, 4)), "differ in size"),
        (RegionCopy("x", "image", (2, 2, 1), Rows(0, 2, 2, 8)), "rows of texels overlap"),
        (RegionCopy("x", "image", (1, 1, 1)), "lie in rows"),
        (RegionCopy("image", "image", (2, 2, 1), target_at=(1, 1, 0)), "overlap"),
        (Fill("image", layers=range(1, 3)), "layers 1 to 3"),
        (once(COUNT, Binding("x", Access.READ, element=1)), "has a gap"),
        (once(COUNT, Binding("x", Access.READ, type=DescriptorType.SAMPLED_IMAGE)), "cannot be bound as"),
        (once(COUNT, Binding("image", Access.READ, view=TexelView(FORMATS["R32_UINT"]))), "cannot be seen as"),
        (once(COUNT, Binding("image", Access.READ, view=TexelView(FORMATS["R16_UINT"], ViewType.CUBE))), "not suit"),
        (once(COUNT, addressed=(Binding("x", Access.READ),)), "each with its address"),
    ],
)
def test_a_wrong_command_is_refused(command, words):
    with pytest.raises(vkviz.InputError, match=words):
        traced({"x": Resource.of_bytes(64), "image": Resource.image(FORMATS["R16_UINT"], (4, 4, 2), 2)}, [command])


def test_an_edge_is_certain_only_where_the_ranges_agree():
    def uses(access, offset, size):
        return once(COUNT, Binding("x", access, offset=offset, size=size))

    commands = [
        uses(Access.WRITE, 0, 64),
        uses(Access.WRITE, 64, 64),
        uses(Access.READ, 0, None),
        uses(Access.WRITE, 0, None),  # it may leave what the second wrote
        uses(Access.READ, 64, 64),
        Copy("x", "y", 16, source_offset=64),
    ]
    trace = traced({"x": Resource.of_bytes(256), "y": Resource.of_bytes(16)}, commands)
    _, (second,), _, (wide,), *_ = trace.writes
    assert (trace.reads[2], trace.only_possible[2]) == (("x.1", second, "x"), (second, "x"))
    assert trace.reads[4] == trace.only_possible[4] == (wide, second)
    assert (trace.reads[5], trace.only_possible[5]) == ((wide,), ())


def test_random_ranges_have_the_writers_and_lifetimes_that_each_byte_gives():
    random = np.random.default_rng(0)
    commands = []
    for _ in range(300):
        start, stop = sorted(4 * random.choice(17, 2, replace=False))
        access = list(Access)[random.integers(3)]
        commands.append(once(COUNT, Binding("x", access, offset=int(start), size=int(stop - start))))
    trace = traced({"x": Resource.of_bytes(64)}, commands)
    writers = [np.full(64, "x", object)]
    for index, command in enumerate(trace.commands):
        (binding,), now = command.bindings, writers[-1].copy()
        part = slice(binding.offset, binding.offset + binding.size)
        certain = set(trace.reads[index]) - set(trace.only_possible[index])
        assert certain <= set(now[part]) <= set(trace.reads[index]) or not binding.reads
        if binding.writes:
            now[part] = binding.value
        else:
            assert trace.values[binding.value].ready <= index <= trace.values[binding.value].lasts
        writers.append(now)
    for value in trace.values.values():
        part = slice(value.offset, value.offset + value.tensor.nbytes)
        unchanged = [at for at, each in enumerate(writers) if (each[part] == writers[value.ready][part]).all()]
        assert (unchanged[0], unchanged[-1]) == (value.ready, value.lasts)


def counting(length):
    return traced({"x": Resource.of_bytes(2**22)}, [once(COUNT, Binding("x", Access.READ_WRITE, size=4))] * length)


def test_a_long_trace_runs_in_few_submits_and_keeps_small_checkpoints(monkeypatch):
    monkeypatch.setattr(replay_module, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(replay_module, "_BATCH_SECONDS", np.inf)
    with replaying(counting(200), budget=64) as replay:
        replay.seek(200)
        assert replay.executor.counts().recordings < 10
        assert max(each.nbytes for each in replay._checkpoints) == 4
        for count in (199, 120, 3):
            assert replay.read([f"x.{count}"])[f"x.{count}"].view(np.uint32) == count


def test_a_hang_in_a_batch_is_pinned_to_its_dispatch(monkeypatch):
    with replaying(counting(12)) as replay:
        real_run = LocalExecutor.run

        def hanging_run(executor, start, stop, timed):
            if start <= 7 < stop:
                raise HangError("late")
            return real_run(executor, start, stop, timed)

        monkeypatch.setattr(LocalExecutor, "run", hanging_run)
        with pytest.raises(DispatchLostError, match="late in dispatch 7") as caught:
            replay.seek(12)
        assert caught.value.is_hang


@pytest.mark.usefixtures("long_trial")
def test_a_real_hang_in_a_batch_is_pinned_to_its_dispatch():
    slow = Shader(
        "slow",
        """#version 450
layout(binding = 0) buffer X { uint x[]; };
void main() { for (int i = 0; i < 60000; ++i) atomicAdd(x[0], 1); }""",
    )
    x = Binding("x", Access.READ_WRITE)
    commands = [Dispatch(slow, (x,), (60000, 60000 if at == 3 else 0, 1), (1, 1, 1)) for at in range(6)]
    connection = Connection(Vulkan(guarded=True, timeout=3).open)
    with (
        closing(Replay(connection, traced({"x": Resource.of_bytes(4)}, commands))) as replay,
        pytest.raises(DispatchLostError, match="had not finished after 3 s in dispatch 3"),
    ):
        replay.seek(6)
