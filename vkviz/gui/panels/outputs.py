"""Whether the outputs match the expected ones, and by how much they differ."""

from collections.abc import Callable
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.outputs import TOP, Closeness, OutputMatch
from vkviz.debug.tensor_source import SOURCE_SUFFIXES
from vkviz.debug.verdict import Verdict
from vkviz.drawing import palette
from vkviz.gui.control.fixing import Fixing, OutputsCheck
from vkviz.gui.widgets.controls import with_tip
from vkviz.gui.widgets.file_picker import FilePicker, Request
from vkviz.gui.widgets.prose import add_link, add_prose
from vkviz.wording import number, printable

# The signs differ too, for eyes that take one of these colours for another.
VERDICTS = {
    Verdict.CLEAN: ("✔", palette.CLEAN),
    Verdict.FAULTY: ("✖", palette.FAULT),
    Verdict.INCOMPLETE: ("◐", palette.CAUTION),
}

_MOST_LISTED = 100
_COLUMNS = "output", "largest error", "cosine", "SNR", "top-1", f"top-{TOP}"

ShowOutput = Callable[[str, tuple[int, ...] | None], None]


class OutputsPage:
    def __init__(self, fixing: Fixing, picker: FilePicker, show: ShowOutput) -> None:
        self._fixing, self._picker, self._show = fixing, picker, show

    def ask_for_file(self) -> None:
        hint = "The right outputs, matched by name, or else by order and shape."
        self._picker.ask(Request("Expected outputs", SOURCE_SUFFIXES, self._fixing.expect, hint))

    def add(self, check: OutputsCheck | None, refusal: str, room: float) -> None:
        if check:
            sign, colour = VERDICTS[check.verdict]
            add_prose(f"{sign} {check.headline}", room, colour)
            self._add_table(check.matches[:_MOST_LISTED])
        else:
            add_prose(refusal, room, palette.DIM)
        with dpg.group(horizontal=True):
            dpg.add_button(label="Expected file…", tag="outputs.expect", callback=self.ask_for_file)
            with_tip("outputs.expect", "Check against your own outputs, as `vkviz run --expect` does (Shift+F6)")
            if self._fixing.expected_file:
                forget = partial(self._fixing.expect, None)
                dpg.add_button(label="Use the reference", tag="outputs.reference", callback=forget)
        if check:
            judged = ((name, verdict) for name, verdict, _ in check.matches[:_MOST_LISTED] if verdict)
            remarks = [f"{name}: {verdict.complaint}" for name, verdict in judged if verdict.complaint]
            for remark in (*check.notes, *remarks):
                add_prose(f"{remark}.", room, palette.DIM)

    def _add_table(self, matches: list[OutputMatch]) -> None:
        with dpg.table(policy=dpg.mvTable_SizingStretchProp, header_row=False):
            for _ in _COLUMNS:
                dpg.add_table_column()
            with dpg.table_row():
                for title in _COLUMNS:
                    dpg.add_text(title, color=palette.FAINT)
            for row, match in enumerate(matches):
                (name, agreement, closeness), verdict = match, match.verdict
                with dpg.table_row():
                    with dpg.group(horizontal=True):
                        dpg.add_text(VERDICTS[verdict][0], color=VERDICTS[verdict][1])
                        show = partial(self._show, name, closeness.element if closeness else None)
                        add_link(printable(name), show, f"outputs.row{row}")
                    for cell in _cells(closeness) if closeness else ["" if agreement else "not given"]:
                        dpg.add_text(cell)


def _cells(closeness: Closeness) -> list[str]:
    shares = ("" if share is None else f"{share:.1%}" for share in (closeness.top_1, closeness.top_k))
    cosine = f"{closeness.cosine:.6f}".replace("nan", "none")  # as for an output of zeros
    return [number(closeness.largest_error, 3), cosine, f"{number(closeness.snr, 3)} dB", *shares]
