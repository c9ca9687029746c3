"""All that is known of the selected node and dispatch, or the form that edits it."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.drawing import palette
from vkviz.drawing.palette import shortened, text_width
from vkviz.gui.builder.edit_tab import EditTab
from vkviz.gui.builder.editor import Editor
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.prediction import PREDICTED, predicted_dispatches
from vkviz.gui.control.state import Selection, Snapshot
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.controls import Switch
from vkviz.gui.widgets.file_picker import FilePicker
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Node
from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.trace.commands import Dispatch

_SIDES = {"Inspect": "What is known of the selection", "Edit": "Its name, operands, attributes and storage (F2)"}


class InspectorPanel:
    def __init__(self, controller: Controller, editor: Editor, picker: FilePicker) -> None:
        self._controller, self._editor = controller, editor
        self._shown: tuple[Snapshot, Selection, int] | None = None
        with docking.panel("Inspector"):
            self.switch = Switch("inspector", _SIDES)
            dpg.add_group(tag="inspector.content")
            with dpg.group(tag="inspector.form"):
                self.edit_tab = EditTab(editor, picker)

    def edit_name(self) -> None:
        self.switch.choose("Edit")
        self.edit_tab.form.focus("name")

    def update(self) -> None:
        self.edit_tab.form.poll()
        if self._editor.wants_form:
            self._editor.wants_form = False
            self.switch.choose("Edit")
        snapshot, selection = self._controller.state.snapshot, self._controller.state.selection
        is_editing = self.switch.chosen == "Edit"
        dpg.configure_item("inspector.form", show=is_editing)
        dpg.configure_item("inspector.content", show=not is_editing)
        if snapshot and is_editing:
            self.edit_tab.update(snapshot, selection)
            return
        self._columns = int((dpg.get_item_rect_size("inspector")[0] / theme.scale - 34) / text_width("x"))
        if not snapshot or self._shown == (snapshot, selection, self._columns):
            return
        self._shown = snapshot, selection, self._columns
        dpg.delete_item("inspector.content", children_only=True)
        with dpg.group(parent="inspector.content"):
            if node := snapshot.graph.nodes_by_name.get(selection.node or ""):
                self._describe_node(snapshot, node)
            else:
                self._describe_model(snapshot)
            if snapshot.is_foreign:
                if node:
                    _describe_prediction(snapshot, node)
            elif shader := snapshot.unplanned_shader(selection.node or ""):
                _heading("Dispatch")
                _facts({"shader": shader.name, "grid": "not in the dump"})
            elif selection.dispatch is not None:
                self._describe_dispatch(snapshot, selection.dispatch)

    def _describe_model(self, snapshot: Snapshot) -> None:
        graph, plan = snapshot.graph, snapshot.plan
        _title(self._controller.state.document.title, graph.method)
        weights = sum(weight.spec.nbytes for weight in graph.constants.values())
        memory = sum(resource.nbytes for resource in plan.after_load.resources.values())
        steps = snapshot.steps
        numbered = f" (#{steps[0]} to #{steps[-1]})" if steps else ""
        facts = {"nodes": f"{len(graph.nodes):,}", "weights": wording.amount(weights)}
        if snapshot.kernels is Kernels.VKVIZ:
            facts |= {"dispatches": f"{len(steps):,}{numbered}", "on the device": wording.amount(memory)}
        _facts(facts)
        self._tensors(snapshot, "Inputs", ((each.name, each.name) for each in graph.inputs))
        self._tensors(snapshot, "State", ((each.name, each.name) for each in graph.states))
        self._tensors(snapshot, "Outputs", ((each.name, each.value) for each in graph.outputs))

    def _describe_node(self, snapshot: Snapshot, node: Node) -> None:
        _title(node.name, node.op)
        for line in filter(None, (node.module, node.source_line)):
            dpg.add_text(line, color=palette.FAINT, wrap=0)
        if problem := snapshot.problem_at(node.name):
            dpg.add_text(problem, color=palette.FAULT if node.kind else palette.CAUTION, wrap=0)
        operator = snapshot.plan.inference.operators.get(node.name)
        attributes = operator.attributes if operator else node.attributes
        facts = {name: _spelled(value) for name, value in attributes.items() if value is not None}
        _facts({"placed on": node.place} | facts)
        self._tensors(snapshot, "Inputs", ((name, name) for name in node.reads))
        self._tensors(snapshot, "Outputs", ((name, name) for name in node.outputs))

    def _describe_dispatch(self, snapshot: Snapshot, index: int) -> None:
        dispatch: Dispatch = snapshot.plan.dispatches[index]
        _heading(f"Dispatch {index}" if snapshot.kernels is Kernels.VKVIZ else f"Dispatch {index}, planned only")
        milliseconds = snapshot.gpu_ms.get(index)
        facts = _grid_facts(dispatch.shader.file_name, Grid(dispatch.global_size, dispatch.local_size))
        _facts(facts | {"time": "" if milliseconds is None else wording.duration(milliseconds)})
        bound = (
            (f"{each.name} {'←' if not each.writes else '→'} {each.value}", each.value) for each in dispatch.bindings
        )
        self._tensors(snapshot, "Bindings", bound)

    def _tensors(self, snapshot: Snapshot, heading: str, entries: Iterable[tuple[str, str]]) -> None:
        """A row to click for each (label, tensor)."""
        plan, selection = snapshot.plan, self._controller.state.selection
        for number, (label, name) in enumerate(entries):
            if not number:
                _heading(heading)
            spec = plan.trace.values[name].tensor.spec if name in plan.trace.values else plan.inference.specs.get(name)
            shape = wording.sizes(spec.shape) if spec else "?"
            room = max(self._columns - len(shape) - 1, 4)
            row = dpg.add_selectable(
                label=f"{shortened(label.replace('##', '#'), room):{room}} {shape}",
                default_value=name == selection.tensor,
                callback=partial(self._choose, name),
            )
            dpg.bind_item_font(row, theme.MONO)
            with dpg.tooltip(row, delay=0.4):
                stored = (
                    f"\n{plan.trace.values[name].tensor.stored} · {plan.trace.values[name].tensor.layout}"
                    if name in plan.trace.values
                    else ""
                )
                dpg.add_text(
                    name + stored + (f"\nNot as asked: {plan.fallbacks[name]}" if name in plan.fallbacks else "")
                )

    def _choose(self, name: str) -> None:
        self._shown = None
        self._controller.select(self._controller.state.selection._replace(tensor=name))


def _describe_prediction(snapshot: Snapshot, node: Node) -> None:
    _heading(PREDICTED)
    try:
        for each in predicted_dispatches(snapshot, node.name):
            _facts(_grid_facts(each.shader, each.grid))
    except InputError as reason:
        dpg.add_text(f"No grid, as {reason}.", color=palette.DIM, wrap=0)


def _grid_facts(shader: str, grid: Grid) -> dict[str, str]:
    return {
        "shader": shader,
        "global": wording.sizes(grid.global_size),
        "local": wording.sizes(grid.local_size),
        "groups": f"{wording.sizes(grid.groups)} = {math.prod(grid.groups):,}",
    }


def _title(name: str, subtitle: str) -> None:
    dpg.bind_item_font(dpg.add_text(name, wrap=0), theme.HEADING)
    dpg.add_text(subtitle, color=palette.DIM, wrap=0, show=subtitle not in ("", name))


def _heading(text: str) -> None:
    dpg.add_separator()
    dpg.add_text(text, color=palette.FAINT, wrap=0)


def _facts(facts: Mapping[str, str]) -> None:
    with dpg.table(header_row=False):
        dpg.add_table_column(width_fixed=True)
        dpg.add_table_column()
        for label, text in facts.items():
            if text:
                with dpg.table_row():
                    dpg.add_text(label, color=palette.DIM)
                    dpg.add_text(text, wrap=0)


def _spelled(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    return wording.number(value, 7) if isinstance(value, float) else str(value)
