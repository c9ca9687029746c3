"""What is wrong, and what the last action did. Each finding leads to its place."""

from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.findings import Finding, Severity, errors_in
from vkviz.debug.problems import unsupported_nodes
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.control.state import Message, Report, Snapshot, State
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.controls import wrapped
from vkviz.layout import palette

_MOST_LISTED = 100
_MOST_REJECTED = 20
_MARGINS, _BULLET = 32, 22
_COLOURS = {Severity.ERROR: palette.FAULT, Severity.WARNING: palette.NEXT}


class FindingsPanel:
    def __init__(self, controller: Controller, faults: FaultFinding) -> None:
        self._controller, self._faults = controller, faults
        self._shown: object = None
        with docking.panel("Findings"):
            dpg.add_group(tag="findings.content")

    def update(self) -> None:
        state = self._controller.state
        if not state.snapshot:
            return
        report, is_current = state.report, state.report_is_current
        if self._shown == (
            shown := (state.snapshot.plan, state.message, dict(state.notes), report, is_current, _room())
        ):
            return
        self._shown, messages = shown, _messages(state, state.snapshot)
        dpg.delete_item("findings.content", children_only=True)
        dpg.set_y_scroll("findings", 0)
        with dpg.group(parent="findings.content"):
            for text, is_error, node in messages:
                show = partial(self._controller.select_node, node) if node else None
                _add_entry(palette.FAULT if is_error else palette.SELECTED, "Show the node", show, [text])
            if report:
                self._add_report(report, is_current)
            elif not messages:
                hint = "Every node accepts its inputs. Find first fault (F8) runs the graph and judges each."
                dpg.add_text(hint, color=palette.FAINT, wrap=0)

    def _add_report(self, report: Report, is_current: bool) -> None:
        comparison = report.comparison
        if not is_current:
            dpg.add_text("What follows is from before the last change. F8 looks again.", color=palette.FAINT, wrap=0)
        if not errors_in(comparison.findings):
            _add_entry(palette.DONE if is_current else palette.EDGE, "", None, [comparison.findings.headline])
        self._add_findings(comparison.findings, "findings.go", is_current)
        dpg.add_text(wrapped(" ".join(comparison.findings.coverage), _room()), color=palette.FAINT)
        if comparison.predicted:
            dpg.add_separator()
            dpg.add_text("From the file alone, for ExecuTorch's own runtime:", color=palette.DIM, wrap=0)
            self._add_findings(comparison.predicted, "findings.predicted", is_current)

    def _add_findings(self, findings: list[Finding], tag: str, is_current: bool) -> None:
        for number, each in enumerate(findings[:_MOST_LISTED]):
            title = f"{each.kind} at {each.node}" if each.node else str(each.kind)
            texts = [each.message, *[f"Try: {each.advice}"] * bool(each.advice)]
            colour = _COLOURS[each.severity] if is_current else palette.EDGE
            _add_entry(colour, title, partial(self._faults.go_to, each), texts, f"{tag}{number}")
        if len(findings) > _MOST_LISTED:
            dpg.add_text(f"and {len(findings) - _MOST_LISTED:,} more", color=palette.DIM)


def _room() -> float:
    return float(dpg.get_item_rect_size("findings")[0] - theme.px(_MARGINS))


def _add_entry(
    colour: palette.Colour, label: str, go: Callable[[], None] | None, texts: list[str], tag: str | int = 0
) -> None:
    with dpg.group(horizontal=True):
        dpg.add_text("●", color=colour)
        with dpg.group():
            if go and tag:
                dpg.bind_item_theme(dpg.add_button(label=label, tag=tag, callback=go), theme.ACCENTED)
            for number, text in enumerate(texts):
                dpg.add_text(wrapped(text, _room() - theme.px(_BULLET)), color=palette.DIM if number else palette.TEXT)
            if go and not tag:
                dpg.add_button(label=label, small=True, callback=go)


def _messages(state: State, snapshot: Snapshot) -> list[Message]:
    messages = [state.message] if state.message else []
    for (op, refusal), nodes in unsupported_nodes(snapshot.graph).items():
        count = f" ({len(nodes)} nodes)" if len(nodes) > 1 else ""
        messages.append(Message(f"{op}{count}: {refusal or 'unknown operator'}", True, nodes[0].name))
    rejected = [each for each in snapshot.plan.problems.values() if snapshot.graph.nodes_by_name[each.node].kind]
    messages += [Message(str(each), True, each.node) for each in rejected[:_MOST_REJECTED]]
    return list(dict.fromkeys(messages + [Message(note) for note in (*state.notes.values(), *snapshot.notes) if note]))
