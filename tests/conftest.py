import dataclasses
import os
import signal

import pytest

# Any message from the validation layer then fails the test that caused it, in child processes too.
os.environ.setdefault("VKVIZ_VALIDATE", "1")


def pytest_addoption(parser):
    parser.addoption("--everything", action="store_true", help="run all cases where a seeded sample is the default")
    parser.addoption("--exports", metavar="FOLDER", help="also check the models that exporting/export.py wrote there")


@pytest.fixture(autouse=True)
def private_preferences(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def alarm_as_ctrl_c():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield
    signal.signal(signal.SIGALRM, before)


@pytest.fixture
def limited(monkeypatch):
    """Call it with fields of Limits, to make the real device claim less than it has."""
    from vkviz_runtime.gpu import instance

    real = instance._limits
    return lambda **less: monkeypatch.setattr(
        instance, "_limits", lambda *given: dataclasses.replace(real(*given), **less)
    )
