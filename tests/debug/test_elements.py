"""What made an element, where its error began, and the tensors inside a fused node."""

import numpy as np
import pytest

import vkviz
from vkviz.debug.compare.baselines import open_baseline
from vkviz.debug.inputs import typed_array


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
        assert session.compare(tmp_path / "inner.npz").verdict == "clean"
    with vkviz.Session(vkviz.load(tmp_path / "inner.npz")) as session:
        session.run()
        assert (session.tensor("fused#softmax") == matrix).all()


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
