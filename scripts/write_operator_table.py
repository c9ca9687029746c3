"""Rewrite the generated part of docs/operators.md from the registry and the formats' tables."""

from pathlib import Path

from vkviz.formats.aten import AtenName, known_overloads
from vkviz.formats.onnx.domains import ROWS
from vkviz_runtime.ops import REGISTRY, Operator

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MARKER = "<!-- Generated from here on by scripts/write_operator_table.py. -->"


def row(kind: str, declared: type[Operator]) -> str:
    meaning = " ".join((declared.__doc__ or "").split()).replace("|", "\\|")
    return f"| `{kind}` | {', '.join(declared.__match_args__)} | {meaning} |"


def page() -> str:
    lines = [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER]
    for title, names in (
        ("PyTorch and ExecuTorch", {AtenName.parse(each).plain for each in known_overloads()}),
        ("ONNX", {*ROWS, "Constant"}),
    ):
        lines += ["", f"## {title} names ({len(names)})", "", " ".join(f"`{name}`" for name in sorted(names))]
    lines += [
        "",
        f"## The runtime's operators ({len(REGISTRY)})",
        "",
        "| Operator | Attributes | Meaning |",
        "| --- | --- | --- |",
    ]
    return "\n".join([*lines, *(row(kind, REGISTRY[kind]) for kind in sorted(REGISTRY)), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
