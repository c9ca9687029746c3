"""Find the data folders, in a wheel or in a checkout."""

from pathlib import Path


def folder(name: str) -> Path:
    package = Path(__file__).parent
    packaged = package / "_data" / name
    return packaged if packaged.is_dir() else package.parents[1] / name
