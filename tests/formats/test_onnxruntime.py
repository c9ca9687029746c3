"""What onnxruntime's optimisers, quantisers and language-model builder write, against onnxruntime's own answers."""

import re

import numpy as np
import onnx.parser
import pytest

import vkviz
from support import DATA, arrays, assert_close, check_calls, normal

NODES = arrays(DATA / "onnxruntime" / "nodes.npz") | arrays(DATA / "onnxruntime" / "standard_nodes.npz")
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
    assert sum(not node.name.endswith(".count") for node in graph.nodes) == 1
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


def answers(folder, text, **inputs):
    """Of a graph's text, in which `ms.` stands for onnxruntime's domain."""
    imports = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "com.microsoft.nchwc" : 1]>'
    model = onnx.parser.parse_model(f"{imports} g () => () {{ {text.replace('ms.', 'com.microsoft.')} }}")
    for name, x in inputs.items():
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.numpy_helper.from_array(x).data_type, x.shape)
        )
    written = [name for node in model.graph.node for name in node.output if name in ("got", "expected")]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, written))
    onnx.save(model, folder / "model.onnx")
    with vkviz.Session(vkviz.load(folder / "model.onnx"), device="reference") as session:
        return list(session.run(inputs).values())


SHAPES = {
    "x": (2, 3, 5, 6),
    "w": (4, 2, 3, 6),
    "m": (6, 6),
    "a": (6,),
    "b": (6,),
    "c": (6,),
    "q": (1, 3, 6),
    "t": (9, 3),
}
OPERANDS = {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(SHAPES.items())} | {
    "last": np.int32([2]),
    "half": np.ones((6, 6), np.float16),
    "total": np.asarray(3, np.int32),
    "octets": np.ones((4, 1, 8), np.uint8),
}
TO_SECOND, TO_LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
GROUPED = "ms.GroupQueryAttention<num_heads = 1, kv_num_heads = 1"


@pytest.mark.parametrize(
    "text",
    [
        f"got = ms.NhwcConv<strides = [1, 2]>(x, w) i = {TO_SECOND}(x) k = {TO_SECOND}(w)"
        f" y = Conv<strides = [1, 2]>(i, k) expected = {TO_LAST}(y)",
        f"got = ms.GroupNorm<groups = 3, activation = 1>(x, a, b) i = {TO_SECOND}(x)"
        f" n = GroupNormalization<num_groups = 3>(i, a, b) y = {TO_LAST}(n) s = Sigmoid(y) expected = Mul(y, s)",
        "got = ms.SkipGroupNorm<groups = 2, activation = 0>(x, a, b, x, c) s = Sum(x, x, c)"
        " expected = ms.GroupNorm<groups = 2, activation = 0>(s, a, b)",
        "got = ms.BiasSplitGelu(q, a) s = Add(q, a) v, g = Split<axis = 2, num_outputs = 2>(s) e = Gelu(g)"
        " expected = Mul(v, e)",
        "got = ms.BiasAdd(q, a, q) expected = Sum(q, a, q)",
        "got = ms.GemmFastGelu(q, m, a) p = MatMul(q, m) expected = ms.FastGelu(p, a)",
        f"got = {GROUPED}, do_rotary = 1, k_norm_epsilon = 0.5>(q, q, q, , , last, total, t, t, , , , , , a, b)"
        " u = SimplifiedLayerNormalization<epsilon = 1e-6>(q, a) k = SimplifiedLayerNormalization<epsilon = 0.5>(q, b)"
        f" expected = {GROUPED}, do_rotary = 1>(u, k, q, , , last, total, t, t)",
    ],
    ids=lambda text: re.findall(r"ms\.(\w+)", text)[0],
)
def test_what_onnxruntime_runs_only_on_a_gpu_equals_the_nodes_that_it_stands_for(text, tmp_path):
    assert_close(*answers(tmp_path, text, **OPERANDS), 1e-6)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("ms.nchwc.ReorderInput(x)", "ORT_ENABLE_EXTENDED"),
        ('ms.FusedGemm<activation = "ScaledTanh">(m, m)', "the activation ScaledTanh"),
        ("ms.Gelu<fast = 1>(x)", "fast"),
        ("ms.Attention<num_heads = 2, do_rotary = 1>(q, m)", "rotary embeddings without tables"),
        ("ms.MultiHeadAttention<num_heads = 4>(q, q, q)", r"4 heads \* width"),
        (f'{GROUPED}, k_quant_type = "PER_TENSOR">(q, q, q, , , last, total)', "its cache is quantised"),
        (f"{GROUPED}>(q, q, q, , , total, total)", "each row's length is from 1 to 3"),
        (f"{GROUPED}>(q, q, q, , , last, last)", "do not make a total length of 2"),
        ("ms.QMoE<weights_prepacked = 1>(m, m, octets, a, , octets, a)", "packed for one kind of GPU"),
        ("ms.QMoE<normalize_routing_weights = 1>(half, m, octets, a, , octets, a)", "CUDA's own order"),
        ("ms.MatMulNBits<K = 6, N = 4, block_size = 16>(q, octets, a, , last)", "g_idx"),
        ("ms.MatMulNBits<K = 16, N = 4, block_size = 16>(q, octets, a)", r"size \[4, 16\] does not fit"),
    ],
)
def test_what_is_not_honoured_is_refused(node, reason, tmp_path):
    with pytest.raises(vkviz.InputError, match=reason):
        answers(tmp_path, f"got = {node}", **OPERANDS)


def test_made_up_indices_stay_within_the_table_that_they_pick_from(tmp_path):
    """The segments have a table of their own, which has one row in RoBERTa."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
        "g (int32[9,6] words, int32[9,6] segments) => (float[9,6,6] y)"
        "{ y = com.microsoft.EmbedLayerNormalization(words, segments, m, m, one, a, b) }"
    )
    weights = {"m": normal(6, 6), "one": normal(1, 6), "a": normal(6), "b": normal(6)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, tmp_path / "model.onnx")
    with vkviz.Session(vkviz.load(tmp_path / "model.onnx"), device="reference") as session:
        session.run()
        assert (session.tensor("words").max(), session.tensor("segments").max()) == (5, 0)
