"""Whatever happens during a save, the old file or the new one is there, whole."""

import itertools
import os
import resource
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import vkviz
from support import CORPUS
from vkviz import InputError
from vkviz.debug.probe.cut import cut_pte
from vkviz.formats.saving import replacing
from vkviz.formats.tensor_files import read_tensors, write_tensors

TARGETS = ["dump.npz", "dump.safetensors", "dump", "graph.json", "table.csv"]
OLD, NEW, OTHER = 1, 2, 3


def save(path, number):
    """Every element of what is saved is `number`. Pictures, traces and tables are all saved as the last is."""
    arrays = {name: np.full(3000, number, np.int32) for name in "ab"}
    if path.suffix == ".json":
        graph = vkviz.Graph()
        graph.output(*map(graph.constant, arrays.values()))
        graph.save(path)
    elif path.suffix != ".csv":
        write_tensors(path, arrays.items(), {})
    else:
        with replacing(path) as draft:
            np.savetxt(draft, list(arrays.values()))


def number_in(path):
    if path.suffix == ".json":
        arrays = [weight.read() for weight in vkviz.load(path).constants.values()]
    else:
        arrays = np.loadtxt(path) if path.suffix == ".csv" else list(read_tensors(path).arrays.values())
    assert np.shape(arrays) == (2, 3000)
    (number,) = np.unique(arrays)
    return number


def all_in(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@contextmanager
def at_each_step(act):
    """Calls `act(number)` before and after each change to a folder, but not for the changes that it makes itself."""
    numbers, busy = itertools.count(), []

    def pause():
        if not busy:
            busy.append(True)
            act(next(numbers))
            busy.clear()

    def watched(change):
        def step(*arguments, **keywords):
            pause()
            change(*arguments, **keywords)
            pause()

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in "mkdir", "rename", "replace", "unlink", "rmdir", "chmod":
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


@pytest.mark.parametrize("target", TARGETS)
def test_a_kill_at_any_step_leaves_the_old_or_the_new(tmp_path, target):
    (folder := tmp_path / "saves").mkdir()
    save(folder / target, OLD)
    with at_each_step(lambda step: shutil.copytree(folder, tmp_path / f"killed {step}")):
        save(folder / target, NEW)
    found = set()
    for left in tmp_path.glob("killed *"):
        is_set_aside = target == "dump" and not (left / target).exists()
        found.add(number_in(next(left.glob("dump.saving-*/old")) if is_set_aside else left / target))
        save(left / target, OTHER)
        assert number_in(left / target) == OTHER
    assert found == {OLD, NEW}


def test_a_kill_loses_no_file_of_the_folder_that_a_shell_is_in(tmp_path, monkeypatch):
    def check(_):
        there = list(all_in(tmp_path).values())
        assert all(each in there for each in old) or number_in(Path()) == NEW

    save(tmp_path / "dump", OLD)
    old = all_in(tmp_path).values()
    monkeypatch.chdir(tmp_path / "dump")
    with at_each_step(check):
        save(Path(), NEW)
    assert number_in(Path()) == NEW


def test_a_kill_never_leaves_a_pte_beside_the_tensors_of_another_cut(tmp_path):
    def cut(case, node):
        with vkviz.Session(vkviz.load(CORPUS / case / "model.pte"), device="reference") as session:
            files = cut_pte(session, node, node, tmp_path / "part.pte")
        assert set(files) == set(tmp_path.iterdir())
        return in_place()

    def in_place():
        return {each.name: each.read_bytes() for each in tmp_path.iterdir() if each.is_file()}

    old, moments = cut("trunc_division", "div_0"), []
    with at_each_step(lambda _: moments.append((in_place(), all_in(tmp_path).values()))):
        new = cut("small_default", "gelu_0")
    assert new.keys() < old.keys()
    for files, anywhere in moments:
        assert files in (old, new) or "part.pte" not in files
        assert files == new or set(old.values()) <= set(anywhere)


@pytest.mark.parametrize("target", [*TARGETS, "."])
def test_ctrl_c_at_any_step_leaves_the_old_or_the_new(tmp_path, monkeypatch, target):
    def interrupt(step):
        if step == moment:
            raise KeyboardInterrupt

    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for moment in itertools.count():
        save(Path(target), OLD)
        with at_each_step(interrupt), suppress(KeyboardInterrupt):
            save(Path(target), NEW)
            break
        assert number_in(Path(target)) in (OLD, NEW), moment
    assert moment > 2


@pytest.mark.parametrize("numbers", [(NEW, OTHER), (OLD, NEW), (NEW, OLD)], ids=str)
@pytest.mark.parametrize("target", TARGETS)
def test_another_save_at_any_step_leaves_one_of_the_two(tmp_path, target, numbers):
    path, (mine, theirs), interrupted = tmp_path / target, numbers, []

    def interrupt(step):
        if step == moment:
            interrupted.append(save(path, theirs))

    for moment in itertools.count():
        save(path, OLD)
        with at_each_step(interrupt), suppress(InputError):
            save(path, mine)
        assert number_in(path) in numbers
        if len(interrupted) == moment:
            break
    assert moment > 2
    assert not list(tmp_path.glob("*.saving-*"))


@pytest.mark.parametrize("room", [0, 100, 11_000])
@pytest.mark.parametrize("target", TARGETS)
def test_a_disk_with_no_room_changes_nothing(tmp_path, target, room):
    save(tmp_path / target, OLD)
    before, limits = all_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match=f"cannot write .*{target}: File too large"):
            save(tmp_path / target, NEW)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all_in(tmp_path) == before


