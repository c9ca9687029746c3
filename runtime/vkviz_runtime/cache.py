"""What is slow to make and safe to lose, kept in the user's cache folder."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LEAST_FREE_BYTES = 16 * 2**20


def cache_folder() -> Path:
    return platformdirs.user_cache_path("vkviz")


def is_cache_disk_full() -> bool:
    existing = next(each for each in cache_folder().parents if os.access(each, os.F_OK))
    return shutil.disk_usage(existing).free < _LEAST_FREE_BYTES


def cache_key(name: str, made_from: bytes) -> str:
    """A relative path that changes with what the content is made from."""
    return f"{name}-{hashlib.sha256(made_from).hexdigest()[:32]}"


def read_cached(key: str) -> bytes | None:
    """The checksum turns away a file that is damaged, is another key's, or that a process is still writing."""
    try:
        stored = (cache_folder() / key).read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    return content if _checksum(key, content) == stored[:_CHECKSUM_BYTES] else None


def write_cached(key: str, content: bytes) -> None:
    with suppress(OSError):  # a cache that cannot be written only costs time
        (path := cache_folder() / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_checksum(key, content) + content)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
