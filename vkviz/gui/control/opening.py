"""The actions that start another session: on a file, on the same file again, or on another device."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vkviz.debug.captures.program import Program
from vkviz.debug.probe import ExecuTorchRunner
from vkviz.debug.session import Session
from vkviz.debug.source_match import with_source
from vkviz.drawing.blocks import in_drawing_order
from vkviz.formats.editing import EMPTY
from vkviz.formats.graph_json import save_graph
from vkviz.formats.loading import load, load_file
from vkviz.formats.pte import is_pte
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.document import Document, Subject
from vkviz.gui.control.overrides import active_overrides
from vkviz.gui.control.selecting import last_written
from vkviz.gui.control.session_holder import WHOLE_GRAPH_OVERRIDES, Action, ActionResult
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz.gui.control.state import Message, Selection, Snapshot
from vkviz_runtime.errors import VkvizError
from vkviz_runtime.graph import State, UserShader
from vkviz_runtime.runner.run import Kernels

Then = Callable[[], object]


def open_file(
    controller: Controller, file: str | Path, method: str | None = None, *, then: Then = lambda: None, **settings: Any
) -> None:
    title, show = f"Opening {Path(file).name}", partial(open_document, controller, then=then, **settings)
    controller.confirm(title, lambda: _read(controller, title, lambda: Document(load_file(file, method)), show))


def new_graph(controller: Controller, then: Then) -> None:
    controller.confirm("A new graph", lambda: open_document(controller, Document(EMPTY), then=then))


def open_document(
    controller: Controller,
    document: Document,
    prepare: Action = lambda _: None,
    *,
    then: Then = lambda: None,
    **settings: Any,
) -> None:
    """Nothing that was chosen for the last file holds for this one. `settings` are Session keywords."""
    state = controller.state
    ended = list(active_overrides(state).values())
    if state.snapshot and state.snapshot.kernels is not Kernels.VKVIZ and not _is_dump(state.snapshot):
        ended.append(state.snapshot.device)

    def forget_last_file() -> None:
        assert state.snapshot
        state.breakpoints = frozenset()
        controller.end_comparison()
        controller.forget_typing()
        if listed := ", ".join(each for each in ended if each != state.snapshot.device):
            state.message = state.message or Message(f"Ended with the last file: {listed}.")
        then()

    _show(controller, document, partial(controller.holder.open, prepare=prepare, **settings), forget_last_file)


def attach_source(controller: Controller, source: Path) -> None:
    """Its names and source lines go onto the open model."""
    if controller.state.document.file:
        controller.confirm("Attaching the source", partial(reload, controller, str(source)))
    else:
        controller.say("A source can be attached only to a model that was opened from a file.")


def attach_model(controller: Controller, file: Path) -> None:
    """Its nodes and tensors take the place of the open capture's commands and ranges."""
    if opened := controller.state.capture:
        open_file(controller, file, device=controller.holder.linking(Program(opened.capture)))


def reload(controller: Controller, new_source: str = "") -> None:
    """Open the file again, and keep all that was chosen for it, as far as it still fits. It does not ask."""
    state, old = controller.state, controller.state.document
    source = new_source or old.source
    shaders = {} if old.is_modified else old.added_shaders
    if state.capture and state.snapshot:  # by operator, as a new recording may number its dispatches otherwise
        nodes = state.snapshot.outline.nodes
        shaders = {nodes[name].op: UserShader(path) for name, path in state.capture.shader_files.items()}
    shaders |= dict([state.awaited_shader] if state.awaited_shader else [])
    refusals: list[str] = []

    def read() -> Document:
        if old.program:
            return Document(load_file(str(old.file)))
        graph = load(str(old.file), old.graph.method or None)
        document = Document(with_source(graph, load(source)) if source else graph, source=source)
        document.is_sample = old.is_sample
        return document

    def prepare(new: Session) -> None:
        for node, shader in list(shaders.items()):
            try:
                new.set_shader(node, shader)
                del shaders[node]
            except VkvizError as error:
                refusals.append(f"Could not keep {shader.path.name} on {node}: {error}.")
        before = controller.holder.snapshot
        if before.linked_call and new.linked:
            new.show_call(before.linked_call[0])
        if before.model:
            experiment = before.model.experiment
            # An edited tensor stood in for what the old model computed.
            refusals.extend(f"The edit of {name} has ended." for name in experiment.edits)
            refusals.extend(replace(experiment, edits={}).repeat(new))
            refusals.extend([] if new.linked else _lost_state(controller.holder.session))
        _go_to_same_place(before, new)

    def finish() -> None:
        nodes = state.snapshot.outline.nodes if state.snapshot else {}
        state.breakpoints -= {each for each in state.breakpoints if isinstance(each, str) and each not in nodes}
        if new_source:
            drawn = in_drawing_order(state.document.graph)
            named = sum(bool(node.module or node.source_line) for node in drawn)
            controller.say(
                f"{Path(source).name} gives {named:,} of the {len(drawn):,} nodes their place in the source."
            )
        controller.caution(refusals)
        for node in shaders.keys() & nodes.keys():  # it is awaited, so no verdict passes over it
            ShaderActions(controller).use(node, shaders[node])

    if old.file:
        start = partial(controller.holder.replace, prepare=prepare)
        title = f"Matching {Path(source).name}" if new_source else f"Reloading {old.title}"
        _read(controller, title, read, partial(_show, controller, start=start, then=finish))


