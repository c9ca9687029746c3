"""What onnxruntime's optimisers, quantisers and language-model builder write, against onnxruntime's own answers."""

import numpy as np
import pytest

import vkviz
from support import DATA, arrays, assert_close, check_calls

NODES = arrays(DATA / "onnxruntime" / "nodes.npz")
NAMES = [key.removesuffix("/model") for key in NODES if key.endswith("/model")]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:  # the registry's tests hold each operator's shaders to its reference
        metafunc.parametrize(
            "device", ["reference", None] if metafunc.config.getoption("everything") else ["reference"]
        )


@pytest.mark.parametrize("name", NAMES)
def test_a_node_agrees_with_onnxruntime(name, device, tmp_path):
    (tmp_path / "model.onnx").write_bytes(NODES[f"{name}/model"])
    graph = vkviz.load(tmp_path / "model.onnx")
    assert len(graph.nodes) == 1
    with vkviz.Session(graph, device=device) as session:
        outputs = session.run({port.name: NODES[f"{name}/input_0"] for port in graph.inputs})
    for key, got in outputs.items():
        expected = NODES[f"{name}/{key}"]
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert_close(got, expected, 2e-3 if got.dtype == np.float16 else 1e-5, key)


@pytest.mark.parametrize("name", ["dynamic_int8", "4bit_residual"])
def test_a_quantised_model_runs_right_and_is_judged_clean(name):
    folder = DATA / "onnxruntime" / name
    with vkviz.Session(vkviz.load(folder / "model.onnx")) as session:
        check_calls(session, folder)
        assert session.compare().verdict == "clean"
