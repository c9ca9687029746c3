"""Whether the shaders that run are what their files hold now."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.session import Session
from vkviz.debug.verdict import Report
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.kernel.user_module import CompileError, UserModule


def shaders_not_run(session: Session) -> Report:
    """What a verdict on the session's tensors must add, if it is not to pass a shader that never ran."""
    if session.runner.is_reference:
        names = [path.name for path in _users(session.graph)]
        return Report([], [f"{name}, as the reference runs no shader." for name in names])
    return outdated_shaders(session.graph, session.options.modules)


def outdated_shaders(graph: Graph, modules: Mapping[Path, UserModule]) -> Report:
    """Each file is compiled again, as only the compiler knows all that it includes."""
    findings, unjudged = [], []
    for path, nodes in _users(graph).items():
        if path not in modules:
            continue
        earlier = f"{', '.join(node.name for node in nodes)} ran an earlier version."
        try:
            if UserModule.read(path).spirv.instructions != modules[path].spirv.instructions:
                unjudged.append(f"{path.name}, as it or a file that it includes has changed since loading. {earlier}")
        except CompileError as error:
            message = f"{why_it_does_not_compile(path, error)} {earlier}"
            findings.append(Finding(Kind.MALFORMED, Severity.ERROR, nodes[0].name, nodes[0].op, message))
        except InputError as error:
            unjudged.append(f"{path.name}, as it cannot be loaded again ({error}). {earlier}")
    return Report(findings, unjudged)


def why_it_does_not_compile(shader: Path, error: CompileError) -> str:
    place = f"{error.file.name}, line {error.line}" if error.line else error.file.name
    return f"{shader.name} does not compile. {place}: {error.reason}."


def _users(graph: Graph) -> dict[Path, list[Node]]:
    users = defaultdict(list)
    for node in graph.all_nodes:
        if node.shader:
            users[node.shader.path].append(node)
    return users
