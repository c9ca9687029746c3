"""The profiler, worked with a real pointer."""

import json

import pytest


def rows(window):
    texts = window.seen["texts"]["views"]
    return texts[texts.index("Layouts") :]


@pytest.mark.usefixtures("long_trial")
def test_profile_sort_select_compare_and_save(open_app, tmp_path):
    window = open_app("first_block")
    window.press("ctrl+5")
    seen = window.click("cost.time")
    assert "changing layouts" in window.text("views")
    assert "▾time" in rows(window)
    assert seen["steps"] == 0

    window.point("profiler.table", 0.05, 0.02)
    window.send("click", 1)
    names = [each for each in rows(window) if each in ("input_0", "softmax_0", "log_softmax_0")]
    assert names[:2] == ["input_0", "softmax_0"]
    left, top, *_ = window.seen["places"]["profiler.table"]
    window.send("mousemove", left + 30, top + 70)
    assert "GB/s" in rows(window)[-2]
    assert window.send("click", 1)["node"] == "native_group_norm_0"

    window.click("profiler.by.layouts")
    assert sum("texture3d" in each for each in rows(window)) == 2
    window.choose("profiler.other", 3)
    assert "fp16: " in window.text("views")
    assert {"other", "ratio"} <= set(rows(window))

    window.click("profiler.trace")
    window.type("mine.json")
    events = json.loads((tmp_path / "mine.json").read_text())["traceEvents"]
    assert [each["args"]["name"] for each in events if each["name"] == "process_name"] == ["this run", "fp16"]

    window.choose("toolbar.storage", 1)
    assert "Measured before the last change." in window.text("views")
    window.quit()
