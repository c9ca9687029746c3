import dataclasses
import json
import zipfile

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import vkviz
from same_graphs import assert_same_bits
from support import CORPUS, DATA, arrays, assert_close, command
from vkviz import InputError
from vkviz.formats import editing
from vkviz.formats.dumps import write_dump
from vkviz.formats.tensor_files import read_tensors
from vkviz_runtime.graph import UserShader

READ_WITHOUT_VKVIZ = {
    "dump.npz": arrays,
    "dump.safetensors": load_file,
    "dump": lambda path: {each.stem.replace("%3A", ":"): np.load(each) for each in path.glob("*.npy")},
}


@pytest.fixture(scope="module")
def ran():
    inputs = arrays(CORPUS / "first_block" / "inputs_b.npz")
    with vkviz.Session(vkviz.load("first_block"), inputs=inputs, precision="fp16", packing="height") as session:
        session.run()
        yield session


@pytest.mark.parametrize("target", READ_WITHOUT_VKVIZ)
def test_a_dump_shows_what_was_recorded_and_runs_again(ran, tmp_path, target):
    names = ran.dump(tmp_path / target)
    assert sorted(READ_WITHOUT_VKVIZ[target](tmp_path / target)) == sorted(names)
    graph = vkviz.load(tmp_path / target)
    with vkviz.Session(graph) as shown, vkviz.Session(graph, live=True) as again:
        assert shown.runner.is_recorded
        assert again.runner.replay
        assert shown.device[1:] == ran.device[1:]
        for session in shown, again:
            assert session.shapes == ran.shapes
            session.run()
            for name in names:
                assert_same_bits(session.tensor(name), ran.tensor(name), name)
        assert_same_bits(shown.runner.read_raw(["mul_1"])["mul_1"], ran.runner.read_raw(["mul_1"])["mul_1"])


def test_an_edited_graph_leaves_the_dump_s_tensors_behind(ran, tmp_path):
    ran.dump(tmp_path / "dump.npz")
    graph = vkviz.load(tmp_path / "dump.npz")
    with vkviz.Session(editing.rename(graph, "softmax_0", "renamed")) as session:
        assert not session.runner.is_recorded
        assert session.origin.overrides == ran.origin.overrides


def test_the_header_tells_the_device_and_how_each_tensor_lay(ran, tmp_path):
    ran.dump(tmp_path / "dump.safetensors")
    with safe_open(tmp_path / "dump.safetensors", "numpy") as file:
        header = json.loads(file.metadata()["vkviz"])
    assert (header["vkviz_dump"], header["device"], header["precision"]) == (2, ran.device.name, "fp16")
    assert header["device_facts"]["limits"]["image_3d"] == ran.device.limits.image_3d
    assert header["tensors"]["mul_1"] == {
        "shape": list(ran.tensor("mul_1").shape),
        "dtype": "float16",
        "storage": "texture3d",
        "packing": "height",
        "stored": "float16",
    }


def test_stepping_shows_the_recorded_values_even_where_they_are_wrong(ran, tmp_path):
    altered = dict(ran.written()) | {"softmax_0": np.full_like(ran.tensor("softmax_0"), 7)}
    write_dump(tmp_path / "dump.npz", ran.graph, altered.items(), {"device": "a phone"})
    assert zipfile.ZipFile(tmp_path / "dump.npz").testzip() is None
    with vkviz.Session(vkviz.load(tmp_path / "dump.npz")) as session:
        assert session.device.name == "a phone"
        with pytest.raises(InputError, match="not been computed"):
            session.tensor("softmax_0")
        while not session.is_written("softmax_0"):
            session.step()
        assert (session.tensor("softmax_0") == 7).all()


def test_anything_that_needs_a_run_asks_for_a_device_and_changes_nothing(ran, tmp_path):
    ran.dump(tmp_path / "dump.npz")
    with vkviz.Session(vkviz.load(tmp_path / "dump.npz")) as session:
        session.run()
        for change in (
            lambda: session.resize({"input_0.2": 3}),
            lambda: session.set_input("input_1", np.zeros(ran.shapes["input_1"])),
            lambda: session.configure(precision="fp32", storage=None, packing=None),
        ):
            with pytest.raises(InputError, match="choose a device"):
                change()
            assert_same_bits(session.tensor("div_0"), ran.tensor("div_0"))


