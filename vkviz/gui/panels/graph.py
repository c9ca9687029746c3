"""The graph: select, fold, search and colour it, and see how far the run has come."""

import dataclasses
import math
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.debug.compare.baselines import ModelBaseline
from vkviz.debug.findings import errors_in
from vkviz.debug.measures import Measure, measure
from vkviz.debug.session import Session
from vkviz.drawing import palette
from vkviz.drawing.arrange import ARRANGEMENTS
from vkviz.drawing.blocks import NodeBlock
from vkviz.drawing.colouring import Colouring, by_number, by_operator, with_gaps
from vkviz.drawing.marks import Doubt, doubts_in, key_width, paint_key
from vkviz.drawing.painting import READABLE_ZOOM, Look
from vkviz.drawing.pictures import save_picture
from vkviz.drawing.redrawing import LaidOut
from vkviz.drawing.scene import Point, Scene
from vkviz.drawing.searching import Match
from vkviz.drawing.sizes import TITLE_HEIGHT
from vkviz.drawing.structure import Box, BoxKind
from vkviz.gui.builder.editor import Editor, Spot
from vkviz.gui.builder.gestures import Gestures
from vkviz.gui.builder.operator_palette import OperatorPalette
from vkviz.gui.builder.overlay import Overlay
from vkviz.gui.builder.reasons import lack
from vkviz.gui.control import stepping
from vkviz.gui.control.changes import by_change, changed_nodes
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.describing import about_gap
from vkviz.gui.control.folding import Folding
from vkviz.gui.control.state import ModelSnapshot, Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.panels.graph_menu import GraphMenu
from vkviz.gui.panels.graph_search import FIELD, GraphSearch
from vkviz.gui.panels.graph_tree import GraphTree
from vkviz.gui.panels.override_strip import OverrideStrip
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.canvas import Mouse
from vkviz.gui.widgets.controls import show_with_tip, with_tip
from vkviz.gui.widgets.graph_canvas import FOOTER, GraphCanvas
from vkviz_runtime.errors import InputError

_PLAIN, _BY_OPERATOR, _BY_CHANGE = "no colour", "operator", "changes"
_UNCOLOURED = Colouring(
    {}, [(palette.RUN, "run"), (palette.NEXT, "next"), (palette.SELECTED, "producer"), (palette.CONSUMER, "consumer")]
)
# A runner may have crashed before a node, and a dump may lack it.
_UNCOLOURED_RECORDING = Colouring({}, [(palette.RUN, "behind the cursor"), *_UNCOLOURED.legend[1:]])
_SPELLINGS: dict[Measure, Callable[[float], str]] = {
    Measure.TIME: wording.duration,
    Measure.MEMORY: wording.amount,
    Measure.HEALTH: lambda size: f"up to {wording.number(size, 3)}" if size < math.inf else "NaN, Inf or saturated",
    Measure.ERROR: lambda size: f"off by {wording.number(size, 2)}",
    Measure.OWN_ERROR: lambda size: f"off by {wording.number(size, 2)}",
}
_AGAINST_A_RUN = Measure.ERROR, Measure.OWN_ERROR
_LACKS = {Measure.HEALTH: "not seen", Measure.ERROR: "not judged", Measure.OWN_ERROR: "not judged"}
_SEARCH_TIP = (
    "Modules, nodes, inputs, outputs and weights, by name, operator or shape (Ctrl+F). "
    "Enter, F3 and the arrow keys go through the list, and Escape closes it."
)


