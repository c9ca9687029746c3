"""Unsaved work in the user's state folder. Each running app has a bundle there, and holds a lock on it."""

import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from vkviz.gui.control.experiment import Experiment
from vkviz.gui.saving.bundle import MANIFEST, Bundle, Manifest
from vkviz_runtime.graph import Graph

_SECONDS_TO_LOCK = 60  # a younger folder may be about to be locked by the app that made it


def home() -> Path:
    return platformdirs.user_state_path("vkviz") / "unsaved"


class LockedBundle(Bundle):
    """A bundle that no other app can take, until this one lets go or dies."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._lock = FileLock(folder / "lock", blocking=False, thread_local=False)
        self._lock.acquire()

    def withdraw(self) -> None:
        """It is offered no more, but its files can still be read."""
        (self.folder / MANIFEST).unlink(missing_ok=True)

    def release(self) -> None:
        self._lock.release()
        if not (self.folder / MANIFEST).exists():
            shutil.rmtree(self.folder, ignore_errors=True)


def orphans() -> Iterator[LockedBundle]:
    """What apps that were killed have left, the latest first."""
    stamps = {}
    for folder in home().glob("*"):
        with suppress(OSError):
            stamps[folder] = folder.stat().st_mtime
    for folder in sorted(stamps, key=stamps.__getitem__, reverse=True):
        with suppress(OSError):  # another app holds it
            if (folder / MANIFEST).exists() or time.time() - stamps[folder] > _SECONDS_TO_LOCK:
                bundle = LockedBundle(folder)
                if (folder / MANIFEST).exists():
                    yield bundle
                else:
                    bundle.release()


class Autosave:
    """A worker writes it, and the window closes it."""

    def __init__(self) -> None:
        self.bundle: LockedBundle | None = None
        self._recovered: dict[LockedBundle, object] = {}  # with their owners
        self._owner: object = None
        self._in_use = threading.Lock()
        self._is_closed = False

    def write(
        self, owner: object, graph: Graph, manifest: Manifest | None, experiment: Experiment | None = None
    ) -> None:
        """Without a manifest, there is nothing to lose. Each document is another `owner`."""
        with self._in_use:
            if not self._is_closed:
                self._write(owner, graph, manifest, experiment)

    def take_over(self, orphan: LockedBundle, owner: object) -> None:
        """It is withdrawn once the owner's work has been written."""
        self._recovered = self._recovered | {orphan: owner}

    def close(self) -> None:
        with self._in_use:
            self._is_closed = True
            for each in filter(None, (self.bundle, *self._recovered)):
                each.release()

    def _write(self, owner: object, graph: Graph, manifest: Manifest | None, experiment: Experiment | None) -> None:
        if self.bundle and (not manifest or owner is not self._owner):
            self.bundle.withdraw()
        if self.bundle and owner is not self._owner:
            self.bundle.release()
            self.bundle = None
        if manifest:
            if not self.bundle:
                home().mkdir(parents=True, exist_ok=True)
                self.bundle, self._owner = LockedBundle(Path(tempfile.mkdtemp(dir=home()))), owner
            self.bundle.write(graph, manifest, experiment)
        for each in (orphan for orphan, its in self._recovered.items() if its is owner):
            each.withdraw()
