"""Draw a graph again after an edit, with every box that it had before in its old place."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkviz.drawing.arrange import Drawing, Edge, Frame, arrange
from vkviz.drawing.blocks import NodeBlock, in_drawing_order, nodes_in
from vkviz.drawing.interior import ROOMS
from vkviz.drawing.scene import Point
from vkviz.drawing.sizes import HALF_HEIGHT, HALF_WIDTH, PITCHES
from vkviz.drawing.structure import Box, BoxKind, structure
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.tensor import Array
from vkviz_runtime.trace.trace import Trace

_CLEARANCE = (0.95, 0.7)  # in units; two boxes that are nearer along both axes would touch
_LANE = 0.56  # from the middle of a box to an edge that passes it
_LANE_SPREAD = 0.025  # a longer edge passes further out, so that two seldom share a line


class LaidOut(NamedTuple):
    root: NodeBlock
    folded: frozenset[str]
    arrangement: str
    drawing: Drawing
    origin: Drawing  # the automatic one, from which edits and moves have led to `drawing`
    anchor: str | None  # a node or a block that should stay where it was on screen


def lay_out(
    subject: Graph | Trace, root: NodeBlock, folded: frozenset[str], arrangement: str, anchor: str | None
) -> LaidOut:
    drawing = arrange(structure(subject, root, folded), arrangement)
    return LaidOut(root, folded, arrangement, drawing, drawing, anchor)


def redrawn(old: LaidOut, graph: Graph, wishes: Mapping[str, Point], renamed: Mapping[str, str]) -> LaidOut:
    """A new box goes to its place in `wishes`, or else next to a neighbour. `renamed` has boxes and values."""
    root = _with_nodes_of(graph, old.root, renamed)
    shape = structure(graph, root, old.folded)
    boxes = list(shape)
    numbers = {box: number for number, box in enumerate(boxes)}
    old_keys, keys = _keys(old.drawing.boxes, renamed), _keys(boxes, {})
    places = dict(zip(old_keys, old.drawing.centres.tolist(), strict=True))
    centres = np.array([places.get(key, (np.nan, np.nan)) for key in keys], float).reshape(-1, 2)
    onwards = np.array([1, 0] if old.drawing.flow == 0 else [0, 1])
    new = np.flatnonzero(np.isnan(centres[:, 0])).tolist()
    for number in sorted(new, key=lambda each: boxes[each].name not in wishes):
        box = boxes[number]
        before, after = (centres[[numbers[each] for each in side[box]]] for side in (shape.pred, shape.succ))
        wish = np.array(wishes[box.name]) if box.name in wishes else _beside(before, after, centres, onwards)
        centres[number] = _free_place(wish, centres, int(onwards[1]))
    routes = {(old_keys[each.source], old_keys[each.target]): each.bends for each in old.drawing.edges}
    blocks = {block.name: block for block in root.inner()}
    framed = (each for each in old.drawing.frames if each.block.name in blocks)
    frames = tuple(each._replace(block=blocks[each.block.name]) for each in framed)
    drawing = old.drawing._replace(boxes=boxes, centres=centres, edges=[], frames=frames)
    for a, readers in shape.adjacency():
        for b, facts in readers.items():
            ends = numbers[a], numbers[b]
            known = keys[ends[0]], keys[ends[1]]
            bends = routes[known] if known in routes else _detour(drawing, *ends)
            drawing.edges.append(Edge(*ends, bends, **facts))
    return old._replace(root=root, drawing=drawing)


def moved(old: LaidOut, names: Collection[str], offset: Point) -> LaidOut:
    """An edge between two boxes that move keeps its route. One that is stretched gets another."""
    moves = [box.name in names for box in old.drawing.boxes]
    drawing = old.drawing._replace(centres=old.drawing.centres + np.outer(moves, offset))
    touched = {block.name for box in old.drawing.boxes if box.name in names for block in box.within}
    drawing = drawing._replace(frames=_refitted(drawing, touched))

    def rerouted(edge: Edge) -> Edge:
        if edge.bends is None or not (moves[edge.source] or moves[edge.target]):
            return edge
        if moves[edge.source] and moves[edge.target]:
            return edge._replace(bends=[(x + offset[0], y + offset[1]) for x, y in edge.bends])
        return edge._replace(bends=_detour(drawing, edge.source, edge.target))

    return old._replace(drawing=drawing._replace(edges=list(map(rerouted, drawing.edges))))


def _refitted(drawing: Drawing, blocks: Collection[str]) -> tuple[Frame, ...]:
    """The frames, with those of these blocks drawn anew around what they hold."""
    if drawing.flow is None:
        return ()
    room, pitch, turn = ROOMS[drawing.flow], np.array(PITCHES[drawing.flow]), 1 if drawing.flow else -1
    before, after = (np.array((room.side, along)[::turn]) / pitch for along in (room.head, room.foot))
    frames = {frame.block.name: frame for frame in drawing.frames}
    corners: dict[str, list[Array]] = {name: [] for name in blocks}
    for box, centre in zip(drawing.boxes, drawing.centres, strict=True):
        if box.within and box.within[-1].name in corners:
            half = np.array([drawing.widths.get(box.name, 2 * HALF_WIDTH) / 2, HALF_HEIGHT]) / pitch
            corners[box.within[-1].name] += [centre - half, centre + half]
    for block in (frame.block for frame in reversed(drawing.frames) if frame.block.name in corners):
        inner = [frames[each.name] for each in block.blocks if each.name in frames]
        held = np.array([*corners[block.name], *(each.low for each in inner), *(each.high for each in inner)])
        (left, top), (right, bottom) = (held.min(0) - before).tolist(), (held.max(0) + after).tolist()
        frames[block.name] = Frame(block, (left, top), (right, bottom))
    return tuple(frames.values())


def _detour(drawing: Drawing, source: int, target: int) -> list[Point]:
    """Bends that lead past the boxes in an edge's way."""
    if (flow := drawing.flow) is None:
        return []
    along, across = drawing.centres[:, flow], drawing.centres[:, 1 - flow]
    between = (along > along[source] + _CLEARANCE[1]) & (along < along[target] - _CLEARANCE[1])
    low, high = sorted(across[[source, target]].tolist())
    if not (between & (across > low - _LANE) & (across < high + _LANE)).any():
        return []
    gap = _LANE + min(along[target] - along[source] - 2, 8) * _LANE_SPREAD
    lane, ranks = _nearest_clear((low + high) / 2, across[between], gap), along[between].tolist()
    depth = (HALF_WIDTH, HALF_HEIGHT)[flow] / PITCHES[flow][flow]
    return [(rank, lane) if flow == 0 else (lane, rank) for rank in (min(ranks) - depth, max(ranks) + depth)]


