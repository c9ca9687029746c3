"""Colours for boxes, by operator or by a number for each node, with their legend."""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from vkviz.drawing import palette
from vkviz.drawing.palette import Colour
from vkviz.drawing.structure import Box
from vkviz_runtime.ops import REGISTRY

# None is near the red of a fault or the amber of the next node.
_OPERATOR_COLOURS = [palette.CATEGORIES[at] for at in (0, 2, 3, 7, 5)]
_TRANSFERS = ("upload", "update", "fill", "clear")  # of a capture
_LEAST_RANGE = 100  # or numbers that hardly differ, such as rounding errors, would take every colour


class Colouring(NamedTuple):
    tints: Mapping[int, tuple[Colour, str]]  # by box
    legend: list[tuple[Colour, str]]


def by_operator(boxes: Sequence[Box]) -> Colouring:
    """The most common get a colour each, but for views and transfers. A block takes that of its most common."""
    plain = {None, *_TRANSFERS, *(kind for kind, each in REGISTRY.items() if each.is_view or each.is_identity)}
    counts = Counter(node.kind for box in boxes for node in box.nodes if node.kind not in plain)
    common = (kind for kind, _ in counts.most_common(len(_OPERATOR_COLOURS)))
    colours = dict(zip(common, _OPERATOR_COLOURS, strict=False))
    tints: dict[int, tuple[Colour, str]] = {}
    for number, box in enumerate(boxes):
        if kinds := [node.kind for node in box.nodes if node.kind in colours]:
            tints[number] = colours[max(dict.fromkeys(kinds), key=kinds.count)], ""
    return Colouring(tints, [*((colour, str(kind)) for kind, colour in colours.items()), (palette.HOVERED, "other")])


def by_number(
    boxes: Sequence[Box], numbers: Mapping[str, float], spell: Callable[[float], str], *, adds_up: bool
) -> Colouring:
    """On a logarithmic scale. A block has the sum of its nodes' numbers, or else the largest."""
    own = {at: [numbers[node.name] for node in box.nodes if node.name in numbers] for at, box in enumerate(boxes)}
    totals = {at: sum(each) if adds_up else max(each) for at, each in own.items() if each}
    positive = [each for each in totals.values() if 0 < each < math.inf] or [1]
    low = min(positive)
    high = max(*positive, low * _LEAST_RANGE)

    def colour(number: float) -> Colour:
        if not number < math.inf:
            return palette.FAULT
        return palette.along(palette.SEQUENTIAL, math.log(max(number, low) / low) / math.log(high / low))

    marks = [low, math.sqrt(low * high), high] + ([math.inf] if math.inf in totals.values() else [])
    legend = [(colour(mark), spell(mark)) for mark in marks] if totals else []
    return Colouring({at: (colour(number), spell(number)) for at, number in totals.items()}, legend)


def with_gaps(colouring: Colouring, boxes: Sequence[Box], lacking: Container[str], label: str) -> Colouring:
    """A box with a node that lacks its number says so, as the numbers of its others would pass for the whole."""
    tints = dict(colouring.tints)
    gaps = [at for at, box in enumerate(boxes) if any(node.name in lacking for node in box.nodes)]
    for at in gaps:
        colour, number = tints.get(at, (palette.LINE, ""))
        tints[at] = colour, f"{number}; part {label}" if number else label
    return Colouring(tints, [*colouring.legend, (palette.LINE, label)] if gaps else colouring.legend)
