"""What the app remembers between starts."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import platformdirs

from vkviz.formats.saving import replacing
from vkviz_runtime.errors import VkvizError

SCALES = (1.0, 1.25, 1.5, 2.0)
_MOST_RECENT = 8


class Preferences(msgspec.Struct):
    scale: Annotated[float, msgspec.Meta(ge=0.5, le=4)] = 1.0
    recent: list[str] = []
    panels: str = ""  # Dear ImGui's settings
    runner: str = ""  # the command of the user's ExecuTorch runner

    @classmethod
    def load(cls) -> "Preferences":
        """They are a convenience, so a missing or damaged file means the defaults."""
        with suppress(OSError, ValueError, msgspec.DecodeError):
            return msgspec.json.decode(_path().read_bytes(), type=cls)
        return cls()

    def save(self) -> None:
        with suppress(OSError, VkvizError, UnicodeError):
            _path().parent.mkdir(parents=True, exist_ok=True)
            with replacing(_path()) as draft:
                draft.write_bytes(msgspec.json.encode(self))

    def remember(self, file: Path) -> None:
        self.recent = list(dict.fromkeys([str(file.resolve()), *self.recent]))[:_MOST_RECENT]


def _path() -> Path:
    return platformdirs.user_config_path("vkviz") / "preferences.json"