def choose_device(controller: Controller, device: str | ExecuTorchRunner) -> None:
    restart(controller, device=device)


def restart(controller: Controller, *, keeps_inputs: bool = True, **changes: Any) -> None:
    """Go on in a new session, with these of its keywords changed."""

    def switch(old: Session) -> list[str]:
        before = controller.holder.snapshot
        if not (model := before.model):
            progress, subject = controller.worker.progress, old.captured or before.trace
            controller.holder.replace(subject, lambda new: new.seek(before.cursor, progress), **changes)
            return []
        inputs = model.experiment.inputs if old.model.runner.recorded_inputs is None else dict(model.inputs)
        experiment, refusals = replace(model.experiment, inputs=inputs if keeps_inputs else {}), _lost_state(old)

        def go_on(new: Session) -> None:
            if old.plan.problem:
                _ = new.plan  # inputs are not refused for a problem that it has had
            refusals.extend(experiment.repeat(new))
            _go_to_same_place(before, new)

        controller.holder.replace(old.model.source, go_on, **changes)
        after = controller.holder.session.options
        ended = (getattr(model.options, name) for name in WHOLE_GRAPH_OVERRIDES if not getattr(after, name))
        return [f"Could not keep {each}: a runner takes the file as it is." for each in ended if each] + refusals

    controller.act("Starting the device", switch, then=controller.caution)


def _show(controller: Controller, document: Document, start: Callable[[Subject], None], then: Then) -> None:
    def work() -> ActionResult:
        start(_private_copy(document, controller.scratch))
        return controller.holder.outcome(_go_to_end_of_dump, lambda new: last_written(new) or Selection())

    def done(outcome: ActionResult) -> None:
        state = controller.state
        state.judgement = state.compile_error = state.awaited_shader = state.picked = None
        state.selection, state.document = Selection(), document
        state.unsaved_shaders.clear()
        if model := outcome.snapshot.model:
            document.begin_with(model.source)
        controller.is_opening = False
        controller.apply(outcome)
        then()

    controller.is_opening = True
    controller.worker.submit("Starting the device", work, done)


def _is_dump(snapshot: Snapshot) -> bool:
    return snapshot.is_recorded and snapshot.model is not None and not is_pte(snapshot.model.graph)


def _read(controller: Controller, title: str, read: Callable[[], Document], done: Callable[[Document], None]) -> None:
    controller.is_opening = True
    controller.worker.submit(title, read, done, "open")


def _go_to_end_of_dump(session: Session) -> None:
    if session.runner.is_recorded and session.cursor == session.steps.start:
        session.seek(session.steps.stop)


def _private_copy(document: Document, scratch: Path) -> Subject:
    """A sample's shaders are there to be edited, and must be whole again for the next time."""
    graph = document.graph
    is_original = document.is_sample and graph.path and not graph.path.is_relative_to(scratch)
    if not (is_original and any(node.shader for node in graph.all_nodes)):
        return document.subject
    copy = Path(tempfile.mkdtemp(dir=scratch), document.title)
    save_graph(graph, copy)
    return load(copy)


def _lost_state(old: Session) -> list[str]:
    """A sentence, if earlier calls have left something that a new session starts without."""

    def has_changed(state: State) -> bool:
        try:  # the device may hold it as float16
            return not np.allclose(old.tensor(state.name), state.initial.read(), rtol=1e-3, atol=1e-7, equal_nan=True)
        except VkvizError:  # the device or the file is gone
            return True

    is_lost = old.model.calls_begun and any(map(has_changed, old.graph.states))
    return ["The model's state, such as a KV cache, is reset: this is its first call again."] if is_lost else []


def _go_to_same_place(before: Snapshot, new: Session) -> None:
    with suppress(VkvizError):
        if before.cursor > before.steps.start:
            new.run_to(before.trace.commands[before.cursor - 1].node)
