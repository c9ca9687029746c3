"""What made an element, where its error began, and the tensors inside a fused node."""

import itertools
from contextlib import suppress

import numpy as np
import pytest

import vkviz
from support import Calls, example
from vkviz.debug.compare.baselines import open_baseline
from vkviz.debug.inputs import typed_array
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.composite import Composite
from vkviz_runtime.ops.operator import configured, listed


def made_from(build, index, *shapes):
    graph = vkviz.Graph()
    graph.output(build(*(graph.input(name, shape) for name, shape in zip("abc", shapes, strict=False))))
    with vkviz.Session(graph, device="reference") as session:
        session.run()
        return [str(each) for each in session.sources("output_0", index)]


def test_the_sources_of_an_element():
    assert made_from(lambda a, b: a @ b, (2, 4), (3, 7), (7, 5)) == ["a[2, 0:7]: 7 elements", "b[0:7, 4]: 7 elements"]
    assert made_from(lambda a, b: a + b, (2, -1), (3, 7), ()) == ["a[2, 6]: 1 element", "b[]: 1 element"]
    assert made_from(lambda a: a.softmax(dim=0), (2, 4), (3, 7)) == ["a[0:3, 4]: 3 elements"]
    assert made_from(lambda a: a @ a, (0, 2), (3, 3)) == ["a: 5 elements within [0:3, 0:3]"]
    causal = made_from(lambda *qkv: qkv[0].attention(*qkv[1:], causal=True), (1, 2, 3), *[(2, 5, 4)] * 3)
    assert causal == ["a[1, 2, 0:4]: 4 elements", "b[1, 0:3, 0:4]: 12 elements", "c[1, 0:3, 3]: 3 elements"]
    assert made_from(lambda a, b: a @ b, (2, 4), (3, 900), (900, 99))[0] == "a[2, 0:900]: 900 elements, by samples"


def boxes_and_scores(random):
    corners = random.uniform(0, 5, (1, 6, 2))
    return [np.concatenate([corners, corners + 2], -1), random.random((1, 1, 6))]


JUMPING = {
    "non_max_suppression": (boxes_and_scores, {"most": 2, "overlap": 0.1, "count": 2}, (1, 2)),
    "roi_max_pool": (
        lambda random: [random.random((2, 1, 4, 4)), np.array([[1.0, 0, 0, 3, 2], [0, 1, 1, 3, 3]])],
        {"image": (2, 2)},
        (0, 0, 1, 1),
    ),
    "experts": (
        lambda random: [random.standard_normal(shape) for shape in ((2, 3), (2, 3), (3, 2, 3), (3, 2), (3, 3, 2))],
        {"k": 2},
        (1, 2),
    ),
}


@pytest.mark.parametrize("kind", JUMPING)
def test_no_source_is_missed_where_a_result_jumps(kind):
    """Against setting each element by itself to random values."""
    (make, attributes, element), random = JUMPING[kind], np.random.default_rng(3)
    operands, operator, graph = make(random), configured(kind, attributes), vkviz.Graph()
    operands = [each.astype(np.float32).astype(np.float64) for each in operands]
    first, *others = (graph.input(f"x{number}", example=np.float32(each)) for number, each in enumerate(operands))
    graph.output(getattr(first, kind)(*others, **attributes))
    with vkviz.Session(graph, device="reference") as session:
        right = session.run()["output_0"][element]
        found = session.sources("output_0", element)
    for operand, source in zip(operands, found, strict=True):
        missed = set(np.ndindex(operand.shape)) - set(map(tuple, source.indices.tolist()))
        for index, value in itertools.product(missed, random.uniform(-4, 4, 6)):
            kept, operand[index] = operand[index], value
            with suppress(RejectedError), np.errstate(all="ignore"):
                assert np.isclose(listed(operator.reference(*operands))[0][element], right), (source.tensor, index)
            operand[index] = kept
    assert sum(len(each.indices) for each in found) < sum(each.size for each in operands)


