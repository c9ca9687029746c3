import contextlib
from pathlib import Path

import numpy as np
import pytest

import vkviz
from same_graphs import assert_same_graph
from support import CHANNELS, CORPUS, assert_close
from vkviz import InputError
from vkviz.formats import editing as edit
from vkviz_runtime.graph import Dim, Format, Ref, Size, UserShader, Weight
from vkviz_runtime.plan.inference import infer
from vkviz_runtime.tensor import DType

X = np.random.default_rng(0).normal(size=(3, 8))


@pytest.fixture
def block():
    """layer norm -> split -> softmax -> add, wired from the end, as one may on screen."""
    graph = edit.set_input(edit.set_dim(edit.EMPTY, Dim("n", 5)), "x", ["n", 8])
    for kind in "add", "softmax", "split", "layer_norm":
        graph = edit.add_node(graph, kind)
    graph = edit.set_attributes(graph, "split_0", {"dim": 1, "sizes": [4, 4]})
    for node, index, operand in (
        ("split_0", 0, "layer_norm_0"),
        ("layer_norm_0", 0, "x"),
        ("add_0", 1, "split_0:1"),
        ("add_0", 0, "softmax_0"),
        ("softmax_0", 0, "split_0"),
    ):
        graph = edit.connect(graph, node, index, operand)
    return edit.mark_output(graph, "add_0")


def outputs(graph, **inputs):
    with vkviz.Session(graph, device="reference") as session:
        return list(session.run(inputs or None).values())


def problems(graph):
    return infer(graph, {each.name: each.spec.shape for each in graph.inputs}).problems


def test_a_graph_made_by_edits_runs(block):
    assert [node.kind for node in block.nodes] == ["layer_norm", "split", "softmax", "add"]
    a, b = np.split((X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5), 2, 1)
    assert_close(outputs(block, x=X)[0], np.exp(a) / np.exp(a).sum(1, keepdims=True) + b)


def test_what_could_not_be_saved_is_refused(block):
    for refused, message in (
        (lambda: edit.connect(block, "split_0", 0, "add_0"), "cycle: split_0 reads add_0, which reads softmax_0"),
        (lambda: edit.set_attributes(block, "softmax_0", {"dim": Ref("softmax_0")}), "cycle"),
        (lambda: edit.set_attributes(block, "softmax_0", {"axis": 0}), "no attribute of softmax named axis"),
        (lambda: edit.add_node(block, "sofmax"), "did you mean softmax"),
        (lambda: edit.connect(block, "add_0", 0, "y"), "no value named y"),
        (lambda: edit.rename(block, "add_0", "x"), "taken"),
        (lambda: edit.rename(block, "add_0", "output_1"), "kept for an output"),
        (lambda: edit.set_input(block, "y", ["m"]), "no dim named m"),
        (lambda: edit.remove(block, ["split_0:1"]), "no node, input or constant"),
    ):
        with pytest.raises(InputError, match=message):
            refused()


def test_results_follow_the_attributes_but_one_in_use_stays(block):
    four = edit.set_attributes(block, "split_0", {"count": 4}, unset=["sizes"])
    assert len(four.nodes_by_name["split_0"].outputs) == 4
    assert edit.set_attributes(four, "split_0", {"count": 2}).nodes_by_name["split_0"].outputs == (
        "split_0",
        "split_0:1",
    )
    one = edit.set_attributes(four, "split_0", {"count": 1})
    assert list(problems(one)) == ["split_0"]
    assert not problems(edit.connect(one, "add_0", 1, 2.0))


def test_removing_and_disconnecting_leave_the_reader_marked(block):
    for graph in edit.remove(block, ["softmax_0"]), edit.disconnect(block, "add_0", 0):
        assert "operand 0 is missing" in str(problems(graph)["add_0"])
    graph = edit.remove(edit.mark_output(edit.set_format(block, "add_0", Format(layout=CHANNELS)), "x"), ["add_0"])
    assert (graph.outputs, graph.formats) == ((("output_0", "x", None),), {})
    assert edit.unmark_output(graph, "x").outputs == ()


