"""The shader cache may be damaged, shared, read-only or on a full disk."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from failing import CHECKED_RUN, MODEL, assert_fails_clearly
from support import command
from vkviz_runtime.trace import compiler
from vkviz_runtime.trace.commands import Shader


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "vkviz"


def small_shaders():
    return [Shader("small", f"#version 450\nshared int x;\nvoid main() {{ x = {number}; }}") for number in range(2)]


def checked_run(**options):
    result = command(*CHECKED_RUN, **options)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: entry.write_bytes(entry.read_bytes()[:-4]),
        lambda entry, other: entry.write_bytes(b""),
        lambda entry, other: entry.write_bytes(np.random.default_rng(0).bytes(entry.stat().st_size)),
        lambda entry, other: entry.write_bytes(other.read_bytes()),
        lambda entry, other: (entry.unlink(), entry.mkdir()),
    ],
    ids=["truncated", "empty", "garbage", "another shader's", "a folder"],
)
def test_a_damaged_entry_is_compiled_again(cache, damage):
    compiled = compiler.compile_shaders(small_shaders())
    damage(*cache.glob("spirv/*"))
    assert compiler.compile_shaders(small_shaders()) == compiled


def test_a_cache_that_cannot_be_written(cache):
    cache.parent.write_text("a file in its way stops root too")
    assert len(compiler.compile_shaders(small_shaders())) == 2


@pytest.mark.usefixtures("long_trial")
def test_two_instances_fill_one_cache(cache):
    with ThreadPoolExecutor() as pool:
        for each in [pool.submit(checked_run) for _ in range(2)]:
            each.result()
    checked_run(env=os.environ | {"PATH": ""})  # without a compiler, so every entry is whole


def on_small_disks(disks, *arguments):
    """Run a command with a file system of so many bytes, all free or all taken, on each of these folders."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode:
        pytest.skip("this system lets no process have mounts of its own")
    mounts = (
        f"mount -t tmpfs -o size={size or 4096} none '{folder}' && {'true' if size else f'echo > {folder}/full'}"
        for folder, size in disks.items()
    )
    wrapper = ["unshare", "-rm", "sh", "-c", f'{" && ".join(mounts)} && exec "$@"', "sh"]
    return subprocess.run([*wrapper, sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)


@pytest.mark.usefixtures("long_trial")
def test_a_full_disk_under_the_cache_and_shared_memory(cache):
    cache.parent.mkdir()  # the driver's own cache is there too
    code = "import sys, vkviz; assert vkviz.Session(vkviz.load(sys.argv[1]), isolated=True).compare() == []"
    result = on_small_disks({cache.parent: 0, "/dev/shm": 0}, "-c", code, MODEL / "model.pte")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.usefixtures("long_trial")
def test_a_full_disk_under_the_compiler_does_not_spoil_the_cache(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    result = on_small_disks({scratch: 32 * 1024}, "-m", "vkviz", *CHECKED_RUN)  # room for sources, not for results
    assert_fails_clearly(result.returncode, result.stderr, "No space left on device")
    checked_run()
