"""What was chosen for one file ends with it, and lasts through a reload or another device."""

import shutil
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import vkviz
from support import CORPUS
from vkviz.debug.breakpoints import OnNan
from vkviz.formats import editing
from vkviz.gui.control import opening, stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz_runtime.tensor import Layout, Packing, Storage
from windowless import Bench

TEXTURE = Layout(Storage.TEXTURE2D, Packing.HEIGHT)


@pytest.fixture
def chain(tmp_path):
    graph = vkviz.Graph()
    graph.output(graph.input("x", ("n", 4)).relu(name="a").neg(name="b").exp(name="c").sin(name="d"))
    return graph.save(tmp_path / "chain.json")[0]


def change_everything(bench, folder):
    def change(session):
        session.set_input("x", np.full((3, 4), 2.0))
        session.set_layout("d", TEXTURE)
        session.set_local_size(session.plan.spans["a"].start, (8, 1, 1))
        session.edit("c", 1)

    np.savez(folder / "theirs.npz", a=np.full((3, 4), 2.0))
    bench.controller.configure(precision="fp16")
    ShaderActions(bench.controller).edit_a_copy("b", folder / "b.comp")
    bench.settle()
    bench.ask(change)
    bench.controller.compare_with(folder / "theirs.npz")
    bench.state.breakpoints = frozenset({"a", OnNan()})
    bench.settle()
    kept = {"fp16", "other inputs", "layout of d", "local size of a", "shader of b", "against theirs.npz"}
    return kept if not bench.state.document.is_modified else kept - {"shader of b"}


def test_the_next_file_shows_its_own_overflow(tmp_path):
    with closing(Controller({"precision": "fp32", "storage": "buffer", "packing": "height", "seed": 3})) as controller:
        bench = Bench(controller)
        bench.open(vkviz.load("softmax"))
        assert bench.overrides == {"fp32", "buffer", "height-packed", "seed 3"}
        opening.choose_device(controller, "reference")
        bench.settle()
        bench.open(vkviz.load("fp16_overflow"))
        assert "fp32, buffer, height-packed, seed 3, reference" in bench.state.message.text
        assert not bench.overrides
        assert ("overflow", "exp_0") in [(each.kind, each.node) for each in bench.judge()]


def test_nothing_outlasts_its_file(bench, chain, tmp_path):
    bench.open(vkviz.load(chain))
    assert change_everything(bench, tmp_path) | {"edit of c"} == bench.overrides
    bench.open(vkviz.load(chain))
    assert (bench.overrides, bench.state.breakpoints, bench.state.other_file.paths) == (set(), set(), ())
    assert not bench.state.model.options.modules


def test_a_chosen_device_does_not_run_the_next_dump_again(bench, chain, tmp_path):
    bench.open(vkviz.load(chain))
    opening.choose_device(bench.controller, bench.state.devices[0])
    bench.controller.export(tmp_path / "run.npz")
    bench.settle()
    bench.open(vkviz.load(tmp_path / "run.npz"))
    assert bench.state.snapshot.is_recorded


@pytest.mark.usefixtures("long_trial")
def test_a_reload_and_another_device_keep_all_and_name_what_they_cannot(bench, chain, tmp_path):
    bench.open(vkviz.load(chain))
    kept = change_everything(bench, tmp_path)
    opening.choose_device(bench.controller, "reference")
    bench.settle()
    opening.choose_device(bench.controller, "")
    bench.settle()
    assert bench.overrides == kept | {"edit of c"}

    opening.reload(bench.controller)
    bench.settle()
    assert (bench.overrides, bench.state.breakpoints) == (kept, {"a", OnNan()})
    assert bench.state.message.text == "The edit of c has ended."

    vkviz.save_graph(editing.rename(vkviz.load(chain), "a", "first"), chain)
    opening.reload(bench.controller)
    bench.settle()
    assert "Could not keep the local size of a" in bench.state.message.text


@pytest.mark.usefixtures("long_trial")
def test_a_reload_keeps_sizes_and_awaits_a_shader_that_no_longer_compiles(bench, tmp_path):
    bench.open(vkviz.load(shutil.copy(CORPUS / "first_block" / "model.pte", tmp_path)))
    bench.ask(lambda session: session.resize({"input_0.2": 7}))
    ShaderActions(bench.controller).edit_a_copy("add_0", tmp_path / "add.comp")
    bench.settle()
    opening.reload(bench.controller)
    bench.settle()
    assert (bench.overrides, bench.state.model.shapes["input_1"]) == ({"shader of add_0"}, (7, 13))

    (tmp_path / "add.comp").write_text("#version 450\nvoid main() {")
    opening.reload(bench.controller)
    bench.settle()
    assert [(each.kind, each.node) for each in bench.judge()] == [("malformed", "add_0")]


@pytest.mark.parametrize("start_again", [opening.reload, partial(opening.choose_device, device="reference")])
def test_a_new_session_says_when_it_loses_the_state(bench, tmp_path, start_again):
    graph = vkviz.Graph()
    total = graph.state("total", [0.1, 0.0])
    graph.update(total, new := total + graph.input("x", example=[1.0, 2.0]))
    graph.output(new)
    bench.open(vkviz.load(graph.save(tmp_path / "total.json")[0]))

    def said_after(*actions):
        for action in (*actions, start_again):
            action(bench.controller)
            bench.settle()
        return bench.state.message and bench.state.message.text

    assert said_after(stepping.run) is None
    assert "is reset: this is its first call again" in said_after(stepping.next_call)
    assert said_after(stepping.next_call, partial(stepping.move, action=vkviz.Session.reset_state)) is None
