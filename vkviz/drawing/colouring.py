"""Colours for boxes, by operator or by a number for each node, with their legend."""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from vkviz.drawing import palette
from vkviz.drawing.palette import Colour
from vkviz.drawing.structure import Box

_LEAST_RANGE = 100  # or numbers that hardly differ, such as rounding errors, would take every colour


class Colouring(NamedTuple):
    tints: dict[int, tuple[Colour, str]]  # by box
    legend: list[tuple[Colour, str]]


def by_operator(boxes: Sequence[Box]) -> Colouring:
    """The most common operators get a colour each. A block takes that of its most common."""
    *colours, grey = palette.CATEGORIES
    common = Counter(node.kind or "unsupported" for box in boxes for node in box.nodes).most_common(len(colours))
    legend: dict[str, Colour] = {kind: colour for (kind, _), colour in zip(common, colours, strict=False)}
    kinds = {
        number: Counter(node.kind or "unsupported" for node in box.nodes)
        for number, box in enumerate(boxes)
        if box.nodes
    }
    tints = {number: (legend.get(own.most_common(1)[0][0], grey), "") for number, own in kinds.items()}
    return Colouring(tints, [(colour, kind) for kind, colour in (legend | {"other": grey}).items()])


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
