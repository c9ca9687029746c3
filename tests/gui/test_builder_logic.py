"""The builder without a window: its commands and forms on a real session, and what keeps work safe."""

import random
import shutil
from contextlib import suppress
from typing import Literal

import numpy as np
import pytest

import vkviz
from same_graphs import assert_same_graph
from support import CORPUS, assert_close
from vkviz import InputError, NodeError
from vkviz.drawing.ports import operand_ports
from vkviz.formats import editing
from vkviz.gui.builder import constants, spelling
from vkviz.gui.builder.editor import INPUT, Spot
from vkviz.gui.builder.operator_palette import matches, meanings
from vkviz.gui.control import opening
from vkviz.gui.saving import autosave
from vkviz.gui.saving.bundle import Manifest
from vkviz_runtime.graph import Ref, Size, Weight
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.tensor import DType

BLOCK = CORPUS / "first_block" / "model.pte"
TYPED = ["", "0", "1", "2", "-1", "0.5", "2, 2", "[1, 0]", "4, 8", "n, 8", "nan", "x_0", "@x_0", "[", "é", "none"]


def edit_at_random(bench, choose, kinds):
    editor, graph = bench.editor, bench.editor.graph
    names = [*graph.nodes_by_name, *(each.name for each in graph.inputs)]
    ports = [port for node in graph.nodes for port in operand_ports(node)]
    roll = choose.random()
    if roll < 0.25 or not ports:
        editor.add(choose.choice(kinds) if graph.inputs else INPUT, Spot(source=choose.choice(graph.values or [None])))
    elif roll < 0.4 and graph.values:
        editor.connect(choose.choice(graph.values), choose.choice([each for each in ports if not each.value] or ports))
    elif roll < 0.85:
        field = choose.choice(list(bench.fields(choose.choice(names)).values()))
        makers = [action for label, action in field.menu.items() if "file" not in label]
        with suppress(InputError):
            if makers and choose.random() < 0.6:
                choose.choice(makers)()
            else:
                field.write(not field.value if isinstance(field.value, bool) else choose.choice(field.choices or TYPED))
    else:
        editor.choose(choose.sample(names, min(len(names), 2)))
        paste = [editor.copy, lambda: editor.paste(None)]
        for command in choose.choice([[editor.delete], paste, [editor.undo], [editor.undo, editor.redo]]):
            command()
    bench.settle()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("long_trial")
def test_random_edits_run_as_a_fresh_session_would_and_undo_whole(bench, tmp_path, seed):
    choose, editor = random.Random(seed), bench.open(editing.EMPTY)
    for step in range(70):
        before = bench.places
        edit_at_random(bench, choose, [INPUT, "add", "mul", "neg", "cat", "matmul", "transpose", "split", "custom"])
        kept = [name for name in before.keys() & editor.graph.nodes_by_name.keys() if name not in TYPED]
        assert all(bench.places[name] == before[name] for name in kept)
        assert bench.state.model.graph is editor.graph
        if step % 10 == 9:
            inputs, tensors = bench.ask(lambda session: (session.inputs, dict(session.written())))
            with vkviz.Session(editor.graph) as fresh:
                assert fresh.plan.problems.keys() == bench.state.model.plan.problems.keys()
                fresh.set_inputs(inputs)
                fresh.seek(len(fresh.plan.dispatches))
                np.testing.assert_equal(tensors, dict(fresh.written()))
    assert_same_graph(vkviz.load(vkviz.save_graph(editor.graph, tmp_path / "g.json")[0]), editor.graph)
    while editor.document.can_undo:
        editor.undo()
    assert (editor.graph, editor.document.is_modified) == (editing.EMPTY, False)


@pytest.mark.parametrize("device", [None, "reference"])
def test_nodes_after_an_invalid_one_run_unless_they_depend_on_it(device):
    graph = vkviz.Graph()
    x = graph.input("x", ("n", 4))
    x.custom(name="bare").exp(name="after_bare")
    x.neg(name="wrong").exp(name="after_wrong")
    x.relu(name="free")
    with vkviz.Session(graph, device=device) as session:
        session.set_graph(editing.disconnect(session.graph, "wrong", 0))
        session.resize({"n": 3})
        session.run_to("free")
        assert list(session.plan.problems) == ["bare", "wrong"]
        assert session.written_names() == ["x", "free", "output_2"]
        assert_close(session.tensor("free"), np.maximum(session.inputs["x"], 0))
        with pytest.raises(NodeError, match=r"wrong.*missing"):
            session.run_to("after_wrong")


