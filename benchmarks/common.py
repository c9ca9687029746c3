"""What the benchmarks share."""

import argparse
import lzma
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import vkviz
from vkviz.debug.agreement import Agreement, agreement, default_tolerance
from vkviz_runtime.tensor import Array

MODELS = Path(__file__).parent / "models"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def unpacked(name: str, folder: Path, suffix: str = ".pte") -> Path:
    """A benchmark model's file, written into the folder."""
    model = folder / f"{name}{suffix}"
    model.write_bytes(lzma.decompress((MODELS / name / f"model{suffix}.xz").read_bytes()))
    return model


def judged(session: vkviz.Session, output: Array, expected: Path) -> Agreement:
    """The model's first output against PyTorch's."""
    tolerance = default_tolerance(session.plan)
    with np.load(expected) as answers:
        return agreement(output, answers["output_0"], tolerance, tolerance)
