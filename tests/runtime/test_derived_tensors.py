"""The tensors that planning adds to a model: their names, and the memory of those that only loading needs."""

import json
import os
import pickle

import numpy as np
import onnx.parser
import pytest

import vkviz
from support import assert_close, command
from vkviz_runtime.names import Derived, source_of

MIB = 2**20


def test_a_derived_name_equals_only_its_like():
    name = Derived(Derived("x#y", "edit"), "upload")
    assert (f"{name}", source_of(name)) == ("x#y#edit#upload", "x#y")
    assert len({name, pickle.loads(pickle.dumps(name)), f"{name}", Derived("x#y#edit", "upload")}) == 3


@pytest.fixture
def misleading(tmp_path):
    """Its nodes are named as vkviz shows tensors of its own."""
    text = "g (float[2,3] x) => (float[2,3] y) { a = Neg(x)\n b = Neg(a)\n y = Neg(b) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]>\n{text}')
    for node, name in zip(model.graph.node, ("x#upload", "#health", "output_0#download"), strict=True):
        node.name = name
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_model_may_use_any_name(misleading):
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    with vkviz.Session(vkviz.load(misleading), storage="texture3d", isolated=True) as session:
        assert [node.name for node in session.graph.nodes] == ["x#upload", "#health", "output_0#download"]
        np.testing.assert_array_equal(session.run({"x": x})["output_0"], -x)
        np.testing.assert_array_equal(session.tensor("x#upload"), -x)
        assert session.health()["#health"].highest == 6


def test_planning_needs_no_compiler(misleading, tmp_path):
    environment = os.environ | {"PATH": "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    result = command("plan", misleading, "--json", env=environment)
    assert [each["node"] for each in json.loads(result.stdout)["dispatches"]][:2] == ["x", "x#upload"]


def dequantised_layers(count, width):
    random, graph = np.random.default_rng(0), vkviz.Graph()
    x = graph.input("x", (graph.dim("rows", 1, max=4), width))
    for number in range(count):
        codes = graph.constant(random.integers(256, size=(width, width), dtype=np.uint8))
        scales = graph.constant(random.random((width, width // 32), np.float32) / 99, name=f"scales_{number}")
        x = x @ codes.dequantize_blocks(scales, per="block", dim=1, block=(32,))
    graph.output(x)
    return graph


def test_a_weight_keeps_only_its_codes_and_its_floats():
    one, three = (vkviz.Session(dequantised_layers(count, 1024), device="reference").plan for count in (1, 3))
    assert 5 * MIB < sum(each.nbytes for each in one.after_load.resources.values()) < 6 * MIB
    at_load = [sum(plan.trace.resources[name].nbytes for name in plan.load_scratch) for plan in (one, three)]
    assert 0 < at_load[1] < 1.5 * at_load[0]  # the layers share it


def test_scratch_of_the_load_phase_is_freed_and_can_still_be_read():
    with vkviz.Session(dequantised_layers(2, 64)) as session:
        expected, plan, executor = session.run()["output_0"], session.plan, session.replay.executor
        assert plan.load_scratch.isdisjoint(executor._resources.objects)
        created = executor.counts().resources_created
        session.resize({"rows": 2})
        session.resize({"rows": 1})
        assert executor.counts().resources_created == created

        spread = next(each.bindings[0] for each in plan.dispatches if each.bindings[0].resource in plan.load_scratch)
        np.testing.assert_array_equal(np.unique(session.tensor(spread.value)), np.unique(session.tensor("scales_0")))
        assert_close(session.run()["output_0"], expected)
        assert plan.load_scratch.isdisjoint(executor._resources.objects)
        assert not session.compare()
