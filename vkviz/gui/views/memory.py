"""What is alive along the dispatch order, who shares memory, and what makes the peak."""

import heapq

import numpy as np

from vkviz import wording
from vkviz.debug.profiling.memory_use import Lane, Lifetime, MemoryUse, memory_use
from vkviz.drawing import palette
from vkviz.drawing.scene import Point
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.state import Selection, Snapshot
from vkviz.gui.control.worker import Computed
from vkviz.gui.views.seat import Seat
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.canvas import Canvas
from vkviz.gui.widgets.controls import add_line, set_line, wrapped

_LEFT, _CURVE_TOP, _LANES_TOP, _LEGEND = 96, 56, 170, 24
_LANE_HEIGHTS = 18, 90  # the least, and the most on top of it
_MOST_BARS = 2500
_MOST_NAMED = 3


class MemoryTab:
    def __init__(self, controller: Controller, seat: Seat) -> None:
        self._tag = seat.tag("memory")
        self._controller = controller
        self._use = Computed[tuple[Snapshot, MemoryUse]](controller.sheet_worker, "Measuring")
        self._bars: list[tuple[Point, Point, Lifetime, Lane]] = []
        add_line(f"{self._tag}.peak", palette.TEXT)
        self.canvas = Canvas(f"{self._tag}.canvas", seat.window, (10, 8))

    def update(self) -> None:
        state, mouse = self._controller.state, self.canvas.poll()
        if not ((now := state.snapshot) and (model := now.model)):
            return
        if not (known := self._use.follow(now.trace, lambda: (now, memory_use(model.graph, model.plan)))):
            return
        snapshot, use = known
        if self.canvas.needs_redraw(snapshot, now.cursor, state.selection.tensor):
            self._bars = []
            set_line(
                f"{self._tag}.peak", wrapped(_peak(snapshot, use), theme.px(self.canvas.size[0])) if use.lanes else ""
            )
            if use.lanes:
                self._draw(snapshot, use, now.cursor, state.selection.tensor)
            else:
                self.canvas.notice("This graph computes no tensors.")
        with self.canvas.overlay():
            if mouse.at and (found := self._bar_at(mouse.at)):
                self.canvas.tooltip(mouse.at, _describe(snapshot, *found))
                if mouse.clicked:
                    self._select(snapshot, found[0].tensor)

    def _select(self, snapshot: Snapshot, tensor: str) -> None:
        if node := snapshot.outline.producers.get(tensor):
            self._controller.select_node(node, tensor)
        else:
            self._controller.select(Selection(tensor, None, tensor))

    def _bar_at(self, point: Point) -> tuple[Lifetime, Lane] | None:
        x, y = point
        return next(
            (bar[2:] for bar in self._bars if bar[0][0] <= x <= bar[1][0] and bar[0][1] <= y <= bar[1][1]), None
        )

    def _draw(self, snapshot: Snapshot, use: MemoryUse, cursor: int, selected: str | None) -> None:
        canvas, (width, height) = self.canvas, self.canvas.size
        start, end = min(lane.lifetimes[0].first for lane in use.lanes), len(use.live_bytes)
        step, peak = (width - _LEFT) / (end - start), int(use.live_bytes.max()) or 1
        self._draw_shares({"weights": use.weight_bytes, "activations": peak, "state": use.state_bytes})
        floor, edges = _LANES_TOP - 26, np.unique(np.linspace(start, end, 240).astype(int))
        for first, last, live in zip(edges, edges[1:], np.maximum.reduceat(use.live_bytes, edges[:-1]), strict=False):
            low = _LEFT + (first - start) * step, floor - (floor - _CURVE_TOP) * live / peak
            canvas.box(low, (_LEFT + (last - start) * step + 0.5, floor), palette.CATEGORIES[1 if live == peak else 5])
        canvas.text((_LEFT - 8, _CURVE_TOP + 6), wording.amount(peak), palette.DIM, 12, align=1)
        canvas.text((_LEFT - 8, floor - 6), "alive", palette.FAINT, 12, align=1)
        labels = ("first node", "", "last node") if snapshot.is_foreign else (str(start), "dispatch", str(end - 1))
        for align, label in zip((0, 0.5, 1), labels, strict=True):
            canvas.text((_LEFT + align * (width - _LEFT), floor + 10), label, palette.FAINT, 12, align)
        self._draw_lanes(use, start, step, selected)
        x = _LEFT + (max(cursor, start) - start) * step
        canvas.line([(x, _CURVE_TOP), (x, height - _LEGEND)], palette.NEXT)
        legend = (palette.CATEGORIES[1], "at the peak"), (palette.TEXT, "selected"), (palette.NEXT, "cursor")
        canvas.legend(_LEFT, height - 8, legend)

    def _draw_shares(self, amounts: dict[str, int]) -> None:
        left, shares = 0.0, list(zip((7, 1, 2), amounts.items(), strict=True))
        for colour, (_, nbytes) in shares:
            right = left + self.canvas.size[0] * nbytes / sum(amounts.values())
            self.canvas.box((left, 4), (right, 18), palette.CATEGORIES[colour])
            left = right
        labels = ((palette.CATEGORIES[at], f"{name} {wording.amount(size)}") for at, (name, size) in shares if size)
        self.canvas.legend(0, 30, labels)

    def _draw_lanes(self, use: MemoryUse, start: int, step: float, selected: str | None) -> None:
        canvas, peak = self.canvas, use.peak
        room, sizes = canvas.size[1] - _LANES_TOP - _LEGEND, np.array([lane.nbytes or 1 for lane in use.lanes])
        least = min(room / len(sizes), _LANE_HEIGHTS[0])  # what is left over is shared by size
        pitches = least + sizes * min((room - least * len(sizes)) / sizes.sum(), _LANE_HEIGHTS[1] / sizes.max())
        tops = _LANES_TOP + pitches.cumsum() - pitches
        for lane, top, pitch in zip(use.lanes, tops.tolist(), pitches.tolist(), strict=True):
            if pitch >= 11:
                name = "" if lane.memory_object is None else f"#{lane.memory_object.split()[-1]} "
                label = name + wording.amount(lane.nbytes)
                canvas.text((_LEFT - 8, top + pitch / 2), label, palette.DIM, 12, 1, _LEFT - 8)
            for each in lane.lifetimes:
                left, right = _LEFT + (each.first - start) * step, _LEFT + (each.last + 1 - start) * step
                self._bars.append(((left, top), (max(right - 1, left + 1.5), top + max(pitch - 2, 1)), each, lane))
        for low, high, each, _ in heapq.nlargest(_MOST_BARS, self._bars, key=lambda bar: bar[1][0] - bar[0][0]):
            colour = palette.mixed(palette.PANEL, palette.CATEGORIES[1 if each.first <= peak <= each.last else 5], 0.6)
            canvas.box(low, high, colour, palette.TEXT if each.tensor == selected else palette.CLEAR)
            if least >= 14 and high[0] - low[0] > 44:
                canvas.text(
                    (low[0] + 4, (low[1] + high[1]) / 2), each.tensor, palette.TEXT, 12, 0, high[0] - low[0] - 6
                )


def _peak(snapshot: Snapshot, use: MemoryUse) -> str:
    alive = use.alive_at(use.peak)
    named = ", ".join(f"{each.tensor} ({wording.amount(each.nbytes)})" for each in alive[:_MOST_NAMED])
    more = f" and {len(alive) - _MOST_NAMED} more" if len(alive) > _MOST_NAMED else ""
    where = snapshot.trace.commands[use.peak].node
    peak = "Worked out from the file, and not measured, the peak" if snapshot.is_foreign else "The peak"
    return f"{peak} is {wording.amount(use.live_bytes[use.peak])}, at {where}: {named}{more}."


def _describe(snapshot: Snapshot, lifetime: Lifetime, lane: Lane) -> list[str]:
    others = [each.tensor for each in lane.lifetimes if each is not lifetime]
    home = "could share with" if lane.memory_object is None else f"{lane.memory_object}, shared with"
    span = wording.amount(lifetime.nbytes)
    if not snapshot.is_foreign:
        span += f", dispatches {lifetime.first} to {lifetime.last}"
    return [lifetime.tensor, span, f"{home} {len(others)}", *(f"  {name}" for name in others[:6])]
