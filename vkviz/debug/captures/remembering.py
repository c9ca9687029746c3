"""The views that the user chose, kept in their settings folder under a capture's fingerprint."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
import platformdirs

from vkviz.formats.saving import replacing, writing
from vkviz_runtime.trace.views import View

_SAMPLED_BYTES = 2**20  # of each end of a capture, which may be gigabytes long


class ViewStore:
    def __init__(self, capture: Path) -> None:
        """It goes by the content, so a capture keeps its views when it moves, and a new recording has none."""
        size = capture.stat().st_size
        with capture.open("rb") as file:
            digest = hashlib.sha256(b"%d" % size + file.read(_SAMPLED_BYTES))
            file.seek(max(size - _SAMPLED_BYTES, 0))
            digest.update(file.read())
        self.path = platformdirs.user_config_path("vkviz") / "views" / f"{digest.hexdigest()[:32]}.json"

    def read(self) -> dict[str, View]:
        """A damaged file must not keep the capture from opening."""
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=dict[str, View])
        except (OSError, msgspec.MsgspecError):
            return {}

    def update(self, changes: Mapping[str, View | None]) -> None:
        """Beside whatever another process has chosen."""
        from filelock import FileLock  # it would slow every start

        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.parent / "lock"), replacing(self.path) as draft:
                views = {**self.read(), **changes}
                draft.write_bytes(msgspec.json.encode({name: each for name, each in views.items() if each}))
