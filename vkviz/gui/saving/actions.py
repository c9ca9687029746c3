"""Save the graph, and ask before anything would lose unsaved work."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vkviz.formats.graph_json import save_graph
from vkviz.formats.graph_json.shader_files import shader_files
from vkviz.formats.samples import samples
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.opening import Then
from vkviz.gui.control.overrides import Override, active_overrides
from vkviz.gui.control.shader_actions import ShaderActions
from vkviz.gui.control.state import AppState, Message, Tone
from vkviz.gui.saving import baking
from vkviz.gui.saving.autosave import home
from vkviz.gui.saving.recovery import Recovery
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz.gui.widgets.question import Question
from vkviz_runtime.errors import InputError


class _Written(NamedTuple):
    copied_shaders: dict[Path, Mapping[str, bytes]]
    left_out: list[str]


class Saving:
    def __init__(
        self,
        controller: Controller,
        picker: FilePicker,
        question: Question,
        recovery: Recovery,
        finish_typing: Callable[[], None],
    ) -> None:
        self._controller, self._state, self._picker, self._question = controller, controller.state, picker, question
        self._recovery, self._finish_typing = recovery, finish_typing

    def save(self, then: Then | None = None) -> None:
        """The text in the shader editor too. `then` follows only if all is saved."""
        self._finish_typing()
        document, has_typed = self._state.document, bool(self._state.unsaved_shaders)
        is_behind = document.own_file and (document.copied_shaders or _saved_overrides(self._state))
        if has_typed and not (document.is_modified or is_behind):
            self._save_shaders()
            self._controller.after_writing(partial(self._go_on, then))
        elif document.own_file and self._state.snapshot:
            self._write(document.own_file, then)
        else:
            self.save_as(then)

    def save_as(self, then: Then | None = None) -> None:
        if self._state.snapshot:
            self._finish_typing()
            name = f"{Path(self._state.document.title).stem}.json"
            hint = "As a .json graph, with its overrides and inputs. Tensors and shaders go beside it."
            self._picker.ask(Request("Save the graph", (".json",), partial(self._write, then=then), hint, name))

    def confirm(self, doing: str, action: Then) -> None:
        """Carry out an action that would lose unsaved work, once the user has agreed."""
        self._finish_typing()
        state = self._state
        if not state.has_unsaved_work:
            action()
            return
        names = [state.document.title] if state.document.is_modified else []
        names += [path.name for path in state.unsaved_shaders]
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

    def _write(self, path: Path, then: Then | None) -> None:
        state, document, snapshot = self._state, self._state.document, self._state.snapshot
        assert snapshot
        model = snapshot.model
        assert model
        version, temporary, awaited = document.now, (self._controller.scratch, home()), state.awaited_shader
        graph = baking.with_overrides(version.graph, model)
        kept, typed = _saved_overrides(state), set(state.unsaved_shaders)

        def write() -> _Written:
            if any(path.resolve() == each.path.resolve() for each in samples().values()):
                raise InputError(f"cannot write {path}: it is a sample; choose another name")
            whole = self._recovery.with_copied_weights(graph)
            baked = baking.with_inputs(whole, model, is_recorded=snapshot.is_recorded)
            files = save_graph(baked, path, temporary=temporary)
            shaders = (
                node.shader for node in graph.all_nodes if node.shader and node.shader.path.resolve() not in files
            )
            copied = {each.path: shader_files(each).contents for each in shaders}
            return _Written(copied, list(baking.left_out(graph, snapshot, typed)))

        def done(written: _Written) -> None:
            document.mark_saved(version, path)
            document.copied_shaders = written.copied_shaders
            cautions = written.left_out
            if awaited:
                cautions.append(f"{awaited.shader.path.name} is not in it, as {awaited.node} has refused it.")
            text = f"Saved {path}, with {', '.join(kept)}." if kept else f"Saved {path}."
            hints = [] if graph.outputs else ["It has no output yet; the key O marks one."]
            message = Message(" ".join([text, *cautions, *hints]), Tone.CAUTION if cautions else Tone.NOTE)

            def finish() -> None:
                state.message = message
                if cautions and then:  # which would take the message away
                    answers: dict[str, Then] = {"Go on": partial(self._go_on, then), "Stay": lambda: None}
                    self._question.ask("Not all is saved", message.text, answers)
                else:
                    self._go_on(then)

            if graph is not version.graph and state.document.graph is version.graph:
                self._controller.make_overrides_own(graph, finish)
            else:
                finish()

        self._save_shaders()  # on the same worker, so the graph's copies of them are the new ones
        self._controller.file_worker.submit("Saving", write, done)

    def _go_on(self, then: Then | None) -> None:
        if then and not self._state.has_unsaved_work:
            then()


def _saved_overrides(state: AppState) -> list[str]:
    """Edits are left out of these words, as only those of constants are saved."""
    others = Override.COMPARISON, Override.EDITS
    return [words for override, words in active_overrides(state).items() if override not in others]