class GraphPanel:
    def __init__(self, controller: Controller, editor: Editor, operators: OperatorPalette) -> None:
        self._controller, self._editor, self._operators = controller, editor, operators
        self.folding = Folding(controller)
        self.shown: LaidOut | None = None
        self._followed: str | None = None
        self._colouring = Computed[tuple[Scene, Colouring]](controller.worker, "Measuring")
        self._operator_colours: tuple[object, Colouring] = None, _UNCOLOURED
        self._wanted: str | None = None  # a block or a node; the camera goes there once it is laid out
        self._wants_tree: bool | None = None  # by default, if the graph is large
        self._look_of: object = None
        self._doubts: list[Doubt] = []
        self._blamed: frozenset[str] = frozenset()
        with docking.panel("Graph", scrolls=False) as window:
            dpg.add_spacer(height=0)
            with dpg.group(horizontal=True, indent=theme.px(8)):
                dpg.add_button(label="Tree", tag="graph.tree", callback=self.toggle_tree)
                with_tip("graph.tree", "Show or hide the tree of modules (Ctrl+T). The arrow keys go through it.")
                dpg.add_button(label="Edit", tag="graph.edit", callback=editor.unlock)
                with_tip("graph.edit", "The model is read-only until you click here. Its file is never changed.")
                dpg.add_button(label="+ Add", tag="graph.add", callback=self.offer_operators)
                with_tip("graph.add", "Add an input or an operator (A), after the selected box.")
                dpg.add_input_text(tag=FIELD, hint="Find", width=theme.px(-246), auto_select_all=True)
                with_tip(FIELD, _SEARCH_TIP)
                tall = {"height_mode": dpg.mvComboHeight_Large}
                dpg.add_combo(ARRANGEMENTS, tag="graph.layout", width=theme.px(112), callback=self._arrange, **tall)
                dpg.add_combo(tag="graph.colour", default_value=_BY_OPERATOR, width=theme.px(112), **tall)
                with_tip("graph.colour", "What to colour by. The total error is against the Run in the Compare menu.")
                for combo in ("graph.layout", "graph.colour"):
                    dpg.bind_item_theme(combo, theme.PADDED)
            self.search = GraphSearch(controller, window, self._visit)
            with dpg.group(horizontal=True, horizontal_spacing=0):
                self.tree = GraphTree(window, self.folding, self._go_to_block)
                self.view = GraphCanvas(window)
            self._overrides = OverrideStrip(controller, window)
        self.menu = GraphMenu(controller, editor, self.folding, self.view.fit)
        self.gestures = Gestures(editor, self.view, operators.open)
        self._overlay = Overlay(editor, self.view, self.gestures)
        dpg.bind_item_theme(window, theme.FLUSH)

    def update(self) -> None:
        state, canvas = self._controller.state, self.view.canvas
        self._overrides.update()
        canvas.margin = self.tree.canvas.margin = 0, self._overrides.height
        self._offer_controls(has_model=not state.is_bare_trace)
        mouse = self.view.poll(state.selection.node)
        if not (snapshot := state.snapshot):
            return
        if not (laid_out := self.folding.current()):
            if canvas.needs_redraw():
                canvas.notice("Laying out…")
            return
        self.search.update(snapshot, laid_out.root)
        if min(canvas.size) < 50:
            return
        self._adopt(laid_out)
        mouse = self.gestures.take(mouse)
        self._adopt(self.folding.current() or laid_out)
        scene = self.view.scene
        dpg.set_value("graph.layout", laid_out.arrangement)
        hovered = self.view.move(mouse)
        self._react(mouse, scene.drawing.boxes[hovered] if hovered >= 0 else None)
        crumb = self._follow_breadcrumb(laid_out.root, mouse)
        if state.selection.node != self._followed:
            self._followed = state.selection.node
            if self._followed in scene.numbers and not self.gestures.is_at_work:
                (self.view.nudge if self._editor.has_chosen else self.view.reveal)(self._followed)
        if self._wanted and not self._controller.layout_worker.is_busy:
            if scene.has(self._wanted):
                (self.view.show if self._wanted in scene.frames else self.view.reveal)(self._wanted)
            self._wanted = None
        colouring = self._coloured(snapshot, scene)
        look = self._look(snapshot, scene, colouring, self.search.found)
        if self._has_tree:
            self.tree.update(laid_out, state.selection.node or "", self._blamed)
        else:
            self.tree.hide()
        shown = look, hovered, crumb, self.view.breadcrumb.names, self._overlay.key, self._editor.can_edit
        if canvas.needs_redraw(*shown, self.view.zoom, *self.view.origin):
            self.view.draw(look, hovered)
            if snapshot.model:
                self._overlay.draw(snapshot.model, look, hovered)
            self.view.draw_minimap()
            self.view.breadcrumb.draw(crumb)
            self._draw_footer(colouring)
            if mouse.at and not mouse.pressed_at and self.gestures.port:
                canvas.tooltip(mouse.at, self._overlay.explained(look, self.gestures.port))
            elif mouse.at and not mouse.pressed_at and hovered >= 0 and self._needs_tip(scene.drawing.boxes[hovered]):
                columns = max(int((canvas.size[0] - 18) / palette.text_width("x", 13)), 8)
                lines = _explained(snapshot, scene.drawing.boxes[hovered])
                canvas.tooltip(mouse.at, [part for line in lines for part in textwrap.wrap(line, columns) or [""]])

    @property
    def pointed_place(self) -> Point | None:
        return self.gestures.pointer and self.gestures.in_units(self.gestures.pointer)

    def offer_operators(self) -> None:
        """For a node that reads the selected tensor, or else for one at the pointer."""
        state = self._controller.state
        if state.selection.node in self.view.scene.numbers and state.selection.tensor in self.view.scene.sources:
            self._operators.open(Spot(source=state.selection.tensor))
        elif state.snapshot:
            self._operators.open(Spot(self.pointed_place))

    def close_lists(self) -> None:
        self.menu.close()
        self.search.close()

    def toggle_tree(self) -> None:
        self._wants_tree = not self._has_tree

    def step(self, rows: int) -> None:
        """Through the matches, or else the tree, or else the boxes."""
        if self.search.found:
            self.search.step(rows)
        elif self._has_tree:
            self.tree.step(rows)
        else:
            self.step_box(rows)

    def step_box(self, steps: int) -> None:
        """In running order."""
        scene = self.view.scene
        number = scene.numbers.get(self._controller.state.selection.node or "", -1)
        if scene.drawing.boxes:
            box = scene.drawing.boxes[min(max(number + steps, 0), len(scene.drawing.boxes) - 1)]
            self.view.reveal(self._select(box))

    def go_to(self, node: str) -> None:
        self._controller.select_node(node)
        self.reveal(node)

    def reveal(self, node: str) -> None:
        self.folding.uncover(node)
        self._wanted = node
        if node in self.view.scene.numbers and self.view.zoom < READABLE_ZOOM:
            self.view.zoom_at(self.view.centre_of(node), READABLE_ZOOM)

    def export(self, path: Path) -> None:
        if self.shown:
            look = dataclasses.replace(self._last_look, cursor=None, selected=-1, chosen=(), breakpoints=())
            self._controller.save(partial(save_picture, scene=self.view.scene, look=look), path)

    def _offer_controls(self, *, has_model: bool) -> None:
        colourings = [_PLAIN, _BY_OPERATOR, *(each for each in Measure if has_model or each not in _AGAINST_A_RUN)]
        if isinstance(self._controller.state.other_run, ModelBaseline):
            colourings.append(_BY_CHANGE)
            if _BY_CHANGE not in dpg.get_item_configuration("graph.colour")["items"]:  # it has just been chosen
                dpg.set_value("graph.colour", _BY_CHANGE)
        dpg.configure_item("graph.colour", items=colourings)
        if dpg.get_value("graph.colour") not in colourings:
            dpg.set_value("graph.colour", _BY_OPERATOR)
        show_with_tip("graph.add", self._editor.can_edit)
        show_with_tip("graph.edit", self._editor.is_locked)
        show_with_tip("graph.tree", bool(self.shown and self.shown.root.blocks))
        dpg.bind_item_theme("graph.tree", theme.ACCENTED if self._has_tree else 0)

    @property
    def _has_tree(self) -> bool:
        if not (self.shown and self.shown.root.blocks):
            return False
        return self.shown.root.is_large if self._wants_tree is None else self._wants_tree

    def _go_to_block(self, block: NodeBlock) -> None:
        """With its result selected."""
        self._wanted = block.name
        last = next((node for node in reversed(block.nodes) if node.outputs), block.nodes[-1])
        self._controller.select_node(last.name)

    def _select(self, box: Box) -> str:
        """Returns the name of its last node, or its own."""
        self._followed = name = box.nodes[-1].name if box.nodes else box.name
        self._controller.select_node(name, box.value)
        return name

    def _follow_breadcrumb(self, root: NodeBlock, mouse: Mouse) -> int:
        """It leads to the selected node while that is on view, and otherwise to the middle of the view.

        Returns the number of the name under the pointer.
        """
        state, view = self._controller.state, self.view
        number = view.scene.numbers.get(state.selection.node or "", -1)
        box = view.scene.drawing.boxes[number] if number in view.visible() else None
        blocks = [*box.within, *filter(None, [box.block])] if box else view.frames_in_middle()
        last = [box.title] if box and not box.block else []
        view.breadcrumb.names = [state.document.title, *(each.title for each in blocks), *last] if root.blocks else []
        pointed = view.breadcrumb.name_at(mouse.at)
        if mouse.clicked and pointed == 0:
            self.folding.fold_as_at_first()
        elif mouse.clicked and 0 < pointed <= len(blocks):
            self.folding.unfold(blocks[pointed - 1])
            self._wanted = blocks[pointed - 1].name
        return pointed

    def _adopt(self, laid_out: LaidOut) -> None:
        """The camera moves only for a new automatic layout, never for an edit."""
        old, self.shown = self.shown, laid_out
        if old and laid_out.origin is old.origin:
            self.view.scene = self.view.scene if laid_out is old else Scene(laid_out.drawing)
            return
        is_revisited = laid_out.drawing is not laid_out.origin  # by undo or redo
        anchor = old.anchor if old and is_revisited else laid_out.anchor
        self._followed = None if anchor else self._followed
        self.view.adopt(Scene(laid_out.drawing), anchor)

    def _needs_tip(self, box: Box) -> bool:
        """While building, a tip would hide the ports of a box that says it all itself."""
        is_plain = box.kind is not BoxKind.BLOCK and self.view.zoom >= READABLE_ZOOM
        return not (is_plain and self._controller.state.document.is_being_built)

    def _arrange(self) -> None:
        self.folding.arrange(dpg.get_value("graph.layout"))

    def _react(self, mouse: Mouse, box: Box | None) -> None:
        if not (mouse.at and self.view.is_on_graph(mouse.at)):
            return
        point = self.view.in_scene(mouse.at)
        around = next(reversed(self.view.scene.blocks_at(point)), None)
        if box and box.block and mouse.double_clicked:
            self.folding.unfold(box.block)
        elif box and (mouse.clicked or mouse.double_clicked or mouse.right_clicked):
            name = self._select(box)
            if mouse.double_clicked:
                stepping.run_to(self._controller, name)
        elif mouse.double_clicked and around and point[1] < self.view.scene.bounds_of(around.name)[0, 1] + TITLE_HEIGHT:
            self.folding.fold(around)
        elif mouse.double_clicked:
            self.view.fit()
        if mouse.right_clicked:
            self.menu.open(box, box.within[-1] if box and box.within else around)

    def _visit(self, match: Match) -> None:
        if match.block:
            self.tree.open(match.block)
        else:
            self._controller.select_node(match.name, match.tensor)
            self.reveal(match.name)

    def _coloured(self, snapshot: Snapshot, scene: Scene) -> Colouring:
        chosen, controller = dpg.get_value("graph.colour"), self._controller
        boxes, other = scene.drawing.boxes, controller.state.other_run

        def work(session: Session) -> tuple[Scene, Colouring]:
            if chosen == _BY_CHANGE and isinstance(other, ModelBaseline):
                return scene, by_change(boxes, changed_nodes(session.model.source, other))
            what = Measure(chosen)
            numbers = measure(session, what, other, controller.worker.progress)
            if what is Measure.TIME and snapshot.is_only_tensors:
                raise InputError("The times are not known.")
            colouring = by_number(boxes, numbers, _SPELLINGS[what], adds_up=what in (Measure.TIME, Measure.MEMORY))
            if what in _LACKS:
                colouring = with_gaps(colouring, boxes, _passed_over(snapshot) - numbers.keys(), _LACKS[what])
            return scene, colouring

        if chosen == _BY_OPERATOR:  # at once, as it is the first thing to be seen
            if self._operator_colours[0] is not boxes:
                self._operator_colours = boxes, by_operator(boxes)
            return self._operator_colours[1]
        if chosen == _PLAIN:
            return _UNCOLOURED_RECORDING if snapshot.is_only_tensors else _UNCOLOURED
        known = self._colouring.follow((snapshot, scene, chosen, other), controller.asking(snapshot, work))
        return known[1] if known and known[0] is scene else Colouring({}, [(palette.LINE, self._colouring.refusal)])

    def _look(self, snapshot: Snapshot, scene: Scene, colouring: Colouring, found: list[Match] | None) -> Look:
        state = self._controller.state
        key = (
            snapshot,
            scene,
            colouring,
            found,
            state.selection.node,
            state.breakpoints,
            state.message,
            state.current_judgement,
        )
        chosen, has_ports = self._editor.chosen, state.document.is_being_built
        if (key, chosen, has_ports) != self._look_of:
            rejected, refusing = _refusals(snapshot.model) if snapshot.model else ([], [])
            blamed = [*rejected, state.message and state.message.node]
            blamed += [each.node for each in errors_in(state.findings)]
            self._blamed = frozenset(name for name in blamed if isinstance(name, str))
            faulty, breakpoints, matches, miswired, also = (
                {scene.numbers[name] for name in names if isinstance(name, str) and name in scene.numbers}
                for names in (blamed, state.breakpoints, [each.name for each in found or ()], refusing, chosen)
            )
            selected = scene.numbers.get(state.selection.node or "", -1)
            self._look_of, self._doubts = (key, chosen, has_ports), doubts_in(scene, snapshot.outline)
            marks = faulty, breakpoints, matches, colouring.tints, miswired, also
            self._last_look = Look(snapshot.outline, snapshot.cursor, selected, -1, *marks, has_ports)
        return self._last_look

    def _draw_footer(self, colouring: Colouring) -> None:
        canvas, (width, height) = self.view.canvas, self.view.canvas.size
        canvas.box((0, height - FOOTER), (width, height), palette.CANVAS)
        y, legend = height - FOOTER / 2, colouring.legend or [(palette.LINE, "Run the graph to measure this.")]
        paint_key(canvas, (10, y), self._doubts)
        if canvas.legend(10 + key_width(self._doubts), y, legend) < width - 40:
            canvas.text((width - 8, y), f"{self.view.zoom:.0%}", palette.FAINT, 12, align=1)