def test_inputs_follow_their_dims_and_numbers_leave_with_their_last_reader(block):
    graph = edit.set_dim(edit.set_input(block, "y", [Size("n", 2, 1)], DType.INT32), Dim("n", 7))
    assert [each.spec.shape for each in graph.inputs] == [(7, 8), (15,)]
    graph = edit.set_constant(edit.connect(graph, "add_0", 1, 0.5), "w", Weight.of(np.ones(4)))
    assert list(graph.constants) == ["scalar(0.5)", "w"]
    assert list(edit.connect(graph, "add_0", 1, "w").constants) == ["w"]


def test_a_new_type_for_a_cast_wins_over_the_stated_one(block):
    graph = edit.set_format(edit.add_node(block, "cast", ["x"], {"dtype": "float16"}), "cast_0", Format(DType.FLOAT16))
    graph = edit.mark_output(edit.set_attributes(graph, "cast_0", {"dtype": "int32"}), "cast_0")
    assert outputs(graph)[1].dtype == np.int32


def test_renaming_everything_in_a_model_changes_no_result():
    graph = renamed = vkviz.load(CORPUS / "kv_cache" / "model.pte")
    for name in (*graph.nodes_by_name, *(name for name in graph.values if name not in graph.producers)):
        renamed = edit.rename(renamed, name, f"my {name}")
    assert set(renamed.values) == {f"my {name}" for name in graph.values}
    assert renamed.formats == {f"my {name}": each for name, each in graph.formats.items()}
    np.testing.assert_array_equal(outputs(renamed)[0], outputs(graph)[0])


def test_pasted_nodes_are_wired_as_the_originals(block):
    block = edit.connect(edit.set_constant(block, "w", Weight.of(np.full(8, 2.0))), "layer_norm_0", 1, "w")
    clipping = edit.copy_nodes(block, ["add_0", "softmax_0", "split_0", "layer_norm_0"])
    twice = edit.mark_output(edit.paste(block, clipping), "add_1")
    assert (twice.nodes[-1].inputs, list(twice.constants)) == (("softmax_1", "split_1:1"), ["w"])
    np.testing.assert_array_equal(*outputs(twice))

    shaded = edit.set_shaders(block, {"layer_norm_0": UserShader(Path("mine.glsl"))})
    other = edit.paste(edit.set_constant(edit.EMPTY, "w", Weight.of(X)), edit.copy_nodes(shaded, ["layer_norm_0"]))
    assert (other.nodes[0].inputs, other.nodes[0].shader.path.name) == ((None, "w_0"), "mine.glsl")
    assert other.constants["w_0"] is block.constants["w"]


@pytest.mark.parametrize("seed", range(3))
def test_any_edits_leave_a_graph_that_is_in_order_and_saves(tmp_path, seed):
    random = np.random.default_rng(seed)
    graph = original = vkviz.load(CORPUS / ("first_block", "kv_cache", "mutable_buffer")[seed] / "model.pte")

    def one(of):
        return list(of)[random.integers(len(of))]

    edits = [
        lambda: edit.add_node(graph, one(["add", "split", "layer_norm", "cat", "assert"]), [one(graph.values)]),
        lambda: edit.connect(graph, one(graph.nodes_by_name), one(range(3)), one([*graph.values, 2, None])),
        lambda: edit.disconnect(graph, one(graph.nodes_by_name), 0, close_gap=one([True, False])),
        lambda: edit.set_attributes(graph, one(graph.nodes_by_name), {"dim": one([0, Ref(one(graph.values))])}),
        lambda: edit.rename(graph, one(graph.values), f"name_{one(range(9))}"),
        lambda: edit.remove(graph, [one(graph.values)]),
        lambda: edit.paste(graph, edit.copy_nodes(original, {one(original.nodes_by_name) for _ in range(3)})),
        lambda: edit.mark_output(graph, one(graph.values)),
    ]
    for step in range(150):
        with contextlib.suppress(InputError):
            graph = one(edits)()
        written = set(graph.values) - graph.producers.keys()
        for node in graph.nodes:
            assert written.issuperset(node.reads)
            written.update(node.outputs)
        if step % 10 == 0:
            vkviz.save_graph(graph, tmp_path / "graph.json")
            assert_same_graph(vkviz.load(tmp_path / "graph.json"), graph)
