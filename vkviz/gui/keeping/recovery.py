"""Keep a copy of unsaved work after each change, and offer what an earlier app has left."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from vkviz.gui.control.controller import Controller
from vkviz.gui.control.document import Document
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz.gui.keeping.autosave import Autosave, Held, orphans
from vkviz.gui.keeping.parcel import Label, Unpacked, with_shaders
from vkviz.gui.widgets.question import Question
from vkviz_runtime.errors import InputError, VkvizError
from vkviz_runtime.graph import Graph, UserShader
from vkviz_runtime.kernel.user_module import UserModule


class Recovery:
    def __init__(self, controller: Controller, question: Question, shaders: ShaderActions) -> None:
        self._controller, self._state, self._question, self._shaders = controller, controller.state, question, shaders
        self._autosave = Autosave()
        self._written: object = None
        self._orphans = orphans()

    def update(self) -> None:
        document = self._state.document
        work = (document.now.revision, document.graph, document.file, dict(self._state.unsaved_shaders))
        if (key := (document, self._state.has_unsaved_work and work)) != self._written and self._state.snapshot:
            self._written = key
            write = partial(self._autosave.write, document, document.graph, self._label())
            self._controller.autosave_worker.submit("Keeping a copy", write, lambda _: None, "autosave")

    def steadied(self, graph: Graph) -> Graph:
        return parcel.steadied(graph) if (parcel := self._autosave.parcel) else graph

    def close(self, *, keeps_work: bool) -> None:
        """The work is kept unless the user has chosen to quit without it."""
        with suppress(VkvizError):
            self._autosave.write(
                self._state.document, self._state.document.graph, self._label() if keeps_work else None
            )
        self._autosave.close()

    def offer(self) -> None:
        for orphan in self._orphans:
            with suppress(InputError, OSError):
                when = time.strftime("%d %B at %H:%M", time.localtime(orphan.folder.stat().st_mtime))
                text = f"vkviz ended without saving your work on {orphan.label().title}, from {when}."
                answers = {
                    "Recover": partial(self._recover, orphan),
                    "Discard": partial(self._pass_over, orphan, discards=True),
                    "Later": partial(self._pass_over, orphan, discards=False),
                }
                self._question.ask("Recover unsaved work?", text, answers)
                return
            orphan.release()

    def _label(self) -> Label | None:
        state, document, awaited = self._state, self._state.document, self._shaders.awaited
        if not state.has_unsaved_work:
            return None
        file = str(document.file.absolute()) if document.file and not document.is_sample else None
        return Label(
            document.title,
            file,
            document.graph.method,
            document.is_modified,
            document.is_modified or not file,
            {awaited[0]: str(awaited[1].absolute())} if awaited else {},
            {str(path.absolute()): text for path, text in state.unsaved_shaders.items()},
        )

    def _pass_over(self, orphan: Held, *, discards: bool) -> None:
        if discards:
            orphan.withdraw()
        orphan.release()
        self.offer()

    def _recover(self, orphan: Held) -> None:
        def unpack() -> tuple[Unpacked, dict[str, UserShader]]:
            work = orphan.unpack()
            broken = {node: shader for node, shader in work.shaders.items() if not _compiles(shader)}
            return work._replace(graph=with_shaders(work.graph, work.shaders | dict.fromkeys(broken))), broken

        def show(found: tuple[Unpacked, dict[str, UserShader]]) -> None:
            (graph, label, _, typed), broken = found
            document = Document(graph, file=Path(label.file) if label.file else None, title=label.title)
            document.saved = None if label.is_modified else document.saved

            def finish() -> None:
                self._state.unsaved_shaders.update(typed)
                self._autosave.take_over(orphan, document)
                for node, shader in broken.items():  # so that its text and its error are on view
                    self._shaders.use(node, shader.path)

            self._controller.open_document(document, then=finish)

        self._controller.worker.submit("Recovering", unpack, show)


def _compiles(shader: UserShader) -> bool:
    with suppress(InputError):
        return bool(UserModule.read(shader.path))
    return False
