"""A real window under Xvfb, worked with real keys and a real pointer."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

PATIENCE = 90  # seconds; only a failing test waits that long


@pytest.fixture
def display(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    read_end, write_end = os.pipe()
    arguments = ["Xvfb", "-displayfd", str(write_end), "-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(arguments, pass_fds=[write_end], stderr=subprocess.DEVNULL) as server:
        os.close(write_end)
        with os.fdopen(read_end) as announced:
            monkeypatch.setenv("DISPLAY", f":{announced.readline().strip()}")
        yield
        server.terminate()


class Window:
    def __init__(self, folder, *arguments):
        self._report, self._errors = folder / "seen.json", folder / "stderr.txt"
        with self._errors.open("w") as errors:
            command = [sys.executable, Path(__file__).with_name("observed_app.py"), self._report, *arguments]
            self.process = subprocess.Popen(command, cwd=folder, stderr=errors)

    @property
    def seen(self):
        assert self.process.poll() is None, self._errors.read_text()
        return json.loads(self._report.read_text()) if self._report.exists() else {"frames": 0, "busy": True}

    def text(self, panel):
        return "\n".join(self.seen["texts"][panel])

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition(seen := self.seen):
            assert time.monotonic() < deadline, {
                key: value for key, value in seen.items() if key not in ("places", "texts")
            }
            time.sleep(0.02)
        return seen

    def settle(self):
        """Wait until input has been handled, and the work that it started is on screen."""
        for _ in range(2):
            start = self.seen["frames"]
            seen = self.wait(lambda seen, start=start: seen["frames"] > start + 3 and not seen["busy"])
        return seen

    def send(self, *words):
        subprocess.run(["xdotool", *map(str, words)], check=True)
        return self.settle()

    def point(self, place, across=0.5, down=0.5):
        left, top, width, height = self.seen["places"][place]
        return self.send("mousemove", round(left + across * width), round(top + down * height))

    def click(self, place, *options, button=1):
        self.point(place)
        return self.send("click", *options, button)

    def choose(self, combo, number):
        """The entries of an open list lie one below the other."""
        self.click(combo)
        left, top, _, height = self.seen["places"][combo]
        self.send("mousemove", round(left + 20), round(top + height + 15 + 21 * number))
        return self.send("click", 1)

    def press(self, keys):
        """Modifiers are held for a few frames, as a hand would."""
        *modifiers, key = keys.split("+")
        for modifier in modifiers:
            self.send("keydown", modifier)
        seen = self.send("key", key)
        for modifier in modifiers:
            seen = self.send("keyup", modifier)
        return seen

    def type(self, text):
        self.send("type", "--delay", 30, text)
        return self.press("Return")

    def quit(self):
        subprocess.run(["xdotool", "keydown", "ctrl", "sleep", "0.3", "key", "q"], check=True)
        assert self.process.wait(PATIENCE) == 0
        subprocess.run(["xdotool", "keyup", "ctrl"], check=True)
        assert not self._errors.read_text()


@pytest.fixture
def open_app(display, tmp_path):
    windows = []

    def start(*arguments):
        windows.append(Window(tmp_path, *arguments))
        windows[-1].settle()
        windows[-1].send("mousemove", 700, 10)  # without a window manager, keys go where the pointer is
        return windows[-1]

    yield start
    for window in windows:
        window.process.kill()
        window.process.wait()
