"""A graph that is saved, or recovered, reopens as it ran."""

import json
import shutil

import numpy as np
import pytest

import vkviz
from support import CORPUS
from vkviz.formats import editing
from vkviz.gui.builder.editor import Spot
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz.gui.saving import autosave
from vkviz.gui.saving.actions import Saving
from vkviz.gui.saving.recovery import Recovery
from vkviz_runtime.graph import UserShader
from vkviz_runtime.names import Derived
from vkviz_runtime.tensor import Layout, Packing, Storage


class User:
    """Stands where the dialogs do: it gives the picker one path, and keeps each question's answers."""

    def __init__(self, bench, path):
        self.bench, self.path = bench, path
        self.recovery = Recovery(bench.controller, self)
        self.saving = Saving(bench.controller, self, self, self.recovery, lambda: None)

    def ask(self, request, text=None, answers=None):
        self.text, self.answers = text, answers
        if not answers:
            request.accept(self.path)

    def save(self, then=None):
        self.saving.save(then)
        self.bench.settle()
        return self.bench.state.message.text


@pytest.fixture
def user(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(autosave, "home", lambda: tmp_path / "unsaved")
    (tmp_path / "saved").mkdir()
    return User(bench, tmp_path / "saved" / "graph.json")


def how_it_runs(session):
    session.seek(len(session.plan.dispatches))
    dispatches = [(each.shader.name, each.local_size, each.parameters) for each in session.plan.dispatches]
    tensors = {name: place.tensor for name, place in session.plan.trace.values.items() if not isinstance(name, Derived)}
    return dispatches, tensors, {name: array.tobytes() for name, array in session.written()}


def reopened(path):
    with vkviz.Session(vkviz.load(path)) as session:
        return how_it_runs(session)


def experiment(bench, folder):
    def change(session):
        session.resize({"n": 5})
        session.set_input("y", np.arange(4.0))
        session.set_layout("c", Layout(Storage.TEXTURE2D, Packing.HEIGHT))
        session.set_local_size(session.plan.spans["a"].start, (8, 1, 1))
        session.set_shader("d", UserShader(folder / "d.comp", {}, (64, 64, 1)))
        session.edit("w", 3)

    graph = vkviz.Graph()
    a = graph.input("x", ("n", 4)).add(graph.input("y", (4,)), name="a")
    graph.output(a.mul(graph.random((4,), name="w"), name="b").exp(name="c").neg(name="e").abs(name="d"))
    bench.open(graph.built())
    bench.editor.add("sin", Spot(source="d"))
    bench.controller.configure(precision="fp16", storage="texture3d", packing="channels")
    bench.settle()
    ShaderActions(bench.controller).edit_a_copy("d", folder / "d.comp")
    bench.settle()
    bench.ask(change)


@pytest.mark.usefixtures("long_trial")
def test_overrides_become_the_graphs_own(bench, user, tmp_path):
    experiment(bench, tmp_path)
    expected = bench.ask(how_it_runs)
    assert "with fp16, texture3d, channels-packed, layout of c, local size of a, other inputs." in user.save()
    assert reopened(user.path) == bench.ask(how_it_runs) == expected
    assert (bench.overrides, bench.state.has_unsaved_work) == ({"other inputs"}, False)
    user.save()
    assert reopened(user.path) == expected

    shader = tmp_path / "d.comp"  # the saved graph has a copy of it
    shader.write_text(shader.read_text().replace("abs(", "cos("))
    ShaderActions(bench.controller).reload()
    bench.settle()
    assert bench.state.has_unsaved_work
    user.save()
    assert reopened(user.path) == bench.ask(how_it_runs) != expected


@pytest.mark.usefixtures("long_trial")
def test_recovered_work_has_its_overrides(bench, user, tmp_path):
    experiment(bench, tmp_path)
    bench.ask(lambda session: session.edit("c", 0.5))
    expected, overrides = bench.ask(how_it_runs), bench.overrides
    user.recovery.close(keeps_work=True)
    bench.open(editing.EMPTY)
    later = User(bench, user.path)
    later.recovery.offer()
    later.answers["Recover"]()
    bench.settle()
    assert (bench.ask(how_it_runs), bench.overrides) == (expected, overrides)
    later.recovery.close(keeps_work=False)


def test_a_model_keeps_its_sizes_and_its_made_up_inputs(bench, user, tmp_path):
    bench.open(vkviz.load(shutil.copy(CORPUS / "first_block" / "model.pte", tmp_path)))
    bench.ask(lambda session: session.resize({"input_0.2": 7}))
    user.save()
    assert reopened(user.path) == bench.ask(how_it_runs)


def test_a_slider_is_saved_as_a_default_and_adds_no_tensor(bench, user):
    graph = vkviz.Graph()
    graph.output(graph.input("x", ("n", 40)).neg())
    bench.open(graph.built())
    bench.ask(lambda session: session.resize({"n": 3}))
    user.save()
    assert json.loads(user.path.read_text())["dims"] == {"n": 3}
    assert list(user.path.parent.iterdir()) == [user.path]
    assert reopened(user.path) == bench.ask(how_it_runs)


def test_what_is_left_out_is_said_before_the_app_goes_on(bench, user, tmp_path):
    experiment(bench, tmp_path)
    bench.ask(lambda session: session.edit("c", 0.5))
    (tmp_path / "d.comp").write_text("#version 450\nvoid main() {")
    went_on = []
    text = user.save(lambda: went_on.append(True))
    assert "The edit of c is not in it" in text
    assert "d.comp does not compile" in text
    assert (user.text, went_on) == (text, [])
    assert "edit of c" in bench.overrides
    user.answers["Go on"]()
    assert went_on
