import numpy as np
import pytest

import vkviz
from same_graphs import assert_same_graph
from support import CHANNELS, assert_close
from vkviz import InputError, NodeError
from vkviz_runtime.graph import Format
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.operator import configured, listed

X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
WHOLE = np.arange(1, 13).reshape(3, 4)
AS_IN_NUMPY = [
    (X, "x + 1, 2 - x, x * x, 1 / x, -abs(x) ** 2, 2 ** x, x // 0.3, x % 0.3"),
    (X, "x @ np.ones((5, 2), np.float32), np.ones((2, 4), np.float32) @ x, np.float32(2) * x, x.T"),
    (X, "x < 0, x <= x[0], 0 < x, x >= 1, x == x[0], x != x[0], (x > 0) & ~(x > 1), x.astype(np.int32)"),
    (X, "x[1], x[-1, 1:3], x[..., ::2], x[:, None, 2], x[None, ..., None], x[::-1, :, -2:], x[:, [3, 0]]"),
    (X, "x.reshape(2, -1), x.reshape((6, 10)), x.sum(), x.sum(1), x.mean((0, 2)), x.max(-1), x.flatten()"),
    (WHOLE, "x << 1, 64 >> x, x | 1, 3 ^ x, x // 5, 50 % x, x * 2"),
]


def results(graph, **inputs):
    with vkviz.Session(graph, device="reference") as session:
        return list(session.run(inputs or None).values())


@pytest.mark.parametrize(("array", "formulas"), AS_IN_NUMPY, ids=[text for _, text in AS_IN_NUMPY])
def test_it_reads_as_numpy(array, formulas):
    graph = vkviz.Graph()
    values = eval(formulas, {"x": graph.input("x", example=array), "np": np})
    graph.output(*values)
    for value, got, expected in zip(values, results(graph), eval(formulas, {"x": array, "np": np}), strict=True):
        assert (value.shape, got.dtype) == (expected.shape, expected.dtype)
        assert_close(got, expected)


def test_every_operator_is_a_method_with_all_its_results():
    graph = vkviz.Graph()
    for kind, declared in REGISTRY.items():
        for case in declared.cases[:1]:
            operands = [
                each and graph.constant(np.ones(each.shape), dtype=each.dtype or declared.dtypes[0])
                for each in case.operands
            ]
            made = getattr(graph, kind)(*operands, **case.attributes)
            specs = configured(kind, case.attributes).infer(
                *(None if x is None else graph.spec_of(x) for x in operands)
            )
            assert [graph.spec_of(each) for each in made] == listed(specs), kind


def test_a_graph_with_a_dim_runs_on_a_device_and_saves(tmp_path):
    graph = vkviz.Graph(storage="texture3d")
    seq = graph.dim("seq", 4, max=32)
    x = graph.input("x", (1, seq, 8))
    a, b = (x @ graph.random((8, 6), seed=3)).layer_norm().split(dim=-1, count=2)
    y = (a.softmax(name="p").stored(packing="channels") + b).reshape(seq, 3)
    graph.output(graph.cat([y, y], 1).reshape(x.size(1) * 6))
    assert graph.save(tmp_path / "graph.json") == [tmp_path / "graph.json"]
    saved = vkviz.load(tmp_path / "graph.json")
    assert_same_graph(saved, graph.built())
    assert saved.formats["p"] == Format(layout=CHANNELS)
    given = np.linspace(-1, 1, 56).reshape(1, 7, 8)
    with vkviz.Session(graph) as session:
        output = session.run({"x": given})["output_0"]
    assert output.shape == (42,)
    assert_close(output, results(saved, x=given)[0])


def test_a_dim_counts_as_a_number_that_follows_a_resize():
    graph = vkviz.Graph()
    n, m = graph.dim("n", 3), graph.dim("m", 2)
    x = graph.input("x", (2 * n + 1, m))
    graph.output(x[: n - 1].reshape((n - 1) * m), graph.arange(3 * n))
    assert [each.shape for each in results(graph, x=np.ones((11, 4)))] == [(16,), (15,)]


def test_state_is_kept_from_call_to_call():
    graph = vkviz.Graph()
    total = graph.state("total", [0.0, 0.0])
    graph.update(total, new := total + graph.input("x", example=[1.0, 2.0]))
    graph.output(new)
    with vkviz.Session(graph, device="reference") as session:
        assert [session.run()["output_0"].tolist() for _ in range(2)] == [[1, 2], [2, 4]]


def test_a_result_that_waits_for_data_can_still_be_used():
    graph = vkviz.Graph()
    top = graph.input("x", example=[3.0, 9, 5]).top_k(k=graph.input("k", example=2))
    graph.output(top * 2, top.result(1))
    assert [each.tolist() for each in results(graph)] == [[18, 10], [1, 2]]


def test_a_mistake_fails_at_its_line_and_leaves_no_trace():
    graph = vkviz.Graph()
    x = graph.input("x", (2, 3))
    before = graph.built()
    for mistake, error, message in (
        (lambda: x @ np.ones((4, 4)), NodeError, "matmul"),
        (lambda: x.sofmax(), AttributeError, "did you mean softmax"),
        (lambda: x.softmax(axis=1), InputError, "no attribute of softmax named axis"),
        (lambda: x.softmax(1, dim=1), InputError, "dim twice"),
        (lambda: x.relu(name="x"), InputError, "taken"),
        (lambda: x + vkviz.Graph().input("x", (2, 3)), InputError, "no value of this graph"),
        (lambda: x.stored("texture"), InputError, "texture3d"),
        (lambda: x[0, 0, 0], InputError, "too few"),
        (lambda: graph.full((2, 3), 1.0), NodeError, "attribute is wrong"),
        (lambda: x[np.array([True, False])], NodeError, "index"),
        (lambda: bool(x), InputError, "where"),
    ):
        with pytest.raises(error, match=message):
            mistake()
    assert_same_graph(graph.built(), before)


def test_a_dim_does_arithmetic_from_either_side():
    graph = vkviz.Graph()
    n = graph.dim("n", 4)
    x = graph.input("x", (n,)) + graph.constant(np.uint16([0]), dtype="float32")
    graph.output(x * (10 - n) * (1 / n) * n**0.5 * (-n % 5))
    with vkviz.Session(graph, device="reference") as session:
        np.testing.assert_allclose(session.run({"x": np.ones(9)})["output_0"], 1 / 3, rtol=1e-6)