def test_an_edit_keeps_given_inputs_and_sizes():
    graph = vkviz.Graph()
    graph.input("x", ("n", 2)).neg(name="a")
    given = np.arange(6.0).reshape(3, 2)
    with vkviz.Session(graph, inputs={"x": given}) as session:
        session.set_graph(editing.rename(session.graph, "x", "y"))
        session.set_graph(editing.set_input(session.graph, "z", ["n", 1]))
        assert session.shapes == {"y": (3, 2), "z": (3, 1)}
        assert_close(session.run()["output_0"], -given)


def test_constants_start_at_a_shape_that_fits_and_come_from_files(bench, tmp_path):
    editor = bench.open(editing.EMPTY)
    editor.add(INPUT, Spot())
    bench.write("x_0", "shape", "1, 3, 5, 6")
    for kind, shape in (("convolution", (8, 3, 3, 3)), ("matmul", (6, 6)), ("layer_norm", (6,)), ("batch_norm", (3,))):
        editor.add(kind, Spot(source="x_0"))
        bench.settle()
        for number in (3, 4, 1) if kind == "batch_norm" else ():
            bench.write("batch_norm_0", f"operand{number}", "[1, 2, 3]")
        bench.fields(f"{kind}_0")["operand1"].menu["Constant: ramp"]()
        assert bench.settle().graph.constants[editor.graph.nodes[-1].inputs[1]].spec.shape == shape
    bench.write("layer_norm_0", "operand1.step", "0.5")
    name = editor.graph.nodes_by_name["layer_norm_0"].inputs[1]
    assert bench.ask(lambda session: session.tensor(name)).tolist() == [0, 0.5, 1, 1.5, 2, 2.5]
    with pytest.raises(InputError, match="does not fit int32"):
        bench.write("layer_norm_0", "operand1.dtype", "int32")
    bench.write("layer_norm_0", "operand1", "")
    assert name not in editor.graph.constants

    np.savez(tmp_path / "two.npz", first=np.zeros(2), second=np.arange(6.0))
    editor.apply(lambda graph: editing.set_constant(graph, "w", constants.from_file(tmp_path / "two.npz")))
    bench.write("layer_norm_0", "operand1", "w")
    bench.write("layer_norm_0", "operand1.tensor", "second")
    saved = vkviz.load(vkviz.save_graph(editor.graph, tmp_path / "g.json")[0])
    assert saved.constants["w"].read().tolist() == list(range(6))


def test_editing_a_dump_runs_it_live_on_its_inputs(bench, tmp_path):
    with vkviz.Session(vkviz.load(BLOCK), seed=3) as session:
        expected = session.run()["output_0"]
        session.dump(tmp_path / "run.npz")
    editor = bench.open(vkviz.load(tmp_path / "run.npz"))
    assert bench.state.snapshot.is_recorded
    editor.add("neg", Spot(source=editor.graph.outputs[0].value))
    bench.settle()
    assert_close(bench.ask(lambda session: session.tensor("neg_0")), -expected)
    assert editor.document.own_file is None


@pytest.mark.usefixtures("long_trial")
def test_edits_keep_blocks_folded_and_a_copy_of_everything_runs(bench):
    editor = bench.open(vkviz.load("bert"))
    bench.folding.fold_all(True)
    bench.settle()
    before, count = bench.places, len(editor.graph.nodes)
    editor.add("neg", Spot(source=editor.graph.outputs[0].value))
    assert {name: place for name, place in bench.places.items() if name != "neg_0"} == before
    bench.folding.arrange()
    bench.settle()
    assert len(bench.places) == len(before) + 1
    editor.undo()
    editor.undo()
    assert (bench.places, editor.document.is_modified) == (before, False)

    editor.choose_all()
    editor.copy()
    bench.open(editing.EMPTY).paste(None)
    bench.settle()
    assert (len(editor.graph.nodes), bench.state.model.plan.problem) == (count, None)
    editor.delete()
    assert (editor.graph.nodes, editor.graph.values) == ((), ())


