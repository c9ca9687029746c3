"""Graphs and dumps that earlier releases wrote open whole, and a later version is refused by its number."""

import json
import zipfile

import msgspec
import numpy as np
import pytest

import vkviz
from support import CHANNELS, DATA
from vkviz import InputError
from vkviz.formats.containers import CAPTURE_VERSION, DUMP_VERSION
from vkviz.formats.graph_json import entries
from vkviz.formats.tensor_files import read_tensors, write_tensors

SECOND_CALL = DATA / "dumps" / "second_call"
OUTPUTS = {"output_0": [18], "output_1": [-1, 2, 0, -4, -5], "output_2": [[0], [3], [4]], "window": [7, 8, 9]}


def test_each_version_has_its_stored_files():
    for version in range(1, DUMP_VERSION + 1):
        for suffix in ".npz", ".safetensors", "":
            assert read_tensors(DATA / "dumps" / f"v{version}{suffix}").header["vkviz_dump"] == version
    for version in range(1, entries.GRAPH_VERSION + 1):
        assert json.loads((DATA / "graphs" / f"v{version}_every_key.json").read_bytes())["vkviz_graph"] == version


def test_a_stored_cut_of_a_capture_gives_its_stored_results():
    path = DATA / "dumps" / "v3_cut.npz"
    assert read_tensors(path).header["vkviz_dump"] == CAPTURE_VERSION
    with vkviz.Session(capture := vkviz.load(path), device="interpreter") as session:
        (weights,), (read_back,) = session.run().values(), capture.read_backs
    np.testing.assert_allclose(weights, read_back.read().view(np.float32).reshape(12, 12), 1e-5, 1e-30)


def keys_in(item):
    """Each kind of entry, with each key that is not at its default."""
    if isinstance(item, entries.Entry):
        for field in msgspec.structs.fields(item):
            if (value := getattr(item, field.name)) != field.default:
                yield owner(type(item), field.name), field.name
                yield from keys_in(value)
    for inner in item.values() if isinstance(item, dict) else item if isinstance(item, tuple) else ():
        yield from keys_in(inner)


def owner(kind, key):
    return [each for each in kind.__mro__ if issubclass(each, entries.Entry) and key in each.__struct_fields__][
        -1
    ].__name__


def test_the_stored_graphs_use_every_key_of_the_format():
    used = set()
    for path in (DATA / "graphs").glob("*.json"):
        used.update(keys_in(msgspec.json.decode(path.read_bytes(), type=entries.GraphEntry)))
    kinds = (each for each in vars(entries).values() if isinstance(each, type) and issubclass(each, entries.Entry))
    declared = {
        (owner(kind, key), key) for kind in kinds if kind is not entries.RefEntry for key in kind.__struct_fields__
    }
    assert declared - used == {("RandomEntry", "seed")}  # it is there, with its default of 0


@pytest.mark.parametrize("live", [False, True])
def test_a_stored_dump_keeps_its_state_shaders_and_shapes(live):
    with vkviz.Session(vkviz.load(SECOND_CALL / "v2.npz"), live=live) as session:
        assert {name: array.tolist() for name, array in session.run().items()} == OUTPUTS
        assert session.tensor("total") == 10
        assert session.tensor("running total") == 18
        assert session.plan.trace.values["summed"].tensor.layout == CHANNELS
        assert session.graph.nodes_by_name["/block/neg ü"].shader.values == {"count": "out.numel"}


def test_a_stored_dump_of_a_few_tensors_keeps_the_device_and_what_shapes_wait_for():
    file = read_tensors(SECOND_CALL / "v2_partial.safetensors")
    with vkviz.Session(vkviz.load(file.path)) as session:
        session.run_to("rows")
        np.testing.assert_equal(session.tensors(["found", "rows"]), {"found": [[0], [3], [4]], "rows": [7, 8, 9]})
        limits = json.loads(msgspec.json.encode(session.device.limits))
        assert limits.items() >= file.header["device_facts"]["limits"].items()


@pytest.mark.parametrize("target", ["dump.npz", "dump.safetensors", "dump"])
def test_a_later_dump_is_refused_by_its_version(tmp_path, target):
    write_tensors(tmp_path / target, [], {"vkviz_dump": 99, "graph": "in a new form"})
    if target == "dump.npz":
        with zipfile.ZipFile(tmp_path / target, "a") as archive:
            archive.comment = b'{"vkviz_dump": 99, "header": "in a new place"}'
    for read in vkviz.load, read_tensors:
        with pytest.raises(InputError, match=f"dump of version 99, and this vkviz reads up to {CAPTURE_VERSION}"):
            read(tmp_path / target)


def test_a_later_program_is_refused_by_its_version(tmp_path):
    (tmp_path / "model.pte").write_bytes(b"\0\0\0\0ET13")
    with pytest.raises(InputError, match="its format is ET13, and this vkviz reads ET12"):
        vkviz.load(tmp_path / "model.pte")
