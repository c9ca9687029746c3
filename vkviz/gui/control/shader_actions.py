"""Put a user's shader on a node, keep it in step with its file, and time it."""

from functools import partial
from pathlib import Path

from vkviz.debug.session import Session
from vkviz.debug.shaders.starters import starter_shader
from vkviz.debug.shaders.stepping import Times, time_beside_built_in
from vkviz.formats.saving import replacing
from vkviz.gui.control.controller import Controller
from vkviz.layout import wording


class ShaderActions:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self.awaited: tuple[str, Path] | None = None  # a node, and a file that it has refused so far

    @property
    def awaited_files(self) -> list[Path]:
        error = self._controller.state.compile_error
        return [*([self.awaited[1]] if self.awaited else []), *([error.file] if error else [])]

    def use(self, node: str, path: Path | None) -> None:
        self.awaited = (node, path) if path else None
        self._controller.act("Compiling", partial(_run_with, node, path), then=self._succeed)

    def edit_a_copy(self, node: str, path: Path) -> None:
        def write(session: Session) -> None:
            _write(path, starter_shader(session.plan, session.graph.nodes_by_name[node]))

        self._controller.act("Writing", write, then=lambda _: self.use(node, path))

    def save(self, path: Path) -> None:
        """The watch on the file then reloads it, as after any other editor."""
        unsaved = self._controller.state.unsaved_shaders

        def done(text: str) -> None:
            if unsaved.get(path) == text:
                del unsaved[path]

        if path in unsaved:
            self._controller.sheet_worker.submit("Saving", partial(_write, path, unsaved[path]), done)

    def reload(self) -> None:
        if self.awaited:
            self.use(*self.awaited)
        else:
            self._controller.act("Compiling", Session.reload_shaders, "compile", self._succeed)

    def time(self, node: str) -> None:
        def tell(times: Times) -> None:
            text = f"Your shader takes {wording.duration(times.users)}"
            if times.built_in:
                text += f", {times.users / times.built_in:.2g} times the built-in {wording.duration(times.built_in)}"
            self._controller.say(f"{text}.")

        self._controller.act("Timing", partial(time_beside_built_in, node=node), then=tell)

    def _succeed(self, _: None) -> None:
        self.awaited = self._controller.state.compile_error = None


def _run_with(node: str, path: Path | None, session: Session) -> None:
    session.set_shader(node, path)
    if not all(map(session.is_written, session.graph.nodes_by_name[node].outputs)):
        session.run_to(node)


def _write(path: Path, text: str) -> str:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return text
