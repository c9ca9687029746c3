"""A file reaches nothing outside its folder, and it may be named and saved in any usual way."""

import json
import os
import shutil
import zipfile

import numpy as np
import pytest

import vkviz
from support import CORPUS, DATA, arrays, check_calls
from vkviz import InputError
from vkviz.formats.tensor_files import read_tensors, write_tensors

EXTERNAL = CORPUS / "small_external"
SHADER = (
    '#version 450\n#include "{}"\nlayout(binding = 0) buffer Y {{ float y[]; }};\nvoid main() {{ y[0] = SECRET; }}\n'
)


@pytest.fixture
def folder(tmp_path):
    (inner := tmp_path / "mon modèle (1)").mkdir()
    return inner


def run(path):
    with vkviz.Session(vkviz.load(path), device="reference") as session:
        check_calls(session, EXTERNAL)


@pytest.mark.parametrize(("model", "weights"), [("model.pte", "model.ptd"), ("model.onnx", "model.onnx.data")])
def test_weights_may_be_a_link_only_to_where_the_model_is(tmp_path, folder, model, weights):
    (folder / weights).symlink_to(shutil.copy(EXTERNAL / weights, tmp_path / "blob 1"))
    with pytest.raises(InputError, match="outside its folder"):
        run(shutil.copy(EXTERNAL / model, folder))
    (folder / model).symlink_to((folder / model).rename(tmp_path / "blob 2"))  # as in a download cache
    run(folder / model)


@pytest.mark.parametrize(("model", "weights"), [("model.pte", "model.ptd"), ("model.onnx", "model.onnx.data")])
@pytest.mark.parametrize(
    "make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)], ids=["pipe", "folder", "loop"]
)
def test_weights_that_are_no_file_are_a_message(folder, model, weights, make):
    make(folder / weights)
    with pytest.raises(InputError, match="weights"):
        run(shutil.copy(EXTERNAL / model, folder))


def test_a_tensor_of_a_dump_cannot_be_a_link_out_but_an_input_can(tmp_path, folder):
    shutil.copytree(DATA / "dumps" / "v2", folder, dirs_exist_ok=True)
    (folder / "w.npy").symlink_to((folder / "w.npy").rename(tmp_path / "outside.npy"))
    with pytest.raises(InputError, match="outside its folder"):
        vkviz.load(folder)
    (folder / "vkviz.json").unlink()
    assert read_tensors(folder).arrays["w"].shape == (8, 6)


def with_shader(folder, include):
    (folder / "mine.glsl").write_text(SHADER.format(include))
    node = {"op": "neg", "inputs": ["x"], "shader": "mine.glsl"}
    (folder / "graph.json").write_text(
        json.dumps({"vkviz_graph": 1, "inputs": [{"name": "x", "shape": [1]}], "nodes": [node]})
    )
    return vkviz.load(folder / "graph.json")


@pytest.mark.parametrize("include", ["../secret.glsl", "link.glsl", "ABSOLUTE"])
def test_the_shader_of_a_graph_includes_nothing_from_outside(tmp_path, folder, include):
    (secret := tmp_path / "secret.glsl").write_text("#define SECRET 1234.0\n")
    (folder / "link.glsl").symlink_to(secret)
    graph = with_shader(folder, include.replace("ABSOLUTE", str(secret)))
    (tmp_path / "sent").mkdir()
    assert not any(b"1234" in each.read_bytes() for each in vkviz.save_graph(graph, tmp_path / "sent" / "graph.json"))
    with pytest.raises(InputError, match="outside the graph's folder"):
        vkviz.Session(graph)


def test_your_own_shader_may_include_from_outside_and_is_saved_with_it(tmp_path, folder):
    (tmp_path / "mine too.glsl").write_text("#define SECRET 5.0\n")
    with_shader(folder, "../mine too.glsl")
    graph = vkviz.Graph()
    graph.input("x", [1]).neg(shader=folder / "mine.glsl")
    graph.save(folder / "graph.json")
    with vkviz.Session(vkviz.load(folder / "graph.json")) as session:
        assert session.run()["output_0"] == 5


