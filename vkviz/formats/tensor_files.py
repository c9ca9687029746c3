"""Tensors on disk: .npz, .safetensors or a folder of .npy files, and the files that hold just one."""

import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from msgspec import MsgspecError

from vkviz.formats import containers
from vkviz.formats.containers import DUMP_VERSION, FOLDER_INDEX, VERSION_KEY, ZIP_ERRORS, Opened, Tensors
from vkviz.formats.saving import check_place, replacing, writing
from vkviz.formats.unread import check_downloaded, check_not_pickled
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph.weights import LazyArrays, MappedFile
from vkviz_runtime.limits import MAX_UNPACKED_BYTES, check_limit
from vkviz_runtime.tensor import Array

DUMP_SUFFIXES = (".npz", ".safetensors")

_OPENERS: dict[str, Callable[[Path], Opened]] = {
    ".npy": lambda path: Opened({"input_0": containers.open_npy(path)}),
    ".safetensors": containers.open_safetensors,
}
_WRITERS = {".npz": containers.write_npz, ".safetensors": containers.write_safetensors}


class TensorFile(NamedTuple):
    path: Path
    arrays: Mapping[str, Array]
    header: Mapping[str, Any]  # empty unless vkviz wrote the file

    @property
    def is_dump(self) -> bool:
        return bool(self.header)


def read_tensors(path: Path) -> TensorFile:
    """A lone .npy counts as `input_0`. Nothing is ever unpickled."""
    with _reading(path):
        _check_content(path)
        if path.suffix.lower() not in (*DUMP_SUFFIXES, ".npy") and path.is_file() and not zipfile.is_zipfile(path):
            raise ValueError("it is not a .npz, .safetensors or .npy; save them with numpy.savez")
        opener = containers.open_folder if path.is_dir() else _OPENERS.get(path.suffix.lower(), containers.open_npz)
        readers, text = opener(path)
        header = containers.dump_header(text)
    return TensorFile(path, LazyArrays({name: _reading(path)(read) for name, read in readers.items()}), header)


def read_onnx_tensor(path: Path) -> tuple[str, Array]:
    """The name in a .pb, which may be empty, and its content."""
    from vkviz.formats.onnx.weights import read_tensor  # the onnx package takes a third of a second

    with _reading(path):
        _check_content(path)
        return read_tensor(MappedFile(path))


def check_raw(path: Path) -> None:
    """Any bytes could be bare elements, so a file that is plainly of another kind is refused."""
    with _reading(path):
        _check_content(path)
        if not path.is_file():
            raise InputError("it is not a plain file")
        check_limit(path.stat().st_size, MAX_UNPACKED_BYTES, "bytes")
        with path.open("rb") as file:
            if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
                raise InputError("it is in NumPy's format, and not raw; name it .npy")


def read_raw(path: Path) -> bytes:
    with _reading(path):
        return path.read_bytes()


def _check_content(path: Path) -> None:
    check_downloaded(path)
    check_not_pickled(path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except (ValueError, TypeError, SyntaxError, TokenError, MsgspecError, *ZIP_ERRORS) as error:
        raise InputError(f"cannot read {path} as tensors: {error}") from error


def write_tensors(path: Path, tensors: Tensors, facts: Mapping[str, Any] | Callable[[], Mapping[str, Any]]) -> None:
    """The suffix picks the format. Whatever was at `path` stays until the new one is whole.

    `facts` go into the header. A function is asked for them after the last tensor.
    """
    write = _WRITERS.get(path.suffix.lower(), containers.write_folder)
    check_writable(path)
    with replacing(path) as draft:
        write(draft, tensors, lambda: {VERSION_KEY: DUMP_VERSION, **(facts() if callable(facts) else facts)})


def check_writable(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse a target before the work is done."""
    check_place(path, sources)
    if path.suffix.lower() in DUMP_SUFFIXES:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
    elif not path.is_dir():
        if path.exists() or path.suffix:
            raise InputError(f"cannot write {path}: name a .npz or .safetensors file, or a folder")
    else:
        with writing(path):
            foreign = {each.name for each in path.iterdir()} - _files_of_dump(path)
        if foreign:
            raise InputError(f"cannot write {path}: it holds files that are not of a dump, such as {min(foreign)}")


def _files_of_dump(folder: Path) -> set[str]:
    try:
        return {FOLDER_INDEX, *json.loads((folder / FOLDER_INDEX).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
