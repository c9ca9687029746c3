"""What is slow to make and safe to lose, kept in the user's cache folder."""

import hashlib
from contextlib import suppress
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return platformdirs.user_cache_path("vkviz")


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
