"""How a capture's doubts are drawn: edges that are only possible, and commands that a replay gets wrong."""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import pairwise
from typing import Protocol

from vkviz.drawing import palette
from vkviz.drawing.outline import Outline
from vkviz.drawing.palette import Colour
from vkviz.drawing.scene import Point, Scene
from vkviz.drawing.structure import Box

DASH, SPACE = 5.0, 4.0
KEY_HEIGHT = 22
_KEY_SIZE, _SIGN, _BETWEEN = 12, 24, 14


class Surface(Protocol):
    def box(self, low: Point, high: Point, fill: Colour, outline: Colour = ..., rounding: float = ...) -> None: ...

    def line(self, points: Sequence[Point], colour: Colour, thickness: float = ...) -> None: ...

    def dashed_line(self, points: Sequence[Point], colour: Colour, thickness: float = ...) -> None: ...

    def triangle(self, a: Point, b: Point, c: Point, colour: Colour) -> None: ...

    def text(
        self, at: Point, text: str, colour: Colour, size: float = ..., align: float = ..., room: float = ...
    ) -> None:
        """`at` is half-way up the text; `align` is 0 for its left end and 1 for its right."""


class Doubt(StrEnum):
    POSSIBLE = "only possible"
    GAP = "not as recorded"
    AFFECTED = "depends on that"
    GUESS = "guessed"


def doubt_of(outline: Outline, box: Box) -> Doubt | None:
    """A block has the graver of those within it."""
    gaps = [outline.gaps[node.name] for node in box.nodes if node.name in outline.gaps] if outline.gaps else []
    return (Doubt.GAP if any(each.is_own for each in gaps) else Doubt.AFFECTED) if gaps else None


def doubts_in(scene: Scene, outline: Outline) -> list[Doubt]:
    """Those that its key must explain."""
    present = {
        Doubt.POSSIBLE: any(edge.is_possible for edge in scene.drawing.edges),
        Doubt.GAP: bool(outline.gaps),
        Doubt.AFFECTED: not all(each.is_own for each in outline.gaps.values()),
        Doubt.GUESS: outline.view_of is not None,
    }
    return [doubt for doubt, is_there in present.items() if is_there]


def paint_badge(surface: Surface, at: Point, doubt: Doubt) -> None:
    """It keeps its size at any zoom, and needs no eye for colour."""
    (x, y), is_own = at, doubt is Doubt.GAP
    fill, ink = (palette.CAUTION, palette.CANVAS) if is_own else (palette.CANVAS, palette.CAUTION)
    surface.box((x - 7, y - 7), (x + 7, y + 7), fill, palette.CAUTION, 7)
    surface.line([(x, y - 4.5), (x, y + 1.5)], ink, 2)
    surface.box((x - 1, y + 3), (x + 1, y + 5), ink)


def key_width(doubts: Sequence[Doubt]) -> float:
    return sum(_SIGN + palette.text_width(each, _KEY_SIZE) + _BETWEEN for each in doubts)


def paint_key(surface: Surface, at: Point, doubts: Sequence[Doubt]) -> None:
    """In one row, whose left end is `at`."""
    for number, doubt in enumerate(doubts):
        left, y = at[0] + key_width(doubts[:number]), at[1]
        if doubt is Doubt.POSSIBLE:
            surface.dashed_line([(left - 3, y), (left + _SIGN - 4, y)], palette.DIM, 1)
        elif doubt is Doubt.GUESS:
            surface.text((left + _SIGN - 6, y), "?", palette.TEXT, _KEY_SIZE, 1)
        else:
            paint_badge(surface, (left + _SIGN - 12, y), doubt)
        surface.text((left + _SIGN, y), doubt, palette.DIM, _KEY_SIZE)


def dashes(points: Sequence[Point], size: Point) -> Iterator[list[Point]]:
    """The strokes of a dashed line, as far as they may show on a surface of this size."""
    period, walked = DASH + SPACE, 0.0
    for a, b in pairwise(points):
        length = math.dist(a, b)
        first, last = (share * length for share in _within(a, b, size))
        for number in range(int((walked + first) // period), math.ceil((walked + last) / period)):
            start, stop = max(number * period - walked, first), min(number * period + DASH - walked, last)
            if start < stop:
                yield [(a[0] + (b[0] - a[0]) * at / length, a[1] + (b[1] - a[1]) * at / length) for at in (start, stop)]
        walked += length


def _within(a: Point, b: Point, size: Point) -> tuple[float, float]:
    """The shares of the way from `a` to `b` between which it lies on the surface."""
    first, last = 0.0, 1.0
    for start, stop, side in zip(a, b, size, strict=True):
        if start != stop:
            enters, leaves = sorted((-start / (stop - start), (side - start) / (stop - start)))
            first, last = max(first, enters), min(last, leaves)
        elif not 0 <= start <= side:
            return 0, 0
    return (first, last) if first < last else (0, 0)
