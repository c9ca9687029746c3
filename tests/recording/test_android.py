"""scripts/capture_android.py, with an `adb` whose phone is a folder and a few shell scripts."""

import os
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "sample_graphs" / "attention.gfxr"
APP = "com.example.app"
ADB = """case $1 in
  shell) PATH="$PHONE/bin:$PATH" exec sh -c "$2" ;;
  pull) exec cp "$2" "$3" ;;
  install) echo package:com.lunarg.gfxreconstruct.replay >> "$PHONE/packages" ;;
esac"""
TOOLS = {
    "pm": 'cat "$PHONE/packages"',
    "run-as": '[ -z "$RELEASE_BUILD" ] || { echo "run-as: package not debuggable: $1" >&2; exit 1; }',
    "am": "",
    "settings": """file="$PHONE/state/$3"
case $1 in get) cat "$file" 2>/dev/null || echo null ;; put) printf %s "$4" > "$file" ;; delete) rm "$file" ;; esac""",
    "getprop": 'cat "$PHONE/state/$1" 2>/dev/null; true',
    "setprop": 'if [ -n "$2" ]; then printf %s "$2" > "$PHONE/state/$1"; else rm "$PHONE/state/$1"; fi',
    "monkey": """cd "$PHONE"; cp -r state seen; file=$(cat state/debug.gfxrecon.capture_file); cd "$OLDPWD"
[ -z "$RECORDS" ] || cp "$RECORDS" "${file%.gfxr}_20270101T120000.gfxr" """,
}


@pytest.fixture
def phone(tmp_path, monkeypatch):
    phone = tmp_path / "phone"
    for path, text in {tmp_path / "adb": ADB, **{phone / "bin" / name: text for name, text in TOOLS.items()}}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
    (phone / "packages").write_text(f"package:{APP}\n")
    (phone / "state").mkdir()
    (phone / "state" / "gpu_debug_app").write_text("another app")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PHONE", str(phone))
    monkeypatch.setattr("builtins.input", lambda _: "")
    yield phone
    assert contents(phone / "state") == {"gpu_debug_app": "another app"}


def contents(folder):
    return {each.name: each.read_text() for each in folder.iterdir()}


def capture(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["capture_android.py", "-o", "run.gfxr", "--folder", "sd card", *arguments])
    runpy.run_path(str(ROOT / "scripts" / "capture_android.py"), run_name="__main__")


def test_the_capture_is_fetched_and_the_phone_is_left_as_it_was(phone, monkeypatch):
    monkeypatch.setenv("RECORDS", str(SAMPLE))
    capture(monkeypatch, "--layer", "replay.apk", "--submits", "2-3", APP)
    assert Path("run.gfxr").read_bytes() == SAMPLE.read_bytes()
    assert not contents(Path("sd card"))
    wanted = {
        "enable_gpu_debug_layers": "1",
        "gpu_debug_app": APP,
        "gpu_debug_layers": "VK_LAYER_LUNARG_gfxreconstruct",
        "debug.gfxrecon.capture_file_flush": "true",
        "debug.gfxrecon.capture_queue_submits": "1-2",
    }
    assert wanted.items() <= contents(phone / "seen").items()


@pytest.mark.usefixtures("phone")
@pytest.mark.parametrize(
    ("arguments", "is_release", "words"),
    [
        (["com.example.absent; reboot"], False, "is not installed"),
        ([APP], False, "give its APK as --layer"),
        (["--layer", "replay.apk", APP], True, "only into a debuggable app"),
        (["--layer", "replay.apk", APP], False, "nothing was recorded: the layer did not load"),
    ],
)
def test_what_stands_in_the_way_is_named(arguments, is_release, words, monkeypatch, capsys):
    monkeypatch.setenv("RELEASE_BUILD", "yes" if is_release else "")
    with pytest.raises(SystemExit):
        capture(monkeypatch, *arguments)
    assert words in capsys.readouterr().err
    assert not Path("run.gfxr").exists()
