"""The three containers of named tensors. Each is read and written one tensor at a time, and carries a header."""

import json
import math
import os
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple
from urllib.parse import quote, unquote

import msgspec
import numpy as np

from vkviz.formats.stored import BFLOAT16, StoredType, stored_weight
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Array
from vkviz_runtime.graph.weights import HeldFile

FOLDER_INDEX = "vkviz.json"
VERSION_KEY = "vkviz_dump"
MAX_HEADER_BYTES = 100_000_000  # the safetensors library reads no more

Tensors = Iterable[tuple[str, Array]]
Header = Callable[[], dict[str, Any]]  # it is asked for once the last tensor is written

_METADATA, _HEADER_KEY = "__metadata__", "vkviz"
_SAFETENSORS_CODES = {
    "bool": "BOOL",
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    BFLOAT16: "BF16",
}
_SAFETENSORS_TYPES = {code: name for name, code in _SAFETENSORS_CODES.items()}
_MOVED_AT_ONCE = 4 * 2**20

_Count = Annotated[int, msgspec.Meta(ge=0)]


class Opened(NamedTuple):
    readers: dict[str, Callable[[], Array]]
    header: bytes = b""


def open_npy(path: Path) -> Callable[[], Array]:
    """A folder may have more files than can be held open, so each is only checked to be the same when it is read."""
    listed = path.stat()

    def read() -> Array:
        with path.open("rb") as file:
            now = os.fstat(file.fileno())
            if (now.st_size, now.st_mtime_ns) != (listed.st_size, listed.st_mtime_ns):
                raise InputError(f"{path} changed after it was opened; open it again")
            return np.lib.format.read_array(file, allow_pickle=False)

    return read


def open_folder(path: Path) -> Opened:
    index = path / FOLDER_INDEX
    readers = {unquote(each.stem): open_npy(each) for each in sorted(path.glob("*.npy"))}
    return Opened(readers, index.read_bytes() if index.exists() else b"")


def write_folder(path: Path, tensors: Tensors, header: Header) -> None:
    path.mkdir()
    files = []
    for name, array in tensors:
        files.append(quote(name, safe="") + ".npy")  # a name cannot leave the folder, and is valid on Windows
        with (path / files[-1]).open("xb") as file:
            np.lib.format.write_array(file, array, allow_pickle=False)
    (path / FOLDER_INDEX).write_bytes(_encoded(header() | {"files": files}))


def open_npz(path: Path) -> Opened:
    file = HeldFile(path)
    archive = zipfile.ZipFile(file.stream)

    def read(member: zipfile.ZipInfo) -> Array:
        file.check_unchanged()
        with archive.open(member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    header = archive.comment
    if is_dump_header(header) and (place := json.loads(header).get("header")):
        start, size = msgspec.convert(place, tuple[_Count, _Count])
        header = zlib.decompressobj().decompress(_read_at(file, start, size), MAX_HEADER_BYTES)
    return Opened({each.filename.removesuffix(".npy"): partial(read, each) for each in archive.infolist()}, header)


def write_npz(path: Path, tensors: Tensors, header: Header) -> None:
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:  # np.savez wants every tensor at once
        for name, array in tensors:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        # A graph outgrows a zip's comment, and NumPy would list a member. So the comment points at an unlisted one.
        whole = header()
        packed = zlib.compress(_encoded(whole))
        archive.writestr(zipfile.ZipInfo(FOLDER_INDEX + ".zlib"), packed)
        archive.infolist().pop()
        place = [file.tell() - len(packed), len(packed)]
        archive.comment = _encoded({VERSION_KEY: whole[VERSION_KEY], "header": place})


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[_Count, ...]
    data_offsets: tuple[_Count, _Count]


def open_safetensors(path: Path) -> Opened:
    """The safetensors library maps the whole file to read it, and wants every tensor in memory to write it."""
    file, lock = HeldFile(path), threading.Lock()
    size = int.from_bytes(_read_at(file, 0, 8), "little")
    if size > MAX_HEADER_BYTES:
        raise ValueError("it does not start with a safetensors header")
    table = msgspec.json.decode(_read_at(file, 8, size), type=dict[str, Any])
    metadata = msgspec.convert(table.pop(_METADATA, None) or {}, dict[str, str])
    entries = msgspec.convert(table, dict[str, _Entry])
    if any(8 + size + entry.data_offsets[1] > file.size for entry in entries.values()):
        raise ValueError("it is cut short")

    def read(entry: _Entry) -> Array:
        if (kind := _SAFETENSORS_TYPES.get(entry.dtype)) is None:
            raise ValueError(f"tensors of {entry.dtype} are not supported")
        start, stop = entry.data_offsets
        with lock:
            data = _read_at(file, 8 + size + start, max(stop - start, 0))
        if kind == BFLOAT16:
            return stored_weight(lambda: memoryview(data), len(data), StoredType(kind), entry.shape).read()
        if len(data) != math.prod(entry.shape) * np.dtype(kind).itemsize:
            raise ValueError(f"a tensor of shape {list(entry.shape)} has {len(data):,} bytes")
        return np.frombuffer(data, np.dtype(kind).newbyteorder("<")).reshape(entry.shape)

    readers = {name: partial(read, entry) for name, entry in entries.items()}
    return Opened(dict(readers), metadata.get(_HEADER_KEY, "").encode())


def write_safetensors(path: Path, tensors: Tensors, header: Header) -> None:
    table: dict[str, Any] = {}
    with path.open("w+b") as file:
        for name, array in tensors:
            if name == _METADATA or array.dtype.name not in _SAFETENSORS_CODES:
                raise InputError(f"a .safetensors file cannot hold {name}, of {array.dtype}")
            start = file.tell()
            file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data)
            table[name] = _Entry(_SAFETENSORS_CODES[array.dtype.name], array.shape, (start, file.tell()))
        text = _encoded({_METADATA: {_HEADER_KEY: _encoded(header()).decode()}} | msgspec.to_builtins(table))
        text += b" " * (-len(text) % 8)
        _prepend(file, len(text).to_bytes(8, "little") + text)


def is_dump_header(header: bytes) -> bool:
    return header.startswith(b'{"%b"' % VERSION_KEY.encode())


def _encoded(header: dict[str, Any]) -> bytes:
    text = json.dumps(header, allow_nan=False).encode()
    if len(text) >= MAX_HEADER_BYTES:
        raise InputError(f"the graph takes {len(text):,} bytes, and a dump's header holds {MAX_HEADER_BYTES:,}")
    return text


def _prepend(file: BinaryIO, head: bytes) -> None:
    """In place, from the end backwards, so that the disk need not hold the file twice."""
    for start in reversed(range(0, end := file.tell(), _MOVED_AT_ONCE)):
        file.seek(start)
        chunk = file.read(min(_MOVED_AT_ONCE, end - start))
        file.seek(start + len(head))
        file.write(chunk)
    file.seek(0)
    file.write(head)


def _read_at(file: HeldFile, start: int, size: int) -> bytearray:
    if start + size > file.size:
        raise ValueError("it is cut short")
    file.check_unchanged()
    data = bytearray(size)
    with file.lock:
        file.stream.seek(start)
        file.stream.readinto(data)
    return data
