"""Rewrite the generated part of docs/check.md from the rules' own declarations."""

from pathlib import Path

import vkviz.executorch.faults.judging  # noqa: F401 (it imports every module that declares a rule)
from vkviz.executorch.releases import named
from vkviz.executorch.rules import RULES, Rule

PAGE = Path(__file__).parents[1] / "docs" / "check.md"
MARKER = "<!-- Generated from here on by scripts/write_check_rules.py. -->"


def row(rule: Rule) -> str:
    releases = [named(each) if each else "" for each in rule.evidence] if rule.evidence else ["by operator", ""]
    return f"| {' | '.join([rule.what, rule.outcome.value, *releases])} |"


def page() -> str:
    lines = [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER]
    ordered = sorted(RULES, key=lambda rule: rule.what.replace("`", "").lstrip("_").lower())
    for title, is_error in (("Errors", True), ("Warnings", False)):
        rows = [row(rule) for rule in ordered if rule.outcome.is_error == is_error]
        lines += ["", f"### {title} ({len(rows)})", ""]
        lines += ["| What | ExecuTorch | Affected | Not affected |", "| --- | --- | --- | --- |", *rows]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
