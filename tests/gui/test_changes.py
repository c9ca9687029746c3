"""Two exports of one model, side by side in the app."""

import numpy as np

import vkviz
from vkviz.debug.compare.baselines import ModelBaseline, open_baseline
from vkviz.debug.progress import Progress
from vkviz.formats.editing import set_constant
from vkviz.gui.control.changes import changed_nodes, listed_changes, listed_values, values_apart
from vkviz_runtime.graph import Weight


def export(is_edited):
    """The edit changes a weight and an attribute, adds a node and removes one. No name stays."""
    graph, prefix = vkviz.Graph(), "new_" if is_edited else ""
    first, second, third = (np.random.default_rng(seed).standard_normal((8, 8), np.float32) for seed in (0, 1, 2))
    second[0, 0] += is_edited
    x = graph.input("x", (3, 8)).matmul(first, name=f"{prefix}up").tanh(name=f"{prefix}squash")
    x = x.matmul(second, name=f"{prefix}down")
    x = (x.relu(name="extra") if is_edited else x).softmax(dim=0 if is_edited else 1, name=f"{prefix}shares")
    x = x.matmul(third, name=f"{prefix}head")
    graph.output(x if is_edited else x.sin(name="last"))
    return graph


def test_each_change_leads_to_a_node_of_the_open_model(tmp_path):
    export(is_edited=True).save(tmp_path / "after.json")
    other = open_baseline(tmp_path / "after.json")
    with vkviz.Session(export(is_edited=False), device="reference") as session:
        graph = session.model.source
        places = [(row.label, row.node) for row in listed_changes(graph, other).rows]
        assert places == [("removed", "last"), ("added", "shares"), ("changed", "shares"), ("weight", "down")]
        assert changed_nodes(graph, other) == {"last": "removed", "shares": "added", "down": "weight"}
        values = listed_values(values_apart(session, other, Progress()), graph)
        assert [row.label for row in values] == ["agrees", "agrees", "begins", "differs", "differs"]
        assert session.cursor == session.steps.start


def test_a_packed_weight_leads_to_the_node_that_uses_it():
    graph = vkviz.load("fp16_overflow")
    name = next(name for name, weight in graph.constants.items() if weight.spec.rank == 2)
    edited = set_constant(graph, name, Weight.of(graph.constants[name].read() * 2))
    (row,) = (each for each in listed_changes(graph, ModelBaseline(edited)).rows if each.label == "weight")
    assert (graph.nodes_by_name[row.node].kind, row.tensor) == ("matmul", name)


def test_say_what_changed_between_two_exports(open_app, tmp_path):
    for name, is_edited in (("before.json", False), ("after.json", True)):
        export(is_edited).save(tmp_path / name)
    window = open_app("before.json")
    window.click("menu Compare")
    window.click("menu Another model…")
    window.type("after.json")
    assert "4 changes: 1 removed, 1 added, 1 changed, 1 weight." in window.said("views")
    assert "The difference begins at down." in window.said("views")
    assert "dim: 1 → 0" in window.said("views")
    assert "weight" in window.seen["texts"]["graph"]

    left, top, *_ = window.seen["places"]["changes.list"]
    window.lead_in("mousemove", left + 100, top + 146)
    assert window.send("click", 1)["node"] == "down"
    assert window.press("shift+F4")["node"] == "shares"
    assert window.press("F4")["node"] == "down"
    window.choose("changes.kind", 4)
    assert "dim: 1 → 0" not in window.said("views")
    window.click("changes.values")
    assert "agrees squash the same begins down" in window.said("views")
    window.click("changes.times")
    assert "extra none →" in window.said("views")

    window.press("ctrl+f")
    window.type("squash")
    window.press("ctrl+o")
    window.type(str(vkviz.load("fp16_overflow").path))
    assert "squash" not in str(window.seen["texts"])
    assert "found" not in window.said("graph")
    assert "Choose another export" in window.said("views")
    window.quit()
