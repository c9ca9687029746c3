import numpy as np
import pytest

import vkviz
from support import DATA, assert_close
from vkviz import InputError
from vkviz.formats.tensor_files import read_tensors, write_tensors

TENSORS = {
    "split_0:1": np.arange(6, dtype=np.float16).reshape(2, 3).T,
    "../escape": np.array(True),
    "/layer.0/Add ü": np.zeros((0, 2), np.int64),
    "file": np.float32([1.5]),
}
TARGETS = ["dump.npz", "dump.SafeTensors", "dump"]


@pytest.mark.parametrize("target", TARGETS)
def test_any_name_and_shape_comes_back(tmp_path, target):
    write_tensors(tmp_path / target, {"stale": np.zeros(1)}.items(), {})
    write_tensors(tmp_path / target, TENSORS.items(), {})
    assert [each.name for each in tmp_path.iterdir()] == [target]
    file = read_tensors(tmp_path / target)
    assert file.is_dump
    assert file.arrays.keys() == TENSORS.keys()
    for name, array in TENSORS.items():
        np.testing.assert_array_equal(file.arrays[name], array, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_a_failed_write_leaves_the_old_dump(tmp_path, target):
    def failing():
        yield "new", np.ones(1)
        raise OSError(28, "No space left on device")

    write_tensors(tmp_path / target, TENSORS.items(), {})
    with pytest.raises(InputError, match="No space left"):
        write_tensors(tmp_path / target, failing(), {})
    assert read_tensors(tmp_path / target).arrays.keys() == TENSORS.keys()
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_with_other_files_is_not_touched(tmp_path):
    np.save(tmp_path / "mine.npy", np.ones(1))
    with pytest.raises(InputError, match=r"mine\.npy"):
        write_tensors(tmp_path, TENSORS.items(), {})


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", input_0=np.array([{}]))
    with pytest.raises(InputError, match="Object arrays"):
        read_tensors(tmp_path / "objects.npz").arrays["input_0"]


def test_a_newer_dump_is_refused_by_version(tmp_path):
    write_tensors(tmp_path / "dump.npz", [], {"vkviz_dump": 99})
    with pytest.raises(InputError, match="version 99"):
        read_tensors(tmp_path / "dump.npz")


@pytest.mark.parametrize("path", sorted((DATA / "dumps").iterdir()), ids=lambda path: path.name)
def test_a_stored_dump_of_every_version_opens_whole(path):
    stored = read_tensors(path)
    assert stored.is_dump
    assert len(stored.arrays) == 5
    with vkviz.Session(vkviz.load("first_block"), device="reference") as session:
        session.set_input_file(path)
        session.run()
        for name, array in stored.arrays.items():
            assert_close(session.tensor(name), array, what=name)