def test_a_reload_keeps_lent_names_and_loaded_inputs(bench):
    source = str(BLOCK.with_name("model.pt2"))
    bench.open(vkviz.load(BLOCK), source=source)
    bench.ask(lambda session: session.set_input("input_1", np.full((33, 13), 7.0)))
    opening.reload(bench.controller)
    assert any(node.module for node in bench.settle().graph.nodes)
    assert (bench.ask(lambda session: session.inputs["input_1"]) == 7).all()


def test_an_autosave_is_its_owners_until_it_ends_and_outlives_the_models_file(tmp_path, monkeypatch):
    monkeypatch.setattr(autosave, "home", lambda: tmp_path / "unsaved")
    model = shutil.copyfile(BLOCK, tmp_path / "model.pte")
    graph = editing.set_constant(vkviz.load(model), "extra", Weight.of(np.ones(99)))
    first, second = autosave.Autosave(), autosave.Autosave()
    first.write("a", graph, Manifest("first"))
    second.write("b", editing.EMPTY, Manifest("second"))
    assert list(autosave.orphans()) == []
    model.write_bytes(b"another export")
    first.write("a", editing.add_node(graph, "neg"), Manifest("first"))
    assert len(list(first.bundle.folder.glob("*.safetensors"))) == 1
    saved = vkviz.save_graph(first.bundle.with_copied_weights(graph), tmp_path / "saved.json")[0]
    first.close()

    (orphan,) = autosave.orphans()
    assert (orphan.manifest().title, list(autosave.orphans())) == ("first", [])
    for each in (orphan.read().graph, vkviz.load(saved)):
        for name, weight in vkviz.load(BLOCK).constants.items():
            np.testing.assert_array_equal(each.constants[name].read(), weight.read())
    orphan.release()
    second.close()


@pytest.mark.parametrize(
    ("text", "hint", "value"),
    [
        ("2, -1", tuple[int, ...], (2, -1)),
        ("(3)", tuple[int, ...] | None, (3,)),
        ("[none 2]", tuple[int | None, ...], (None, 2)),
        ("-inf", float, -np.inf),
        ("2, 3", tuple[tuple[int, ...], ...], ((2, 3),)),
        ("[2, 3], [4]", tuple[tuple[int, ...], ...], ((2, 3), (4,))),
        ("int32", tuple[DType, ...], (DType.INT32,)),
        ("@size_0, 4", tuple[int, ...], [Ref("size_0"), 4]),
        ("ij,jk->ik", str, "ij,jk->ik"),
    ],
)
def test_attributes_are_typed_as_people_would(text, hint, value):
    assert spelling.attribute(text, hint) == value
    assert spelling.attribute(spelling.spelled(value), hint) == value


@pytest.mark.parametrize(
    ("text", "hint"), [("1.5", int), ("[1", tuple[int, ...]), ("1 2", int), ("c", Literal["a", "b"])]
)
def test_a_bad_attribute_is_refused(text, hint):
    with pytest.raises(InputError, match=r"it takes|brackets"):
        spelling.attribute(text, hint)


def test_shapes_and_the_palette():
    assert spelling.shape("[1x3, seq, 2 * seq + 1]") == [1, 3, Size("seq"), Size("seq", 2, 1)]
    assert all(matches(kind)[0] == kind and meanings()[kind] for kind in REGISTRY)
    assert [matches(query)[0] for query in ("LayerNorm", "conv", "sofmax", "your shader")] == [
        "layer_norm",
        "convolution",
        "softmax",
        "custom",
    ]


def test_an_autosave_from_an_earlier_version_opens(tmp_path, monkeypatch):
    monkeypatch.setattr(autosave, "home", lambda: tmp_path)
    (folder := tmp_path / "left").mkdir()
    vkviz.save_graph(editing.set_input(editing.EMPTY, "x", (2, 3)), folder / "graph.json")
    (folder / "label.json").write_text(
        """{"title": "mine", "file": null, "method": "", "is_modified": true, "has_graph": true, "shaders": {},
        "typed": {}, "overrides": {"settings": {"precision": "fp16"}, "sizes": {"x.0": 5},
        "layouts": {"x": ["texture2d", "height"]}, "local_sizes": [], "inputs": null, "edits": null}}"""
    )
    (orphan,) = autosave.orphans()
    work = orphan.read()
    orphan.release()
    assert (work.manifest.title, work.graph.values, work.experiment.sizes) == ("mine", ("x",), {"x.0": 5})
    assert str(work.experiment.layouts["x"]) == "texture2d, height-packed"
