"""A dump or a cut of a float16 run keeps the true inputs and weights, whose rounding may be the fault."""

import numpy as np
import pytest

import vkviz
from support import DATA, arrays, assert_close, normal
from vkviz.debug.cutting import cut
from vkviz.formats.dumps import write_dump
from vkviz.formats.origin import Origin
from vkviz_runtime.runner.run import Kernels

LARGE = np.linspace(1e5, 9e5, 32, dtype=np.float32)


def normalising(role):
    graph = vkviz.Graph()
    x = graph.input("x", (32,))
    if role == "input":
        variance = graph.input("var", example=LARGE)
    elif role == "state":
        variance = graph.state("var", LARGE)
    else:
        variance = graph.constant(LARGE, name="var")
    root = variance.sqrt(name="root")
    graph.output(x.div(root, name="scaled"))
    if role == "state":
        graph.update(variance, root)
    return graph


def errors(session):
    return [(each.kind, each.node) for each in session.compare() if each.severity == "error"]


@pytest.mark.parametrize("role", ["constant", "input", "state"])
def test_a_float16_dump_shows_the_fault_and_runs_right_in_float32(tmp_path, role):
    with vkviz.Session(normalising(role), precision="fp16") as session:
        found, x = errors(session), session.inputs["x"]
        session.dump(tmp_path / "dump.npz")
        part = cut(session, "root", "scaled")
    assert role == "state" or found == [("overflow", "var")]
    np.testing.assert_array_equal(arrays(tmp_path / "dump.npz")["var"], LARGE, strict=True)
    with vkviz.Session(vkviz.load(tmp_path / "dump.npz")) as shown:
        assert errors(shown) == found
        assert (shown.tensor("var") >= 65504).all()
        assert shown.origin == Origin(Kernels.VKVIZ, ("x",), overrides={"precision": "fp16"})
    for graph in vkviz.load(tmp_path / "dump.npz"), part:
        with vkviz.Session(graph, precision="fp32") as again:
            again.run()
            assert_close(again.tensor("scaled"), x / np.sqrt(LARGE), 1e-6)


def test_a_dump_keeps_an_upload_that_is_not_the_files_constant(tmp_path):
    with vkviz.Session(normalising("constant"), precision="fp16") as session:
        session.run()
        damaged = normal(32).astype(np.float16)
        placed = {"var": session.plan.trace.values["var"].tensor}
        write_dump(tmp_path / "dump.npz", session.graph, [("var", damaged), ("x", normal(32))], {}, placed=placed)
    with vkviz.Session(vkviz.load(tmp_path / "dump.npz")) as shown:
        np.testing.assert_array_equal(shown.tensor("var"), damaged)
        np.testing.assert_array_equal(shown.graph.constants["var"].read(), LARGE)


def test_an_earlier_dump_with_a_saturated_constant_shows_the_overflow():
    with vkviz.Session(vkviz.load(DATA / "dumps" / "saturated_v2.npz")) as shown:
        assert errors(shown) == [("overflow", "var")]
        assert shown.origin == Origin(Kernels.VKVIZ, overrides={"precision": "fp16"}, saturated=("var",))
        assert "stands in for its true size" in shown.model.notes()[0]


def test_a_float16_dump_lends_its_true_inputs(tmp_path):
    inputs = {"x": normal(32, seed=3), "var": LARGE * 2}
    with vkviz.Session(normalising("input"), inputs=inputs, precision="fp16") as session:
        session.run()
        session.dump(tmp_path / "dump.npz")
    with vkviz.Session(normalising("input")) as session:
        found = session.compare(tmp_path / "dump.npz")
        np.testing.assert_equal(dict(session.inputs), inputs)
    assert [(each.kind, each.node) for each in found if each.severity == "error"] == [("overflow", "var")]


def test_a_devices_copy_takes_no_key_of_the_models(tmp_path):
    graph = vkviz.Graph()
    graph.output(graph.input("x", (3,)).add(graph.constant(np.float32([1, 2, 3]), name="w"), name="w#held_0"))
    tensors = {"x": np.float32([1, 1, 1]), "w": np.float32([1, 2, 9]), "w#held_0": np.float32([2, 3, 10])}
    with vkviz.Session(graph) as session:
        placed = {"w": session.plan.trace.values["w"].tensor}
        write_dump(tmp_path / "dump.npz", session.graph, tensors.items(), {}, placed=placed)
    with vkviz.Session(vkviz.load(tmp_path / "dump.npz")) as shown:
        shown.run()
        np.testing.assert_equal(shown.tensors(list(tensors)), tensors)