@pytest.mark.parametrize("location", ["../placed.glsl", "ABSOLUTE", "..\\placed.glsl"])
def test_a_shader_in_a_dump_cannot_place_a_file(tmp_path, folder, monkeypatch, location):
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    shaders = {location.replace("ABSOLUTE", str(folder / "placed.glsl")): ""}
    write_tensors(tmp_path / "dump.npz", [], {"graph": {"vkviz_graph": 1}, "shaders": shaders})
    with pytest.raises(InputError, match="outside its folder"):
        vkviz.load(tmp_path / "dump.npz")
    assert not list(tmp_path.rglob("placed.glsl"))


def test_the_name_of_a_tensor_cannot_place_a_file(tmp_path, folder):
    names = ["../placed", str(tmp_path / "placed"), "..", ".", "", "a\\b", "vkviz.json", "%2F", "/"]
    write_tensors(folder / "dump", [(name, np.ones(1)) for name in names], {})
    assert {each.parent for each in tmp_path.rglob("*") if each.is_file()} == {folder / "dump"}
    assert sorted(read_tensors(folder / "dump").arrays) == sorted(names)


def test_the_name_of_a_member_is_looked_up_in_the_zip_alone(tmp_path, folder):
    with (
        zipfile.ZipFile(CORPUS / "first_block" / "model.pt2") as old,
        zipfile.ZipFile(folder / "model.pt2", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"weight_0"', b'"../../../outside"'))
    for each in tmp_path, folder:
        (each / "outside").write_bytes(bytes(1000))
    with pytest.raises(InputError, match="an entry that it does not have"):
        vkviz.load(folder / "model.pt2")


@pytest.mark.parametrize("model", ["small_external/model.pte", "small_external/model.onnx", "small_default/model.pt2"])
def test_spaces_accents_and_capitals_in_a_path(folder, model):
    source = CORPUS / model
    shutil.copy(EXTERNAL / "model.ptd", folder / "Réseau 2.PTD")
    shutil.copy(EXTERNAL / "model.onnx.data", folder)
    path = shutil.copy(source, folder / f"Réseau 2{source.suffix.upper()}")
    with vkviz.Session(vkviz.load(path), device="reference") as session:
        check_calls(session, source.parent)
        for name in "Tenseurs é.NPZ", "Tenseurs é.SAFETENSORS", "Tenseurs é":
            session.dump(folder / name)
            assert len(vkviz.load(folder / name).nodes) == len(session.graph.nodes)


def test_a_name_may_start_with_a_tilde_and_one_that_is_too_long_is_a_message(folder, monkeypatch):
    monkeypatch.chdir(folder)
    vkviz.save_graph(vkviz.load("softmax"), "~draft.json")
    assert vkviz.load("~draft.json").nodes
    with pytest.raises(InputError, match="too long"):
        vkviz.load("x" * 300)
    with pytest.raises(InputError, match="too long for a file"):
        write_tensors(folder / "dump", [("/" * 100, np.ones(1))], {})


FORMS = {
    "float64": lambda array: array.astype(np.float64),
    "Fortran order": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f4"),
    "all three": lambda array: np.asfortranarray(array, ">f8"),
}


@pytest.mark.parametrize("form", FORMS)
def test_inputs_in_any_form_give_the_same_bits(folder, form):
    plain = arrays(CORPUS / "first_block" / "inputs.npz")
    given = {name: FORMS[form](array) for name, array in plain.items()}
    np.savez_compressed(folder / "entrées.npz", **given)
    for name, array in given.items():
        with (folder / f"{name}.NPY").open("wb") as file:
            np.save(file, array)
    with vkviz.Session(vkviz.load("first_block")) as session:
        expected = session.run(plain)
        np.testing.assert_equal(session.run(given), expected)
        for path in folder / "entrées.npz", folder:
            session.set_input_file(path)
            np.testing.assert_equal(session.run(), expected)
