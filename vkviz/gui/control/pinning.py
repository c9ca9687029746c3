"""A view that is pinned sees the app's state, but for a selection of its own."""

from functools import partial
from typing import Any, cast

from vkviz.gui.control.controller import Controller
from vkviz.gui.control.selecting import renumbered
from vkviz.gui.control.state import AppState, Selection, TensorView
from vkviz.gui.control.worker import Computed


class Pin:
    """A selection that stays, and its tensor as the run goes on."""

    def __init__(self, controller: Controller, selection: Selection) -> None:
        self._controller, self._snapshot = controller, controller.state.snapshot
        self._title = controller.state.document.title
        self._view = Computed[TensorView](controller.worker, "Reading")
        self.selection = selection
        self.view: TensorView | None = None

    @property
    def is_on_nothing(self) -> bool:
        """Then its view follows the app's selection."""
        return self.selection == Selection()

    def update(self) -> bool:
        """Whether what it holds is still there."""
        state, (node, _, tensor) = self._controller.state, self.selection
        if not (snapshot := state.snapshot) or state.document.title != self._title:
            return False
        if self._snapshot and self._snapshot.trace is not snapshot.trace:
            self.selection = self.selection._replace(command=renumbered(self.selection, self._snapshot, snapshot))
        self._snapshot, outline = snapshot, snapshot.outline
        if tensor is None:
            return node is None or node in outline.nodes
        if tensor not in outline.specs and tensor not in snapshot.trace.values:
            return False
        view = self._view.follow(snapshot, self._controller.asking(snapshot, partial(TensorView.of, name=tensor)))
        if view or not self.view or self.view.lack != self._view.refusal:
            self.view = view or TensorView(tensor, None, None, None, self._view.refusal)
        return True


class _PinnedState(AppState):
    __slots__ = ("_shared", "pin")

    def __init__(self, shared: AppState) -> None:
        self.__dict__ = shared.__dict__  # every other field is the app's own, to read and to write
        self._shared = shared
        self.pin: Pin | None = None

    @property
    def _holder(self) -> Pin | AppState:
        return self.pin if self.pin and not self.pin.is_on_nothing else self._shared

    @property
    def selection(self) -> Selection:  # type: ignore[override]
        return self._holder.selection

    @property
    def view(self) -> TensorView | None:  # type: ignore[override]
        return self._holder.view


class Viewpoint:
    """It stands in for the controller of a panel's views, which so need not know that they are pinned."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self.state = controller, _PinnedState(controller.state)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._controller, name)

    @property
    def controller(self) -> Controller:
        return cast(Controller, self)
