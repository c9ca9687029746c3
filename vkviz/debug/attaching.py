"""Put users' shaders on a graph's nodes."""

import dataclasses
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from vkviz.executorch.conventions import EXECUTORCH
from vkviz.formats.editing import set_shaders
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Graph, Node, UserShader
from vkviz_runtime.kernel.user_module import UserModule
from vkviz_runtime.ops.control import CONTROL
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.plan.inference import shape_arithmetic

ShaderChoice = str | PathLike[str] | UserShader


def with_shaders(graph: Graph, choices: Mapping[str, ShaderChoice | None]) -> Graph:
    """Refuses a node that can take no shader. None gives a node its own kernels back."""
    shaders: dict[str, UserShader | None] = {}
    for name, choice in choices.items():
        node = written_node(graph, name)
        if choice is not None and node.kind in CONTROL:
            raise InputError(f"{name} cannot take a shader: it is a branch, a loop or an operation on a sequence")
        if choice is not None and node.kind is None:
            raise InputError(f"{name} cannot take a shader: vkviz does not know {node.op}, and so not its shapes")
        is_on_host = not declaration(node.kind).reads_data
        if choice is not None and (is_on_host or not node.outputs or shape_arithmetic(graph).issuperset(node.outputs)):
            raise InputError(f"{name} cannot take a shader: it works out a size, on the host")
        shaders[node.name] = UserShader(Path(choice).expanduser()) if isinstance(choice, str | PathLike) else choice
    return set_shaders(graph, shaders)


def written_node(graph: Graph, name: str) -> Node:
    """A node of one round stands for that node in every round."""
    nodes = {node.name: node for node in graph.all_nodes}
    if node := nodes.get(name) or (graph.regions and nodes.get(re.sub(r"(@+\d+)+$", "", name))):
        return node
    raise unknown_name("node", name, nodes)


def compiled_shaders(graph: Graph, known: Mapping[Path, UserModule]) -> dict[Path, UserModule]:
    """ExecuTorch's conventions only add to the plain ones, so every shader gets them."""
    shaders = [node.shader for node in graph.all_nodes if node.shader]
    paths = dict.fromkeys(shader.path for shader in shaders)
    modules = {
        path: known.get(path) or dataclasses.replace(UserModule.read(path), conventions=EXECUTORCH) for path in paths
    }
    for shader in shaders:
        shader.check_includes(modules[shader.path].files)
    return modules
