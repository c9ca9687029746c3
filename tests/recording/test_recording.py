"""Record our own programs with the real layer, and replay them."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import vkviz
from support import DATA, arrays
from vkviz.cli.commands import execute
from vkviz.formats.gfxr.reading import read
from vkviz.recording import keeping, layer
from vkviz_runtime.gpu import instance
from vkviz_runtime.gpu.connecting import SHADER_TIMEOUT
from vkviz_runtime.runner.bare import TraceRun
from vkviz_runtime.trace.commands import HostWrite

PROGRAMS = Path(__file__).parents[1] / "programs"
SAMPLE = Path(__file__).parents[2] / "sample_graphs" / "attention.gfxr"
COUNTING = sys.executable, str(PROGRAMS / "counting.py")


@pytest.fixture
def output(tmp_path):
    """A user's file, which only a new capture may replace."""
    (folder := tmp_path / "captures").mkdir()
    (path := folder / "run.gfxr").write_text("precious")
    return path


def with_layer(monkeypatch, version):
    monkeypatch.setattr(instance, "installed_layers", lambda: {layer.LAYER: version} if version else {})


def final_words(path, name):
    """Of the program's buffer of that name. A replay starts from poisoned memory."""
    capture = read(path)
    assert not capture.gaps
    ((resource, offset, size),) = [each.span for each in capture.objects.values() if each.name == name]
    with closing(TraceRun(capture.trace, None, 10 * SHADER_TIMEOUT, None)) as run:
        run.seek(len(capture.trace.commands))
        return run.executor.read({resource: capture.trace.resources[resource].part(offset, size)}, offset)[
            resource
        ].view(np.uint32)


def is_written_by_the_host(path, name):
    capture = read(path)
    (span,) = [each.span for each in capture.objects.values() if each.name == name]
    fills = [each for each in capture.trace.commands if isinstance(each, HostWrite) and each.op != "update"]
    return any(each.target == span.resource for each in fills)


@pytest.mark.usefixtures("real_layer")
def test_every_feature_replays_to_the_very_bytes(output, tmp_path):
    recording = vkviz.record([sys.executable, PROGRAMS / "features.py", tmp_path / "got.npz"], output)
    assert recording == ([(output, 16, 2, "")], 0, [])
    assert list(output.parent.iterdir()) == [output]
    assert not is_written_by_the_host(output, "results")
    got = arrays(tmp_path / "got.npz")
    for (part, words), replayed in zip(got.items(), final_words(output, "results").reshape(len(got), -1), strict=True):
        assert len(set(words)) > 10, part
        np.testing.assert_array_equal(replayed, words, part)


@pytest.mark.usefixtures("real_layer", "long_trial")
def test_recording_changes_no_result(output, tmp_path):
    program = sys.executable, PROGRAMS / "features.py"
    subprocess.run([*program, tmp_path / "alone.npz"], check=True)
    vkviz.record([*program, tmp_path / "recorded.npz"], output)
    np.testing.assert_equal(arrays(tmp_path / "recorded.npz"), arrays(tmp_path / "alone.npz"))


@pytest.mark.usefixtures("real_layer", "long_trial")
def test_the_sample_is_what_its_program_does(output, tmp_path):
    vkviz.record([sys.executable, PROGRAMS / "attention.py", tmp_path / "got.npy"], output)
    got = np.load(tmp_path / "got.npy")
    assert np.isnan(got).any(axis=1).sum() == 8
    np.testing.assert_allclose(final_words(SAMPLE, "output").view(np.float32), got.ravel(), rtol=1e-3, atol=1e-3)


@pytest.mark.usefixtures("real_layer")
def test_each_instance_is_kept_and_a_crash_loses_no_submit(output, capfd):
    (neighbour := output.with_name("run.2.gfxr")).write_text("precious")
    words = "count", "instance", "instance", "count", "count", "crash"
    status, printed, _ = execute(["capture", "-o", str(output), "--json", "--", *COUNTING, *words])
    report = json.loads(printed)
    assert (status, report["status"], report["notes"][0]) == (
        1,
        -signal.SIGABRT,
        f"{Path(sys.executable).name} crashed (Aborted)",
    )
    assert [(Path(each["path"]).name, each["dispatches"]) for each in report["captures"]] == [
        ("run.gfxr", 2),
        ("run.3.gfxr", 1),
    ]
    assert (neighbour.read_text(), capfd.readouterr().out) == ("precious", "")
    assert final_words(output, "total") == 102


