"""Compile GLSL with glslc, into a cache on disk."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from vkviz_runtime import assets
from vkviz_runtime.advice import INSTALL_COMPILER
from vkviz_runtime.errors import SetupError
from vkviz_runtime.kernel.program import Shader

TARGET = "--target-env=vulkan1.1"
_FLAGS = (TARGET, "-c")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def find_compiler() -> str:
    path = shutil.which("glslc")
    if path is None:
        raise SetupError(f"the shader compiler glslc is not installed; {INSTALL_COMPILER}")
    return path


def cache_folder() -> Path:
    return platformdirs.user_cache_path("vkviz") / "spirv"


def compile_shaders(shaders: Collection[Shader]) -> dict[Shader, bytes]:
    found = {shader: spirv for shader in shaders if (spirv := shader.spirv or _read_cached(shader))}
    missing = [shader for shader in shaders if shader not in found]
    if missing:
        # Most of glslc's time is its start, so each process takes as many shaders as it can.
        processes = min(len(missing), os.cpu_count() or 1)
        with ThreadPoolExecutor(processes) as pool:
            for compiled in pool.map(_compile_batch, [missing[first::processes] for first in range(processes)]):
                found.update(compiled)
    return found


def _compile_batch(shaders: Sequence[Shader]) -> dict[Shader, bytes]:
    with tempfile.TemporaryDirectory(prefix="vkviz-") as folder:
        sources = [Path(folder, f"{number}-{shader.name}.comp") for number, shader in enumerate(shaders)]
        for source, shader in zip(sources, shaders, strict=True):
            source.write_text(shader.source, encoding="utf-8")
        command = [find_compiler(), *_FLAGS, "-I", str(assets.folder("shaders")), *(source.name for source in sources)]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode:
            raise SetupError(f"glslc failed:\n{result.stderr.strip()}")
        compiled = {shader: Path(f"{source}.spv").read_bytes() for source, shader in zip(sources, shaders, strict=True)}
    for shader, spirv in compiled.items():
        with suppress(OSError):  # a cache that cannot be written only costs time
            cache_folder().mkdir(parents=True, exist_ok=True)
            _cache_file(shader).write_bytes(hashlib.sha256(spirv).digest() + spirv)
    return compiled


def _read_cached(shader: Shader) -> bytes | None:
    """The checksum turns away a file that is damaged, or that another process is still writing."""
    try:
        stored = _cache_file(shader).read_bytes()
    except OSError:
        return None
    spirv = stored[_CHECKSUM_BYTES:]
    return spirv if hashlib.sha256(spirv).digest() == stored[:_CHECKSUM_BYTES] else None


def _cache_file(shader: Shader) -> Path:
    return (
        cache_folder() / f"{shader.name}-{hashlib.sha256(_shared_inputs() + shader.source.encode()).hexdigest()[:32]}"
    )


@cache
def _shared_inputs() -> bytes:
    """All that a result depends on besides its own source."""
    included = sorted((assets.folder("shaders") / "lib").iterdir())
    return hashlib.sha256(" ".join(_FLAGS).encode() + b"".join(path.read_bytes() for path in included)).digest()
