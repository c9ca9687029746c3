"""The app passes nothing that the user has in front of them and that did not run."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import vkviz
from support import CORPUS
from vkviz.debug.probe import make_runner
from vkviz.gui.builder.editor import Spot
from vkviz.gui.control import opening, stepping
from vkviz.gui.control.shader_actions import ShaderActions


@pytest.fixture
def model(bench, tmp_path):
    graph = vkviz.Graph()
    graph.output(graph.input("x", (2, 4)).relu(name="a").neg(name="b"))
    path = graph.save(tmp_path / "small.json")[0]
    bench.open(vkviz.load(path))
    return path


def assert_now(bench, verdict, words):
    """The last verdict has lapsed at once, and the next says why."""
    bench.settle()
    assert bench.state.judgement
    assert not bench.state.current_judgement
    report = bench.judge()
    assert report.verdict == verdict
    assert words in " ".join([*report.unjudged, *(each.message for each in report)])


@pytest.mark.usefixtures("model")
def test_a_shader_that_is_typed_broken_gone_or_refused(bench, tmp_path):
    shaders, path = ShaderActions(bench.controller), tmp_path / "b.comp"
    shaders.edit_a_copy("b", path)
    bench.settle()
    right = path.read_text()
    assert bench.judge().verdict == "clean"

    bench.state.unsaved_shaders[path] = right + "}"
    assert_now(bench, "incomplete", "The text typed into b.comp, as it is not saved")
    shaders.save(path)
    bench.settle()
    shaders.reload()
    assert_now(bench, "faulty", "b.comp does not compile")
    path.write_text(right)
    shaders.reload()
    assert_now(bench, "clean", "")
    path.unlink()
    assert_now(bench, "incomplete", "b.comp, as it cannot be loaded")

    shaders.use("b", None)
    path.write_text(right.replace("binding = 1", "binding = 7"))
    shaders.use("b", path)
    assert_now(bench, "incomplete", "b.comp, as it was refused")


def test_a_model_or_a_comparison_file_that_has_changed(bench, model, tmp_path):
    bench.controller.export(tmp_path / "run.npz")
    bench.controller.compare_with(tmp_path / "run.npz")
    bench.settle()
    assert bench.judge().verdict == "clean"
    (tmp_path / "run.npz").unlink()
    assert_now(bench, "incomplete", "What run.npz holds now")
    bench.controller.end_comparison()
    assert_now(bench, "clean", "")
    model.write_text("an export that went wrong")
    assert_now(bench, "incomplete", "What small.json holds now")


@pytest.mark.usefixtures("model")
def test_an_invalid_graph(bench):
    assert bench.judge().verdict == "clean"
    bench.editor.add("add", Spot(source="b"))
    assert_now(bench, "incomplete", "add_0")


def test_a_sweep_stays_current_at_the_size_of_its_fault(bench, tmp_path):
    graph, path = vkviz.Graph(), tmp_path / "b.comp"
    graph.output(graph.input("x", (graph.dim("n", 4, min=3, max=5),)).neg(name="b"))
    bench.open(graph.built())
    path.write_text(
        "#version 450\nlayout(local_size_x = 8) in;\n"
        "layout(binding = 0) buffer Y { float y[]; };\nlayout(binding = 1) buffer X { float x[]; };\n"
        "void main() { uint i = gl_GlobalInvocationID.x; if (i < min(y.length(), 4)) y[i] = -x[i]; }"
    )
    ShaderActions(bench.controller).use("b", path)
    assert bench.judge().verdict == "clean"
    bench.faults.find_first(sweeps=True)
    bench.settle()
    assert bench.state.model.shapes == {"x": (5,)}
    assert bench.state.current_judgement.comparison.findings.verdict == "faulty"


def test_the_reference_does_not_pass_itself(bench):
    bench.open(vkviz.load("fp16_overflow"))
    opening.choose_device(bench.controller, "reference")
    bench.settle()
    assert bench.judge().verdict != "clean"


@pytest.mark.usefixtures("long_trial")
def test_a_runner_is_held_to_the_comparison_file_and_its_dump_steps_by_node(bench, tmp_path):
    stand_in = shlex.join([sys.executable, str(Path(__file__).parents[1] / "probe" / "stand_in.py")])
    bench.open(vkviz.load(CORPUS / "fp16_overflow" / "model.pte"))
    bench.ask(lambda session: session.set_input("input_0", np.zeros((5, 13))))
    bench.controller.configure(precision="fp32")
    runner = make_runner(stand_in + " --model_path {model} --inputs {inputs} --output_file {outputs}")
    opening.choose_device(bench.controller, runner)
    np.savez(tmp_path / "expected.npz", output_0=np.full((5, 7), 9.0))
    bench.settle()
    assert "Could not keep fp32" in bench.state.message.text
    bench.controller.compare_with(tmp_path / "expected.npz")
    bench.settle()
    assert bench.judge().verdict != "clean"

    bench.controller.export(tmp_path / "run.npz")
    bench.settle()
    bench.open(vkviz.load(tmp_path / "run.npz"))
    assert bench.state.snapshot.is_foreign
    visited = []
    for _ in range(5):
        bench.ask(stepping.back)
        visited.append(bench.state.snapshot.next_node)
    assert visited == ["linear_1", "div_0", "sum_0", "exp_0", "linear_0"]
