"""The docs' examples run, and their generated parts are current."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from support import command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "python"):
        assert "assert" in example
        exec(example, {})


def test_command_examples(tmp_path):
    for line in "".join(blocks(ROOT / "docs" / "commands.md", "sh")).splitlines():
        result = command(*shlex.split(line)[1:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_operator_table_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "write_operator_table.py"))
    assert script["page"]() == script["PAGE"].read_text(encoding="utf-8")