@contextmanager
def as_a_user():
    """Root may write anywhere."""
    me = os.getuid()
    os.setresuid(me or 65534, me or 65534, me)
    try:
        yield
    finally:
        os.setresuid(me, me, me)


@pytest.mark.parametrize("protected", ["folder", "target"])
@pytest.mark.parametrize("target", TARGETS)
def test_what_is_read_only_stays(target, protected):
    with tempfile.TemporaryDirectory() as name:  # tmp_path is in a folder that only its owner may enter
        path = Path(name, target)
        save(path, OLD)
        before = all_in(path.parent)
        path.chmod(0o555 if protected == "target" else 0o777)
        path.parent.chmod(0o555 if protected == "folder" else 0o777)
        with as_a_user(), pytest.raises(InputError, match=f"{target}: (Permission denied|it is read-only)"):
            save(path, NEW)
        assert all_in(path.parent) == before


@pytest.mark.parametrize("target", TARGETS)
def test_a_pipe_is_not_replaced(tmp_path, target):
    os.mkfifo(tmp_path / target)
    with pytest.raises(InputError, match="neither a file nor a folder"):
        save(tmp_path / target, NEW)
    assert (tmp_path / target).is_fifo()


@pytest.mark.parametrize("target", TARGETS)
def test_a_link_stays_a_link_and_what_was_private_stays_so(tmp_path, target):
    (tmp_path / "far").mkdir()
    save(real := tmp_path / "far" / target, OLD)
    real.chmod(0o700)
    (tmp_path / target).symlink_to(real)
    save(tmp_path / target, NEW)
    assert (number_in(real), real.stat().st_mode & 0o777) == (NEW, 0o700)


@pytest.mark.parametrize("target", TARGETS[:3])
def test_a_dump_can_be_saved_over_itself(tmp_path, target):
    with vkviz.Session(vkviz.load("first_block"), device="reference") as session:
        session.run()
        session.dump(tmp_path / target)
        expected = dict(session.written())
    with vkviz.Session(vkviz.load(tmp_path / target)) as shown:
        shown.run()
        shown.dump(tmp_path / target)
    np.testing.assert_equal(dict(read_tensors(tmp_path / target).arrays), expected)


def test_a_dump_does_not_replace_the_weights_of_its_graph(tmp_path):
    save(tmp_path / "graph.json", OLD)
    graph = vkviz.load(tmp_path / "graph.json")
    with vkviz.Session(graph, device="reference") as session, pytest.raises(InputError, match="would be lost"):
        session.dump(next(tmp_path.glob("*.safetensors")))
