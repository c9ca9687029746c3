"""The wheel, and the script that starts vkviz from a checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import command

ROOT = Path(__file__).parents[2]


def test_the_wheel_runs_a_sample_from_another_folder(tmp_path, monkeypatch):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert {each.name for each in site.iterdir() if each.suffix != ".dist-info"} == {"vkviz", "vkviz_runtime"}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # so that the wheel's own shaders are compiled
    assert command("run", "fp16_overflow").returncode == 0
    assert command("render", "shader_bugs", "-o", "graph.png").returncode == 0
    assert str(site) in command("run", "softmax", "--method", "absent").stderr  # where the sample was found


@pytest.mark.parametrize(
    ("display", "given", "passed"),
    [
        (":1", [], "first_block"),
        (":1", ["my model.pte", "--precision", "fp16"], "my model.pte|--precision|fp16"),
        ("", [], "run|first_block"),
        ("", ["my model.pte"], "run|my model.pte"),
        ("", ["check", "my model.pte"], "check|my model.pte"),
        ("", ["--help"], "--help"),
        ("", ["llama", "--screenshot", "out.png"], "llama|--screenshot|out.png"),
    ],
)
def test_start_runs_a_model_in_the_terminal_only_if_there_is_no_display(display, given, passed, tmp_path):
    checkout = tmp_path / "a checkout"
    for stand_in, text in {"scripts/install": "", ".venv/bin/vkviz": 'IFS="|"; printf %s "$*"'}.items():
        (checkout / stand_in).parent.mkdir(parents=True)
        (checkout / stand_in).write_text(f"#!/bin/sh\n{text}")
        (checkout / stand_in).chmod(0o755)
    (checkout / "sample_graphs").symlink_to(ROOT / "sample_graphs")
    (tmp_path / "my model.pte").touch()
    start = shutil.copy(ROOT / "scripts" / "start", checkout / "scripts")
    environment = os.environ | {"DISPLAY": display}
    assert subprocess.check_output([start, *given], cwd=tmp_path, env=environment, text=True) == passed
