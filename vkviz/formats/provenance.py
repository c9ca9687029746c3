"""Where in the model's source a node came from."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import TypedDict

_FRAME = re.compile(r'File "([^"]*)", line (\d+), in .*(?:\n(?!\s*File ")\s*(.*))?')


class Provenance(TypedDict):
    """As the fields of a Node."""

    source_line: str
    stack: tuple[str, ...]


def provenance(frames: Sequence[tuple[str, int | str, str]]) -> Provenance:
    """Of those (file, line, text) that are the model's own code, and not one of PyTorch's layers."""
    paths = [(PureWindowsPath(file), line, text) for file, line, text in frames]  # it takes either kind of slash
    own = [frame for frame in paths if "torch" not in frame[0].parts] or paths
    stack = tuple(f"{path.name}:{line}: {text.strip()}" for path, line, text in own)
    return Provenance(source_line=stack[-1] if stack else "", stack=stack)


@lru_cache(256)  # each layer repeats the traces of the one before
def traced_provenance(stack_trace: str) -> Provenance:
    return provenance(_FRAME.findall(stack_trace))
