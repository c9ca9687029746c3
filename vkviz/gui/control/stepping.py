"""The actions that move the cursor."""

from vkviz.debug.breakpoints import Stop, run_to_breakpoint
from vkviz.debug.session import Session
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.selecting import last_written
from vkviz.gui.control.session_holder import Action, ActionResult
from vkviz_runtime.runner.run import Kernels


def move(controller: Controller, action: Action) -> None:
    """The selection follows the cursor, unless the user has made another meanwhile."""
    made = controller.selections_made

    def done(outcome: ActionResult) -> None:
        controller.apply(outcome if made == controller.selections_made else outcome._replace(selection=None))
        if isinstance(stop := outcome.result, Stop) and stop.reason:
            controller.say(f"Stopped after {stop.node}: {stop.reason}")
            controller.select_node(stop.node)

    if controller.state.snapshot:
        controller.worker.submit("Running", lambda: controller.holder.outcome(action, last_written), done)


def forward(session: Session) -> None:
    """By one dispatch, or by one node where another runtime's dispatches ran."""
    if session.runner.kernels is Kernels.OTHER and not session.at_end:
        session.run_to(session.trace.commands[session.cursor].node)
    else:
        session.step()


def back(session: Session) -> None:
    if (undone := session.step_back()) and session.runner.kernels is Kernels.OTHER:
        session.seek(session.spans[undone.node].start)


def run(controller: Controller) -> None:
    breakpoints = controller.state.breakpoints

    def resume(session: Session) -> Stop | None:
        if session.at_end:
            session.reset()
        return run_to_breakpoint(session, breakpoints, controller.worker.progress)

    move(controller, resume)


def run_to(controller: Controller, node: str) -> None:
    """The selection stays."""
    controller.act("Running", lambda session: session.run_to(node))


def next_call(controller: Controller) -> None:
    def commit(session: Session) -> None:
        if linked := session.linked:
            session.show_call((linked.number + 1) % len(linked.linker) + 1)
            return
        session.outputs(commit=True)
        session.next_call()

    move(controller, commit)
