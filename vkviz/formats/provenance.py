"""Where in the model's source a node came from."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

_FRAME = re.compile(r'File "([^"]*)", line (\d+), in .*(?:\n(?!\s*File ")\s*(.*))?')


def source_line(frames: Sequence[tuple[str, int | str, str]]) -> str:
    """The innermost (file, line, text) that is the model's own code, and not one of PyTorch's layers."""
    paths = [(PureWindowsPath(file), line, text) for file, line, text in frames]  # it takes either kind of slash
    own = [frame for frame in paths if "torch" not in frame[0].parts] or paths
    return f"{own[-1][0].name}:{own[-1][1]}: {own[-1][2].strip()}" if own else ""


def innermost_frame(stack_trace: str) -> str:
    return source_line(_FRAME.findall(stack_trace))
