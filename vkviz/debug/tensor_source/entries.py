"""The tensors that files offer, each with what its file says of it. Most are not read yet."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

from vkviz.formats.images import IMAGE_SUFFIXES
from vkviz.formats.tensor_files import TensorFile, check_raw, read_onnx_tensor, read_tensors
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array

RAW_SUFFIXES = (".bin", ".raw")
_LONE_SUFFIXES = (".npy", ".pb", *RAW_SUFFIXES, *IMAGE_SUFFIXES)


class PortRole(StrEnum):
    INPUT = "input"
    OUTPUT = "output"


Place = tuple[PortRole, int]


@dataclass(frozen=True, eq=False)
class FileEntry:
    path: Path
    key: str  # in its file, or the stem of a file that holds nothing else
    read: Callable[[], Array] | None  # raw bytes and images take their shape from the model
    name: str | None  # what may be the model's own name for it
    place: Place | None

    @property
    def is_lone(self) -> bool:
        return is_lone(self.path)

    @property
    def is_image(self) -> bool:
        return self.path.suffix.lower() in IMAGE_SUFFIXES

    def __str__(self) -> str:
        return self.path.name if self.is_lone else f"{self.key} in {self.path.name}"


def is_lone(path: Path) -> bool:
    return path.suffix.lower() in _LONE_SUFFIXES and not path.is_dir()


def place_in(name: str) -> Place | None:
    found = re.fullmatch(r"(input|output)_(0|[1-9][0-9]{0,8})", name)
    return (PortRole(found[1]), int(found[2])) if found else None


def lone_entry(path: Path) -> FileEntry:
    place = place_in(path.stem)
    if path.suffix.lower() == ".pb":  # ONNX numbers these files by position, whatever the model's names are
        name, array = read_onnx_tensor(path)
        return FileEntry(path, path.stem, lambda: array, name or (None if place else path.stem), place)
    if path.suffix.lower() in RAW_SUFFIXES:
        check_raw(path)
    read = partial(_only_array, path) if path.suffix.lower() == ".npy" else None
    return FileEntry(path, path.stem, read, path.stem, place)


def entries_in(file: TensorFile) -> list[FileEntry]:
    if file.path.is_dir() and not file.arrays:
        return _lone_files_in(file.path)
    listed = _listed_places(file)

    def entry(key: str) -> FileEntry:
        place = listed.get(key) or place_in(key)
        is_numbered_by_vkviz = key in listed and place_in(key)
        return FileEntry(
            file.path, key, partial(file.arrays.__getitem__, key), None if is_numbered_by_vkviz else key, place
        )

    return list(map(entry, file.arrays))


def _listed_places(file: TensorFile) -> dict[str, Place]:
    """A file from vkviz lists its inputs and outputs in order. Earlier ones numbered all outputs by position."""
    if file.is_dump and "outputs" not in file.header:
        return {key: place for key in file.arrays if (place := place_in(key)) and place[0] is PortRole.OUTPUT}
    return {
        str(key): (role, number)
        for role in reversed(PortRole)  # an input may be an output too
        if isinstance(keys := file.header.get(f"{role}s"), list)
        for number, key in enumerate(keys)
    }


def _lone_files_in(folder: Path) -> list[FileEntry]:
    files = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
    for suffixes in (".pb",), RAW_SUFFIXES:
        if chosen := [each for each in files if each.suffix.lower() in suffixes and each.is_file()]:
            return list(map(lone_entry, chosen))
    inner = [each for each in files if each.is_dir() and each.name.startswith("test_data_set")]
    raise InputError(f"{folder} holds no .npy, .pb or .bin files" + (f"; name {inner[0]}" if inner else ""))


def _only_array(path: Path) -> Array:
    (array,) = read_tensors(path).arrays.values()
    return array
