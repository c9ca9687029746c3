"""The app passes nothing that the user has in front of them and that did not run."""

import pytest

import vkviz
from vkviz.gui.builder.editor import Spot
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
    assert_now(bench, "incomplete", "The text typed into b.comp has not run")
    shaders.save(path)
    bench.settle()
    shaders.reload()
    assert_now(bench, "faulty", "b.comp does not compile")
    path.write_text(right)
    shaders.reload()
    assert_now(bench, "clean", "")
    path.unlink()
    assert_now(bench, "incomplete", "b.comp cannot be loaded")

    shaders.use("b", None)
    path.write_text(right.replace("binding = 1", "binding = 7"))
    shaders.use("b", path)
    assert_now(bench, "incomplete", "b.comp was refused, so b ran without it")


def test_a_model_or_a_comparison_file_that_has_changed(bench, model, tmp_path):
    bench.controller.export(tmp_path / "run.npz")
    bench.controller.compare_with(tmp_path / "run.npz")
    bench.settle()
    assert bench.judge().verdict == "clean"
    (tmp_path / "run.npz").unlink()
    assert_now(bench, "incomplete", "run.npz has changed or gone")
    bench.controller.end_comparison()
    assert_now(bench, "clean", "")
    model.write_text("an export that went wrong")
    assert_now(bench, "incomplete", "small.json has changed or gone")


@pytest.mark.usefixtures("model")
def test_an_invalid_graph(bench):
    assert bench.judge().verdict == "clean"
    bench.editor.add("add", Spot(source="b"))
    assert_now(bench, "incomplete", "add_0")
