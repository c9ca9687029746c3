"""Branches, loops and sequences: their results, and each tool on a model that has them."""

import json

import numpy as np
import pytest

import vkviz
from control_flow import BY_SHAPE, CONSTANTS, HALVING, MODELS, NESTED, SEARCHING, floats, halving, opened, ramp, saved
from same_graphs import assert_same_graph
from support import DATA
from vkviz.cli.commands import execute
from vkviz.debug.check import check
from vkviz.drawing.blocks import find_blocks
from vkviz.formats import editing
from vkviz.formats.graph_json import save_graph

REFERENCE = {"device": "reference"}


def assert_outputs(outputs, expected):
    for got, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_array_equal(got, np.asarray(wanted), strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_each_call_takes_its_own_path(name, devices, tmp_path):
    text, meaning, calls = MODELS[name]
    for device in devices:
        with opened(tmp_path, text, device=device) as session:
            for inputs in calls:
                assert_outputs(session.run({f"input_{at}": each for at, each in enumerate(inputs)}), meaning(*inputs))
                assert device == "reference" or session.compare().verdict == "clean"


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_graph_keeps_its_regions(name, tmp_path):
    graph = vkviz.load(saved(tmp_path, MODELS[name][0]))
    save_graph(graph, tmp_path / "graph.json")
    assert json.loads((tmp_path / "graph.json").read_text())["vkviz_graph"] == 4
    assert_same_graph(vkviz.load(tmp_path / "graph.json"), graph)


def test_each_round_has_its_own_tensors_and_stops_at_breakpoints(tmp_path):
    with opened(tmp_path, HALVING, inputs={"x": floats(20, 4)}, **REFERENCE) as session:
        session.breakpoints.add("ReduceMax_0")
        for number in range(4):
            assert session.resume().node == f"ReduceMax_0@{number}"
            assert session.tensor(f"half@{number}")[0] == session.tensor(f"h@{number}")[0] / 2 == 10 / 2**number
        assert session.resume() is None
        assert session.tensor("Div_0@1").tolist() == [5, 1]


def test_a_breakpoint_on_a_loop_stops_before_its_first_round(tmp_path):
    with opened(
        tmp_path, HALVING.replace('y, steps = Loop("", yes, x)', 'z = Abs(x) y, steps = Loop("", yes, z)')
    ) as s:
        s.breakpoints.add("Loop_0")
        assert s.resume().node == "Div_0@0"
        assert s.resume() is None


def test_an_edit_within_a_round_changes_how_many_follow(tmp_path):
    with opened(tmp_path, HALVING, inputs={"x": floats(20, 4)}) as session:
        session.edit("half@0", floats(3, 3))
        assert session.outputs()["output_1"].tolist() == [[3, 3], [1.5, 1.5]]


def test_a_shader_on_a_node_of_a_body_is_judged_in_every_round(tmp_path):
    (tmp_path / "third.comp").write_text("""#version 450
        layout(local_size_x = 2) in;
        layout(binding = 0) writeonly buffer Y { float y[]; };
        layout(binding = 1) readonly buffer X { float x[]; };
        void main() { y[gl_GlobalInvocationID.x] = x[gl_GlobalInvocationID.x] / 3.0; }""")
    with opened(tmp_path, HALVING, inputs={"x": floats(20, 4)}, shader={"Div_0": tmp_path / "third.comp"}) as session:
        assert [each.node for each in session.compare()] == ["Div_0@0", "Div_0@1", "Div_0@2"]


def test_a_dump_has_every_round_and_still_takes_other_inputs(tmp_path):
    with opened(tmp_path, HALVING, inputs={"x": floats(90, 4)}) as session:
        session.run()
        session.dump(tmp_path / "all.npz")
        session.dump(tmp_path / "one.npz", only=["Div_0@2"])
        assert session.compare(tmp_path / "all.npz").verdict == "clean"
    for file in ("one.npz", "all.npz"):
        with vkviz.Session(vkviz.load(tmp_path / file)) as session:
            session.run_to("Loop_0")
            assert session.runner.is_recorded
            assert session.tensor("half@2").tolist() == [11.25, 0.5]
    with vkviz.Session(vkviz.load(tmp_path / "all.npz"), **REFERENCE) as session:
        assert_outputs(session.run({"x": floats(5, 5)}), halving(floats(5, 5)))


def test_a_verdict_names_what_the_call_did_not_run(tmp_path):
    unknown = CONSTANTS.replace("{5, 7}>()  r = Neg(k)", "{5, 7}>()  r = Unheard(k)")
    with opened(tmp_path, unknown, inputs={"x": floats(1, 2)}) as session:
        report = session.compare()
        assert report.verdict == "clean"
        assert "did not run the else branch of If_0" in " ".join(report.coverage)
        with pytest.raises(vkviz.InputError, match="Unheard_0 is in a branch or a loop that this call does not enter"):
            session.tensor("Unheard_0")
        session.set_inputs({"x": floats(1, -2)})
        assert session.compare().verdict == "incomplete"


def test_a_condition_that_rounding_tips_leaves_the_verdict_open(tmp_path):
    with opened(tmp_path, HALVING, inputs={"x": floats(8.001, 1)}) as exact:
        assert len(exact.run()["output_1"]) == 3
        exact.dump(tmp_path / "exact.npz")
    with opened(tmp_path, HALVING, inputs={"x": floats(8.001, 1)}, precision="fp16") as session:
        assert len(session.run()["output_1"]) == 2
        for against in ("reference", "fp32", tmp_path / "exact.npz"):
            report = session.compare(against)
            assert report.verdict == "incomplete", against
            assert "Greater_0@1 comes out otherwise" in " ".join(report.unjudged)


def test_a_fault_in_a_round_leaves_the_earlier_ones_to_be_read(tmp_path):
    with opened(tmp_path, SEARCHING, inputs={"x": floats(1, 2, 3)}) as session:
        with pytest.raises(vkviz.InputError, match="Gather_0@3"):
            session.run()
        assert session.tensor("item@2") == 3
        assert [(each.kind, each.node) for each in session.compare()] == [("out-of-bounds", "Gather_0@3")]


def test_check_follows_shapes_and_says_what_it_cannot_decide(tmp_path):
    report = check(vkviz.load(saved(tmp_path, BY_SHAPE)))
    assert (report, report.unjudged) == ([], ["the else branch of If_0, which these sizes do not reach."])
    assert "whose branch or rounds depend on" in check(vkviz.load(saved(tmp_path, CONSTANTS))).unjudged[0]


def test_a_pte_with_a_cond_is_checked_whole_and_refused_by_probe(tmp_path):
    model = DATA / "exports" / "branches" / "model.pte"
    report = check(vkviz.load(model))
    assert (report, report.verdict) == ([], "incomplete")
    assert "2 Vulkan delegates" in " ".join(report.coverage)
    status, _, complaint = execute(["probe", str(model), "--emit", str(tmp_path / "jobs")])
    assert (status, "it has branches or loops" in complaint) == (2, True)


def test_a_stored_loop_runs():
    with vkviz.Session(
        vkviz.load(DATA / "graphs" / "v4_every_key.json"), inputs={"x": [20, 4]}, **REFERENCE
    ) as session:
        assert session.run()["output_1"].tolist() == [10, 5, 2.5, 1.25]
        assert session.tensor("before@1").tolist() == [10, 2]


def test_a_condition_follows_the_state_from_call_to_call(devices, tmp_path):
    branches = [
        {"outputs": ["x"]},
        {"nodes": [{"name": "sum", "op": "add", "inputs": ["x", "total"]}], "outputs": ["sum"]},
    ]
    nodes = [
        {"name": "is_full", "op": "gt", "inputs": ["total", 2.5]},
        {"name": "next", "op": "if", "attributes": {"condition": {"ref": "is_full"}}, "regions": branches},
    ]
    ports = {"inputs": [{"name": "x", "shape": []}], "states": [{"name": "total", "data": 0.0, "update": "next"}]}
    (tmp_path / "graph.json").write_text(json.dumps({"vkviz_graph": 4, **ports, "nodes": nodes, "outputs": ["next"]}))
    for device in devices:
        with vkviz.Session(vkviz.load(tmp_path / "graph.json"), device=device) as session:
            assert [session.run({"x": 1})["output_0"] for _ in range(6)] == [1, 2, 3, 1, 2, 3]
            assert [session.run()["output_0"] for _ in range(4)] == [1, 2, 3, 1]
            session.reset_state()
            assert session.outputs()["output_0"] == 1


def test_each_round_draws_its_own_random_numbers(tmp_path):
    text = """g (int64 n) => (float[] y) {
      y = Loop(n, "") <body = b (int64 i, bool c) => (bool c, float[] r) { r = RandomUniform<shape = [2]>() }>
    }"""
    with opened(tmp_path, text, **REFERENCE) as session:
        assert len(np.unique(session.run({"n": 3})["output_0"])) == 6


def test_a_late_view_is_read_before_its_memory_is_reused(tmp_path):
    text = "g (float[2] x) => (float[] y) { a = Neg(x) b = Neg(a) c = Abs(b) d = Neg(c) y = Neg(d) late = Identity(a) }"
    with opened(tmp_path, text, memory_budget=0) as session:
        session.run({"x": floats(-1, 2)})
        assert session.tensor("late").tolist() == [1, -2]


def test_a_loop_is_a_block_of_rounds(tmp_path):
    with opened(tmp_path, NESTED, inputs={"x": floats(1, 2), "n": 3}, **REFERENCE) as session:
        around = find_blocks(session.graph).around("Neg_0@2@1")
    titles = [(block.title, block.note) for block in around]
    assert titles == [
        ("Loop_0", "3 rounds"),
        ("round 2", ""),
        ("Loop_1@2", "2 rounds"),
        ("round 1", ""),
        ("If_0@2@1", "then branch"),
    ]


def test_what_a_region_reads_is_an_edge_that_edits_follow(tmp_path):
    graph = vkviz.load(saved(tmp_path, BY_SHAPE))
    assert "x" in graph.nodes_by_name["If_0"].reads
    with vkviz.Session(editing.rename(graph, "x", "renamed"), **REFERENCE) as session:
        assert_outputs(session.run({"renamed": ramp(2, 3)}), [ramp(2, 3).T])


@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        (HALVING, {"x": floats(np.inf)}, "Loop_0 .* has not ended after 1,000 rounds"),
        (NESTED, {"x": floats(1, 2), "n": 2**62}, "Loop_0 .* unrolls to more than 5,000 nodes"),
        (CONSTANTS.replace("If(is_positive)", "If(x)"), {"x": floats(1, 2)}, "x must be one number"),
        (HALVING.replace("int64 i, ", ""), {"x": floats(1)}, "its body takes 2 values, and is given 3"),
        ("g (float[2] x) => (seq(float[]) y) { y = SplitToSequence(x) }", {"x": floats(1, 2)}, "it is a sequence"),
        (
            "g (float[2] x) => (float[] y) { s = SplitToSequence(x) y = Neg(s) }",
            {"x": floats(1, 2)},
            "a sequence where",
        ),
    ],
    ids=["endless", "endless and nested", "condition", "body", "sequence as output", "sequence as operand"],
)
def test_a_mistake_gets_one_message(text, inputs, message, tmp_path, monkeypatch):
    monkeypatch.setattr("vkviz_runtime.plan.unrolling.MAX_UNROLLED_NODES", 5000)
    with pytest.raises(vkviz.InputError, match=message), opened(tmp_path, text, **REFERENCE) as session:
        session.run(inputs)
