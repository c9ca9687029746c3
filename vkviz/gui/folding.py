"""Which blocks are folded, and the scene that follows from that."""

from typing import NamedTuple

from vkviz.gui.controller import Controller
from vkviz.gui.state import Message
from vkviz.layout import sugiyama
from vkviz.layout.arrange import TOP_DOWN, arrange
from vkviz.layout.blocks import Block, find_blocks, folded_at_first
from vkviz.layout.scene import Scene
from vkviz.layout.structure import structure
from vkviz_runtime.graph import Graph


class LaidOut(NamedTuple):
    graph: Graph
    root: Block
    folded: frozenset[str]
    arrangement: str
    scene: Scene
    anchor: str | None  # a node that should stay where it was on screen


class Folding:
    """A request that fails leaves the last layout as it is."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        sugiyama.child()
        self._graph: Graph | None = None
        self._laid_out: LaidOut | None = None

    def current(self, graph: Graph) -> LaidOut | None:
        def first() -> LaidOut:
            root = find_blocks(graph)
            return _lay_out(graph, root, folded_at_first(root), TOP_DOWN, None)

        if graph is not self._graph:
            self._graph = graph
            self._controller.layout_worker.submit("Laying out", first, self._keep, "layout")
        return self._laid_out if self._laid_out and self._laid_out.graph is graph else None

    def arrange(self, arrangement: str) -> None:
        if now := self._laid_out:
            self._request(now, now.folded, None, arrangement)

    def unfold(self, block: str, anchor: str) -> None:
        if now := self._laid_out:
            self._request(now, now.folded - {block}, anchor)

    def uncover(self, node: str) -> None:
        if (now := self._laid_out) and (covers := now.folded & {block.name for block in now.root.around(node)}):
            self._request(now, now.folded - covers, node)

    def fold_around(self, node: str) -> None:
        """The innermost block around it that is still open."""
        if now := self._laid_out:
            around = [block.name for block in now.root.around(node)]
            opened = around[: next((at for at, name in enumerate(around) if name in now.folded), None)]
            if opened:
                self._request(now, now.folded | {opened[-1]}, node)
            else:
                self._controller.state.message = Message(f"{node} is in no block that could be folded.")

    def fold_all(self, wanted: bool) -> None:
        if now := self._laid_out:
            self._request(now, frozenset(block.name for block in now.root.inner() if wanted), None)

    def _request(self, now: LaidOut, folded: frozenset[str], anchor: str | None, arrangement: str = "") -> None:
        def work() -> LaidOut:
            return _lay_out(now.graph, now.root, folded, arrangement or now.arrangement, anchor)

        if now.graph is self._graph:
            self._controller.layout_worker.submit("Laying out", work, self._keep, "layout")

    def _keep(self, laid_out: LaidOut) -> None:
        self._laid_out = laid_out


def _lay_out(graph: Graph, root: Block, folded: frozenset[str], arrangement: str, anchor: str | None) -> LaidOut:
    return LaidOut(
        graph, root, folded, arrangement, Scene(arrange(structure(graph, root, folded), arrangement)), anchor
    )
