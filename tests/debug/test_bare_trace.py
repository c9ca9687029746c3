"""A session on a hand-written trace, with no graph."""

import numpy as np
import pytest

import vkviz
from vkviz.debug import work_groups
from vkviz.debug.breakpoints import OnNan, OnOperator, OutOfRange
from vkviz_runtime.trace.commands import Access, Binding, Dispatch, Fill, Shader
from vkviz_runtime.trace.dataflow import traced
from vkviz_runtime.trace.trace import Trace

HEAD = "#version 450\nlayout(local_size_x = 4) in;\n#define AT gl_GlobalInvocationID.x\n"
Y = "layout(binding = 0) buffer Y { float y[]; };\n"
ROOT = Shader("root", HEAD + Y + "layout(binding = 1) buffer X { float x[]; };\nvoid main() { y[AT] = sqrt(x[AT]); }")
SHIFT = Shader("shift", HEAD + Y + "void main() { if (y[AT] != 1.0) y[AT] -= 3.0; }")
X = np.arange(64, dtype=np.float32).reshape(8, 8) ** 2
ROOTS = np.sqrt(X)
SHIFTED = np.where(ROOTS == 1, ROOTS, ROOTS - 3)
GROUP_OF_EACH = np.arange(64).reshape(8, 8) // 4


def dispatch(shader, *bindings, **more):
    return Dispatch(shader, bindings, (64, 1, 1), (4, 1, 1), **more)


TRACE = traced(
    {"x": X, "y": np.zeros_like(X)},
    [
        dispatch(ROOT, Binding("y", Access.WRITE, value="roots"), Binding("x", Access.READ, 1)),
        dispatch(SHIFT, Binding("y", Access.READ_WRITE, value="shifted")),
        dispatch(ROOT, Binding("x", Access.WRITE, value="last"), Binding("y", Access.READ, 1)),
    ],
)


@pytest.fixture(scope="module")
def opened():
    with vkviz.Session(TRACE) as session:
        yield session


@pytest.fixture
def session(opened):
    opened.reset()
    return opened


def test_it_steps_both_ways_and_keeps_what_was_overwritten(session):
    assert [session.step().node for _ in range(3)] == ["root_0", "shift_1", "root_2"]
    assert session.step() is None
    for name, expected in {"shifted": SHIFTED, "roots": ROOTS, "x": X}.items():
        np.testing.assert_allclose(session.tensor(name), expected, 1e-6, strict=True)
    assert [session.step_back().node for _ in range(2)] == ["root_2", "shift_1"]
    assert session.written_names() == ["x", "y", "roots"]
    with pytest.raises(vkviz.InputError, match="not been computed"):
        session.tensor("shifted")
    session.run_to("shift_1")
    np.testing.assert_allclose(session.tensor("shifted"), SHIFTED, 1e-6)
    assert {name: health.lowest for name, health in session.health().items()} == {
        "x": 0,
        "y": 0,
        "roots": 0,
        "shifted": -3,
    }


@pytest.mark.parametrize(
    ("condition", "node", "cursor"),
    [(OnNan(), "root_2", 3), (OutOfRange(low=0), "shift_1", 2), (OnOperator("shift"), "shift_1", 1)],
)
def test_breakpoints_stop_it(session, condition, node, cursor):
    session.breakpoints = {condition}
    assert (session.resume().node, session.cursor) == (node, cursor)


@pytest.mark.parametrize("index", range(3))
def test_each_element_has_its_group_also_in_place(session, index):
    session.seek(3)
    ownership = work_groups.trace(session, index)
    np.testing.assert_array_equal(ownership.owners // ownership.group_size, GROUP_OF_EACH)
    np.testing.assert_allclose(session.tensor("shifted"), SHIFTED, 1e-6)


def test_the_groups_of_an_indirect_dispatch_on_part_of_a_buffer():
    second_half = Binding("y", Access.READ_WRITE, offset=256)
    commands = [Fill("y", 5), dispatch(SHIFT, second_half, indirect=("counts", 0))]
    resources = {"y": np.zeros(128, np.float32), "counts": np.array([3, 1, 1], np.int32)}
    with vkviz.Session(traced(resources, commands)) as session:
        assert work_groups.trace(session, 1).owners.tolist() == [0] * 4 + [4] * 4 + [8] * 4 + [-1] * 52
        with pytest.raises(vkviz.InputError, match="fill_0 has no work groups"):
            work_groups.trace(session, 0)


def test_its_verdict_is_never_clean(session):
    report = session.compare()
    assert ([(each.node, each.kind) for each in report], session.at_end) == ([("root_2", "undefined")], True)
    assert session.compare(sanitise_for=0).verdict == "incomplete"


def test_what_needs_a_model_says_so(session, tmp_path):
    for action in (
        session.run,
        lambda: session.graph,
        lambda: session.compare("fp16"),
        lambda: session.resize({"x": (2, 2)}),
        lambda: session.edit("x", X),
        lambda: session.dump(tmp_path / "dump.npz"),
        lambda: vkviz.Session(TRACE, precision="fp16"),
        lambda: vkviz.Session(TRACE, device="reference"),
    ):
        with pytest.raises(vkviz.InputError, match="needs a model"):
            action()
    with pytest.raises(vkviz.InputError, match="make it with `traced`"):
        vkviz.Session(Trace(TRACE.resources, TRACE.commands))
    with pytest.raises(vkviz.InputError, match="roots"):
        session.tensor("root")