def _passed_over(snapshot: Snapshot) -> set[str]:
    """The nodes with a tensor that lie behind the cursor, or that cannot run at all."""
    spans = snapshot.outline.spans
    unplanned = snapshot.outline.nodes.keys() - spans.keys()
    return unplanned | {node for node in snapshot.stepped_nodes if spans[node].stop <= snapshot.cursor}


def _refusals(model: ModelSnapshot) -> tuple[list[str], list[str]]:
    """The known operators that do not run, and those of them that refuse what their edges bring."""
    nodes, plan = model.graph.nodes_by_name, model.plan
    miswired = [name for name in plan.inference.problems if nodes[name].kind and not lack(nodes[name])]
    return [name for name in plan.problems if nodes[name].kind], miswired


def _explained(snapshot: Snapshot, box: Box) -> list[str]:
    result = snapshot.outline.describe(box.value or "")
    if box.block:
        return [box.block.path or box.title, f"{len(box.nodes):,} nodes → {result}", "double-click unfolds"]
    if not box.nodes:
        return [box.title, result]
    (node,) = box.nodes
    gap = snapshot.outline.gaps.get(node.name)
    lines = (
        node.name,
        node.op,
        result,
        node.module,
        node.source_line,
        about_gap(snapshot.capture.capture, gap) if snapshot.capture and gap else "",
        "double-click runs to here · right-click for more",
    )
    return [line for line in lines if line]
