"""A trace with no model, in the same panels as a model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vkviz
from gui.hand_written import X, in_place_trace
from support import PATIENCE
from vkviz.gui.builder.editor import Spot
from vkviz.gui.control import opening, stepping

WRITTEN = {
    "double_0": ("y.1", 2 * X),
    "copy_1": ("z.1", 2 * X),
    "square_2": ("y.2", 4 * X * X),
    "fill_3": ("z.2", np.ones(32)),
    "add_4": ("x.1", 4 * X * X + np.where(X < 32, 1, 2 * X)),
}


def assert_shows(seen, node):
    value, array = WRITTEN[node]
    assert (seen["node"], seen["tensor"], seen["values"]) == (node, value, array.tolist())


@pytest.mark.usefixtures("long_trial")
def test_it_steps_both_ways_and_shows_in_every_view(open_app):
    window = open_app("--trace")
    assert (window.seen["boxes"], window.seen["tensor"]) == (["x", *WRITTEN], "x")
    assert {"y.2  8×8 f32 buf·W", "4×1×1 groups, in place", "y → z", "z = 1"} <= set(window.seen["texts"]["graph"])
    assert {"double_0", "64×1×1", "256 B", "128 B"} <= set(window.seen["texts"]["dispatches"])
    for node in WRITTEN:
        assert_shows(window.press("F10"), node)
    assert_shows(window.click("box double_0"), "double_0")  # though square_2 has written over it
    for node in ("fill_3", "square_2", "copy_1", "double_0"):
        assert_shows(window.press("shift+F10"), node)

    window.click("box fill_3")
    assert "z, bytes 0 to 128" in window.text("inspector")
    window.press("F9")
    assert window.press("F5")["next"] == "fill_3"
    window.press("ctrl+3")
    assert "square: 4×1×1 groups of 16×1×1" in window.text("views")
    window.point("groups.own.elements 0,2,3")
    assert "[2, 3]\noffset 19\ngroup (1,0,0)" in window.text("views")
    window.press("ctrl+4")
    assert window.point("linked.elements 0,2,3")["lit"]["linked.lanes"] == [[0, 2, 3]]
    window.press("ctrl+7")
    window.click("shader.values")
    assert "0 y ↔" in window.text("views")
    window.click("shader.step")
    assert "not yet" in window.text("views")
    window.click("box copy_1")
    assert "copy_1 runs no shader of its own." in window.text("views")
    window.press("ctrl+3")
    assert "copy_1 runs no shader." in window.text("views")
    window.choose("graph.colour", 4)
    assert "up to 126" in window.text("graph")

    for keys in ("ctrl+5", "ctrl+6"):
        window.press(keys)
        assert "This view needs a model" in window.text("views")
    for keys in ("a", "Delete", "ctrl+s", "ctrl+d", "ctrl+r", "shift+F8"):
        seen = window.press(keys)
        assert ("needs a model" in window.said(), seen["picking"], len(seen["boxes"])) == (True, False, 6)
    assert {"graph.edit", "shapes.load", "toolbar.precision", "inspector.edit"}.isdisjoint(seen["visible"])
    window.press("F8")
    assert "Incomplete" in window.said()
    assert "no reference" in window.said()

    window.press("ctrl+o")
    window.type(str(vkviz.load("softmax").path))
    assert {"graph.edit", "shapes.load", "toolbar.precision", "inspector.edit"} <= set(window.seen["visible"])
    window.quit()


@pytest.mark.usefixtures("long_trial")
def test_it_takes_the_place_of_a_model_and_takes_no_edit(bench):
    bench.open(vkviz.load("softmax"))
    bench.controller.configure(precision="fp16")
    bench.settle()
    editor = bench.open(in_place_trace())
    assert (bench.state.message.text, bench.overrides) == ("Ended with the last file: fp16.", set())
    stepping.run_to(bench.controller, "square_2")
    bench.settle()
    opening.choose_device(bench.controller, bench.state.devices[0])
    editor.add("relu", Spot())
    assert "needs a model" in editor.notice.text
    bench.folding.arrange("left-right")
    bench.settle()
    assert (bench.state.snapshot.next_node, list(bench.places)) == ("fill_3", ["x", *WRITTEN])
    assert not bench.state.has_unsaved_work


@pytest.mark.usefixtures("long_trial")
def test_show_opens_it_from_python(click_close_button):
    script = "import vkviz, hand_written; vkviz.show(hand_written.in_place_trace())"
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parent, stderr=subprocess.PIPE) as process:
        click_close_button("^Trace - vkviz")
        assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == (b"", 0)


def test_show_refuses_a_trace_without_its_values():
    with vkviz.Session(vkviz.load("softmax"), device="reference") as session:
        trace = session.trace
    with pytest.raises(vkviz.InputError, match="make it with `traced`"):
        vkviz.show(trace)
