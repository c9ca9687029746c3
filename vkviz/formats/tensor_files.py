"""Named tensors on disk: .npz, .safetensors, or a folder of .npy files."""

import json
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Array

DUMP_VERSION = 1
_FOLDER_INDEX = "vkviz.json"
_HEADER_KEY = "vkviz"

Tensors = Iterable[tuple[str, Array]]


class TensorFile(NamedTuple):
    path: Path
    arrays: dict[str, Array]
    is_dump: bool


def read_tensors(path: Path) -> TensorFile:
    """A lone .npy counts as `input_0`. Nothing is ever unpickled."""
    from safetensors import SafetensorError, safe_open

    try:
        if path.is_dir():
            arrays = {unquote(each.stem): _read_npy(each) for each in sorted(path.glob("*.npy"))}
            header = (path / _FOLDER_INDEX).read_bytes() if (path / _FOLDER_INDEX).exists() else b""
        elif path.suffix.lower() == ".npy":
            arrays, header = {"input_0": _read_npy(path)}, b""
        elif path.suffix.lower() == ".safetensors":
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                header = (file.metadata() or {}).get(_HEADER_KEY, "").encode()
        else:
            with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                arrays = {name: np.asarray(archive[name]) for name in archive.files}
                header = archive.zip.comment if archive.zip else b""
        return TensorFile(path, arrays, _is_dump(path, header))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, SafetensorError) as error:
        raise InputError(f"cannot read {path} as tensors: {error}") from error


def _read_npy(path: Path) -> Array:
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _is_dump(path: Path, header: bytes) -> bool:
    if not header.startswith(b'{"vkviz_dump"'):
        return False
    version = json.loads(header)["vkviz_dump"]
    if version > DUMP_VERSION:
        raise InputError(
            f"{path} is a dump of version {version}, and this vkviz reads up to {DUMP_VERSION}; upgrade it"
        )
    return True


def write_tensors(path: Path, tensors: Tensors, facts: Mapping[str, Any]) -> None:
    """The suffix picks the format. Whatever was at `path` stays until the new one is whole."""
    header = json.dumps({"vkviz_dump": DUMP_VERSION, **facts})
    write = {".npz": _write_npz, ".safetensors": _write_safetensors}.get(path.suffix.lower(), _write_folder)
    check_writable(path)
    with replacing(path) as draft:
        write(draft, tensors, header)


def check_writable(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse a target before the work is done."""
    if any(source.resolve() == path.resolve() for source in sources):
        raise InputError(f"cannot write {path}: it is also being read, and would be lost")
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.suffix.lower() in (".npz", ".safetensors"):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
    elif not path.is_dir():
        if path.exists() or path.suffix:
            raise InputError(f"cannot write {path}: name a .npz or .safetensors file, or a folder")
    elif foreign := {each.name for each in path.iterdir()} - _files_of_dump(path):
        raise InputError(f"cannot write {path}: it holds files that are not of an earlier dump, such as {min(foreign)}")


def _files_of_dump(folder: Path) -> set[str]:
    try:
        return {_FOLDER_INDEX, *json.loads((folder / _FOLDER_INDEX).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path beside the target, to write a file or folder at; it takes the target's place if all goes well."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".vkviz-", dir=target.parent) as scratch:
            draft = Path(scratch, "new")
            yield draft
            if target.is_dir() and draft.is_dir():  # it stays the same folder, as a shell may be in it
                stale = {each.name for each in target.iterdir()} - {each.name for each in draft.iterdir()}
                for each in draft.iterdir():
                    each.replace(target / each.name)
                for name in stale:
                    (target / name).unlink()
            else:
                draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _write_npz(path: Path, tensors: Tensors, header: str) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # not np.savez, which wants every tensor in memory at once
        archive.comment = header.encode()
        for name, array in tensors:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _write_safetensors(path: Path, tensors: Tensors, header: str) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        save_file({name: np.asarray(array, order="C") for name, array in tensors}, path, {_HEADER_KEY: header})
    except SafetensorError as error:
        raise OSError(str(error)) from error


def _write_folder(path: Path, tensors: Tensors, header: str) -> None:
    path.mkdir()
    files = []
    for name, array in tensors:
        files.append(quote(name, safe="") + ".npy")  # a name cannot leave the folder, and is valid on Windows
        with (path / files[-1]).open("xb") as file:
            np.lib.format.write_array(file, array, allow_pickle=False)
    (path / _FOLDER_INDEX).write_text(json.dumps(json.loads(header) | {"files": files}), encoding="utf-8")