@pytest.mark.parametrize("error", [3, np.nan])
def test_a_wrong_element_is_followed_back_through_a_transformer(error):
    with vkviz.Session(vkviz.load("llama"), device="reference") as session:
        right = session.run()["output_0"]
        assert "no error to follow" in session.walk_back("output_0", (0, 0, 0)).conclusion
        name = next(node for node in session.graph.nodes if node.kind == "silu").outputs[0]
        spoiled = session.tensor(name)
        spoiled[0, 2, 5] += error
        session.edit(name, spoiled)
        worst = np.unravel_index(np.abs(session.outputs()["output_0"] - right).argmax(), right.shape)
        links, conclusion = session.walk_back("output_0", worst)
        assert (links[-1].tensor, links[-1].element) == (name, (0, 2, 5))
        assert conclusion.startswith(f"The error begins at {name}[0, 2, 5]")
        assert "rounding" not in conclusion
        with pytest.raises(vkviz.InputError, match="no element"):
            session.sources(name, (0, 2))


def test_the_attention_matrix_is_dumped_and_compared(tmp_path):
    graph = vkviz.Graph()
    q, k, v = (graph.input(name, (2, 4, 4)) for name in "qkv")
    graph.output(q.attention(k, v, name="fused"))
    with vkviz.Session(graph) as session:
        session.run()
        assert "fused#softmax" not in session.dump(tmp_path / "plain.npz")
        assert "fused#softmax" in session.dump(tmp_path / "inner.npz", inner=True)
        matrix = session.tensor("fused#softmax")
        assert np.allclose(matrix.sum(-1), 1)
        for name in map(session.model.value_name, ("fused#matmul", "fused#softmax")):
            for against in (None, tmp_path / "inner.npz"):
                assert np.allclose(open_baseline(against).tensor(session, name), session.tensor(name), atol=1e-5)
        report = session.compare(tmp_path / "inner.npz")
        assert (report.verdict, list(report)) == ("clean", [])
        assert "Judged 3 tensors inside fused nodes in inner.npz." in report.coverage
        held = {name: session.tensor(name) for name in ("q", "k", "v", "fused", "fused#matmul")}
        held["fused#softmax"] = matrix.swapaxes(1, 2)
        np.savez(tmp_path / "step.npz", **held)
        (finding,) = session.compare(tmp_path / "step.npz")
        assert (finding.severity, str(finding.tensor)) == ("warning", "fused#softmax")
        np.savez(tmp_path / "result.npz", **held | {"fused": held["fused#softmax"] @ held["v"]})
        (finding,) = session.compare(tmp_path / "result.npz")
        assert (finding.severity, finding.node) == ("error", "fused")
        assert "the first wrong step in result.npz is fused#softmax" in finding.message
    with vkviz.Session(vkviz.load(tmp_path / "inner.npz")) as session:
        session.run()
        assert (session.tensor("fused#softmax") == matrix).all()


@pytest.mark.usefixtures("long_trial")
@pytest.mark.parametrize("kind", [kind for kind, each in REGISTRY.items() if issubclass(each, Composite)])
def test_no_right_step_of_a_fused_operator_is_blamed(kind):
    calls, random, declared = Calls(), np.random.default_rng(0), REGISTRY[kind]
    for case in declared.cases:
        operands = [example(operand, declared.dtypes[0], random) for operand in case.operands]
        calls.add(kind, *operands, as_inputs=True, **case.attributes)
    with vkviz.Session(calls.graph(), inputs=calls.inputs) as session:
        assert [str(each) for each in session.compare() if "#" in each.message] == []


def test_typed_inputs_and_where_they_come_from():
    assert typed_array("101, 7 102", (1, 8)).tolist() == [[101, 7, 102]]
    assert typed_array("[[1, 2], [3, 4]]", (1, 8)).shape == (2, 2)
    for text in ("1 2 3", "[[1], [2, 3]]", "one", ""):
        with pytest.raises(vkviz.InputError):
            typed_array(text, (2, 2))
    graph = vkviz.Graph()
    graph.output(graph.input("a", (3,)) + graph.input("b", example=np.ones(3, np.float32)))
    with vkviz.Session(graph, device="reference") as session:

        def notes():
            return [each.text for _, each in sorted(session.model.choices.notes(session.graph, session.shapes).items())]

        assert notes() == ["made up", "from the file"]
        session.set_input("a", [1, 2, 3])
        session.resize({"a": (5,), "b": (5,)})
        assert notes() == ["yours, repeated from 3", "from the file, repeated from 3"]
        session.set_input("b", np.ones(5))
        assert notes() == ["yours, repeated from 3", "yours"]
        session.set_graph(session.graph)
        assert notes() == ["yours, repeated from 3", "yours"]
