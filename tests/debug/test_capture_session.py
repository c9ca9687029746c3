"""Stepping through a capture: views, constants, health, work groups, other shaders, dumps and cuts."""

import dataclasses
import json
import random
import struct

import numpy as np
import pytest

import vkviz
from debug.made_captures import X, capture, dispatch, read_back, shader, source, upload
from vkviz.debug import profiling, work_groups
from vkviz.debug.breakpoints import OnNan, OnOperator, OutOfRange
from vkviz.debug.captures.program import Program
from vkviz.debug.captures.provenance import _Bytes
from vkviz.debug.captures.saving import cut_capture
from vkviz.debug.captures.spans import Footprint
from vkviz.debug.check import check_capture, find_target
from vkviz.debug.profiling import tables
from vkviz.debug.shaders.stepping import GroupSteps
from vkviz.formats.gfxr.capture import Span
from vkviz_runtime.trace.commands import Access, Arguments, Binding, Copy, Fill
from vkviz_runtime.trace.descriptors import DescriptorType

CHAIN = [
    upload("x", X),
    dispatch("double", "y[i] = 2 * x[i]", ("pool", 256, X.nbytes), "x"),
    dispatch("square", "y[i] *= y[i]", ("pool", 256, X.nbytes), access=Access.READ_WRITE),
    Copy("pool", "out", X.nbytes, 256),
]
RIGHT = 4 * X * X


def chain(**facts):
    return capture(CHAIN, {"pool": 1024}, read_backs=[read_back(4, "out", RIGHT)], **facts)


def opened(made, **options):
    return vkviz.Session(made, device="interpreter", **options)


