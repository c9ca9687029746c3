"""The models that come with vkviz."""

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from vkviz_runtime import assets


class Sample(NamedTuple):
    name: str
    path: Path
    teaches: str


@cache
def samples() -> dict[str, Sample]:
    folder = assets.folder("sample_graphs")
    index = tomllib.loads((folder / "samples.toml").read_text(encoding="utf-8"))
    return {name: Sample(name, folder / entry["file"], entry["teaches"]) for name, entry in index.items()}
