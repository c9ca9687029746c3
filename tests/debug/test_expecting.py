"""`--expect` sees a wrong output of any size, and passes honest rounding."""

import ml_dtypes
import numpy as np
import pytest

import vkviz
from support import CORPUS, arrays, normal
from vkviz.debug.compare.rounding import type_by_digits
from vkviz.debug.expecting import judge_outputs


def graph_of(compute, x):
    graph = vkviz.Graph()
    graph.output(compute(graph, graph.input("x", example=x)))
    return graph


def complaints(graph, changes, precision=None, **tolerances):
    """For each change of the right output, what is said against the run."""
    with vkviz.Session(graph, device="reference") as reference, vkviz.Session(graph, precision=precision) as session:
        right, outputs = reference.run()["output_0"], session.run()
        verdicts = [judge_outputs(session, outputs, {"output_0": each(right)}, **tolerances) for each in changes]
    assert all(each["output_0"].ok != bool(each["output_0"].complaint) for each in verdicts)
    return [each["output_0"].complaint for each in verdicts]


def same(array):
    return array


def rounded_to(dtype):
    return lambda array: array.astype(dtype).astype(np.float32)


def linear(graph, x):
    return x @ graph.constant(normal(256, 64, seed=1) / 16)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "graph",
    [graph_of(lambda _, x: (x * 0.3).softmax(), normal(1, 50257)), graph_of(lambda _, x: x * 1e-3, normal(40))],
    ids=["probabilities", "small"],
)
def test_a_small_output_is_not_taken_for_zeros(graph, precision):
    right, zeros, shuffled = complaints(graph, [same, np.zeros_like, np.flip], precision)
    assert not right
    assert zeros
    assert shuffled


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("size", [1, 200])
def test_an_output_that_cancels_may_be_any_noise(precision, size):
    graph = graph_of(lambda _, x: (x - x.mean(dims=(1,), keep=True)).mean(dims=(1,)), normal(6, 50) * size)
    *right, wrong = complaints(graph, [same, np.zeros_like, lambda y: y + 1e-8, lambda y: y + size / 20], precision)
    assert not any(right)
    assert wrong


def test_what_float16_loses_to_cancellation_is_a_mismatch():
    graph = graph_of(lambda _, x: x - 1, 1 + normal(64) / 2000)
    assert complaints(graph, [same], "fp32") == [""]
    assert complaints(graph, [same], "fp16") != [""]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("share", [0.02, 0.9])
def test_huge_elements_do_not_hide_the_rest(precision, share):
    is_huge = np.random.default_rng(0).random((16, 16)) < share
    graph = graph_of(lambda _, x: x * 2, np.where(is_huge, -1e4, normal(16, 16) / 500).astype(np.float32))
    right, wrong = complaints(graph, [same, lambda y: np.where(is_huge, y, 0)], precision)
    assert not right
    assert wrong


def test_a_large_output_may_be_off_where_it_crosses_zero():
    assert complaints(graph_of(linear, normal(64, 256) * 1e4), [same]) == [""]


def test_a_systematic_percent_is_no_float16_noise():
    def noisy(y):
        return y + normal(*y.shape, seed=5) * 0.002

    changes = [same, noisy, lambda y: y * 1.01, lambda y: y + 0.007, lambda y: y + normal(64, seed=6).clip(-1, 1) / 100]
    right, with_noise, factor, offset, bias = complaints(graph_of(linear, normal(64, 256)), changes, "fp16")
    assert right == with_noise == ""
    assert "0.99 times" in factor
    assert "off by -0.007" in offset
    assert "bias" in bias


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_an_answer_from_a_half_precision_run_is_judged_as_such(dtype):
    changes = [rounded_to(dtype), lambda y: rounded_to(dtype)(y * 1.03)]
    right, wrong = complaints(graph_of(linear, normal(64, 256)), changes)
    assert not right
    assert f"the expected numbers are {np.dtype(dtype)}'s" in wrong


def test_one_output_tells_how_another_was_rounded():
    graph = vkviz.Graph()
    x = graph.input("x", example=normal(64))
    graph.output(x.exp())
    graph.output(x.sum() * 0 + 21.04)
    with vkviz.Session(graph) as session:
        outputs = session.run()
        expected = {name: rounded_to(ml_dtypes.bfloat16)(array) for name, array in outputs.items()}
        assert all(each.ok for each in judge_outputs(session, outputs, expected).values())
        assert not judge_outputs(session, outputs, {"output_1": expected["output_1"]})["output_1"].ok


@pytest.mark.parametrize("numbers", [np.arange(256), np.arange(256) / 256, np.eye(3), np.zeros(3), [0.8125]])
def test_round_numbers_do_not_loosen_the_tolerance(numbers):
    assert type_by_digits(np.float32(numbers)) is None


def test_given_tolerances_hold_as_they_are():
    graph = graph_of(lambda _, x: x * 1e-3, normal(40).clip(-2, 2))
    assert complaints(graph, [np.zeros_like], atol=0.01) == [""]
    assert complaints(graph, [lambda y: y * 1.01], "fp16", rtol=0.02) == [""]
    assert complaints(graph, [np.zeros_like], rtol=0.02) != [""]
    assert complaints(graph, [same], "fp16", atol=0, rtol=1e-6) != [""]


def test_whole_numbers_must_be_equal():
    graph = graph_of(lambda _, x: x + 1, np.array([30000, 5]))
    assert complaints(graph, [np.float32]) == [""]
    assert complaints(graph, [lambda y: np.float32(y + np.array([1, 0]))]) != [""]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_softmax_of_large_logits_passes(precision):
    folder = CORPUS / "softmax"
    with vkviz.Session(vkviz.load(folder / "model.pte"), precision=precision) as session:
        outputs = session.run(arrays(folder / "inputs.npz"))
        assert all(each.ok for each in judge_outputs(session, outputs, arrays(folder / "expected.npz")).values())
