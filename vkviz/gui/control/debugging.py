"""Open the line debugger, and move it. Only the worker touches the debugger; the window gets a Pause."""

from collections.abc import Callable, Sequence
from functools import partial

from vkviz.debug.debugger import ShaderDebugger, debug_dispatch, debug_element, debug_finding
from vkviz.debug.debugger.stops import Stride
from vkviz.debug.findings import Finding
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.pause import Occasion, Pause
from vkviz.gui.control.state import Elements
from vkviz_runtime.errors import InputError
from vkviz_runtime.spirv.lines import SourceLine

_Opener = Callable[[Session, Progress], ShaderDebugger]


class DebuggerActions:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._state = controller, controller.state

    def open_picked(self) -> None:
        if not (picked := self._state.picked) or not len(picked.indices):
            self._controller.say("Click an element first.")
            return
        name, index = picked.tensor, picked.indices[0].tolist()
        self._open(f"{name}{index}", lambda session, progress: debug_element(session, name, index, progress))

    def open_finding(self, finding: Finding, side: int = 0) -> None:
        self._open(str(finding.kind), lambda session, told: debug_finding(session, finding, side, told), finding, side)

    def open_dispatch(self, index: int, group: Sequence[int] = (), invocation: Sequence[int] = ()) -> None:
        self._open("", lambda session, progress: debug_dispatch(session, index, group, invocation, progress))

    def _open(self, subject: str, opener: _Opener, finding: Finding | None = None, side: int = 0) -> None:
        def work(session: Session) -> Pause:
            debugger = opener(session, self._controller.worker.progress)
            return Pause.of(debugger, Occasion(subject, finding, side))

        def done(pause: Pause) -> None:
            self._state.pause_call = self._state.snapshot and self._state.snapshot.call
            self._show(pause)

        self._controller.act("Recording a work group", work, "debugger", done)

    def close(self) -> None:
        self._state.pause, self._state.read_so_far = None, {}

    def move(self, stride: Stride, back: bool = False) -> None:
        breakpoints = set(self._state.line_breakpoints)

        def step(debugger: ShaderDebugger) -> None:
            debugger.breakpoints = breakpoints
            debugger.move(stride, back=back)

        self._change(step)

    def choose_lane(self, lane: int) -> None:
        self._change(lambda debugger: setattr(debugger, "lane", lane))

    def choose_invocation(self, typed: str) -> None:
        self._change(lambda debugger: setattr(debugger, "invocation", _ids(typed)))

    def choose_group(self, typed: str) -> None:
        if pause := self._state.pause:
            self.open_dispatch(pause.debugger.run.specimen.index, _ids(typed), pause.invocation)

    def choose_frame(self, frame: int) -> None:
        self._change(lambda _: None, frame)

    def toggle_breakpoint(self, line: SourceLine | None = None) -> None:
        """By default on the line at which it stands."""
        if line := line or (self._state.pause.line if self._state.pause else None):
            self._state.line_breakpoints ^= {line}

    def _change(self, change: Callable[[ShaderDebugger], None], frame: int = 0) -> None:
        def work(pause: Pause) -> Pause:
            pause.debugger.progress = self._controller.worker.progress
            change(pause.debugger)
            return Pause.of(pause.debugger, pause.occasion, frame)

        def done(pause: Pause) -> None:
            if self._state.pause and self._state.pause.debugger is pause.debugger:
                self._state.message = None
                self._show(pause)

        if self._state.pause:
            self._controller.worker.submit("Stepping", partial(work, self._state.pause), done)

    def _show(self, pause: Pause) -> None:
        self._state.pause = pause
        self._state.read_so_far = {name: Elements(name, indices) for name, indices in pause.reads.items()}


def _ids(typed: str) -> list[int]:
    try:
        return [int(each) for each in typed.strip("() ").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"an id is up to three whole numbers, such as 3, 0, 0, and not {typed}") from None
