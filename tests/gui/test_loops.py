import numpy as np
import pytest

from control_flow import HALVING, saved


@pytest.mark.usefixtures("long_trial")
def test_a_loop_unfolds_and_its_rounds_follow_the_inputs(open_app, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([20, 4]))
    window = open_app(saved(tmp_path, HALVING))
    window.settle()
    window.click("shapes.load")
    window.type("x.npy")
    folded = [name for name in window.settle()["boxes"] if "round" in name]
    assert folded == [f"Loop_0: round {n}" for n in (1, 2, 3)]  # the only round of the made-up input stays open

    window.click("box Loop_0: round 1", "--repeat", 2)
    assert window.click("box Div_0@1", "--repeat", 2)["values"] == [5, 1]
    assert window.press("F10")["node"] == "ReduceMax_0@1"

    window.press("Delete")
    assert "is drawn as it runs" in window.said()
    window.click("box Div_0@1", button=3)
    window.click("graph.menu Fold round 1")
    window.click("box Loop_0: round 1", button=3)
    assert window.click("graph.menu Fold Loop_0")["boxes"] == ["x", "Loop_0 (all)", "output_0", "output_1"]
    window.quit()