def test_what_a_partial_dump_lacks_fails_only_when_it_is_read(ran, tmp_path):
    ran.dump(tmp_path / "dump.npz", only=["softmax*"])
    graph = vkviz.load(tmp_path / "dump.npz")
    with vkviz.Session(graph) as session:
        assert session.shapes == ran.shapes
        session.run_to("div_0")
        assert_same_bits(session.tensor("softmax_0"), ran.tensor("softmax_0"))
        for name in "mul_1", "input_0":
            with pytest.raises(InputError, match=f"dump.npz does not hold {name}"):
                session.tensor(name)
    with (
        pytest.raises(InputError, match=r"dump\.npz does not hold input_0"),
        vkviz.Session(graph, live=True) as session,
    ):
        session.run()


def test_a_partial_dump_keeps_the_results_that_shapes_wait_for(tmp_path):
    graph = vkviz.Graph()
    x = graph.input("x", example=[0.0, 1, 0, 2, 3])
    x.nonzero(count=x.count_nonzero(), name="found")
    with vkviz.Session(graph, device="reference") as session:
        session.run()
        session.dump(tmp_path / "dump.npz", only=["found"])
    with vkviz.Session(vkviz.load(tmp_path / "dump.npz")) as session:
        assert session.run()["output_0"].ravel().tolist() == [1, 3, 4]


def test_a_dump_of_a_later_call_starts_from_its_state(tmp_path):
    folder = CORPUS / "kv_cache"
    with vkviz.Session(vkviz.load(folder / "model.pte")) as session:
        session.run(arrays(folder / "inputs.npz"))
        outputs = session.run(arrays(folder / "inputs_call2.npz"))
        session.dump(tmp_path / "dump.npz")
    for live in True, False:
        with vkviz.Session(vkviz.load(tmp_path / "dump.npz"), live=live) as session:
            assert_same_bits(session.run()["output_0"], outputs["output_0"])
            if not live:
                with pytest.raises(InputError, match="further call"):
                    session.run()


def test_a_dump_carries_a_shader_and_what_it_includes(tmp_path):
    (tmp_path / "mine.glsl").write_text('#include "part.glsl"\n')
    (tmp_path / "part.glsl").write_text("void main() {}\n")
    graph = vkviz.load("first_block")
    nodes = (*graph.nodes[:-1], dataclasses.replace(graph.nodes[-1], shader=UserShader(tmp_path / "mine.glsl")))
    write_dump(tmp_path / "dump.npz", dataclasses.replace(graph, nodes=nodes), [], {})
    unpacked = vkviz.load(tmp_path / "dump.npz").nodes[-1].shader.path
    assert unpacked.parent != tmp_path
    assert unpacked.with_name("part.glsl").read_text() == "void main() {}\n"


@pytest.mark.parametrize("path", sorted((DATA / "dumps").glob("v2*")), ids=lambda path: path.name)
def test_a_stored_dump_of_version_2_opens_whole(path):
    graph, stored = vkviz.load(path), read_tensors(path).arrays
    assert len(stored) == 9
    with vkviz.Session(graph) as shown, vkviz.Session(graph, device="reference") as reference:
        assert shown.device.name.startswith("llvmpipe")
        assert shown.plan.trace.values["h"].tensor.layout.is_texture
        shown.run()
        reference.run()
        for name, array in stored.items():
            assert_same_bits(shown.tensor(name), array, name)
            assert_close(reference.tensor(name), array, 2e-2, name)


def test_a_dump_without_a_graph_says_what_it_is_good_for():
    with pytest.raises(InputError, match=r"no graph.*--inputs"):
        vkviz.load(DATA / "dumps" / "v1.npz")


@pytest.mark.usefixtures("long_trial")
def test_commands_take_a_dump_and_only_a_run_needs_a_driver(ran, tmp_path, monkeypatch):
    dump = tmp_path / "dump.npz"
    ran.dump(dump)
    assert command("run", dump, "-o", tmp_path / "out.npz", "--expect", dump, "--atol", 0, "--rtol", 0).returncode == 0
    assert list(arrays(tmp_path / "out.npz")) == ["output_0", "output_1"]
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "none.json"))
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    assert command("run", dump).returncode == 3
    assert command("cut", dump, "--from", "softmax_0", "-o", tmp_path / "part.json").returncode == 0
    assert command("dump", dump, "-o", tmp_path / "copy.safetensors").returncode == 0
    assert_same_bits(load_file(tmp_path / "copy.safetensors")["div_0"], ran.tensor("div_0"))
    assert "would be lost" in command("dump", dump, "-o", dump, "--only", "div_0").stderr
