"""Put a user's shader on a node, keep it in step with its file, and time it."""

from functools import partial
from pathlib import Path

from vkviz import wording
from vkviz.debug.session import Session
from vkviz.debug.shaders.starters import starter_shader
from vkviz.debug.shaders.stepping import Times, time_beside_built_in
from vkviz.formats.saving import replacing
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import AwaitedShader
from vkviz_runtime.graph import UserShader


class ShaderActions:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._state = controller, controller.state

    def use(self, node: str, shader: UserShader | Path | None) -> None:
        shader = UserShader(shader) if isinstance(shader, Path) else shader
        awaited = self._state.awaited_shader = AwaitedShader(node, shader) if shader else None
        self._state.compile_error = None
        self._controller.act("Compiling", partial(_run_with, node, shader), then=lambda _: self._succeed(awaited))

    def edit_a_copy(self, node: str, path: Path) -> None:
        def write(session: Session) -> None:
            if session.has_capture:
                _write(path, session.program.source_of(node).main_text)
            else:
                _write(path, starter_shader(session.plan, session.graph.nodes_by_name[node]))

        self._controller.act("Writing", write, then=lambda _: self.use(node, path))

    def save(self, path: Path) -> None:
        """The watch on the file then reloads it, as after any other editor."""
        unsaved = self._state.unsaved_shaders

        def done(text: str) -> None:
            if unsaved.get(path) == text:
                del unsaved[path]

        if path in unsaved:
            self._controller.file_worker.submit("Saving", partial(_write, path, unsaved[path]), done)

    def reload(self) -> None:
        self._state.document.notice_changed_shaders()
        if self._state.awaited_shader:
            self.use(*self._state.awaited_shader)
        else:
            self._controller.act("Compiling", Session.reload_shaders, "compile", lambda _: self._succeed(None))

    def time(self, node: str) -> None:
        def tell(times: Times) -> None:
            text = f"Your shader takes {wording.duration(times.users)}"
            if times.built_in:
                text += f", {times.users / times.built_in:.2g} times the built-in {wording.duration(times.built_in)}"
            self._controller.say(f"{text}.")

        self._controller.act("Timing", partial(time_beside_built_in, node=node), then=tell)

    def _succeed(self, awaited: AwaitedShader | None) -> None:
        if self._state.awaited_shader is awaited:  # or another was asked for meanwhile
            self._state.awaited_shader = self._state.compile_error = None


def _run_with(node: str, shader: UserShader | None, session: Session) -> None:
    if session.has_capture:  # a program has one shader for all those dispatches, and so would a mended one
        session.set_shader(session.trace.commands[session.spans[node].start].op, shader)
        session.seek(max(session.cursor, session.spans[node].stop))
        return
    session.set_shader(node, shader)
    if not all(map(session.is_written, session.graph.nodes_by_name[node].outputs)):
        session.run_to(node)


def _write(path: Path, text: str) -> str:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return text
