"""`--model` on a real recording: vkviz itself runs a .pte under the layer, with a fault planted in one node."""

import json
import shlex
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import vkviz
from support import CORPUS, arrays
from vkviz.cli.commands import execute
from vkviz.debug.probe import make_runner
from vkviz.gui.control import opening, stepping
from vkviz.gui.control.controller import Controller
from vkviz_runtime.runner.run import Kernels
from windowless import Bench

pytestmark = pytest.mark.usefixtures("real_layer")

MODEL, INPUTS = CORPUS / "two_methods" / "model.pte", CORPUS / "two_methods" / "inputs.npz"
DOUBLING = """#version 450
layout(local_size_x = 4, local_size_y = 4) in;
layout(binding = 0, rgba32f) uniform writeonly image3D result;
layout(binding = 1) uniform sampler3D operand;
void main() {
  ivec3 at = ivec3(gl_GlobalInvocationID);
  if (all(lessThan(at, imageSize(result)))) imageStore(result, at, 2 * texelFetch(operand, at, 0));
}
"""


def answer(*arguments, status=0):
    ended, printed, complaint = execute([*map(str, arguments), "--json"])
    assert ended == status, printed + complaint
    return json.loads(printed)


@pytest.fixture
def recorded(tmp_path):
    """The capture, the node that is wrong in it, and what the program got."""
    node = vkviz.load(MODEL).nodes[1].name
    (shader := tmp_path / "doubling.comp").write_text(DOUBLING)
    run = ["run", MODEL, "--inputs", INPUTS, "--shader", f"{node}={shader}", "-o", tmp_path / "got.npz"]
    vkviz.record([sys.executable, "-m", "vkviz", *run], tmp_path / "run.gfxr")
    return tmp_path / "run.gfxr", node, arrays(tmp_path / "got.npz")


def test_compare_names_the_node_and_run_saves_what_the_program_got(recorded, tmp_path):
    capture, node, got = recorded
    report = answer("compare", capture, "--model", MODEL, status=1)
    assert [each["node"] for each in report["findings"] if each["severity"] == "error"] == [node]
    answer("run", capture, "--model", MODEL, "-o", tmp_path / "again.npz")
    np.testing.assert_array_equal(arrays(tmp_path / "again.npz")["output_0"], got["output_0"])
    for words, complaint in (
        (["--model", CORPUS / "trunc_division" / "model.pte"], "holds no call of model.pte"),
        (["--model", MODEL, "--call", 2], "holds 1 call"),
        (["--model", MODEL, "--precision", "fp16"], "--precision does not go with --model"),
        (["--call", 1], "--call needs a model"),
    ):
        assert complaint in answer("run", capture, *words, status=2)["error"]
    assert "--model is for a capture" in answer("run", MODEL, "--model", MODEL, status=2)["error"]


@pytest.mark.usefixtures("long_trial")
def test_the_other_commands_show_the_captures_dispatches(recorded, tmp_path):
    capture, node, _ = recorded
    linked, nodes = (capture, "--model", MODEL), [each.name for each in vkviz.load(MODEL).nodes]
    with vkviz.Session(vkviz.load(capture), model=MODEL) as session:
        spirv = session.trace.commands[session.spans[node][-1]].shader.spirv
    (folder := tmp_path / "build" / "shaders").mkdir(parents=True)
    for name in ("doubling", "doubling_again"):
        (folder / f"{name}.spv").write_bytes(spirv)
    (folder / "doubling.glsl").write_text(DOUBLING)

    planned = answer("plan", *linked, "--shader-folder", folder.parent)["dispatches"]
    assert [each["node"] for each in planned] == ["input_0", *nodes, "output_0"]
    assert planned[2]["shader"] == "doubling"
    assert "no .spv file" in answer("plan", *linked, "--shader-folder", CORPUS, status=2)["error"]

    timed = answer("profile", *linked)
    assert {each["node"] for each in timed["dispatches"]} == {each["node"] for each in timed["against"]["dispatches"]}
    assert all(each["ms"] > each["own_ms"] for each in timed["losses"])

    assert set(nodes) < set(answer("dump", *linked, "-o", tmp_path / "dump.npz")["tensors"])
    assert answer("compare", tmp_path / "dump.npz", status=1)["findings"][0]["node"] == node
    assert answer("cut", *linked, "--from", node, "-o", tmp_path / "part.pte")["nodes"] == [node]
    assert answer("run", *linked, "--break", "divergence", status=1)["stop"]["node"] == node
    answer("compare", *linked, "--report", tmp_path / "page.html", status=1)


@pytest.mark.usefixtures("long_trial")
def test_a_local_runner_in_the_app_shows_its_real_dispatches():
    words = shlex.join([sys.executable, str(Path(__file__).with_name("on_vulkan.py"))])
    with closing(Controller({})) as controller:
        bench = Bench(controller)
        bench.open(model := vkviz.load(MODEL))
        opening.choose_device(controller, make_runner(words + " {model} {inputs} {outputs}"))
        bench.settle()
        assert (bench.state.snapshot.kernels, bench.state.snapshot.linked_call) == (Kernels.TRACE, (1, 1))
        bench.ask(lambda session: session.set_inputs(arrays(INPUTS)))
        bench.ask(stepping.forward)
        assert bench.state.snapshot.next_node == model.nodes[1].name
        outputs = bench.ask(lambda session: session.outputs())
    expected = arrays(CORPUS / "two_methods" / "expected.npz")
    np.testing.assert_allclose(outputs["output_0"], expected["output_0"], atol=1e-4)
