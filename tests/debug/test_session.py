import numpy as np
import pytest

import vkviz
from support import CORPUS, arrays, assert_close
from vkviz_runtime.graph import Graph, Input, Node, Output
from vkviz_runtime.tensor import DType, TensorSpec

BLOCK = CORPUS / "first_block"
INPUTS = arrays(BLOCK / "inputs.npz")


def open_block(**options):
    return vkviz.Session(vkviz.load(BLOCK / "model.pte"), inputs=INPUTS, **options)


@pytest.fixture(scope="module")
def reference():
    with open_block(device="reference") as session:
        session.run()
        return dict(session.written())


@pytest.mark.parametrize("memory_budget", [None, 0])
def test_a_random_walk_always_shows_tensors_as_they_were_written(memory_budget, reference):
    random = np.random.default_rng(0)
    with open_block(memory_budget=memory_budget) as session:
        assert session.plan.shares_memory == (memory_budget == 0)
        moves = [session.step, session.step, session.step_back, lambda: session.seek(int(random.integers(20)))]
        for _ in range(60):
            moves[random.integers(len(moves))]()
            name = random.choice([name for name in session.plan.inference.specs if session.is_written(name)])
            assert_close(session.tensor(name), reference[name], what=name)
        session.run()
        for name, array in session.written():
            assert_close(array, reference[name], what=name)


def test_stepping_runs_one_dispatch_at_a_time():
    with open_block() as session:
        assert session.step_back() is None
        stepped = list(iter(session.step, None))
        assert [each.node for each in stepped[:4]] == ["native_group_norm_0"] * 3 + ["split_with_sizes_copy_0"]
        assert session.step_back() is stepped[-1]
        with pytest.raises(vkviz.InputError, match="log_softmax_0 has not been computed"):
            session.tensor("log_softmax_0")
        session.step()
        assert_close(session.tensor("output_0"), arrays(BLOCK / "expected.npz")["output_0"])


def test_resume_stops_before_each_breakpoint():
    with open_block() as session:
        session.breakpoints = {"softmax_0", "sub_0"}
        for node in ("softmax_0", "sub_0"):
            session.resume()
            assert session.plan.dispatches[session.cursor].node == node
        session.resume()
        assert session.at_end


def test_a_resize_moves_tied_dims_and_keeps_the_place():
    with open_block() as session, open_block(device="reference") as reference:
        assert {dim.name: (value, dim.highest) for dim, value in session.dims.items()} == {
            "input_0.0": (2, 5),
            "input_0.2": (7, 33),
        }
        for each in (session, reference):
            each.run_to("split_with_sizes_copy_0")
            each.resize({"input_1.0": 3, "input_0.0": 4})
        assert session.shapes == {"input_0": (4, 10, 3, 13), "input_1": (3, 13)}
        assert not session.is_written("softmax_0")
        assert_close(session.tensor("split_with_sizes_copy_0:1"), reference.tensor("split_with_sizes_copy_0:1"))
        np.testing.assert_array_equal(session.tensor("input_1"), INPUTS["input_1"][:3])


def test_split_by_size_follows_every_resize():
    split = Node("split_0", "split", "split", ("x",), ("a", "b"), {"size": 6, "dim": 1})
    spec = TensorSpec((2, 12, 3, 5), DType.FLOAT32)
    graph = Graph((Input("x", spec, bounded=True),), (split,), (Output("output_0", "a"), Output("output_1", "b")))
    with vkviz.Session(graph, storage="texture3d", packing="channels") as session:
        for channels in (12, 7, 11, 8):
            x = np.random.default_rng(channels).random((2, channels, 3, 5), np.float32)
            np.testing.assert_array_equal(session.run({"x": x})["output_1"], x[:, 6:])


def test_a_rejected_shape_names_the_node_and_changes_nothing(reference):
    with open_block() as session:
        session.run_to("softmax_0")
        with pytest.raises(vkviz.NodeError, match=r"native_group_norm_0 .*: 9 channels do not divide into 2 groups"):
            session.resize({"input_0": (2, 9, 7, 13)})
        assert session.shapes["input_0"] == (2, 10, 7, 13)
        assert_close(session.tensor("softmax_0"), reference["softmax_0"])


def test_configure_keeps_the_inputs_and_the_place(reference):
    with open_block() as session:
        session.run_to("div_0")
        session.configure(precision="fp16", storage="buffer", packing="height")
        assert session.tensor("div_0").dtype == np.float16
        assert_close(session.tensor("div_0"), reference["div_0"], 2e-2)
        assert session.run()["output_0"].dtype == np.float32


def test_inputs_are_copied_and_converted():
    given = {name: np.asfortranarray(array.astype(">f8")) for name, array in INPUTS.items()}
    with open_block() as session:
        session.set_inputs(given)
        given["input_0"][...] = 0
        assert_close(session.run()["output_0"], arrays(BLOCK / "expected.npz")["output_0"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_0": INPUTS["input_0"]}, r"lack input_1 \(float32 \[33, 13\]\)"),
        (INPUTS | {"mask": 1}, "no input named mask; there are input_0, input_1"),
        (INPUTS | {"input_1": np.zeros(13)}, "input_1 takes 2 dims"),
        (INPUTS | {"input_1": np.zeros((8, 13))}, r"add_0 .* do not broadcast"),
        (INPUTS | {"input_0": np.zeros((6, 10, 7, 13))}, "at most 5 along dim 0"),
        (INPUTS | {"input_1": np.full((7, 13), "a")}, "input_1 holds <U1"),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    with open_block(device="reference") as session, pytest.raises(vkviz.InputError, match=message):
        session.run(inputs)


def test_integers_that_do_not_fit_the_device_are_refused():
    double = Node("add_0", "add", "add", ("x", "x"), ("y",))
    graph = Graph((Input("x", TensorSpec((2,), DType.INT64)),), (double,), (Output("output_0", "y"),))
    with vkviz.Session(graph) as session:
        np.testing.assert_array_equal(session.run({"x": [1, -4]})["output_0"], np.int64([2, -8]), strict=True)
        with pytest.raises(vkviz.InputError, match="x holds 4294967296, which does not fit int32"):
            session.run({"x": [1, 2**32]})
        with pytest.raises(vkviz.InputError, match=r"x holds 0\.5"):
            session.run({"x": [1, 0.5]})


def test_seeded_inputs_repeat_and_are_valid():
    def outputs(seed):
        return vkviz.Session(vkviz.load(CORPUS / "binary_ops" / "model.pte"), device="reference", seed=seed).run()

    assert all(np.isfinite(array).all() for array in outputs(0).values())
    np.testing.assert_array_equal(outputs(0)["output_0"], outputs(0)["output_0"])
    assert (outputs(0)["output_0"] != outputs(1)["output_0"]).all()
