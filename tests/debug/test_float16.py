"""Honest float16 is no fault, a systematic percent is one, and accuracy that is lost has a node."""

import numpy as np
import pytest

import vkviz
from planting import assert_first, errors, findings_of
from support import normal
from vkviz.debug.compare.comparing import compare
from vkviz.debug.compare.judging import judge
from vkviz.debug.findings import errors_in
from vkviz.debug.outputs import match_outputs, reference_outputs
from vkviz.debug.progress import Progress


def summed_in_half(terms):
    """Along the last dim, one term after another, as a plain shader does."""
    return np.add.accumulate(np.float16(terms), -1)[..., -1]


def truncated(array):
    return (np.float32(array).view(np.uint32) & 0xFFFFE000).view(np.float32).astype(np.float16)


def verdict_on(graph, result):
    with vkviz.Session(graph, device="reference", precision="fp16") as session:
        return judge(session, {"y": np.float16(result)}, "the run").findings


def linear(depth, seed, rectified=False):
    x, w, b = (
        np.float16(normal(8, depth, seed=seed)),
        np.float16(normal(depth, 16, seed=seed + 1) / depth**0.5),
        normal(16) / 50,
    )
    x = x.clip(0) if rectified else x
    graph = vkviz.Graph()
    graph.output(
        graph.input("x", example=np.float32(x)).matmul(
            graph.constant(np.float32(w)), graph.constant(b, name="b"), name="y"
        )
    )
    return graph, x[:, None] * w.T, np.float16(b)


@pytest.mark.parametrize("depth", [16, 258, 4098])
@pytest.mark.parametrize("seed", range(4))
def test_honest_sums_in_float16_are_clean(depth, seed):
    graph, products, bias = linear(depth, seed, rectified=seed % 2)
    for result in (summed_in_half(products) + bias, truncated(np.float32(products).sum(-1) + bias)):
        assert verdict_on(graph, result).verdict == "clean"


@pytest.mark.parametrize("add_up", [summed_in_half, lambda terms: np.float32(terms).sum(-1)])
@pytest.mark.parametrize("depth", [258, 4098])
def test_a_systematic_percent_is_a_fault(depth, add_up):
    graph, products, bias = linear(depth, seed=7)
    right = np.float32(add_up(products)) + bias
    for wrong in (right * 1.01, right * 0.99, right + 0.01, right - bias, add_up(products[..., :-2]) + bias):
        assert errors(verdict_on(graph, wrong)) == [("y", "wrong-values")]


def test_a_whole_tensors_fault_is_named():
    graph, products, bias = linear(4098, seed=7)
    right = np.float32(products).sum(-1) + bias
    assert_first(verdict_on(graph, right * 1.01), "y", "wrong-values", "factor", "1.01 times")
    assert_first(verdict_on(graph, right - bias), "y", "wrong-values", "offset", "lacks its bias, b")
    assert "lack their last 2 terms" in verdict_on(graph, right - products[..., -2:].sum(-1))[0].message


@pytest.mark.parametrize("width", [64, 1000, 4096])
@pytest.mark.parametrize("rows", [1, 16])
def test_rows_that_are_added_up_in_float16_are_not_called_wrong(rows, width):
    x = np.float16(normal(rows, width, seed=width) + 0.5)
    count = np.float16(width)
    shifted = np.exp(x - x.max(-1, keepdims=True))
    centred = x - (summed_in_half(x) / count)[:, None]
    honest = {
        "softmax": shifted / summed_in_half(shifted)[:, None],
        "layer_norm": centred / np.sqrt(summed_in_half(centred * centred) / count)[:, None],
        "rms_norm": x / np.sqrt(summed_in_half(x * x) / count)[:, None],
        "mean": summed_in_half(x) / count,
    }
    for kind, result in honest.items():
        graph = vkviz.Graph()
        graph.output(
            getattr(graph.input("x", example=np.float32(x)), kind)(
                name="y", **({"dims": (1,)} if kind == "mean" else {})
            )
        )
        is_ruined = kind == "softmax" and np.float64(result).sum(-1).mean() > 1.1  # its sum drops most small terms
        assert errors(verdict_on(graph, result)) == ([("y", "precision")] if is_ruined else []), kind


def underflow(graph):
    x = graph.input("x", example=normal(4, 64) * 5e-5)
    return x / (x.mul(x, name="lost").sum((-1,), True).sqrt() + 1e-6)


def vanishing_epsilon(graph):
    x = graph.input("x", example=normal(4, 64))
    return (x.relu() + graph.constant(np.float32([1e-9]), name="lost")).pow(0.1)


