"""Keep a copy of unsaved work after each change, and offer what an earlier app has left."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from vkviz.debug.session import Session
from vkviz.formats.editing import set_shaders
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.document import Document
from vkviz.gui.control.experiment import Experiment
from vkviz.gui.control.opening import open_document
from vkviz.gui.control.session_holder import WHOLE_GRAPH_OVERRIDES
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz.gui.saving.autosave import Autosave, LockedBundle, orphans
from vkviz.gui.saving.bundle import Contents, Manifest, Overrides
from vkviz.gui.widgets.question import Question
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, UserShader
from vkviz_runtime.kernel.user_module import UserModule


class Recovery:
    def __init__(self, controller: Controller, question: Question) -> None:
        self._controller, self._state, self._question = controller, controller.state, question
        self._autosave = Autosave()
        self._written: object = None
        self._orphans = orphans()

    def update(self) -> None:
        state, document = self._state, self._state.document
        call = state.snapshot and state.snapshot.call
        work = (document.now.revision, document.graph, document.file, dict(state.unsaved_shaders), call)
        if (key := (document, state.has_unsaved_work and work)) != self._written and state.snapshot:
            self._written = key
            experiment = state.model.experiment if state.model else None
            write = partial(self._write, document, document.graph, self._manifest(), experiment)
            self._controller.file_worker.submit("Autosaving", write, self._tell, "autosave")

    def with_copied_weights(self, graph: Graph) -> Graph:
        return bundle.with_copied_weights(graph) if (bundle := self._autosave.bundle) else graph

    def close(self, *, keeps_work: bool) -> None:
        """The work is kept unless the user has chosen to quit without it."""
        document, model = self._state.document, self._state.model
        self._write(
            document,
            document.graph,
            self._manifest() if keeps_work else None,
            model.experiment if model else None,
        )
        self._autosave.close()

    def offer(self) -> None:
        """The next of what other apps have left."""
        if not (orphan := next(self._orphans, None)):
            return
        answers: dict[str, Callable[[], object]] = {
            "Recover": partial(self._recover, orphan),
            "Discard": partial(self._pass_over, orphan, discards=True),
            "Later": partial(self._pass_over, orphan, discards=False),
        }
        try:
            title, when = orphan.manifest().title, time.strftime("%d %B at %H:%M", time.localtime(orphan.written_at))
        except InputError as error:
            self._offer_damaged(orphan, error)
            return
        text = f"vkviz ended without saving your work on {title}, from {when}."
        self._question.ask("Recover unsaved work?", text, answers)

    def _offer_damaged(self, orphan: LockedBundle, error: Exception) -> None:
        text = f"vkviz kept unsaved work in {orphan.folder}, but cannot recover it: {error}"
        answers = {
            "Keep": partial(self._pass_over, orphan, discards=False),
            "Discard": partial(self._pass_over, orphan, discards=True),
        }
        self._question.ask("A damaged copy", text, answers, escape="Keep")

    def _write(self, document: Document, graph: Graph, manifest: Manifest | None, experiment: Experiment | None) -> str:
        """Returns why it failed, if it did."""
        try:
            self._autosave.write(document, graph, manifest, experiment)
        except (OSError, InputError) as error:
            return f"Save your work soon, as no copy of it can be kept for recovery: {error}"
        return ""

    def _tell(self, trouble: str) -> None:
        self._state.notes["autosave"] = trouble

    def _manifest(self) -> Manifest | None:
        state, document, awaited = self._state, self._state.document, self._state.awaited_shader
        if not (state.has_unsaved_work and state.model):
            return None
        file = str(document.file.absolute()) if document.file and not document.is_sample else None
        settings = {name: getattr(state.model.options, name) for name in WHOLE_GRAPH_OVERRIDES}
        settings["seed"] = state.model.seed
        has_bindings = any(each.values or each.global_size for each in document.added_shaders.values())
        return Manifest(
            title=document.title,
            file=file,
            method=document.graph.method,
            is_modified=document.is_modified,
            has_graph=document.is_modified or has_bindings or not file,
            shaders={awaited.node: str(awaited.shader.path.absolute())} if awaited else {},
            typed={str(path.absolute()): text for path, text in state.unsaved_shaders.items()},
            overrides=Overrides({name: value for name, value in settings.items() if value}),
        )

    def _pass_over(self, orphan: LockedBundle, *, discards: bool) -> None:
        if discards:
            orphan.withdraw()
        orphan.release()
        self.offer()

    def _recover(self, orphan: LockedBundle) -> None:
        def read() -> tuple[Contents, dict[str, UserShader]] | InputError:
            try:
                work = orphan.read()
                broken = {node: shader for node, shader in work.shaders.items() if not _compiles(shader)}
                return work._replace(graph=set_shaders(work.graph, work.shaders | dict.fromkeys(broken))), broken
            except InputError as error:
                return error

        def show(found: tuple[Contents, dict[str, UserShader]] | InputError) -> None:
            if isinstance(found, InputError):
                self._offer_damaged(orphan, found)
                return
            (graph, manifest, _, typed, experiment), broken = found
            document = Document(graph, file=_unchanged_file(manifest, orphan.written_at), title=manifest.title)
            document.saved = None if manifest.is_modified else document.saved

            refusals: list[str] = []

            def prepare(session: Session) -> None:
                refusals.extend(experiment.repeat(session))

            def finish() -> None:
                self._controller.caution(refusals)
                self._state.unsaved_shaders.update(typed)
                self._autosave.take_over(orphan, document)
                for node, shader in broken.items():  # so that its text and its error are on view
                    ShaderActions(self._controller).use(node, shader)

            reopen = partial(
                open_document, self._controller, document, prepare, then=finish, **manifest.overrides.settings
            )
            self._controller.confirm("Recovering", reopen)

        self._controller.worker.submit("Recovering", read, show)


def _unchanged_file(manifest: Manifest, since: float) -> Path | None:
    """One that was written after the copy holds other work, so a save must ask before it replaces that."""
    with suppress(OSError):
        if manifest.file and Path(manifest.file).stat().st_mtime <= since:
            return Path(manifest.file)
    return None


def _compiles(shader: UserShader) -> bool:
    with suppress(InputError):
        return bool(UserModule.read(shader.path))
    return False