@pytest.mark.usefixtures("long_trial")
def test_it_steps_both_ways_and_times_and_traces_its_dispatches():
    with vkviz.Session(chain(labels={2: ("block", "tail")})) as session:
        np.testing.assert_array_equal(session.run()["out.1"], RIGHT, strict=True)
        assert [session.step_back().node for _ in range(2)] == ["copy_3", "square_2"]
        np.testing.assert_array_equal(session.tensor("pool.1"), 2 * X, strict=True)
        np.testing.assert_array_equal(session.memory("pool", dtype="float32", shape=[8], offset=288), 2 * X[1])

        ownership = work_groups.trace(session, 1)
        np.testing.assert_array_equal(ownership.owners // 16, np.arange(48).reshape(6, 8) // 16)
        result, is_written = GroupSteps(session, 1).after(1)
        assert (result[is_written].tolist(), is_written.sum()) == ((2 * X[:2]).ravel().tolist(), 16)

        measured = profiling.profile(session, seconds=0.01)
        assert [(line.name, line.ms > 0) for line in tables.lines(measured, tables.Grouping.OPERATOR)] == [
            ("double", True),
            ("square", True),
        ]
        assert [line.name for line in tables.lines(measured, tables.Grouping.MODULE)][1:] == ["block", "block.tail"]
        assert session.cursor == 2


@pytest.mark.parametrize(
    ("body", "declared", "dtype", "shape"),
    [
        ("y[i] = x[i] + 1", {}, "float32", (6, 8)),
        ("y[i % columns * rows + i / columns] = x[i] + 1", {}, "float32", (8, 6)),
        ("y[i] = int(x[i])", {"y": "int"}, "int32", (6, 8)),
        ("y[i] = packHalf2x16(vec2(x[i]))", {"y": "uint"}, "float16", (6, 8, 2)),
        ("y[i] = floatBitsToUint(x[i] + 1)", {"y": "uint"}, "float32", (6, 8)),
        ("y[i] = floatBitsToUint(x[i]) >> 3", {"y": "uint"}, "uint32", (6, 8)),
        ("y[i / 2].a = x[i]", {"y": "struct { float a; int b; }"}, "uint8", (24, 8)),
    ],
)
@pytest.mark.usefixtures("long_trial")
def test_the_type_is_guessed_from_what_the_shader_does_and_the_shape_from_its_constants(body, declared, dtype, shape):
    made = dispatch("some", "y[i] = x[i]", "y", "x")
    text = source(body, **declared).replace(
        "layout(binding = 0) buffer Y { struct { float a; int b; }",
        "struct S { float a; int b; };\nlayout(binding = 0) buffer Y { S",
    )
    view = Program(capture([dataclasses.replace(made, shader=shader("some", text))])).view_of("y.1")
    assert (view.dtype, view.shape, view.basis) == (dtype, shape, "bytes" if dtype == "uint8" else "guess")


@pytest.mark.usefixtures("long_trial")
def test_of_two_types_for_one_range_the_specialisation_chooses():
    head = "layout(constant_id = 0) const int HALVES = 0;\nlayout(binding = 2) buffer H { uint h[]; };"
    made = dispatch("cast", "if (HALVES == 1) h[i] = packHalf2x16(vec2(x[i])); else y[i] = -x[i]", "y", "x", head=head)
    for flag, dtype in enumerate(("float32", "float16")):
        arguments = made.arguments._replace(specialisation={0: struct.pack("<i", flag)})
        both = dataclasses.replace(made, bindings=(*made.bindings, Binding("y", Access.WRITE, 2)), arguments=arguments)
        program = Program(capture([both]))
        assert ([program.view_of(name).dtype for name in ("y.1", "y.2")], program.outputs) == ([dtype] * 2, ["y.2"])


def test_a_chosen_view_is_remembered_beside_the_capture_and_a_wrong_one_is_refused(tmp_path):
    (path := tmp_path / "run.gfxr").write_bytes(b"its content")
    with opened(chain(path=path)) as session:
        session.run()
        session.program.choose_view("out.1", shape=(4, 3, 4), packing="channels")
        for choice, words in [
            ({"shape": (49,)}, "192 bytes"),
            ({"dtype": "real"}, "no dtype"),
            ({"offset": 192}, "from 1"),
        ]:
            with pytest.raises(vkviz.InputError, match=words):
                session.program.choose_view("out.1", **choice)
    with opened(chain(path=path.rename(tmp_path / "moved.gfxr"))) as session:
        np.testing.assert_array_equal(session.run()["out.1"], RIGHT.reshape(3, 4, 4).transpose(2, 0, 1))
        assert (session.trace.values["out.1"].tensor.shape, session.program.view_of("out.1").basis) == (
            (4, 3, 4),
            "user",
        )
        session.program.choose_view("out.1", shape=(8, 2, 3), packing="channels", lanes=4)
        np.testing.assert_array_equal(
            session.tensor("out.1"), RIGHT.reshape(2, 2, 3, 4).transpose(0, 3, 1, 2).reshape(8, 2, 3)
        )
        session.program.choose_view("out.1", dtype="uint4", offset=3)
        assert session.tensor("out.1")[:2].tolist() == list(divmod(RIGHT.tobytes()[3], 16))[::-1]
        session.program.forget_view("out.1")
    assert Program(chain(path=tmp_path / "moved.gfxr")).view_of("out.1").basis == "guess"
    assert (tmp_path / "moved.gfxr").read_bytes() == b"its content"


@pytest.mark.usefixtures("long_trial")
def test_groups_are_traced_in_place_and_through_a_second_binding_of_the_same_range():
    relu = dispatch("relu", "y[i] = max(x[i], 0) + float(gl_NumWorkGroups.x - 3)", "x", "x")
    with opened(capture([upload("x", X), relu])) as session:
        np.testing.assert_array_equal(work_groups.trace(session, 1).owners // 16, np.arange(48).reshape(6, 8) // 16)
        np.testing.assert_array_equal(GroupSteps(session, 1).after(1)[0], np.where(X[2, 0] > X, 0, X))
        np.testing.assert_array_equal(*session.run().values(), X.clip(0))


@pytest.mark.usefixtures("long_trial")
def test_a_replacement_keeps_a_local_size_that_the_program_left_to_a_default(tmp_path):
    text = source("y[i] = 2 * x[i]").replace("local_size_x = 16", "local_size_x = 16, local_size_x_id = 7")
    made = dataclasses.replace(dispatch("double", "y[i] = x[i]", "y", "x"), shader=shader("double", text))
    (path := tmp_path / "decompiled.comp").write_text(text.replace("local_size_x = 16, ", ""))
    with opened(capture([upload("x", X), made]), shader={"double": path}) as session:
        np.testing.assert_array_equal(*session.run().values(), 2 * X)


@pytest.mark.usefixtures("long_trial")
def test_constants_go_by_name():
    head = "layout(constant_id = 3) const float GAIN = 1;\nlayout(binding = 2) uniform U { vec2 bias; } u;"
    made = dispatch("scale", "y[i] = GAIN * x[i] + u.bias.y", "y", "x", at=5, head=head)
    made = dataclasses.replace(
        made,
        bindings=(*made.bindings, Binding("u", Access.READ, 2, size=16, type=DescriptorType.UNIFORM_BUFFER)),
        arguments=Arguments({}, made.arguments.push, {3: struct.pack("<f", 2.5)}),
    )
    with opened(capture([upload("u", np.float32([7, 9, 0, 0])), made])) as session:
        constants = {each.name: each.numbers for each in session.viewed_run.constants(1)}
    assert constants == {"GAIN": (2.5,), "columns": (8,), "rows": (6,), "at": (5,), "u.bias": (7, 9)}


def test_health_counts_only_numbers_that_a_dispatch_wrote():
    commands = [
        upload("x", X),
        Fill("pool", pattern=b"\xff" * 4),  # a NaN, were it a float
        dispatch("double", "y[i] = 2 * x[i]", "pool", "x"),
        dispatch("double", "y[i] = 2 * x[i]", "pool", "x"),  # it changes nothing, and still writes
        dispatch("negative", "y[i] = -1 - i", "codes", y="int"),
        dispatch("move", "y[i] = x[i]", "moved", "codes"),
        dispatch("root", "y[i] = sqrt(x[i])", "a", "pool"),
        dispatch("double", "y[i] = 2 * x[i]", "b", "a"),
    ]
    with opened(capture(commands, {"pool": 1024})) as session:
        session.breakpoints = {OnNan()}
        assert (session.resume(), session.cursor) == (("root_6", "a.1 has 24 NaN"), 7)
        health = session.health()
        assert health["pool.2"] == health["pool.3"] == (-6, 6, pytest.approx(0), 0, 0, 0, 0)
        assert (health["moved.1"].lowest, session.resume()) == (-48, None)
        for condition, stop in [
            (OutOfRange(low=-7), "negative_4"),
            (OnOperator("move"), "move_5"),
            ("root_6", "root_6"),
        ]:
            session.reset()
            session.breakpoints = {condition}
            assert session.resume().node == stop


@pytest.mark.usefixtures("long_trial")
def test_a_shader_is_replaced_edited_and_given_back(tmp_path):
    (path := tmp_path / "mine.comp").write_text(source("y[i] = 3 * x[i]"))
    with opened(chain()) as session:
        session.run_to("double_1")
        session.set_shader("double", path)
        np.testing.assert_array_equal(session.tensor("pool.1"), 3 * X)
        for body, head, words in [
            ("y[i] = (", "", "mine.comp:9"),
            ("x[i] = 1", "", "writes set 0, binding 1"),
            ("y[i] = z[i]", "layout(binding = 2) buffer Z { float z[]; };", "uses set 0, binding 2"),
        ]:
            path.write_text(source(body, head=head))
            with pytest.raises(vkviz.InputError, match=words):
                session.reload_shaders()
        np.testing.assert_array_equal(session.tensor("pool.1"), 3 * X)
        (binary := tmp_path / "mine.spv").write_bytes(shader("mine", source("y[i] = -x[i]")).spirv)
        session.set_shader("double_1", binary)
        np.testing.assert_array_equal(session.tensor("pool.1"), -X)
        session.set_shader("double", None)
        np.testing.assert_array_equal(session.tensor("pool.1"), 2 * X)
        with pytest.raises(vkviz.InputError, match="not a dispatch"):
            session.set_shader("copy_3", binary)


@pytest.mark.parametrize("name", ["all.npz", "all.safetensors", "folder"])
def test_a_dump_opens_alone_shows_its_tensors_and_runs_again(tmp_path, name):
    with opened(chain()) as session:
        session.run()
        assert session.dump(tmp_path / name) == ["x.1", "pool.1", "pool.2", "out.1"]
        health = session.health()
    with vkviz.Session(vkviz.load(tmp_path / name)) as session:
        np.testing.assert_array_equal(session.run()["out.1"], RIGHT, strict=True)
        assert (session.runner.replay, session.health()) == (None, health)
    with opened(vkviz.load(tmp_path / name)) as session:
        assert session.compare().verdict == "clean"


@pytest.mark.usefixtures("long_trial")
def test_a_part_of_a_dump_shows_but_does_not_run(tmp_path):
    with opened(chain()) as session:
        session.run()
        session.dump(tmp_path / "part.npz", only=["out*"])
    with vkviz.Session(vkviz.load(tmp_path / "part.npz")) as session:
        assert list(session.run()) == session.written_names() == ["out.1"]
    with opened(vkviz.load(tmp_path / "part.npz")) as session, pytest.raises(vkviz.InputError, match="with --only"):
        session.run()


@pytest.mark.usefixtures("long_trial")
def test_a_damaged_dump_is_refused_or_works(tmp_path):
    with opened(chain()) as session:
        session.run()
        session.dump(tmp_path / "dump")
    index, choose = tmp_path / "dump" / "vkviz.json", random.Random(0)
    text, refused = index.read_text(), 0
    for _ in range(500):
        header = json.loads(text)
        parent, key = header, "capture"
        while isinstance(inner := parent[key], dict | list) and inner and choose.random() < 0.9:
            parent, key = inner, choose.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
        parent[key] = choose.choice([None, -1, 0, 3, 2**40, "x", [], {}, [1, 2, 3], 0.5])
        index.write_text(json.dumps(header))
        try:
            with vkviz.Session(vkviz.load(tmp_path / "dump")) as session:
                assert all(each.tensor.shape for each in session.trace.values.values())
                session.run()
                check_capture(session.program, find_target("vulkan-1.1"))
        except vkviz.InputError:
            refused += 1
    assert refused


def test_a_cut_runs_alone_also_in_place(tmp_path):
    with opened(chain()) as session:
        cut_capture(session.capture_run, range(2, 3), tmp_path / "cut.npz")
    with opened(vkviz.load(tmp_path / "cut.npz")) as session:
        assert [node.name for node in session.nodes] == ["input_0", "square_2"]
        np.testing.assert_array_equal(*session.run().values(), RIGHT)
        report = session.compare()
        assert (report, report.unjudged) == (
            [],
            ["any value, as interpreter was set against itself. Choose another device."],
        )
        assert "to the very bytes" in " ".join(report.coverage)


def test_sets_of_bytes_agree_with_masks():
    random, held, mask = np.random.default_rng(0), _Bytes(), np.zeros(40, bool)
    for _ in range(300):
        (start, stop), is_in = sorted(random.choice(41, 2, replace=False).tolist()), bool(random.integers(2))
        span = Span("", start, stop - start)
        assert held.meets(span) == mask[start:stop].any()
        assert (Footprint.of(Span("", 0, 40), mask).mask(span) == mask[start:stop]).all()
        held.mark(span, is_in=is_in)
        mask[start:stop] = is_in
