"""Save the graph, and ask before anything would lose unsaved work."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from vkviz.formats.graph_json import save_graph
from vkviz.formats.samples import samples
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz.gui.keeping.autosave import home
from vkviz.gui.keeping.recovery import Recovery
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz.gui.widgets.question import Question
from vkviz_runtime.errors import InputError

Then = Callable[[], object]


class Saving:
    def __init__(
        self,
        controller: Controller,
        picker: FilePicker,
        question: Question,
        recovery: Recovery,
        finish_typing: Callable[[], None],
        on_saved: Callable[[], None],
    ) -> None:
        self._controller, self._state, self._picker, self._question = controller, controller.state, picker, question
        self._recovery, self._finish_typing, self._on_saved = recovery, finish_typing, on_saved

    def save(self, then: Then = lambda: None) -> None:
        """The text in the shader editor too. `then` follows only if all is saved."""
        self._finish_typing()
        document, has_typed = self._state.document, bool(self._state.unsaved_shaders)
        if has_typed and not document.is_modified:
            self._save_shaders()
            self._controller.after_writing(partial(self._go_on, then))
        elif document.own_file:
            self._write(document.own_file, then)
        else:
            self.save_as(then)

    def save_as(self, then: Then = lambda: None) -> None:
        def accept(path: Path) -> None:
            self._write(path, then)

        if self._state.snapshot:
            self._finish_typing()
            name = f"{Path(self._state.document.title).stem}.json"
            hint = "As a .json graph. Large constants and shaders go into files beside it."
            self._picker.ask(Request("Save the graph", (".json",), accept, hint, name))

    def confirm(self, doing: str, action: Then) -> None:
        """Carry out an action that would lose unsaved work, once the user has agreed."""
        self._finish_typing()
        state = self._state
        if not state.has_unsaved_work:
            action()
            return
        names = [*[state.document.title] * state.document.is_modified, *(path.name for path in state.unsaved_shaders)]
        text = f"{doing} would lose your changes to {' and '.join(names)}."
        answers: dict[str, Then] = {"Save": partial(self.save, action), "Discard": action, "Cancel": lambda: None}
        self._picker.close()
        self._question.ask("Save your changes?", text, answers)

    def confirm_reload(self, reload: Then) -> None:
        """The file has changed on disk. To save now would write over that change, so it is not offered."""
        self._finish_typing()
        if not self._state.has_unsaved_work:
            reload()
            return
        text = f"{self._state.document.title} has changed on disk. Reloading it would lose your unsaved changes."
        self._question.ask("Reload the file?", text, {"Keep mine": lambda: None, "Reload": reload}, escape="Keep mine")

    def _save_shaders(self) -> None:
        for path in list(self._state.unsaved_shaders):
            ShaderActions(self._controller).save(path)

    def _write(self, path: Path, then: Then) -> None:
        document = self._state.document
        version, temporary = document.now, (self._controller.scratch, home())

        def write() -> None:
            if any(path.resolve() == each.path.resolve() for each in samples().values()):
                raise InputError(f"cannot write {path}: it is a sample; choose another name")
            save_graph(self._recovery.steadied(version.graph), path, temporary=temporary)

        def done(_: None) -> None:
            document.mark_saved(version, path)
            self._on_saved()
            self._controller.say(
                f"Saved {path}" + ". It has no output yet; the key O marks one." * (not version.graph.outputs)
            )
            self._go_on(then)

        self._save_shaders()  # on the same worker, so the graph's copies of them are the new ones
        self._controller.file_worker.submit("Saving", write, done)

    def _go_on(self, then: Then) -> None:
        if not self._state.has_unsaved_work:
            then()
