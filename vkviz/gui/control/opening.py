"""The actions that start another session: on a file, on the same file again, or on another device."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from vkviz.debug.probe import Runner as ExecuTorchRunner
from vkviz.debug.session import Session
from vkviz.debug.source_match import with_source
from vkviz.formats.editing import EMPTY
from vkviz.formats.graph_json import save_graph
from vkviz.formats.loading import load
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.document import Document
from vkviz.gui.control.selecting import last_written
from vkviz.gui.control.session_holder import Action, Outcome
from vkviz.gui.control.state import Selection
from vkviz_runtime.errors import VkvizError
from vkviz_runtime.graph import Graph
from vkviz_runtime.runner import RecordedRunner

Then = Callable[[], object]


def open_file(
    controller: Controller,
    file: str | Path,
    method: str | None = None,
    *,
    afresh: bool = False,
    then: Then = lambda: None,
) -> None:
    title, show = f"Opening {Path(file).name}", partial(open_document, controller, afresh=afresh, then=then)
    controller.confirm(title, lambda: _read(controller, title, lambda: Document(load(file, method)), show))


def new_graph(controller: Controller, then: Then) -> None:
    controller.confirm("A new graph", lambda: open_document(controller, Document(EMPTY), then=then))


def open_document(
    controller: Controller,
    document: Document,
    prepare: Action = lambda _: None,
    *,
    afresh: bool = False,
    then: Then = lambda: None,
) -> None:
    """With `afresh`, the top bar's overrides end."""
    overrides = dict.fromkeys(("precision", "storage", "packing") if afresh else ())

    def work() -> Outcome:
        controller.holder.replace(_private_copy(document, controller.scratch), prepare, **overrides)
        return controller.holder.outcome(_go_to_end_of_dump, last_written)

    def done(outcome: Outcome) -> None:
        state = controller.state
        nodes = document.graph.nodes_by_name if document.file == state.document.file else {}
        state.breakpoints -= {each for each in state.breakpoints if isinstance(each, str) and each not in nodes}
        state.report = state.compile_error = state.awaited_shader = state.picked = None
        state.selection, state.document = Selection(), document
        state.unsaved_shaders.clear()
        document.begin_with(outcome.snapshot.graph)
        controller.is_opening = False
        controller.apply(outcome)
        then()

    controller.is_opening = True
    controller.worker.submit("Starting the device", work, done)


def reload(controller: Controller) -> None:
    """Open the file again, with the same inputs and at the same node where it still has them. It does not ask."""
    old = controller.state.document

    def read() -> Document:
        graph = load(str(old.file), old.graph.method or None)
        document = Document(with_source(graph, load(old.source)) if old.source else graph, source=old.source)
        document.is_sample = old.is_sample
        return document

    def prepare(session: Session) -> None:
        _carry_over(controller.holder.session, session, keeps_shaders=not old.is_modified)

    if old.file:
        _read(controller, f"Reloading {old.title}", read, partial(open_document, controller, prepare=prepare))


def choose_device(controller: Controller, device: str | ExecuTorchRunner) -> None:
    def switch(old: Session) -> None:
        def go_on(new: Session) -> None:
            if old.plan.problem:
                _ = new.plan  # inputs are not refused for a problem that it has had
            new.set_inputs(old.inputs)
            new.seek(old.cursor)

        controller.holder.replace(old.graph, go_on, device=device)

    controller.act("Starting the device", switch)


def _read(controller: Controller, title: str, read: Callable[[], Document], done: Callable[[Document], None]) -> None:
    controller.is_opening = True
    controller.worker.submit(title, read, done, "open")


def _go_to_end_of_dump(session: Session) -> None:
    if isinstance(session.runner, RecordedRunner) and session.cursor == session.first_step:
        session.seek(len(session.plan.dispatches))


def _private_copy(document: Document, scratch: Path) -> Graph:
    """A sample's shaders are there to be edited, and must be whole again for the next time."""
    graph = document.graph
    is_original = document.is_sample and graph.path and not graph.path.is_relative_to(scratch)
    if not (is_original and any(node.shader for node in graph.nodes)):
        return graph
    copy = Path(tempfile.mkdtemp(dir=scratch), document.title)
    save_graph(graph, copy)
    return load(copy)


def _carry_over(old: Session, new: Session, *, keeps_shaders: bool) -> None:
    """The shaders, inputs, sizes and place, as far as the new graph can take them."""
    for node in (each for each in old.graph.nodes if each.shader and keeps_shaders):
        with suppress(VkvizError):
            new.set_shader(node.name, node.shader)
    if old.has_given_inputs:
        with suppress(VkvizError):
            new.set_inputs(old.inputs)
    with suppress(VkvizError):
        new.resize({dim.name: size for dim, size in old.dims.items() if size != dim.default})
        if old.cursor > old.first_step:
            new.run_to(old.plan.dispatches[old.cursor - 1].node)
