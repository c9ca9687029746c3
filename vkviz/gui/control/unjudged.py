"""What the user has in front of them, and the session did not run. No verdict may pass over it."""

from collections.abc import Iterator

from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.shaders.freshness import why_it_does_not_compile
from vkviz.debug.verdict import Report
from vkviz.gui.control.state import ModelSnapshot, State


def with_what_did_not_run(report: Report, state: State) -> Report:
    if not (model := state.model):
        return report
    findings, unjudged = [], list(_unjudged(state, model))
    if awaited := state.awaited_shader:
        node, file = model.graph.nodes_by_name.get(awaited.node), awaited.shader.path
        if node and state.compile_error:
            message = f"{why_it_does_not_compile(file, state.compile_error)} {node.name} ran without it."
            findings.append(Finding(Kind.MALFORMED, Severity.ERROR, node.name, node.op, message))
        elif node:
            unjudged.append(f"{file.name}, as it was refused. {node.name} ran without it.")
    return Report.joined([Report(findings, unjudged), report])


def _unjudged(state: State, model: ModelSnapshot) -> Iterator[str]:
    if state.document.graph is not model.graph:
        yield "Your last edit of the graph, as it has not run."
    for path, module in model.options.modules.items():
        if state.unsaved_shaders.get(path, module.source) != module.source:
            yield f"The text typed into {path.name}, as it is not saved. Ctrl+Enter saves and runs it."
    for path in state.document.changed_files:
        yield f"What {path.name} holds now, as it has changed or gone since it was read. Ctrl+R reads it again."
    for path in state.other_file.changed:
        yield f"What {path.name} holds now, as it has changed or gone since it was chosen for comparing."
