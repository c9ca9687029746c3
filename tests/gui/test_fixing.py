"""From an overflow to outputs that match, by pointer and keys."""

import dataclasses

import numpy as np

import vkviz
from vkviz.formats.graph_json import save_graph
from vkviz.gui.control.fixing import Fixing

SOURCE = "model.py:12: weights = scores.exp()"


def test_an_overflow_is_found_fixed_and_checked(open_app, tmp_path):
    graph = vkviz.load("fp16_overflow")
    nodes = tuple(dataclasses.replace(node, module="encoder.attention", source_line=SOURCE) for node in graph.nodes)
    save_graph(dataclasses.replace(graph, nodes=nodes), tmp_path / "encoder.json")
    with vkviz.Session(graph, device="reference") as reference:
        np.savez(tmp_path / "expected.npz", **reference.outputs())

    window = open_app("encoder.json")
    window.press("shift+F6")
    window.type("expected.npz")
    assert "The outputs do not match expected.npz." in window.said()
    window.click("toolbar.find")
    assert "overflow at exp_0" in window.said()
    assert f"encoder.attention {SOURCE}" in window.said()
    window.click("findings.report")
    window.type("report.html")
    assert SOURCE in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Saved the report" in window.said("status")

    window.click("menu File")
    window.click("menu Cut the selected nodes…")
    window.type("part.json")
    assert [node.name for node in vkviz.load(tmp_path / "part.json").nodes] == ["exp_0"]

    window.click("findings.error0.fix")
    assert window.said().startswith("✔ No fault found.")
    assert "With 3 nodes in float32, the outputs match. Error against the reference: 98% before" in window.said()
    unfolded = window.seen["places"]["tensor.canvas"][3]
    assert window.click("findings.fold")["places"]["tensor.canvas"][3] > unfolded + 150
    assert "✔ No fault found." in window.said("verdict")
    window.press("F6")
    assert "The outputs match expected.npz." in window.said()
    window.click("overrides.float32")
    assert "The outputs do not match expected.npz." in window.said()


def test_a_cut_and_outputs_that_cannot_be_checked(bench, tmp_path):
    bench.open(vkviz.load("fp16_overflow"))
    fixing = Fixing(bench.controller, bench.faults)
    fixing.cut(["sum_0", "exp_0"], tmp_path / "part.pte")
    bench.settle()
    assert [node.kind for node in vkviz.load(tmp_path / "part.pte").nodes] == ["exp", "sum"]

    np.savez(expected := tmp_path / "expected.npz", output_0=np.zeros((5, 7), np.float32))
    fixing.expect(expected)
    bench.settle()
    expected.unlink()
    fixing.check_outputs()
    bench.settle()
    assert fixing.check_outputs() is None
    assert "expected.npz" in fixing.outputs.refusal
