"""A user's shader with the files that it includes, so that they can travel with a graph."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*["<]([^">\r\n\0]+)[">]', re.MULTILINE)


class ShaderFiles(NamedTuple):
    """Paths are relative to the innermost folder that holds them all, so the includes still find each other."""

    main: str
    contents: Mapping[str, bytes]


def shader_files(path: Path) -> ShaderFiles:
    """What cannot be read is left out: the compiler will name it."""
    main = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name, which an include uses)
    found: dict[Path, bytes] = {}
    waiting = [main]
    while waiting:
        file = waiting.pop()
        if file not in found and file.is_file() and os.access(file, os.R_OK):
            found[file] = file.read_bytes()
            for name in map(os.fsdecode, _INCLUDE.findall(found[file])):
                if not Path(name).anchor:
                    waiting += (Path(os.path.normpath(folder / name)) for folder in (file.parent, main.parent))
    root = os.path.commonpath([each.parent for each in (main, *found)])
    return ShaderFiles(
        main.relative_to(root).as_posix(), {each.relative_to(root).as_posix(): text for each, text in found.items()}
    )
