import re

import numpy as np
import pytest

import vkviz
from planting import findings_of
from vkviz.formats.samples import samples
from vkviz_runtime import assets


@pytest.mark.parametrize("name", samples())
@pytest.mark.usefixtures("one_in_three")
def test_sample_runs(name):
    with vkviz.Session(vkviz.load(name)) as session:
        assert all(np.isfinite(array).all() for array in session.run().values()) == (name != "attention")
        if name == "fp16_overflow":
            assert session.tensor("exp_0").max() == 65504


def test_every_file_belongs_to_a_sample():
    used = {path.name for sample in samples().values() for path in (sample.path, sample.inputs) if path}
    shaders = {node.shader.path.name for node in vkviz.load("shader_bugs").nodes if node.shader}
    shaders |= {f"{name}.comp" for name in ("add", "matmul", "softmax", "softmax_mended")}  # of the capture
    files = {path.name for path in assets.folder("sample_graphs").rglob("*") if path.is_file()}
    assert files == {*used, *shaders, "samples.toml"}


def test_each_bug_in_the_shaders_is_found_and_the_right_versions_are_clean(tmp_path):
    graph, mended = vkviz.load("shader_bugs"), {}
    found = [(each.node, each.kind) for each in findings_of(graph)]
    assert found == [("relu", "out-of-bounds"), ("scale", "wrong-values"), ("sum", "race")]
    for node in (each for each in graph.nodes if each.shader):
        mended[node.name] = tmp_path / node.shader.path.name
        mended[node.name].write_text(re.sub(r".*// right: ", "", node.shader.path.read_text()))
    assert findings_of(graph, shader=mended) == []
