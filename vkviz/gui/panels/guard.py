"""An error in one panel costs only what that panel would have shown."""

from collections.abc import Callable

from vkviz.gui.control.controller import Controller
from vkviz.gui.control.worker import explained
from vkviz.gui.widgets.controls import set_line


class Guard:
    """It says so in the panel's window, if it has one, until the selection or the run has moved on."""

    def __init__(self, controller: Controller, update: Callable[[], None], window: str = "") -> None:
        self._controller, self._update, self._window = controller, update, window
        self._failed_at: object = None

    def update(self) -> None:
        state = self._controller.state
        try:
            self._update()
        except Exception as error:
            if self._failed_at != (state.snapshot, state.selection):  # not once in every frame
                self._failed_at = state.snapshot, state.selection
                self._controller.show_error(error)
                self._say(explained(error))
        else:
            if self._failed_at not in (None, (state.snapshot, state.selection)):
                self._failed_at = None
                self._say("")

    def _say(self, text: str) -> None:
        if self._window:
            set_line(f"{self._window}.failure", text)