def cancellation(graph):
    x = graph.input("x", example=normal(16, 64) + 100)
    return (x * x).mean((-1,)).sub(x.mean((-1,)).square(), name="lost").abs().sqrt()


def large_angle(graph):
    positions = graph.input("positions", example=np.arange(5000, 5008, dtype=np.float32)[:, None])
    return (positions * graph.constant(np.float32(1e4 ** -np.linspace(0, 1, 32)))).sin(name="lost") * 2


@pytest.mark.parametrize("storage", ["buffer", "texture3d"])
@pytest.mark.parametrize(
    ("build", "words"),
    [(underflow, "underflows"), (vanishing_epsilon, "underflows"), (cancellation, "cancel"), (large_angle, "angle")],
)
def test_lost_accuracy_is_an_error_where_it_is_lost(build, words, storage):
    graph = vkviz.Graph(storage=storage)
    graph.output(build(graph))
    assert findings_of(graph) == []
    with vkviz.Session(graph, precision="fp16") as session:
        comparison = compare(session)
        from_outputs = judge(
            session, {session.graph.outputs[0].value: session.outputs()["output_0"]}, "the run"
        ).findings
    assert_first(errors_in(comparison.findings), "lost", "precision", None, words, "in float32")
    assert "lost" in comparison.must_stay_float32
    assert errors(comparison.findings) == errors(from_outputs) == [("lost", "precision")]


def test_float32_for_every_node_fixes_a_cancellation():
    graph = vkviz.Graph()
    graph.output(cancellation(graph))
    with vkviz.Session(graph, precision="fp16") as session:
        session.keep_in_float32(session.try_float32(smallest=False).nodes)
        assert session.compare().verdict == "clean"
        assert [each.verdict for each in match_outputs(session, reference_outputs(session), Progress())] == ["clean"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_loss_that_no_output_minds_is_no_finding(precision):
    graph = vkviz.Graph()
    x = graph.input("x", (4, 64))
    graph.output(x + (x * 1e-5).square(), (x - x.mean((1,), True)).mean((1,)))
    found = findings_of(graph, precision=precision)
    assert (found, found.verdict) == ([], "clean")


def cancelling_product(x):
    return x.matmul(np.float32([[900]] * 32 + [[-900]] * 32), name="y")


@pytest.mark.parametrize(
    "build",
    [lambda x: x.mean((0, 1), name="y"), lambda x: x.reshape(1, 1, 64, 64).global_pool(name="y"), cancelling_product],
)
def test_partial_sums_that_float16_would_overflow(build):
    graph = vkviz.Graph()
    graph.output(build(graph.input("x", example=np.float32(np.round(30 + normal(64, 64) / 2)))))
    assert findings_of(graph) == []
    with vkviz.Session(graph, precision="fp16") as session:
        comparison = compare(session)
    (warning,) = comparison.findings
    assert (warning.severity, warning.kind, warning.node) == ("warning", "overflow", "y")
    assert comparison.errors["y"].headroom < 1


def test_an_input_that_is_truncated_on_upload_is_no_fault():
    graph = vkviz.Graph()
    graph.output(graph.input("x", example=normal(6, 8)).transpose(name="y"))
    assert verdict_on(graph, truncated(normal(6, 8)).T).verdict == "clean"


def test_a_runtime_may_show_rounded_tensors_and_go_on_with_unrounded_ones():
    """As onnxruntime does on a CPU, which computes a float16 graph in float32."""
    graph = vkviz.Graph()
    x = graph.input("x", example=np.float32(np.float16(40 + normal(64, 64) / 8)))
    graph.output(x.mul(3.0, name="scores").softmax(name="shares"), x.pow(4.0, name="huge").mul(1e-6, name="back") > 0)
    with vkviz.Session(graph, device="reference", precision="fp16") as session, np.errstate(over="ignore"):
        session.run()
        shown = {name: each.astype(np.float16) if each.dtype.kind == "f" else each for name, each in session.written()}
        shown = {name: each for name, each in shown.items() if name in session.graph.producers}
        assert errors(judge(session, shown, "the run").findings) == []


@pytest.mark.parametrize("depth", [64, 512, 1536])
def test_a_percent_of_noise_is_never_clean(depth):
    graph, products, bias = linear(depth, seed=3)
    right = np.float32(products).sum(-1) + bias
    assert verdict_on(graph, right + normal(8, 16, seed=9) * 0.011 * right.std()).verdict != "clean"
