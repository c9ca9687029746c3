"""How files are named on a command line: `[NAME=]FILE[:KEY]`, with commas between."""

import os
import re
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from vkviz.formats.beside import expanded
from vkviz_runtime.errors import InputError


class Part(NamedTuple):
    path: Path
    port: str | None = None  # the input or output that it is for
    key: str | None = None  # the one tensor to take from the file


def parts_of(text: str) -> list[Part]:
    """The name of a file that exists is never taken apart."""
    if _exists(text):
        return [Part(expanded(text))]
    pieces = [piece for piece in map(str.strip, text.split(",")) if piece]
    if not pieces:
        raise InputError(f"{text!r} names no file")
    return [part for piece in pieces for part in _parts_of_piece(piece)]


def _parts_of_piece(piece: str) -> list[Part]:
    if numbered := list(takewhile(_exists, (f"{piece}-{number}.bin" for number in count()))):
        return [Part(expanded(each)) for each in ([piece] if _exists(piece) else numbered)]
    starts = [0, *(each.end() for each in re.finditer("=", piece))]
    stops = [len(piece), *(each.start() for each in re.finditer(":", piece))]
    for start in starts:
        for stop in stops:
            if _exists(file := piece[start:stop].strip()):
                return [Part(expanded(file), piece[: start - 1].strip() if start else None, piece[stop + 1 :] or None)]
    raise InputError(f"cannot read {piece[starts[-1] :]}: No such file or directory")


def _exists(text: str) -> bool:
    """`Path.exists` raises on a name that is too long, or in a folder that may not be read."""
    return bool(text) and os.path.lexists(expanded(text))
