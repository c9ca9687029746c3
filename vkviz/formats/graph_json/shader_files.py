"""A user's shader with the files that it includes, so that they can travel with a graph."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from vkviz_runtime.graph import UserShader
from vkviz_runtime.limits import MAX_SHADER_BYTES

_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*["<]([^">\r\n\0]+)[">]', re.MULTILINE)


class ShaderFiles(NamedTuple):
    """Paths are relative to the innermost folder that holds them all, so the includes still find each other."""

    main: str
    contents: Mapping[str, bytes]
    paths: tuple[Path, ...]


def shader_files(shader: UserShader) -> ShaderFiles:
    """What cannot or may not be read is left out: a run will name it."""
    main = Path(os.path.abspath(shader.path))  # noqa: PTH100 (a link keeps its own name, which an include uses)
    found: dict[Path, bytes] = {}
    waiting = [main]
    while waiting:
        if (file := waiting.pop()) not in found and _is_readable(file) and shader.may_include(file):
            found[file] = file.read_bytes()
            for name in map(os.fsdecode, _INCLUDE.findall(found[file])):
                if not Path(name).anchor:
                    waiting += (Path(os.path.normpath(folder / name)) for folder in (file.parent, main.parent))
    root = os.path.commonpath([each.parent for each in (main, *found)])
    contents = {each.relative_to(root).as_posix(): text for each, text in found.items()}
    return ShaderFiles(main.relative_to(root).as_posix(), contents, tuple(found))


def _is_readable(file: Path) -> bool:
    return os.access(file, os.R_OK) and file.is_file() and file.stat().st_size <= MAX_SHADER_BYTES
