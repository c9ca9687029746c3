"""Compile GLSL with glslc, into a cache on disk."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from vkviz_runtime import assets
from vkviz_runtime.advice import INSTALL_COMPILER
from vkviz_runtime.errors import SetupError
from vkviz_runtime.kernel.cache import cache_key, read_cached, write_cached
from vkviz_runtime.kernel.program import Shader

TARGET = "--target-env=vulkan1.1"
_FLAGS = (TARGET, "-c")


def find_compiler() -> str:
    path = shutil.which("glslc")
    if path is None:
        raise SetupError(f"the shader compiler glslc is not installed; {INSTALL_COMPILER}")
    return path


def compile_shaders(shaders: Collection[Shader]) -> dict[Shader, bytes]:
    found = {shader: spirv for shader in shaders if (spirv := shader.spirv or read_cached(_key(shader)))}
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
        write_cached(_key(shader), spirv)
    return compiled


def _key(shader: Shader) -> str:
    return cache_key(f"spirv/{shader.name}", _shared_inputs() + shader.source.encode())


@cache
def _shared_inputs() -> bytes:
    """All that a result depends on besides its own source."""
    included = sorted((assets.folder("shaders") / "lib").iterdir())
    return hashlib.sha256(" ".join(_FLAGS).encode() + b"".join(path.read_bytes() for path in included)).digest()
