"""Where a path leads. The files that a model names must lie in its own folder."""

import os
from pathlib import Path, PureWindowsPath

from vkviz_runtime.errors import InputError


def inside(folder: Path, location: str, *, linked_to: Path | None = None) -> Path:
    """A link may stay in the folder, or lead where that of `linked_to` does, as in a download cache."""
    relative = PureWindowsPath(location)  # it takes either kind of slash
    path = folder.joinpath(*relative.parts)
    allowed = [real(folder), *([real(linked_to).parent] if linked_to else [])]
    if relative.anchor or "\0" in location or not any(map(real(path).is_relative_to, allowed)):
        raise InputError(f"{location!r} is outside its folder, or a link that leads outside; move the file into it")
    return path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. `Path.expanduser` raises on a name such as ~draft.json."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real(path: Path) -> Path:
    """With every link followed. `Path.resolve` raises on a loop before Python 3.13."""
    return Path(os.path.realpath(path))