def _keys(boxes: Sequence[Box], renamed: Mapping[str, str]) -> list[tuple[str, int]]:
    """An output is known by its value, as its name changes when an earlier one goes."""
    seen, keys = Counter[str](), []
    for box in boxes:
        is_output = box.kind is BoxKind.OUTPUT
        name = str(box.value) if is_output else box.name
        seen[name] += is_output
        keys.append((renamed.get(name, name), seen[name] if is_output else 0))
    return keys


def _with_nodes_of(graph: Graph, root: NodeBlock, renamed: Mapping[str, str]) -> NodeBlock:
    """The same blocks. Finding them again could fold other nodes; a new node is in none."""
    waiting = {node.name: node for node in in_drawing_order(graph)}

    def carried(block: NodeBlock) -> NodeBlock:
        parts: list[NodeBlock | Node] = []
        for part in block.parts:
            if isinstance(part, NodeBlock):
                parts += [inner] if (inner := carried(part)).nodes else []
            elif node := waiting.pop(renamed.get(part.name, part.name), None):
                parts.append(node)
        return replace(block, parts=tuple(parts), nodes=nodes_in(parts))

    kept = carried(root)
    return replace(kept, parts=(*kept.parts, *waiting.values()), nodes=(*kept.nodes, *waiting.values()))


def _beside(before: Array, after: Array, everything: Array, onwards: Array) -> Array:
    """After its last producer, or before its first consumer, or level with the first box of all."""
    for neighbours, direction, step in ((before, onwards, 1), (after, -onwards, 1), (everything, -onwards, 0)):
        if len(placed := neighbours[~np.isnan(neighbours[:, 0])]):
            return np.asarray(placed[(placed @ direction).argmax()] + direction * step)
    return np.zeros(2)


def _free_place(wish: Array, centres: Array, along: int) -> Array:
    """A box gives way across the flow."""
    place, across = wish.astype(float), 1 - along
    is_level = np.abs(centres[:, along] - wish[along]) < _CLEARANCE[along]
    if (np.abs(centres[is_level, across] - wish[across]) < _CLEARANCE[across]).any():
        place[across] = _nearest_clear(wish[across], centres[is_level, across], 1)
    return place


def _nearest_clear(wanted: float, taken: Array, gap: float) -> float:
    """Of two that are as near, the higher."""
    taken = np.unique(taken)
    candidates = sorted([wanted, *(taken + gap), *(taken - gap)], key=lambda each: (abs(each - wanted), -each))
    return next(float(each) for each in candidates if np.abs(taken - each).min() > 0.99 * gap)
