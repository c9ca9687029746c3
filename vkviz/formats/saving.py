"""Write a file or a folder so that what was there stays until the new one is whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from vkviz.formats.beside import real
from vkviz.formats.containers import FOLDER_INDEX
from vkviz_runtime.errors import InputError

_FLUSHES_AT_ONCE = 16


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """What the system refuses becomes a message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def check_place(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse a target before the work is done."""
    with writing(path):
        if not path.absolute().parent.is_dir():
            raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
        if not path.exists():
            return
        if any(source.exists() and source.samefile(path) for source in sources):
            raise InputError(f"cannot write {path}: it is also being read, and would be lost")
        # A rename asks only the folder, so it would replace a device, a pipe or a protected file.
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"cannot write {path}: it is neither a file nor a folder")
        if not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write a file or folder at; it takes the target's place if all goes well."""
    check_place(path)
    with scratch_beside(path) as scratch:
        draft, target = scratch / "new", real(path)
        yield draft
        if target.is_dir() and draft.is_dir():
            _swap_folder(draft, target, scratch / "old")
        else:
            put_in_place(draft, target)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A folder from which a rename is atomic. It is not hidden, so that what a kill leaves can be found."""
    target = real(path)
    with writing(path), tempfile.TemporaryDirectory(prefix=scratch_prefix(target), dir=target.parent) as scratch:
        yield Path(scratch)


def scratch_prefix(target: Path) -> str:
    return f"{target.name[:50]}.saving-"


def put_in_place(draft: Path, target: Path, like: Path | None = None) -> None:
    _make_ready(draft, like or target)
    draft.replace(target)


def put_set_in_place(targets: Mapping[Path, Path], outdated: Iterable[Path], aside: Path) -> None:
    """Files that belong together, as a target for each draft. The old ones go into the new folder `aside`.

    The first of `outdated` goes first and the first draft comes last, so that a mixture never passes for a set.
    """
    _make_all_ready(targets)
    aside.mkdir()
    leaving = (each for each in dict.fromkeys([*outdated, *targets.values()]) if each.exists())
    _move_all([*((each, aside / each.name) for each in leaving), *reversed(list(targets.items()))])


def _make_ready(draft: Path, old: Path) -> None:
    """What was private stays so, and a power cut cannot leave neither the old file nor the new."""
    if old.is_file():
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        shutil.copymode(old, draft)


def _make_all_ready(targets: Mapping[Path, Path]) -> None:
    with ThreadPoolExecutor(_FLUSHES_AT_ONCE) as pool:
        list(pool.map(_make_ready, targets, targets.values()))


def _swap_folder(draft: Path, target: Path, old: Path) -> None:
    def index_first(folder: Path) -> list[Path]:
        return sorted(folder.iterdir(), key=lambda file: file.name != FOLDER_INDEX)

    if target == Path.cwd():  # it must stay the same folder, as a shell is in it
        put_set_in_place({each: target / each.name for each in index_first(draft)}, index_first(target), old)
    else:
        _make_all_ready({each: target / each.name for each in draft.iterdir()})
        shutil.copymode(target, draft)
        _move_all([(target, old), (draft, target)])


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Or none. Only a kill leaves some made, and then each file is at one of its two places."""
    try:
        for source, destination in moves:
            source.rename(destination)
    except BaseException as error:  # Ctrl+C may come just after a move, so the files tell which were made
        for source, destination in reversed(moves):
            if destination.exists() and not source.exists():
                destination.rename(source)
        if isinstance(error, OSError) and error.errno == errno.ENOTEMPTY:
            raise InputError(f"cannot write {error.filename2}: another program has just saved it") from error
        raise
