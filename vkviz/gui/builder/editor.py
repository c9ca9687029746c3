"""The builder's commands. Each changes the document at once; the session follows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from vkviz.drawing.blocks import in_drawing_order
from vkviz.drawing.ports import Port
from vkviz.drawing.scene import Point
from vkviz.drawing.structure import Box, BoxKind
from vkviz.formats import editing
from vkviz.formats.building.arguments import fewest_operands, operand_names
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.document import Document
from vkviz.gui.control.state import NEEDS_A_MODEL, Message, Selection, Tone
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Input, Node

INPUT = "input"  # what the palette offers beside the operators
NOT_EDITABLE = "a model with branches, loops or sequences is drawn as it runs; to change it, save it and edit the JSON"
READ_ONLY = "the model is read-only until you click Edit"

_FIRST_SHAPE = (1, 4, 8)

Change = Callable[[Graph], Graph]


class Spot(NamedTuple):
    """Where a new box goes, and what it is wired to."""

    place: Point | None = None  # in the layout's units
    source: str | None = None
    target: Port | None = None


class Editor:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._state = controller, controller.state
        self.notice: Message | None = None  # why the last command was refused
        self.wants_form = False
        self._chosen: frozenset[str] = frozenset()
        self._chosen_with: object = None
        self._clipping: editing.Clipping | None = None
        self._clipped_places: dict[str, Point] = {}

    @property
    def document(self) -> Document:
        return self._state.document

    @property
    def graph(self) -> Graph:
        return self.document.graph

    @property
    def can_edit(self) -> bool:
        return self._is_editable and not self.document.is_read_only

    @property
    def is_locked(self) -> bool:
        """Only the user's choice stands in the way of an edit."""
        return self._is_editable and self.document.is_read_only

    @property
    def _is_editable(self) -> bool:
        return self._state.model is not None and not self.document.is_unrolled

    def unlock(self) -> None:
        self.document.is_unlocked, self.notice = True, None

    def check_editable(self) -> None:
        if self._controller.is_opening or not self._state.snapshot:
            raise InputError("no graph is open yet")
        if not self._state.model:
            raise InputError(f"an edit {NEEDS_A_MODEL}")
        if not self.can_edit:
            raise InputError(READ_ONLY if self.is_locked else NOT_EDITABLE)

    # Selecting

    @property
    def chosen(self) -> frozenset[str]:
        """Boxes and nodes by name. Whoever else selects a node, selects it alone."""
        node = self._state.selection.node
        return self._chosen if self.has_chosen else frozenset([node] if node else [])

    @property
    def has_chosen(self) -> bool:
        """The selection was made here, and not by a step or a search."""
        return self._chosen_with == (self.document, self._state.selection.node)

    @property
    def chosen_boxes(self) -> list[Box]:
        chosen = self.chosen
        return [box for box in self._boxes if box.name in chosen or any(node.name in chosen for node in box.nodes)]

    def choose(self, names: Iterable[str], tensor: str | None = None) -> None:
        """The other panels show the last of them."""
        names = list(names)
        boxes = {box.name: box for box in self._boxes}
        if last := next((boxes[name] for name in reversed(names) if name in boxes), None):
            self._controller.select_node(last.nodes[-1].name if last.nodes else last.name, tensor or last.value)
        else:
            self._controller.select(Selection())
        self._chosen, self._chosen_with = frozenset(names), (self.document, self._state.selection.node)
        self.notice = None

    def choose_all(self) -> None:
        self.choose(box.name for box in self._boxes)

    def toggle(self, name: str) -> None:
        names = [box.name for box in self.chosen_boxes]
        self.choose([each for each in names if each != name] if name in names else [*names, name])

    # Changing

    def apply(
        self,
        change: Change,
        wishes: Mapping[str, Point] = MappingProxyType({}),
        renamed: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        """Raises the reason, if it is refused."""
        self.check_editable()
        if (graph := change(self.graph)) is not self.graph:
            self.document.edit(graph, wishes, renamed)
            self._follow(renamed)

    @contextmanager
    def telling(self) -> Iterator[None]:
        """A refusal is shown on the canvas."""
        try:
            yield
        except InputError as error:
            self.notice = self._state.message = Message(f"Not done: {error}.", Tone.ERROR)

    def attempt(self, change: Change, wishes: Mapping[str, Point] = MappingProxyType({})) -> bool:
        with self.telling():
            self.apply(change, wishes)
            return True
        return False

    def undo(self) -> None:
        self._travel(self.document.undo)

    def redo(self) -> None:
        self._travel(self.document.redo)

    def add(self, kind: str, spot: Spot) -> None:
        name = editing.fresh_name(self.graph, "x" if kind == INPUT else kind)

        def change(graph: Graph) -> Graph:
            if kind == INPUT:
                graph = editing.set_input(graph, name, _FIRST_SHAPE)
            else:
                given = [spot.source] if spot.source and any(operand_names(kind)) else []
                graph = editing.add_node(graph, kind, given + [None] * (fewest_operands(kind) - len(given)), name=name)
            return editing.connect(graph, spot.target.box, spot.target.number, name) if spot.target else graph

        if self.attempt(change, {name: spot.place} if spot.place else {}):
            self.choose([name])
            self.wants_form = True

    def rename(self, old: str, new: str) -> None:
        graph = editing.rename(self.graph, old, new)
        values = zip(self.graph.values, graph.values, strict=True)
        self.apply(lambda _: graph, renamed={old: new} | {was: now for was, now in values if was != now})

    def connect(self, value: str, target: Port, instead_of: Port | None = None) -> None:
        def change(graph: Graph) -> Graph:
            graph = editing.connect(graph, target.box, target.number, value)
            return disconnected(graph, instead_of) if instead_of else graph

        if value != target.value and self.attempt(change):
            self.choose([target.box])

    def disconnect(self, port: Port) -> None:
        self.attempt(lambda graph: disconnected(graph, port))

    def toggle_output(self) -> None:
        boxes, tensor = self.chosen_boxes, self._state.selection.tensor
        results = [value for box in boxes for node in box.nodes for value in node.outputs]
        values = [tensor] if tensor and len(boxes) == 1 and tensor in results else [box.value for box in boxes]
        are_marked = {each.value for each in self.graph.outputs}.issuperset(values)

        def change(graph: Graph) -> Graph:
            for value in filter(None, values):
                graph = (editing.unmark_output if are_marked else editing.mark_output)(graph, value)
            return graph

        self.attempt(change)

    def delete(self) -> None:
        boxes = self.chosen_boxes

        def change(graph: Graph) -> Graph:
            for box in (each for each in boxes if each.kind is BoxKind.OUTPUT):
                graph = editing.unmark_output(graph, str(box.value))
            names = _members(boxes)
            preparing = (each for each in _preparing(graph, names) if _readers(graph, each) <= names)
            return editing.remove(graph, [*names, *preparing])

        if boxes:
            self.attempt(change)

    def copy(self) -> None:
        boxes = [box for box in self.chosen_boxes if box.kind is not BoxKind.STATE]
        if not self.document.is_unrolled and (names := _members(boxes)) and (laid_out := self.document.now.laid_out):
            self._clipping = editing.copy_nodes(self.graph, [*names, *_preparing(self.graph, names)])
            places = zip(laid_out.drawing.boxes, laid_out.drawing.centres.tolist(), strict=True)
            self._clipped_places = {box.name: place for box, place in places if box.name in names}

    def cut(self) -> None:
        self.copy()
        self.delete()

    def paste(self, place: Point | None) -> None:
        """With its top left box at `place`, or else to the right of the originals."""
        if not (clipping := self._clipping):
            return
        wishes: dict[str, Point] = {}
        copies: dict[str, str] = {}

        def change(graph: Graph) -> Graph:
            pasted = editing.paste(graph, clipping)
            copies.update(zip(_names(clipping.inputs), _names(pasted.inputs[len(graph.inputs) :]), strict=True))
            copies.update(zip(_names(clipping.nodes), _names(pasted.nodes[len(graph.nodes) :]), strict=True))
            if self._clipped_places:
                points = np.array(list(self._clipped_places.values()))
                width, corner = np.ptp(points[:, 0]), points.min(0)
                points += (width + 1.1, 0) if place is None else place - corner
                wishes.update(zip(map(copies.__getitem__, self._clipped_places), points.tolist(), strict=True))
            return pasted

        if self.attempt(change, wishes):
            self.choose(copies.values())

    @property
    def _boxes(self) -> list[Box]:
        return laid_out.drawing.boxes if (laid_out := self.document.now.laid_out) else []

    def _travel(self, move: Callable[[], None]) -> None:
        if not self._controller.is_opening:
            before = self.graph
            move()
            if self.graph is not before:
                self._follow({})

    def _follow(self, renamed: Mapping[str, str]) -> None:
        graph, selection = self.graph, self._state.selection
        self.notice = None
        self._controller.follow_document()
        node, tensor = (renamed.get(name or "", name) for name in (selection.node, selection.tensor))
        if node not in (*graph.nodes_by_name, *graph.values, *(each.name for each in graph.outputs)):
            self.choose([])
        elif (node, tensor) != (selection.node, selection.tensor) or tensor not in graph.values:
            self._controller.select_node(str(node), tensor if tensor in graph.values else None)


def disconnected(graph: Graph, port: Port) -> Graph:
    """One of a list of operands leaves no gap."""
    node = graph.nodes_by_name[port.box]
    if port.number >= len(node.inputs):
        return graph
    is_listed = node.kind is not None and port.number >= len(operand_names(node.kind)[0])
    return editing.disconnect(graph, port.box, port.number, close_gap=is_listed)


def _names(named: Iterable[Input | Node]) -> list[str]:
    return [each.name for each in named]


def _members(boxes: Iterable[Box]) -> set[str]:
    drawn = (box for box in boxes if box.kind is not BoxKind.OUTPUT)
    return {name for box in drawn for name in [node.name for node in box.nodes] or [box.name]}


def _preparing(graph: Graph, names: set[str]) -> set[str]:
    """The nodes that are not drawn, as they count as part of these nodes' weights."""
    read = (value for name in names & graph.nodes_by_name.keys() for value in graph.nodes_by_name[name].reads)
    producers = {graph.producers[value] for value in read if value in graph.producers}
    return {node.name for node in producers.difference(in_drawing_order(graph))}


def _readers(graph: Graph, node: str) -> set[str]:
    return {each.name for value in graph.nodes_by_name[node].outputs for each in graph.consumers.get(value, ())}