@pytest.mark.usefixtures("real_layer", "long_trial")
def test_a_program_that_is_stopped_leaves_its_capture(output):
    command = [sys.executable, "-m", "vkviz", "capture", "-o", output, "--", *COUNTING, "count", "wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "waiting\n"
        process.terminate()
        printed, complaint = process.communicate()
    assert "Saved 1 dispatch in 1 submit" in printed
    assert "was stopped" in complaint
    assert final_words(output, "total") == 101


@pytest.mark.usefixtures("real_layer")
@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["./absent"], "cannot start ./absent"),
        ([sys.executable, "-c", "", "--json"], "did not use Vulkan"),
        ([sys.executable, "-c", "exit(7)"], "ended with status 7 before it submitted any work"),
        (COUNTING, "submitted no work"),
    ],
)
def test_with_nothing_recorded_the_old_file_stays(command, words, output):
    status, printed, complaint = execute(["capture", "-o", str(output), "--", *command])
    assert (status, printed) == (2, "")
    assert words in complaint
    assert {each: each.read_text() for each in output.parent.iterdir()} == {output: "precious"}


@pytest.mark.parametrize(
    ("version", "options", "status", "words"),
    [
        (None, [], 3, "needs GFXReconstruct's layer"),
        ((1, 3, 239), ["--submits", "2"], 3, "a range of submits needs the layer of Vulkan 1.3.268"),
        ((1, 0, 0), [], 3, "crashed (Aborted); the layer knows Vulkan 1.0.0"),
        ((1, 4, 304), ["--submits", "0"], 2, "counted from 1"),
        ((1, 4, 304), ["--submits", "3-2"], 2, "goes upwards"),
        ((1, 4, 304), ["--submits", "2-"], 2, "like 7 or 7-9"),
        ((1, 4, 304), ["-o", "model.pte"], 2, "name a .gfxr file"),
    ],
)
def test_what_stands_in_the_way_is_named(version, options, status, words, output, monkeypatch):
    instance.shared_instance()
    with_layer(monkeypatch, version)
    response = execute(["capture", "-o", str(output), *options, "--", sys.executable, "-c", "import os; os.abort()"])
    assert response.status == status
    assert words in response.stderr
    assert output.read_text() == "precious"


def test_devices_says_how_to_get_the_layer(monkeypatch):
    instance.shared_instance()
    with_layer(monkeypatch, None)
    response = execute(["devices"])
    assert response.status == 0
    assert "Capture layer: none" in response.stdout
    assert "Vulkan SDK" in response.stdout


def test_submits_are_counted_from_one_whatever_the_layer_does():
    given = [layer.settings("", each, range(2, 5))["capture_queue_submits"] for each in ((1, 3, 296), (1, 4, 304))]
    assert given == ["2-4", "1-3"]


def test_a_file_that_cannot_be_opened_is_kept_beside_the_old_one(output, tmp_path):
    (draft := tmp_path / "draft.gfxr").write_bytes(b"GFXR" + bytes([9]) * 60)
    (kept,) = keeping.keep([draft], output)
    assert (kept.path.name, output.read_text()) == ("run.2.gfxr", "precious")
    assert kept.problem.startswith("its format has version")


def test_a_range_of_submits_from_the_current_layer_starts_from_its_snapshot():
    path = DATA / "captures" / "counting_3_to_4.gfxr"
    assert [each.number for each in read(path).submits] == [3, 4]
    assert final_words(path, "total") == 104


def test_a_capture_by_the_current_layer_replays():
    with vkviz.Session(vkviz.load("attention")) as session:
        if session.device.subgroup_size != 8:
            pytest.skip("one of its pipelines requires subgroups of 8")
    got = np.concatenate(list(arrays(DATA / "captures" / "features.npz").values()))
    replayed = final_words(DATA / "captures" / "features.gfxr", "results")
    np.testing.assert_allclose(replayed.view(np.float32), got.view(np.float32), rtol=1e-5)  # it is another processor's
