"""The host computes float64 between the device's dispatches, so a model gets the digits that it asked for."""

import dataclasses

import numpy as np
import pytest

import vkviz
from support import normal
from vkviz_runtime.errors import LimitError

EPOCH = 1_700_000_000.25


def f64(graph, number):
    return graph.constant(number, dtype="float64")


def cancelling(storage=None):
    """Floats go from the device into float64, where float32 would lose them altogether, and back."""
    graph = vkviz.Graph(storage=storage)
    x = graph.input("x", (graph.dim("rows", 3, max=64), 5))
    late = graph.add(x.relu(name="before").astype("float64"), f64(graph, EPOCH) * f64(graph, 2), name="late")
    since = graph.sub(late, 2 * EPOCH, name="since")
    graph.output(since.astype("float32").neg(name="after"), late, graph.gt(since, f64(graph, 0.5)))
    return graph


def check_cancelling(outputs, x):
    late = np.maximum(x, 0).astype(np.float64) + 2 * EPOCH
    expected = [-(late - 2 * EPOCH).astype(np.float32), late, late - 2 * EPOCH > 0.5]
    for got, right in zip(outputs.values(), expected, strict=True):
        np.testing.assert_array_equal(got, right, strict=True)


@pytest.mark.parametrize("options", [{}, {"storage": "texture3d", "memory_budget": 0}, {"isolated": True}])
def test_float64_keeps_its_digits_through_calls_and_resizes(options):
    with vkviz.Session(cancelling(), **options) as session:
        for seed, rows in enumerate([3, 3, 64, 1]):
            x = normal(rows, 5, seed=seed)
            check_cancelling(session.run({"x": x}), x)
            np.testing.assert_array_equal(session.tensor("late"), session.outputs()["output_1"], strict=True)
        assert {"late", "since"} <= session.plan.host_nodes.keys()
        assert session.plan.host_nodes.keys().isdisjoint({"before", "after"})


def test_host_nodes_can_be_stepped_read_and_edited():
    x = normal(3, 5)
    with vkviz.Session(cancelling(), inputs={"x": x}) as session:
        session.run_to("late")
        assert not session.is_written("since")
        assert session.health()["late"].highest == float(x.max()) + 2 * EPOCH
        while session.step():
            pass
        for _ in range(4):
            session.step_back()
        check_cancelling(session.outputs(), x)
        session.edit("late", 2 * EPOCH + 0.125)
        assert (session.outputs()["output_0"] == -0.125).all()
        session.undo_edits()
        check_cancelling(session.outputs(), x)


def test_an_edit_of_a_host_node_is_not_taken_for_the_same_work():
    with vkviz.Session(cancelling(), inputs={"x": np.ones((3, 5))}) as session:
        session.run()
        nodes = [
            dataclasses.replace(n, attributes={"alpha": 0}) if n.name == "since" else n for n in session.graph.nodes
        ]
        session.set_graph(dataclasses.replace(session.graph, nodes=tuple(nodes)))
        assert (session.outputs()["output_0"] == -np.float32(2 * EPOCH + 1)).all()


def test_a_precision_puts_float64_on_the_device_until_it_is_lifted():
    graph = vkviz.Graph()
    table = (f64(graph, [EPOCH]) + 1 - f64(graph, [EPOCH])).astype("float32")
    graph.output(graph.input("x", (1,)) * table)
    with vkviz.Session(graph, inputs={"x": [3]}) as session:
        for precision, expected in [(None, 3), ("fp32", 0), (None, 3)]:
            session.configure(precision=precision, storage=None, packing=None)
            assert session.run()["output_0"].tolist() == [expected]
            assert bool(session.plan.host_nodes) == (precision is None)


@pytest.mark.parametrize("isolated", [False, True])
def test_float64_state_keeps_its_digits(isolated):
    graph = vkviz.Graph()
    clock = graph.state("clock", [EPOCH], dtype="float64")
    later = clock + graph.input("tick", (1,), dtype="float64")
    graph.update(clock, later)
    graph.output(later, clock)
    with vkviz.Session(graph, inputs={"tick": [1e-3]}, isolated=isolated) as session:
        now = EPOCH
        for _ in range(3):
            assert [each.item() for each in session.run().values()] == [now + 1e-3, now]
            assert session.outputs()["output_0"] == now + 1e-3  # the same call again
            assert session.tensor("clock") == now
            now += 1e-3
        session.reset_state()
        session.set_inputs({"tick": [1024]})
        session.configure(precision="fp32", storage=None, packing=None)
        coarse = session.run()["output_0"]
        session.configure(precision=None, storage=None, packing=None)
        assert session.run()["output_0"] == coarse + 1024


def test_range_decisions_and_sizes_follow_float64():
    graph = vkviz.Graph()
    x = graph.input("x", (4,), dtype="float64")
    above = graph.gt(x, f64(graph, 1e200))
    graph.output((x * x).log().astype("float32"), x.floor(), x.is_inf(), x.argsort(), x[: above.sum()])
    values = np.float64([1e120, 1e100 + 1e85, 1e100, 2**40 + 0.5])
    with vkviz.Session(graph, inputs={"x": values}) as session:
        logarithms, floors, infinite, order, some = session.run().values()
        assert not session.health()["x"].infinities
    np.testing.assert_allclose(logarithms, 2 * np.log(values), rtol=1e-7)
    assert (floors[3], infinite.any(), order.tolist(), some.size) == (2**40, False, [3, 2, 1, 0], 0)


def test_what_the_host_cannot_hand_back_names_its_node():
    graph = vkviz.Graph()
    whole = graph.cast(graph.input("x", (2,), dtype="float64"), dtype="int64", name="whole")
    graph.output(graph.index(f64(graph, [0.1, 0.2]), whole.clamp(0, 5), name="pick"))
    with vkviz.Session(graph) as session:
        assert session.run({"x": [1.5, -np.inf]})["output_0"].tolist() == [0.2, 0.1]
        with pytest.raises(LimitError, match=r"whole \(cast\): whole holds 5000000000, which does not fit"):
            session.run({"x": [0, 5e9]})
        with pytest.raises(vkviz.NodeError, match=r"pick \(index\): index 2 is out of range") as caught:
            session.run({"x": [0, 2]})
        assert not isinstance(caught.value, LimitError)
        assert session.cursor == session.plan.spans["pick"].start


def test_integers_that_pass_through_floats_keep_their_digits():
    graph = vkviz.Graph()
    x = graph.input("x", (2,), dtype="int64")
    graph.output(x.mean(), graph.pow_in_type(x % 4, 19.0))
    with vkviz.Session(graph) as session:
        assert [each.tolist() for each in session.run({"x": [2**30 + 3, 2**30 + 3]}).values()] == [
            2**30 + 3,
            [3**19] * 2,
        ]


def test_float64_scales_and_scalars_leave_float32_work_on_the_device():
    graph = vkviz.Graph()
    x, scales = graph.input("x", (2, 4)), f64(graph, [0.5, 0.25])
    codes = graph.quantize(x * f64(graph, 0.1), scales, per="channel")
    graph.output(graph.dequantize_blocks(codes, scales, per="channel"), scales.astype("float32"), x > f64(graph, 0.1))
    with vkviz.Session(graph, device="reference") as session:
        assert not session.plan.host_steps
