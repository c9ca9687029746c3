"""The verdict, what is wrong, and what the last action did. Each finding leads to its place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.findings import Finding, Severity, errors_in
from vkviz.debug.problems import unsupported_nodes
from vkviz.debug.verdict import Verdict
from vkviz.drawing import palette
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.control.state import AppState, Judgement, Message, ModelSnapshot, Tone
from vkviz.gui.widgets import docking, theme
from vkviz.gui.widgets.controls import wrapped
from vkviz.wording import counted

_MOST_LISTED = 100
_MOST_REJECTED = 20
_MARGINS, _BULLET = 32, 22
_COLOURS = {Severity.ERROR: palette.FAULT, Severity.WARNING: palette.CAUTION}
_TONES = {Tone.NOTE: palette.SELECTED, Tone.CAUTION: palette.CAUTION, Tone.ERROR: palette.FAULT}
# The signs differ too, for eyes that take one of these colours for another.
_VERDICTS = {
    Verdict.CLEAN: ("✔", palette.CLEAN),
    Verdict.FAULTY: ("✖", palette.FAULT),
    Verdict.INCOMPLETE: ("◐", palette.CAUTION),
}
_HINT = "Nothing is judged yet. Find first fault (F8) runs the graph and judges each node."
_HINT_FOR_A_TRACE = (
    "A trace with no model has no reference to judge its values by. F8 finds only a crash or a hang, "
    "and the Break menu stops at a NaN or an overflow."
)


class FindingsPanel:
    def __init__(self, controller: Controller, faults: FaultFinding) -> None:
        self._controller, self._faults = controller, faults
        self._shown: object = None
        self._is_current = False
        with docking.panel("Findings"):
            dpg.bind_item_theme(dpg.add_group(tag="findings.content"), theme.PROSE)

    def update(self) -> None:
        state = self._controller.state
        if not state.snapshot:
            return
        judgement, self._is_current = state.judgement, state.current_judgement is not None
        shown = state.snapshot.trace, state.message, dict(state.notes), judgement, self._is_current, _room()
        if self._shown == shown:
            return
        self._shown, messages = shown, _messages(state)
        dpg.delete_item("findings.content", children_only=True)
        dpg.set_y_scroll("findings", 0)
        with dpg.group(parent="findings.content"):
            if judgement:
                self._add_verdict(judgement)
            for text, tone, node in messages:
                with _entry("●", _TONES[tone]):
                    _add_paragraph(text, palette.TEXT)
                    if node:
                        show = partial(self._controller.select_node, node)
                        dpg.add_button(label="Show the node", small=True, callback=show)
            if judgement:
                self._add_details(judgement)
            elif not messages:
                dpg.add_text(_HINT if state.model else _HINT_FOR_A_TRACE, color=palette.FAINT, wrap=0)

    def _add_verdict(self, judgement: Judgement) -> None:
        report = judgement.comparison.findings
        sign, colour = _VERDICTS[report.verdict] if self._is_current else ("○", palette.DIM)
        with _entry(sign, colour, theme.HEADING):
            with dpg.group(horizontal=True):
                headline = report.headline if self._is_current else "Out of date."
                dpg.bind_item_font(dpg.add_text(headline, color=colour, wrap=0), theme.HEADING)
                if not self._is_current:
                    _add_button("Look again", judgement.ask_again, "findings.again")
            if self._is_current:
                _add_paragraph(" · ".join([judgement.title, *_counts(judgement)]), palette.DIM)
            else:
                _add_paragraph(f"Before the change: {report.headline}", palette.FAINT)

    def _add_details(self, judgement: Judgement) -> None:
        report = judgement.comparison.findings
        errors = errors_in(report)
        self._add_findings(errors, "findings.go")
        self._add_sentences("Not judged", report.unjudged, palette.CAUTION, palette.TEXT)
        self._add_findings([each for each in report if each.severity is Severity.WARNING], "findings.warning")
        self._add_sentences("What was done", report.coverage, palette.EDGE, palette.DIM)
        if predicted := judgement.comparison.predicted:
            _add_heading("Predicted from the file alone, for ExecuTorch's own runtime", palette.FAINT)
            self._add_findings(predicted, "findings.predicted")

    def _add_findings(self, findings: Sequence[Finding], tag: str) -> None:
        for number, each in enumerate(findings[:_MOST_LISTED]):
            title = f"{each.kind} at {each.node}" if each.node else str(each.kind)
            title = title if each.severity is Severity.ERROR else f"warning: {title}"
            with _entry("●", self._ink(_COLOURS[each.severity])):
                _add_button(title, partial(self._faults.go_to, each), f"{tag}{number}")
                _add_paragraph(each.message, self._ink(palette.TEXT))
                if each.advice:
                    _add_paragraph(f"Try: {each.advice}", self._ink(palette.DIM))
        if len(findings) > _MOST_LISTED:
            dpg.add_text(f"and {len(findings) - _MOST_LISTED:,} more", color=palette.DIM)

    def _add_sentences(self, heading: str, sentences: list[str], mark: palette.Colour, ink: palette.Colour) -> None:
        if sentences:
            _add_heading(heading, palette.FAINT)
        for sentence in sentences:
            with _entry("•", self._ink(mark)):
                _add_paragraph(sentence, self._ink(ink))

    def _ink(self, colour: palette.Colour) -> palette.Colour:
        return colour if self._is_current else palette.FAINT


def _counts(judgement: Judgement) -> Iterator[str]:
    """Of what follows, which a small panel may not have room for."""
    report, predicted = judgement.comparison.findings, judgement.comparison.predicted
    errors = len(errors_in(report))
    if errors > 1:
        yield counted(errors, "error")
    if errors and report.unjudged:
        yield "not all was judged"
    if len(report) > errors:
        yield counted(len(report) - errors, "warning")
    if predicted:
        yield f"{counted(len(predicted), 'risk')} in ExecuTorch"


def _room() -> float:
    return float(dpg.get_item_rect_size("findings")[0] - theme.px(_MARGINS))


@contextmanager
def _entry(sign: str, colour: palette.Colour, font: str | int = 0) -> Iterator[None]:
    with dpg.group(horizontal=True, xoffset=theme.px(_BULLET)):
        dpg.bind_item_font(dpg.add_text(sign, color=colour), font)
        with dpg.group():
            yield
    dpg.add_spacer(height=0)


def _add_heading(text: str, colour: palette.Colour) -> None:
    dpg.add_separator()
    dpg.add_text(text, color=colour, wrap=0)


def _add_paragraph(text: str, colour: palette.Colour) -> None:
    dpg.add_text(wrapped(text, _room() - theme.px(_BULLET)), color=colour)


def _add_button(label: str, action: Callable[[], None], tag: str) -> None:
    dpg.bind_item_theme(dpg.add_button(label=label, tag=tag, callback=action), theme.ACCENTED)


def _messages(state: AppState) -> list[Message]:
    messages = [state.message] if state.message else []
    notes = list(state.notes.values())
    if model := state.model:
        messages += _problems(model, has_verdict=state.current_judgement is not None)
        notes += model.notes
    return list(dict.fromkeys(messages + [Message(note) for note in notes if note]))


def _problems(model: ModelSnapshot, *, has_verdict: bool) -> Iterator[Message]:
    # What vkviz lacks is no fault of the model's, and a verdict names it itself.
    for (op, refusal), nodes in () if has_verdict else unsupported_nodes(model.graph).items():
        count = f" ({len(nodes)} nodes)" if len(nodes) > 1 else ""
        yield Message(f"vkviz cannot run {op}{count}: {refusal or 'unknown operator'}", Tone.CAUTION, nodes[0].name)
    rejected = [each for each in model.plan.problems.values() if model.graph.nodes_by_name[each.node].kind]
    yield from (Message(str(each), Tone.ERROR, each.node) for each in rejected[:_MOST_REJECTED])
