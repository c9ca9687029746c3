"""What commands print: tables and notes for people, JSON for programs."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def print_json(report: dict[str, Any]) -> None:
    print(json.dumps(report, allow_nan=False))


def json_number(number: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return number if math.isfinite(number) else None


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    """Aligned columns that are never cut or wrapped, so that grep finds whole names."""
    lines = [list(header), *([_printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(header, line, widths, strict=True)
        padded = (cell.rjust(width) if title in right else cell.ljust(width) for title, cell, width in cells)
        print("  ".join(padded).rstrip())


def print_note(text: str) -> None:
    """To standard error, for as long as anyone reads it."""
    try:
        if sys.stderr:
            print(f"vkviz: note: {_printable(text)}", file=sys.stderr)
    except BrokenPipeError:
        sys.stderr = None


def times(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def printable_lines(text: str) -> str:
    return "\n".join(map(_printable, text.expandtabs().split("\n")))


def _printable(text: str) -> str:
    """Names come from model files, and must not carry terminal controls."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
