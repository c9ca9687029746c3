"""Rewrite the generated part of docs/operators.md from the registry and the formats' tables."""

from pathlib import Path

from vkviz.formats.aten import AtenName, known_overloads
from vkviz.formats.onnx.domains import ROWS
from vkviz_runtime.ops import REGISTRY, Operator
from vkviz_runtime.ops.control import CONTROL, Control

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MARKER = "<!-- Generated from here on by scripts/write_operator_table.py. -->"


def row(kind: str, declared: type[Operator | Control]) -> str:
    meaning = " ".join((declared.__doc__ or "").split()).replace("|", "\\|")
    return f"| `{kind}` | {', '.join(declared.__match_args__)} | {meaning} |"


def page() -> str:
    lines = [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER]
    for title, names in (
        ("PyTorch and ExecuTorch", {AtenName.parse(each).plain for each in known_overloads()}),
        ("ONNX", {name for name in ROWS if ".nchwc." not in name}),
    ):
        lines += ["", f"## {title} names ({len(names)})", "", " ".join(f"`{name}`" for name in sorted(names))]
    for title, kinds in (("The runtime's operators", REGISTRY), ("Branches, loops and sequences", CONTROL)):
        lines += ["", f"## {title} ({len(kinds)})", "", "| Operator | Attributes | Meaning |", "| --- | --- | --- |"]
        lines += [row(kind, kinds[kind]) for kind in sorted(kinds)]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
