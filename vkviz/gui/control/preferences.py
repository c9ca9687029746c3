"""What the app remembers between starts. Each change is written at once, into whatever other apps have written."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import platformdirs
from filelock import FileLock

from vkviz.formats.graph_json.text import as_entry, decoded
from vkviz.formats.saving import replacing
from vkviz_runtime.errors import InputError

SCALES = (1.0, 1.25, 1.5, 2.0)
_MOST_RECENT = 8
_SECONDS_TO_LOCK = 2


class Choices(msgspec.Struct, omit_defaults=True):
    scale: Annotated[float, msgspec.Meta(ge=0.5, le=4)] | None = None  # or else the desktop's
    recent: list[str] = []
    panels: str = ""  # Dear ImGui's settings
    runner: str = ""  # the command of the user's ExecuTorch runner


class Preferences:
    def __init__(self, file: Path | None = None) -> None:
        """Without a file they are the defaults, and last until the app ends."""
        self._file = file
        self.chosen = Choices()
        self.trouble = ""  # with the file
        try:
            self.chosen = self._read(file) if file else self.chosen
        except OSError as error:
            self.trouble = f"Your settings cannot be read: {error}"

    @classmethod
    def of_user(cls) -> "Preferences":
        return cls(platformdirs.user_config_path("vkviz") / "preferences.json")

    def change(self, **changes: Any) -> None:
        self._update(lambda _: changes)

    def remember(self, file: Path) -> None:
        if (name := str(file.resolve())).isprintable():  # JSON cannot hold a name that is not Unicode
            self._update(lambda stored: {"recent": list(dict.fromkeys([name, *stored.recent]))[:_MOST_RECENT]})

    def _update(self, changes: Callable[[Choices], dict[str, Any]]) -> None:
        self.chosen = msgspec.structs.replace(self.chosen, **changes(self.chosen))
        if not self._file:
            return
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._file.with_suffix(".lock"), _SECONDS_TO_LOCK), replacing(self._file) as draft:
                stored = self._read(self._file)
                draft.write_bytes(msgspec.json.encode(msgspec.structs.replace(stored, **changes(stored))))
        except (OSError, InputError) as error:
            self.trouble = f"Your settings cannot be saved: {error}"

    def _read(self, file: Path) -> Choices:
        """A damaged file is set aside, as it may hold a command that took long to get right."""
        try:
            return as_entry(decoded(file.read_bytes()), Choices)
        except FileNotFoundError:
            return Choices()
        except InputError as error:
            kept = file.replace(file.with_suffix(".damaged.json"))
            self.trouble = f"Your settings are back to the defaults, as their file, now {kept}, is damaged: {error}"
            return Choices()
