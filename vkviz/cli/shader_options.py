"""`--shader NODE=FILE` and `--bind [NODE:]NAME=VALUE`."""

from collections.abc import Sequence
from pathlib import Path

from vkviz.debug.attaching import with_shaders
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Graph, UserShader
from vkviz_runtime.kernel.user_values import with_binding


def shader_files(options: Sequence[str]) -> dict[str, Path]:
    files = {}
    for text in options:
        node, equals, file = text.partition("=")
        if not (equals and file):
            raise InputError(f"--shader takes NODE=FILE, not {text!r}")
        files[node.strip()] = Path(file).expanduser()
    return files


def with_shader_options(graph: Graph, files: Sequence[str], bindings: Sequence[str]) -> Graph:
    shaders = {node.name: node.shader for node in graph.nodes if node.shader}
    shaders |= {node: UserShader(path) for node, path in shader_files(files).items()}
    for text in bindings:
        target, equals, value = text.partition("=")
        node, _, name = target.strip().rpartition(":")
        if not equals or not (node or len(shaders) == 1):
            raise InputError(f"--bind takes NODE:NAME=VALUE, or NAME=VALUE beside one --shader, not {text!r}")
        node = node or next(iter(shaders))
        if node not in shaders:
            raise unknown_name("node with a shader", node, shaders)
        shaders[node] = with_binding(shaders[node], name, value)
    return with_shaders(graph, shaders)
