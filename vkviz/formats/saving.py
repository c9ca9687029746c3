"""Write a file or a folder so that what was there stays until the new one is whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vkviz.formats.beside import real
from vkviz.formats.containers import FOLDER_INDEX
from vkviz_runtime.errors import InputError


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
    """It gets the permissions of the file that it replaces, or of `like`: what was private stays so."""
    if (old := like or target).is_file():
        _flush(draft)
        shutil.copymode(old, draft)
    draft.replace(target)


def _flush(draft: Path) -> None:
    """To the disk, or a power cut could leave neither the old one nor the new."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())


def _swap_folder(draft: Path, target: Path, old: Path) -> None:
    """No one step does it. Whenever it is cut short, each old file is at `target` or in `old`."""
    if target == Path.cwd():  # it must stay the same folder, as a shell is in it
        old.mkdir()
        # The index goes first and comes last, so that a mixture of two dumps never passes for one.
        leaving = sorted(target.iterdir(), key=lambda file: file.name != FOLDER_INDEX)
        coming = sorted(draft.iterdir(), key=lambda file: file.name == FOLDER_INDEX)
        moves = [(each, old / each.name) for each in leaving] + [(each, target / each.name) for each in coming]
    else:
        shutil.copymode(target, draft)
        moves = [(target, old), (draft, target)]
    try:
        for source, destination in moves:
            source.rename(destination)
    except BaseException as error:  # Ctrl+C may come just after a move, so the files tell which were made
        for source, destination in reversed(moves):
            if destination.exists() and not source.exists():
                destination.rename(source)
        if isinstance(error, OSError) and error.errno == errno.ENOTEMPTY:
            raise InputError(f"cannot write {target}: another program has just saved it") from error
        raise
